"""Times, sizes, dependencies, signals and host lists, as Slurm spells them. Each parser raises Invalid."""

import math
import re
from collections.abc import Iterator
from datetime import datetime, time, timedelta
from itertools import product
from typing import Any

from msgspec.structs import replace

from jobtrail.events import limits
from jobtrail.events.dialects import SLURM_IDS_PER_ARRAY
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import SECOND_US
from jobtrail.events.spec import PROCESS_LIMITS, Dependency, Signal, TimeWarning
from jobtrail.jobfiles.model import read_text
from jobtrail.units import parse_size_mib, parse_warning

MOST_HOSTS = 100_000

_BARE_NICE = 100
_DURATION = re.compile(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})")
_OFFSET = re.compile(r"now(?:([+-][0-9]{1,10}) *([a-z]*))?")
_UNITS_S = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}
_NAMED_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
_CLOCK = re.compile(r"([0-9]{1,2})(?::([0-9]{2})(?::([0-9]{2}))?|(?= ?[ap]m)) ?([ap]m)?")
_US_DATE = re.compile(r"([0-9]{2})[/.]?([0-9]{2})(?:[/.]?([0-9]{2}))?(?:-([0-9]{2}:[0-9:]+))?")
_KINDS: dict[str, Any] = {
    "afterok": "ok",
    "afternotok": "notok",
    "afterany": "any",
    "aftercorr": "each",
    "after": "any",
    "afterburstbuffer": "any",  # with no buffer to stage out
}
_HOST = re.compile(r"(?:[A-Za-z0-9_.-]|\[[0-9]{1,9}(?:-[0-9]{1,9})?(?:,[0-9]{1,9}(?:-[0-9]{1,9})?)*\])+")


def not_a(what: str, text: str) -> Invalid:
    return Invalid(f"{text[:80]!r} is not {what}")


def integer(text: str) -> int:
    if not re.fullmatch("[+-]?[0-9]{1,10}", text):
        raise not_a("a whole number", text)
    return int(text)


def positive(text: str) -> int:
    if (number := integer(text)) < 1:
        raise not_a("a number from 1 up", text)
    return number


def choice(text: str, *allowed: str) -> str:
    if text.lower() not in allowed:
        raise not_a(" or ".join(filter(None, allowed)), text)
    return text.lower()


def propagated(text: str) -> str:
    """Reads `--propagate`, into `all`, `none`, or like `stack,nofile`."""
    return ",".join(choice(word, "all", "none", *PROCESS_LIMITS) for word in (text or "all").split(","))


def time_limit_s(text: str) -> int | None:
    """Reads a time limit, and rounds it up to minutes. None is no limit."""
    if text.lower() in ("-1", "infinite", "unlimited"):
        return None
    if not (match := _DURATION.fullmatch(text)):
        raise not_a("minutes, M:S, H:M:S, D-H, D-H:M or D-H:M:S", text)
    days, clock = match.groups()
    parts = [int(part) for part in clock.split(":")]
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    seconds = int(days or 0) * 86_400 + sum(part * unit for part, unit in zip(parts, units, strict=False))
    if seconds > limits.TIME_LIMIT_S:
        raise not_a("within the limit of 10 years", text)
    return math.ceil(seconds / 60) * 60 or None


def size_mib(text: str) -> int:
    if not re.fullmatch("(?i)[0-9]{1,12}(?:[kmgt]i?b?)?", text):
        raise not_a("a whole number of MiB, or one with K, M, G or T", text)
    return parse_size_mib(text.lower().removesuffix("i"))


def moment_us(text: str, *, coming: bool = True) -> int:
    """Reads a time as `--begin` takes it. A time of day that has passed means tomorrow's, if `coming`."""
    try:
        return round(_moment(text.strip().lower(), datetime.now(), coming).timestamp() * SECOND_US)
    except (ValueError, OverflowError, OSError):
        raise not_a("a time like 16:00, 2030-03-01T16:00, now+2hours or tomorrow", text) from None


def _moment(text: str, now: datetime, coming: bool) -> datetime:
    if match := _OFFSET.fullmatch(text):
        [unit_s] = [seconds for unit, seconds in _UNITS_S.items() if unit.startswith(match[2] or "s")]
        return now.astimezone() + timedelta(seconds=int(match[1] or 0) * unit_s)
    if text in ("today", "tomorrow"):
        return datetime.combine(now, time()) + timedelta(days=1 if text == "tomorrow" else 0)
    if match := _CLOCK.fullmatch(f"{_NAMED_HOURS[text]}:00" if text in _NAMED_HOURS else text):
        hours, minutes, seconds, half = match.groups()
        hour = int(hours)
        if half:
            hour = hour % 12 + (12 if half == "pm" else 0)
        today = datetime.combine(now, time(hour, int(minutes or 0), int(seconds or 0)))
        return today + timedelta(days=1) if coming and today < now else today
    if match := _US_DATE.fullmatch(text):
        month, day, year, clock = match.groups()
        date = datetime(2000 + int(year) if year else now.year, int(month), int(day))
        return datetime.combine(date, time.fromisoformat(clock or "00:00"))
    return datetime.fromisoformat(text.upper())


def as_listed(job: str) -> str:
    """`12_3` for that task's long number. The pool itself knows the short ones. Other text stays as it is."""
    if re.fullmatch("[1-9][0-9]{10,18}", job):
        return "{}_{}".format(*divmod(int(job), SLURM_IDS_PER_ARRAY))
    return job


def dependencies(text: str) -> tuple[Dependency, ...]:
    if "?" in text and "," in text:
        raise Invalid("dependencies are joined by commas or by '?', and not by both")
    clauses = [] if text == "0" else filter(None, re.split("[,?]", text.lower()))
    found = (replace(each, is_alternative="?" in text) for clause in clauses for each in _clause(clause))
    return tuple(dict.fromkeys(found))


def _clause(clause: str) -> Iterator[Dependency]:
    if clause == "singleton":
        yield Dependency("singleton")
        return
    kind, *ids = (f"afterany:{clause}" if clause[0].isdigit() else clause).split(":")
    if kind not in _KINDS:
        raise not_a(f"supported; the kinds are {', '.join(_KINDS)} and singleton", kind)
    for text in ids or [""]:
        typed, _, minutes = text.partition("+") if kind == "after" else (text, "", "")
        job, delay_s = as_listed(typed), 60 * integer(minutes or "0")
        if not re.fullmatch(r"[0-9]{1,15}(?:_(?:[0-9]{1,10}|\*))?", job):
            raise not_a("a job's id", job)
        yield Dependency(_KINDS[kind], job.removesuffix("_*").replace("_", "."), kind == "after", delay_s)


def signal_number(text: str) -> int:
    if "@" in text:
        raise not_a("a signal", text)
    return parse_warning(text).signal.number


def warning(text: str) -> TimeWarning:
    if not (match := re.fullmatch(r"(?:([BR]{1,2}):)?(\w+)(?:@([0-9]{1,9}))?", text.upper())):
        raise not_a("like USR1@90 or B:USR1@90", text)
    flags, signal, before_s = match.groups("")
    return TimeWarning(Signal(signal_number(signal), to_steps="B" not in flags), int(before_s or 60))


def hostnames(text: str) -> list[str]:
    """The names in a host list, in the order written, repeats included."""
    if _HOST.sub("", text).strip(", \n"):
        raise not_a("a host list like n1,n5 or n[01-16]", text)
    names: list[str] = []
    for host in _HOST.findall(text):
        pieces = re.split(r"[][]", host)
        brackets = [list(_ranges(inside)) for inside in pieces[1::2]]
        if len(names) + math.prod(sum(len(numbers) for numbers, _ in each) for each in brackets) > MOST_HOSTS:
            raise Invalid(f"a host list has at most {MOST_HOSTS:,} names")
        choices = ([f"{number:0{width}}" for numbers, width in each for number in numbers] for each in brackets)
        names += ("{}".join(pieces[::2]).format(*chosen) for chosen in product(*choices))
    return names


def hosts_in_file(path: str) -> str:
    """The host list in a file. Lines or commas part its entries, and `n1*2` is n1 twice."""
    names: list[str] = []
    for entry in re.findall(r"(?:\[[^][]*\]|[^\s,])+", re.sub("#.*", "", read_text(path))):
        host, _, times = entry.partition("*")
        listed, repeats = hostnames(host), positive(times or "1")
        if len(names) + len(listed) * repeats > MOST_HOSTS:
            raise Invalid(f"a host list has at most {MOST_HOSTS:,} names")
        names += (name for name in listed for _ in range(repeats))
    if not names:
        raise Invalid(f"{path[:200]} names no host")
    return ",".join(names)


def priority(text: str) -> int:
    return limits.PRIORITY if text.upper() == "TOP" else integer(text)


def nice(text: str) -> int:
    return integer(text) if text else _BARE_NICE


def _ranges(text: str) -> Iterator[tuple[range, int]]:
    for item in text.split(","):
        first, _, last = item.partition("-")
        if not (numbers := range(int(first), int(last or first) + 1)):
            raise not_a("a rising range", item)
        yield numbers, len(first)
