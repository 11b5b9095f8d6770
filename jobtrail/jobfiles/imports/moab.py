"""Moab's standing reservations. One that would reserve other hosts, or for other people, is left out whole."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from jobtrail import units
from jobtrail.events import limits
from jobtrail.events.errors import Invalid
from jobtrail.events.policy import Policy
from jobtrail.events.reservations import Flag, Period, StandingRule
from jobtrail.jobfiles.imports import claims
from jobtrail.jobfiles.imports.report import Check, Report
from jobtrail.jobfiles.pbs.values import duration_s, truth
from jobtrail.jobfiles.slurm.values import choice, integer, not_a

T = TypeVar("T")

_DAY_S = 86_400
_DAYS = ("Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat")
_PERIODS: dict[str, Period] = {
    "day": "day", "daily": "day", "week": "week", "weekly": "week", "infinity": "infinity", "infinite": "infinity"
}  # fmt: skip
_LISTS = ("HOSTLIST", "USERLIST", "GROUPLIST", "ACCOUNTLIST", "FLAGS", "DAYS")
_OTHER_ACCESS = ("CLASSLIST", "QOSLIST", "JOBATTRLIST", "TIMELIMIT", "MAXTIME", "PROCLIMIT", "PSLIMIT")
_OTHER_PLACES = ("NODEFEATURES", "PARTITION", "CLUSTERLIST", "OS")
_SRCFG = re.compile(r"SRCFG\s*\[\s*([^]]*?)\s*\](.*)", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"(?<![^\s])(\w+)\s*=\s*")
_QUOTED = re.compile(r""""[^"]*"|'[^']*'""")


class _Attribute(NamedTuple):
    """An attribute's value as written, and its line."""

    line: int
    text: str


def read(text: str, report: Report, check: Check) -> Policy:
    srcfgs: dict[str, _Srcfg] = {}
    for number, line in _lines(text):
        if match := _SRCFG.fullmatch(line):
            srcfgs.setdefault(match[1].lower(), _Srcfg(match[1], number, report)).add(number, match[2])
        else:  # by its name alone, as a value may be a key
            report.left_out(number, line.split()[0])
    reservations = {}
    for srcfg in srcfgs.values():
        with report.leaving_out(srcfg.line, srcfg.title):
            standing = srcfg.converted()
            check(Policy(reservations={srcfg.name: standing}))
            reservations[srcfg.name] = standing
    if any(standing.period != "infinity" for standing in reservations.values()):
        report.note(
            None, 'Moab keeps its server\'s time and these rules UTC; give each a timezone like "America/Denver"'
        )
    return Policy(reservations=reservations)


def _lines(text: str) -> Iterator[tuple[int, str]]:
    pieces: list[str] = []
    for number, raw in enumerate([*text.split("\n"), ""], 1):
        pieces.append(re.sub(r"(?<!\\)#(?!INCLUDE\b).*", "", raw).strip())
        if not pieces[-1].endswith("\\"):
            if line := " ".join(piece.removesuffix("\\") for piece in pieces).strip():
                yield number + 1 - len(pieces), line
            pieces = []


class _Srcfg:
    """The SRCFG lines of one standing reservation."""

    def __init__(self, name: str, line: int, report: Report) -> None:
        self.name, self.line, self.title = name, line, f"SRCFG[{name}]"
        self._report = report
        self._attributes: dict[str, _Attribute] = {}
        self._stray = ""

    def add(self, line: int, text: str) -> None:
        """Takes a line's attributes. Lists add up over the lines; of other attributes, the last counts."""
        marks = list(_ATTRIBUTE.finditer(_QUOTED.sub(lambda quoted: "." * len(quoted[0]), text)))
        starts = [*(mark.start() for mark in marks), len(text)]
        self._stray = self._stray or text[: starts[0]].strip()
        for mark, end in zip(marks, starts[1:], strict=True):
            name, value = mark[1].upper(), text[mark.end() : end].strip().strip("\"'")
            earlier = self._attributes.get(name) if name in _LISTS else None
            self._attributes[name] = _Attribute(line, f"{earlier.text},{value}" if earlier else value)

    def converted(self) -> StandingRule:
        if self._stray:
            raise not_a("ATTRIBUTE=VALUE", self._stray)
        if self._take("DISABLE", truth):
            raise Invalid("it is disabled")
        period = _PERIODS[self._take("PERIOD", lambda text: choice(text, *_PERIODS)) or "day"]
        fields = self._times(period) | self._size() | self._access()
        standing = StandingRule(period, hosts=self._hosts(), flags=self._flags(), **fields)
        for name, attribute in self._attributes.items():
            self._report.left_out(attribute.line, f"{self.title} {name}")
        return standing

    def _take(self, name: str, read: Callable[[str], T]) -> T | None:
        try:
            return read(self._attributes.pop(name).text) if name in self._attributes else None
        except Invalid as error:
            raise Invalid(f"{name}: {error}") from None

    def _note(self, name: str, text: str) -> None:
        if name in self._attributes:
            self._report.note(self._attributes[name].line, f"{self.title} {name} {text}")

    def _times(self, period: Period) -> dict[str, Any]:
        depth = self._take("DEPTH", integer)
        if period == "infinity":
            return {}
        fields: dict[str, Any] = {} if depth is None else {"depth": max(depth, 1)}
        length_s = _DAY_S * (7 if period == "week" else 1)
        start_s, end_s = self._take("STARTTIME", duration_s) or 0, self._take("ENDTIME", duration_s) or length_s
        if start_s >= length_s or end_s > start_s + length_s:
            raise Invalid(f"its STARTTIME and ENDTIME do not fit in a {period}")
        if end_s <= start_s:
            self._report.note(self.line, f"{self.title} ends before it starts, so it now ends in the next {period}")
        for key, offset_s, usual_s in (("start", start_s, 0), ("end", end_s, length_s)):
            if offset_s != usual_s:
                fields[key] = _moment(offset_s % length_s, period)
        days = self._take("DAYS", lambda text: re.findall(r"[^,:\s]+", text.title())) if period == "day" else None
        if days and {"All", "[All]"}.isdisjoint(days):
            fields["days"] = tuple(days)
        return fields

    def _size(self) -> dict[str, Any]:
        given = self._attributes.get("RESOURCES")
        fields, others = self._take("RESOURCES", claims.task_size) or ({}, [])
        for name in others:
            self._report.left_out(given.line if given else None, f"{self.title} RESOURCES={name}")
        tasks = self._take("TASKCOUNT", lambda text: 0 if text.upper() == claims.ALL else integer(text))
        return {**fields, "tasks": tasks or None}

    def _access(self) -> dict[str, Any]:
        self._note("GROUPLIST", "names Unix groups; they become the pool's groups, which jobs name with -A")
        for name in ("USERLIST", "GROUPLIST", "ACCOUNTLIST"):
            if name in self._attributes and re.search(r"[-=](?![\w.@-])", self._attributes[name].text):
                self._note(name, "loses its marks of affinity")
        users = self._take("USERLIST", claims.admitted) or []
        groups = [group for name in ("GROUPLIST", "ACCOUNTLIST") for group in self._take(name, claims.admitted) or ()]
        for name in _OTHER_ACCESS:
            if name in self._attributes and (not (users or groups) or re.search("[*!^]", self._attributes[name].text)):
                raise Invalid(f"it admits jobs by {name}, and a reservation admits only users and groups")
        return {"users": tuple(dict.fromkeys(users)), "groups": tuple(dict.fromkeys(groups))}

    def _hosts(self) -> str | None:
        patterns = self._take("HOSTLIST", claims.host_patterns)
        if patterns and claims.ALL not in map(str.upper, patterns):
            hosts = (host for pattern in patterns for host in claims.hosts_named(pattern))
            first = list(islice(hosts, limits.RESERVED_HOSTS + 1))
            if len(first) > limits.RESERVED_HOSTS:
                raise Invalid(f"HOSTLIST is over the limit of {limits.RESERVED_HOSTS:,} hosts")
            return claims.folded(first)
        for name in _OTHER_PLACES:
            if name in self._attributes and self._attributes[name].text.upper() != claims.ALL:
                raise Invalid(f"it chooses its hosts by {name}; give it a HOSTLIST")
        return None

    def _flags(self) -> tuple[Flag, ...]:
        is_shared = self._take("ACCESS", lambda text: choice(text, "dedicated", "shared")) == "shared"
        flags: list[str] = ["ignore_reservations"] if is_shared else []
        if given := self._attributes.pop("FLAGS", None):
            for word in re.findall(r"[^,:\s]+", given.text):
                try:
                    flags += units.parse_flags([word])
                except Invalid:
                    self._report.left_out(given.line, f"{self.title} FLAGS={word}")
        return units.parse_flags(flags)


def _moment(offset_s: int, period: Period) -> str:
    day, rest_s = divmod(offset_s, _DAY_S)
    clock = f"{rest_s // 3600:02}:{rest_s // 60 % 60:02}:{rest_s % 60:02}".removesuffix(":00")
    return f"{_DAYS[day]} {clock}" if period == "week" else clock
