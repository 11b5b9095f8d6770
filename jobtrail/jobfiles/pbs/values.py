"""Durations, sizes, times, ids and lists, as PBS and Moab spell them."""

import re
import shlex
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Literal

from jobtrail import units
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import SECOND_US
from jobtrail.events.spec import Dependency, TimeWarning
from jobtrail.jobfiles.slurm.values import choice, not_a

INFINITY = "INFINITY"

_DURATION = re.compile(r"([0-9]{1,12}(?::[0-9]{1,12}){0,3})(?:\.[0-9]*)?")
_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,9})?)\s*([kmgtp]?)(i?b|w)?")
_JOB = re.compile(r"(?:[A-Za-z][\w-]*\.)?([0-9]{1,15})(?:\[([0-9]{0,10})\])?(?:\.([0-9]{1,10})|[.@][A-Za-z][\w.@-]*)?")
_VARIABLE = re.compile(r"""(?:"[^"]*"|'[^']*'|\\,|[^,])+""")
_KINDS: dict[str, Literal["ok", "notok", "any"]] = {"afterok": "ok", "afternotok": "notok", "afterany": "any"}
_WORD_BYTES = 8


def duration_s(text: str) -> int:
    """Reads `[[[DD:]HH:]MM:]SS`. A field may overflow, as in 00:90:00."""
    if not (match := _DURATION.fullmatch(text.strip())):
        raise not_a("a duration like [[[DD:]HH:]MM:]SS", text)
    fields = reversed(match[1].split(":"))
    return sum(int(field) * unit_s for field, unit_s in zip(fields, (1, 60, 3600, 86_400), strict=False))


def limit_s(text: str) -> int | None:
    return None if text.upper() == INFINITY else duration_s(text) or None


def size_mib(text: str) -> int:
    """Reads a size like `4gb`, and rounds it up. A bare number is in bytes."""
    if not (match := _SIZE.fullmatch(text.strip().lower())):
        raise not_a("a size like 900mb or 4gb", text)
    number, prefix, unit = match.groups()
    whole, _, fraction = number.partition(".")
    unit_bytes = (_WORD_BYTES if unit == "w" else 1) * 1024 ** " kmgtp".index(prefix or " ")
    mib, rest = divmod(int(whole + fraction) * unit_bytes, 10 ** len(fraction) * 2**20)
    return int(mib + 1 if rest else mib)


def umask(text: str) -> int:
    if not re.fullmatch("0*[0-7]{1,3}", text):
        raise not_a("an octal mask like 022", text)
    return int(text, 8)


def begin_us(text: str, now: datetime) -> int:
    """`[[[[CC]YY]MM]DD]hhmm[.SS]`. What is left out is as now, or the next, if that time has passed."""
    if not (match := re.fullmatch(r"((?:[0-9]{2}){2,6})(?:\.([0-9]{2}))?", text)):
        raise not_a("a time like [[[[CC]YY]MM]DD]hhmm[.SS]", text)
    digits = match[1]
    next_month = now.replace(day=1) + timedelta(days=31)
    later = {4: now + timedelta(days=1), 6: next_month, 8: datetime(now.year + 1, 1, 1)}.get(len(digits))
    for base in (now, later) if later else (now,):
        try:
            when = datetime.strptime(f"{base:%Y%m%d%H%M}"[: -len(digits)] + digits + (match[2] or "00"), "%Y%m%d%H%M%S")
            if not later or when >= now.replace(second=0, microsecond=0):
                return round(when.timestamp()) * SECOND_US
        except ValueError:
            continue
    raise not_a("a time in the calendar", text)


def truth(text: str) -> bool:
    return choice(text, "true", "false") == "true"


def job_id(text: str) -> str:
    """Our id for `12`, `12.server`, `Moab.12`, `12[]` or `12[3]`."""
    if not (match := _JOB.fullmatch(text.strip())):
        raise not_a("a job's id", text)
    submission, in_brackets, after_dot = match.groups()
    index = in_brackets or after_dot
    return f"{int(submission)}.{int(index)}" if index else str(int(submission))


def dependencies(text: str) -> Iterator[Dependency]:
    for clause in text.split(","):
        kind, *jobs = clause.strip().split(":")
        if _JOB.fullmatch(kind):  # Moab's short form
            kind, jobs = "afterany", [kind, *jobs]
        if not (ours := _KINDS.get(kind.lower().removesuffix("array"))):
            raise Invalid(f"{kind[:80]!r} is not supported; use afterok, afternotok or afterany")
        if not jobs:
            raise Invalid(f"{kind} names no job")
        yield from (Dependency(ours, job_id(job)) for job in jobs)


def warning(text: str) -> TimeWarning:
    signal, at, before = text.partition("@")
    return units.parse_warning(f"{signal}@{duration_s(before)}s" if at else signal)


def variables(text: str) -> dict[str, str | None]:
    """The variables in a list for `-v`. None is for a name alone, which takes the submitter's value."""
    found: dict[str, str | None] = {}
    for entry in filter(None, map(str.strip, _VARIABLE.findall(text))):
        name, equals, value = entry.partition("=")
        if not re.fullmatch(r"[^\W\d]\w*", name):
            raise not_a("NAME or NAME=VALUE; quote a value with commas twice, as in \"A='1,2'\"", entry)
        is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "\"'"
        if is_quoted:
            found[name] = value[1:-1]
        else:
            found[name] = value.replace("\\,", ",") if equals else None
    return found


def words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise Invalid("a quote is not closed") from None
