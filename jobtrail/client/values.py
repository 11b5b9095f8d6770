"""The values that the client's keywords take: durations, sizes, times, positions and expressions."""

import math
import os
import re
import sys
from collections.abc import Sequence
from datetime import datetime, time, timedelta
from numbers import Real
from pathlib import Path
from typing import Any, TypeAlias

from jobtrail import units
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import SECOND_US, Position, now_us
from jobtrail.events.paths import is_on_windows

Duration: TypeAlias = str | float | timedelta
When: TypeAlias = datetime | Duration
FilePath: TypeAlias = str | os.PathLike[str]
Argv: TypeAlias = Sequence[FilePath | int | float]

UNLIMITED = "unlimited"


def check_expression(what: str, source: str) -> None:
    from jobtrail.classad.expression import parse  # late, as start-up time counts

    try:
        parse(source)
    except ValueError as error:
        raise Invalid(f"{what}: {error}") from None


def seconds(duration: Duration) -> float:
    if isinstance(duration, str):
        return units.parse_duration_s(duration)
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    if not isinstance(duration, Real) or math.isnan(duration):
        raise Invalid(f"{duration!r:.80} is not a duration; give seconds, a timedelta, or text like 90s or 2h")
    return float(duration)


def whole(number: Any) -> int:
    """An int from an int, a NumPy number, a float like 4.0, or digits. Raises ValueError or TypeError."""
    if isinstance(number, str):
        if not re.fullmatch(r"\s*[+-]?[0-9]{1,30}(\.0+)?\s*", number):
            raise ValueError("it is not a whole number")
        return int(number.partition(".")[0])
    if not (math.isfinite(number) and int(number) == number):
        raise ValueError("it is not a whole number")
    return int(number)


_OF_PYTHON = TypeError, ValueError, OverflowError, AttributeError


class blaming:
    """Turns what Python raises for a value of the wrong kind, such as NaN or a list, into Invalid."""

    def __init__(self, what: str, given: object) -> None:
        self._what, self._given = what, given

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error and isinstance(error, _OF_PYTHON) and not isinstance(error, Invalid):
            raise Invalid(f"{self._what} cannot be {self._given!r:.80}: {error}") from None


def mib(size: str | float) -> int:
    return units.parse_size_mib(size) if isinstance(size, str) else math.ceil(size)


def coming_us(when: When, *, after_us: int | None = None) -> int:
    """As `moment_us`, but a duration means from now, and `22:00` the next such time, or the next after `after_us`."""
    if not isinstance(when, str):
        return round(
            when.timestamp() * SECOND_US if isinstance(when, datetime) else now_us() + seconds(when) * SECOND_US
        )
    text = when.strip()
    if text.lower() == "now":
        return now_us()
    if ahead := re.fullmatch(r"(?i)(?:now\s*)?\+(.*)|([0-9.][0-9.\swdhms]*)", text):
        return now_us() + units.parse_duration_s(ahead[1] or ahead[2] or "") * SECOND_US
    try:
        if clock := _time_of_day(text):
            after = datetime.fromtimestamp((after_us or now_us()) / SECOND_US)
            that_day = datetime.combine(after, clock)
            return coming_us(that_day + timedelta(days=that_day <= after))
        return coming_us(datetime.fromisoformat(text))
    except (ValueError, OverflowError, OSError):
        raise Invalid(
            f"{text[:80]!r} is not a time; write 2030-03-01T14:30, 22:00, now, or +2h for two hours from now"
        ) from None


def moment_us(moment: When | None) -> int | None:
    """A datetime or ISO 8601 text, local unless it has a zone; the latest such time of day; or a duration ago."""
    if moment is None:
        return None
    if moment == "now":
        return now_us()
    try:
        if isinstance(moment, str) and (clock := _time_of_day(moment.strip())):
            today = datetime.combine(now := datetime.now(), clock)
            moment = today - timedelta(days=today > now)
        if isinstance(moment, str) and moment[4:5] == "-":
            moment = datetime.fromisoformat(moment)
        if not isinstance(moment, datetime):
            moment = datetime.now().astimezone() - timedelta(seconds=seconds(moment))
        return round(moment.timestamp() * 1e6)
    except (ValueError, OverflowError):
        raise Invalid(
            f"{str(moment)[:80]!r} is not a time; write 2025-03-01, 2025-03-01T14:30, 14:30, or 2h for two hours ago"
        ) from None


def interval_us(since: When | None, until: When | None) -> tuple[int | None, int | None]:
    """Both as for `moment_us`. If `since` lies in the day, minute or second that `until` names, its end is meant."""
    since_us, until_us = moment_us(since), moment_us(until)
    if since_us is not None and until_us is not None and isinstance(until, str):
        end_us = _end_us(until.strip(), until_us)
        if until_us <= since_us < end_us:
            return since_us, end_us - 1
    return since_us, until_us


def _end_us(text: str, start_us: int) -> int:
    """Of the day, the minute or the second that the text names. Any other time has no length."""
    if re.fullmatch("[0-9]{4}-[0-9]{2}-[0-9]{2}", text):  # a day need not have 24 hours
        return (int(datetime.combine(datetime.fromisoformat(text), time(23, 59, 59)).timestamp()) + 1) * SECOND_US
    if clock := re.fullmatch(r"(?:[0-9-]{10}.)?[0-9]{1,2}:[0-9]{2}(:[0-9]{2})?(?:Z|[+-][0-9:]+)?", text):
        return start_us + SECOND_US * (1 if clock[1] else 60)
    return start_us


def _time_of_day(text: str) -> time | None:
    clock = re.fullmatch("([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))?", text)
    return time(int(clock[1]), int(clock[2]), int(clock[3] or 0)) if clock else None


def position_of(position: str | Position | None) -> Position | None:
    return position if position is None or isinstance(position, Position) else Position.parse(str(position))


def words_of(argv: Argv) -> tuple[str, ...]:
    if isinstance(argv, str | bytes | os.PathLike):
        raise Invalid("give the command as a list, like ['sleep', '60'], or ['sh', '-c', 'a | b'] to use a shell")
    with blaming("the command", argv):
        return tuple(map(_word, argv))


def _word(given: Any) -> str:
    if isinstance(given, str):
        return str(given)
    return str(given) if isinstance(given, Real) else os.fsdecode(given)


def folder_of(cwd: FilePath | None) -> str:
    try:
        if cwd is None:
            return os.getcwd()  # noqa: PTH109 (a Path costs ten times more)
        with blaming("--cwd", cwd):
            given = os.fspath(cwd)
            is_foreign = given.startswith("/") if sys.platform == "win32" else is_on_windows(given)
            return given if is_foreign else str(Path(given).absolute())
    except FileNotFoundError:
        raise Invalid("the current folder no longer exists; change to another, or give an absolute --cwd") from None
