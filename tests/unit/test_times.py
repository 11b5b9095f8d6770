"""When, as `--begin`, `--start` and `--end` read it."""

import time
from datetime import datetime, timedelta

import pytest

from jobtrail import Invalid
from jobtrail.client import values
from jobtrail.client.reserving import creation


def us(text):
    return int(datetime.fromisoformat(text).timestamp()) * 10**6


@pytest.fixture(autouse=True)
def _noon_in_denver_before_the_clocks_go_forward():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "MST7MDT,M3.2.0,M11.1.0")
        time.tzset()
        patch.setattr(values, "now_us", lambda: us("2026-03-07T12:00-07:00"))
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("when", "meant"),
    [
        ("now", "2026-03-07T12:00-07:00"),
        *((ahead, "2026-03-07T14:00-07:00") for ahead in ("2h", "+2h", "NOW + 2h", "+02:00:00", timedelta(hours=2))),
        ("22:00", "2026-03-07T22:00-07:00"),
        ("9:30:15", "2026-03-08T09:30:15-06:00"),
        ("2026-07-01", "2026-07-01T00:00-06:00"),
        ("2026-07-01T10:00Z", "2026-07-01T10:00Z"),
        ("2026-07-01 10:00+02:00", "2026-07-01T08:00Z"),
    ],
)
def test_times(when, meant):
    assert values.coming_us(when) == us(meant)


@pytest.mark.parametrize("when", ["", "soon", "25:00", "2026-02-30", "now-2h", "+", "60", "now+60", "20260701"])
def test_bad_times(when):
    with pytest.raises(Invalid):
        values.coming_us(when)


def test_an_end_on_the_clock_is_the_next_after_the_start():
    terms = creation("r", {"start": "2026-07-01T22:00", "end": "06:00"}).terms
    assert terms.end_us == us("2026-07-02T06:00-06:00")
