"""From mrsvctl's options to the keywords of the client's reservation methods."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple, TypeVar

from jobtrail import units
from jobtrail.client.reserving import ReservationOptions, ReservationRow
from jobtrail.client.values import UNLIMITED
from jobtrail.compat.moab import times
from jobtrail.compat.moab.command import Arguments, BadUsage
from jobtrail.compat.moab.nodes import Survey
from jobtrail.compat.moab.reservations import hosts_among
from jobtrail.events.errors import Invalid
from jobtrail.jobfiles.imports import claims
from jobtrail.jobfiles.pbs.values import INFINITY
from jobtrail.jobfiles.slurm.values import not_a, positive

T = TypeVar("T", int, timedelta)

ASSIGNMENT = re.compile(r"([A-Za-z]+)(\+=|-=|==?)(.*)")
OPTIONS = {"-s": "starttime", "-e": "endtime", "-d": "duration", "-h": "hostexp", "-t": "reqtaskcount", "-F": "flags"}

_ACCESS = {"user": "user", "acct": "group", "account": "group", "group": "group"}
_ALIASES = {"hostlist": "hostexp", "taskcount": "reqtaskcount"}


class Change(NamedTuple):
    name: str
    sign: str
    """`+`, `-`, or empty to set it."""
    text: str


def changes(typed: Arguments) -> Iterator[Change]:
    """From options like `-d +=5:00` and `-a USER==ana`, and from words like `duration+=5:00`."""
    for option, text in typed.given:
        if option in OPTIONS:
            sign, value = (text[0], text[2:]) if text[:2] in ("+=", "-=") else ("", text)
            yield Change(OPTIONS[option], sign, value)
        elif option == "-R":
            yield Change("resources", "", text)
        elif option == "-a":
            for clause in text.split(","):
                if not (match := ASSIGNMENT.fullmatch(clause)) or match[1].lower() not in _ACCESS:
                    raise Invalid(f"-a {clause[:80]} is not supported; a reservation admits by USER, ACCT or GROUP")
                yield Change(_ACCESS[match[1].lower()], match[2].strip("="), match[3])
    for match in filter(None, map(ASSIGNMENT.fullmatch, typed.others)):
        if (name := _ALIASES.get(match[1].lower(), match[1].lower())) not in OPTIONS.values():
            raise BadUsage(f"the attribute {match[1][:80]} is not supported")
        yield Change(name, match[2].strip("="), match[3])


class Terms:
    """Changes build on one another, and on the reservation if there is one already."""

    def __init__(self, old: ReservationRow | None, pool: Survey) -> None:
        self.options = ReservationOptions()
        self.fewest_tasks: int | None = None
        """If a range was given, of which the options have the most."""
        self._pool, self._now = pool, times.now()
        self._start, self._end = (old.start, old.end) if old else (self._now, None)
        self._tasks = old.tasks if old else 0
        self._is_counted = bool(old and (old.asked | old.override)["tasks"])
        self._lists: dict[str, list[str]] = {"user": [], "group": [], "hostexp": [], "flags": []}
        if old:
            self._lists = {"user": old.users, "group": old.groups, "hostexp": old.hosts, "flags": [*old.flags]}

    def apply(self, change: Change) -> None:
        options, text = self.options, change.text
        match change.name:
            case "user":
                options["users"] = self._listed(change, claims.admitted(text))
            case "group":
                options["groups"] = self._listed(change, claims.admitted(text))
            case "flags":
                options["flags"] = self._listed(change, [*units.parse_flags(filter(None, text.split(",")))])
            case "hostexp":
                before = len(self._lists["hostexp"])
                if not (hosts := self._listed(change, self._hosts(text))):
                    raise Invalid("the reservation would have no hosts; release it with -r")
                options["hosts"] = claims.folded(hosts)
                if change.sign and self._is_counted:  # a task comes or goes with each host
                    options["tasks"] = self._tasks = max(1, self._tasks + len(hosts) - before)
            case "reqtaskcount" if not change.sign and (span := re.fullmatch("([0-9]+)-([0-9]+)", text)):
                self.fewest_tasks, self._tasks = sorted(map(positive, span.groups()))
                options["tasks"] = self._tasks
            case "reqtaskcount" if text.upper() != claims.ALL:
                options["tasks"] = self._tasks = _moved(self._tasks, change.sign, positive(text))
            case "reqtaskcount":
                if self._tasks:
                    raise Invalid("a task count of ALL is only for a new reservation")
            case "resources":
                self._size(text)
            case "starttime":
                options["start"] = self._start = self._moment(self._start, change)
            case "endtime" if text.upper() != INFINITY:
                options["end"] = self._moment(self._end, change, after=self._start)
            case "duration" if text.upper() != INFINITY:
                length = _known(self._end) - self._start if change.sign else timedelta()
                options["duration"] = _moved(length, change.sign, times.offset(text))
            case _:
                options["duration"] = UNLIMITED

    def force(self) -> None:
        """Without pinning flags that the reservation has from its rule."""
        if {*units.parse_flags(["force"])} != {*self._lists["flags"]}:
            self.options["force"] = True

    def narrow(self, suitable: list[str]) -> None:
        """Keeps a new reservation to these hosts."""
        named = {*self._lists["hostexp"]} or {*suitable}
        if not (hosts := [host for host in suitable if host in named]):
            raise Invalid("no host meets all these terms; see `pbsnodes`")
        self.options["hosts"] = claims.folded(hosts)

    def _hosts(self, text: str) -> list[str]:
        if text.lower().startswith("class:"):
            return [node.name for node in self._pool.of_queue(text.partition(":")[2])]
        return hosts_among(text, {*self._pool.cpus, *self._lists["hostexp"]})

    def _listed(self, change: Change, names: list[str]) -> list[str]:
        before = self._lists[change.name]
        after = {"": names, "+": [*before, *names], "-": [name for name in before if name not in names]}[change.sign]
        self._lists[change.name] = list(dict.fromkeys(after))
        return self._lists[change.name]

    def _size(self, text: str) -> None:
        fields, others = claims.task_size(text)
        if others:
            raise not_a("PROCS, MEM or GPUS, which are what a reservation can have", others[0])
        self.options["cpus_per_task"] = fields.get("cpus_per_task")
        self.options["memory_per_task"] = fields.get("memory_per_task_mib")
        self.options["gpus_per_task"] = fields.get("gpus_per_task")

    def _moment(self, before: datetime | None, change: Change, after: datetime | None = None) -> datetime:
        if not change.sign:
            return times.moment(change.text, self._now, after=after)
        try:
            return _known(before) + _moved(timedelta(), change.sign, times.offset(change.text))
        except OverflowError:
            raise not_a("a duration within the calendar", change.text) from None


def _moved(before: T, sign: str, amount: T) -> T:
    if not sign:
        return amount
    return before + amount if sign == "+" else before - amount


def _known(end: datetime | None) -> datetime:
    if end is None:
        raise Invalid("the reservation has no end to move; set one")
    return end
