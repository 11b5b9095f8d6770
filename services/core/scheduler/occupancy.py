"""What takes room on a node over time: running jobs until their limits, and reservations."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

from jobtrail import hosts
from jobtrail.events import recurrence
from jobtrail.events.ids import SECOND_US, AttemptId
from jobtrail.events.policy import lineage
from jobtrail.events.reservations import Flag, Reservation
from jobtrail.events.spec import JobSpec, Resources
from jobtrail.projections.lifecycle import Job
from jobtrail.projections.memory.nodes import Node, Share
from jobtrail.projections.memory.state import PoolState

FOREVER_US = 1000 * 365 * 86_400 * SECOND_US
"""How long a job with no limit is taken to run. The older of two such jobs thus ends first, and a wide job can be
planned behind them, at a time that means nothing but that later ones must leave it room."""
NEVER_US = 100 * FOREVER_US

Identity = tuple[str, str]
"""A job's user and group, by which a reservation admits it or not."""


class Occupant(NamedTuple):
    """An attempt that takes room on a node, until its time limit. Occupants sort by their end."""

    end_us: int
    attempt: AttemptId
    resources: Resources
    identity: Identity
    is_stopping: bool
    head: str

    @classmethod
    def of(cls, attempt: AttemptId, share: Share, owner: str, spec: JobSpec, job: Job) -> Self:
        end_us = share.matched_us + (0 if job.stop else duration_us(spec.time_limit_s))
        identity = owner, spec.group or ""
        return cls(end_us, attempt, share.allocation.resources, identity, job.stop is not None, job.node or "")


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
        """Whether this is its id, or the name of the standing reservation of which it is an instance."""
        return name in (self.id, self.id.partition(".")[0])

    def overlaps(self, start_us: int, end_us: int) -> bool:
        return self.start_us < end_us and start_us < self.end_us

    def covers(self, node: str) -> bool:
        return self.places is None or node in self.places

    def admits(self, identity: Identity) -> bool:
        user, group = identity
        return user in self.users or bool(self.groups and not self.groups.isdisjoint(lineage(group.lower())))

    def amounts(self, node: Node) -> Resources:
        """What it reserves on a node that it covers."""
        tasks = 1 if self.places is None else self.places[node.name]
        return {name: tasks * amount for name, amount in self.task.items()} or node.capacity


def future_instances(state: PoolState, from_us: int, count: int) -> Iterator[list[ReservationView]]:
    """For each standing reservation, the next `count` instances after that time that do not exist yet."""
    for name, standing in state.policy.reservations.items():
        made = [each for each in state.calendar.reservations.values() if each.name == name]
        if not made or standing.period == "infinity":
            continue
        model = min(made, key=lambda each: each.overridden)  # one that no admin has edited, if there is one
        places = model.places
        if standing.hosts and model.overridden:
            places = dict.fromkeys(hosts.expanded(standing.hosts), 1)
        reservation = ReservationView.of(Reservation(f"{name}.later", model.asked, places=places))
        windows = recurrence.windows(standing, max(from_us, *(each.asked.end_us or 0 for each in made)))
        yield [
            replace(reservation, start_us=each.start_us, end_us=each.end_us or NEVER_US)
            for each in islice(windows, count)
        ]


def duration_us(limit_s: int | None) -> int:
    return FOREVER_US if limit_s is None else limit_s * SECOND_US


def occupants_of(state: PoolState, node: Node) -> list[Occupant]:
    """The attempts on the node. Those that end first come first."""
    occupants = []
    for attempt, share in node.attempts.items():
        submission, job = state.queue.live_job(attempt)
        occupants.append(Occupant.of(attempt, share, submission.owner, submission.specs[job.spec_at], job))
    return sorted(occupants)


def minus(amounts: Resources, taken: Resources) -> Resources:
    return {name: amount - taken.get(name, 0) for name, amount in amounts.items()}


def is_short(room: Resources, taken: Resources) -> bool:
    return any(room.get(name, 0) < amount for name, amount in taken.items())
