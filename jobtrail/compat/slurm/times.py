"""Slurm's way of writing durations and time stamps."""

import os
import re
import sys
import time
from datetime import date
from functools import cache

from jobtrail.compat.output import complain
from jobtrail.compat.slurm.command import as_text
from jobtrail.events.ids import SECOND_US

_STANDARD = "%Y-%m-%dT%H:%M:%S"
_BY_DAYS_AHEAD = {-1: "Ystday %H:%M", 0: "%H:%M:%S", 1: "Tomorr %H:%M"} | dict.fromkeys(range(2, 7), "%a %H:%M")


def clock(seconds: int) -> str:
    """Like 00:05:00 or 1-00:00:00."""
    days, rest = divmod(seconds, 86_400)
    of_day = f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"
    return f"{days}-{of_day}" if days else of_day


def short_clock(seconds: int) -> str:
    """Like 5:00 or 1:30:00."""
    return re.sub("^(00:0?|0)", "", clock(seconds))


def minutes(seconds: int | None) -> int | None:
    """Rounded up."""
    return -(-seconds // 60) if seconds else None


def timestamp(time_us: int | None, unknown: str = "Unknown") -> str:
    """As SLURM_TIME_FORMAT asks."""
    if not time_us:
        return unknown
    moment, pattern = time.localtime(time_us // SECOND_US), _pattern(os.environ.get("SLURM_TIME_FORMAT", ""))
    return time.strftime(_relative(date(*moment[:3]), date.today()) if pattern == "relative" else pattern, moment)


@cache  # so a bad one is told of once
def _pattern(asked: str) -> str:
    if asked == "relative" or "%" in asked:
        return as_text(asked)
    if asked not in ("", "standard"):
        command = "".join(sys.argv[1:2])  # as a shim passes it
        complain(f"{command}: error: invalid SLURM_TIME_FORMAT = '{asked[:80]}'")
    return _STANDARD


def _relative(day: date, today: date) -> str:
    return "%-d %b %Y" if day.year != today.year else _BY_DAYS_AHEAD.get((day - today).days, "%-d %b %H:%M")
