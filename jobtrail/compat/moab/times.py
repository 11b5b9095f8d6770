"""Times as Moab and PBS print them, and as mrsvctl reads them."""

import re
from datetime import UTC, datetime, timedelta

from jobtrail.jobfiles.pbs.values import INFINITY, duration_s
from jobtrail.jobfiles.slurm.values import not_a

_MOMENT = re.compile(
    r"(?:([0-9]{1,2})(?::([0-9]{1,2})(?::([0-9]{1,2}))?)?)?(?:_([0-9]{1,2})(?:/([0-9]{1,2})(?:/([0-9]{2}|[0-9]{4}))?)?)?"
)


def now() -> datetime:
    return datetime.now(UTC)


def hours(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def span(seconds: float | None) -> str:
    """Like `00:04:19`, `-1:47:09` or `2:12:40:17`."""
    if seconds is None:
        return INFINITY
    days, rest_s = divmod(round(abs(seconds)), 86_400)
    clock = hours(rest_s)
    if days:
        clock = f"{days}:{clock}"
    elif rest_s >= 3600:
        clock = clock.removeprefix("0")
    return f"-{clock}" if round(seconds) < 0 else clock


def between(start: datetime, end: datetime | None) -> str:
    return span(None if end is None else (end - start).total_seconds())


def date(time: datetime | None, *, year: bool = False) -> str:
    return time.astimezone().ctime()[: None if year else -5] if time else "-"


def epoch(time: datetime) -> int:
    return int(time.timestamp())


def offset(text: str) -> timedelta:
    try:
        return timedelta(seconds=duration_s(text))
    except OverflowError:
        raise not_a("a duration within the calendar", text) from None


def moment(text: str, present: datetime, *, after: datetime | None = None) -> datetime:
    """`+duration`, seconds since the epoch, or `[HH[:MM[:SS]]][_MO[/DD[/YY]]]` on the local clock.

    With no date it is the first such time from now on, and from `after` on.
    """
    try:
        if text.startswith("+"):
            return present + offset(text[1:])
        if re.fullmatch("[0-9]{9,11}", text):
            return datetime.fromtimestamp(int(text), UTC)
        if text and (match := _MOMENT.fullmatch(text)):
            hour, minute, second, month, day, year = match.groups()
            today = (present if month else max(present, after or present)).astimezone()
            calendar = int(year or today.year) % 100 + 2000, int(month or today.month), int(day or today.day)
            local = datetime(*calendar, int(hour or 0), int(minute or 0), int(second or 0))
            has_passed = not month and local.astimezone() < today.replace(microsecond=0)
            return (local + timedelta(days=has_passed)).astimezone()
    except (ValueError, OverflowError):
        pass
    raise not_a("a time like 15:00:00_12/24/30 or +2:00:00", text)
