from types import SimpleNamespace

import pytest

from jobtrail.events.transport import ticks


@pytest.mark.parametrize(("now_s", "pause_s"), [(100.5, 1.5), (102.0, 2.0), (101.984, 2.016), (101.9, 0.1)])
def test_the_next_tick_is_never_the_one_for_which_a_timer_fired_early(monkeypatch, now_s, pause_s):
    monkeypatch.setattr(ticks, "time", SimpleNamespace(monotonic=lambda: now_s))
    assert ticks.until_tick_s(2) == pytest.approx(pause_s)
