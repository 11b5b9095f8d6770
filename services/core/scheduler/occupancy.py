"""What takes room on a node over time: running jobs until their limits, and reservations."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

from jobtrail import hosts
from jobtrail.events.ids import SECOND_US, AttemptId
from jobtrail.events.policy import lineage
from jobtrail.events.reservations import Flag, Reservation
from jobtrail.events.spec import JobSpec, Resources
from jobtrail.projections.lifecycle import Job
from jobtrail.projections.memory.nodes import Attempt, Node
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.reservations import recurrence

FOREVER_US = 1000 * 365 * 86_400 * SECOND_US
"""How long a job with no limit is taken to run. The older of two such jobs thus ends first, and a wide job can be
planned behind them, at a time that means nothing but that later ones must leave it room."""
NEVER_US = 100 * FOREVER_US

Identity = tuple[str, str]
"""A user and a group."""


class Occupant(NamedTuple):
    end_us: int
    attempt: AttemptId
    resources: Resources
    identity: Identity
    is_stopping: bool

    @classmethod
    def of(cls, name: AttemptId, attempt: Attempt, owner: str, spec: JobSpec, job: Job) -> Self:
        end_us = attempt.matched_us + (0 if job.stop else duration_us(spec.time_limit_s))
        return cls(end_us, name, attempt.allocation.resources, (owner, spec.group or ""), job.stop is not None)


class ReservationView(Struct, frozen=True):
    """A reservation as the scheduler reads it."""

    id: str
    start_us: int
    end_us: int
    places: dict[str, int] | None
    task: Resources
    users: frozenset[str]
    groups: frozenset[str]
    flags: tuple[Flag, ...]

    @classmethod
    def of(cls, reservation: Reservation) -> Self:
        terms = reservation.terms
        users, groups = frozenset(terms.users), frozenset(map(str.lower, terms.groups))
        end_us = terms.end_us or NEVER_US
        return cls(reservation.id, terms.start_us, end_us, reservation.places, terms.task, users, groups, terms.flags)

    def is_named(self, name: str) -> bool:
        return name in (self.id, self.id.partition(".")[0])

    def overlaps(self, start_us: int, end_us: int) -> bool:
        return self.start_us < end_us and start_us < self.end_us

    def covers(self, node: str) -> bool:
        return self.places is None or node in self.places

    def admits(self, identity: Identity) -> bool:
        user, group = identity
        return user in self.users or bool(self.groups and not self.groups.isdisjoint(lineage(group.lower())))

    def amounts(self, node: Node) -> Resources:
        tasks = 1 if self.places is None else self.places[node.name]
        return {name: tasks * amount for name, amount in self.task.items()} or node.capacity


def future_instances(state: PoolState, from_us: int, count: int) -> Iterator[list[ReservationView]]:
    """For each rule, as many of its instances after that time that do not exist yet."""
    for name, rule in state.policy.reservations.items():
        made = [each for each in state.calendar.reservations.values() if each.name == name]
        if not made or rule.period == "infinity":
            continue
        model = min(made, key=lambda each: each.overridden)
        places = dict.fromkeys(hosts.expanded(rule.hosts), 1) if rule.hosts and model.overridden else model.places
        reservation = ReservationView.of(Reservation(f"{name}.later", model.asked, places=places))
        windows = recurrence.windows(rule, max(from_us, *(each.asked.end_us or 0 for each in made)))
        yield [
            replace(reservation, start_us=each.start_us, end_us=each.end_us or NEVER_US)
            for each in islice(windows, count)
        ]


def duration_us(limit_s: int | None) -> int:
    return FOREVER_US if limit_s is None else limit_s * SECOND_US


def occupants_of(state: PoolState, node: Node) -> list[Occupant]:
    """Those that end first come first."""
    occupants = []
    for name, attempt in node.attempts.items():
        found = state.queue.job(name)
        assert found
        submission, job = found
        occupants.append(Occupant.of(name, attempt, submission.owner, submission.specs[job.spec_at], job))
    return sorted(occupants)
