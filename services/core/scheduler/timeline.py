"""The future of each node: whether a job would run into a reservation or its end, and when one could start."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Iterator
from heapq import merge
from itertools import chain, islice

from jobtrail.events.ids import SECOND_US, AttemptId, JobId
from jobtrail.events.spec import CPUS, Resources
from jobtrail.projections.memory.jobs import Change
from jobtrail.projections.memory.nodes import Node
from jobtrail.projections.memory.state import PoolState
from jobtrail.projections.memory.usage import DAY_US
from jobtrail.services.core.scheduler.needs import Needs
from jobtrail.services.core.scheduler.node_calendar import NodeCalendar
from jobtrail.services.core.scheduler.occupancy import (
    NEVER_US,
    Occupant,
    ReservationView,
    duration_us,
    future_instances,
    is_short,
    minus,
    occupants_of,
)
from jobtrail.services.core.scheduler.plans import NodePlan, Plan

_INSTANCES_AHEAD = 10


class Timeline:
    """When each node's attempts end, and when its reservations begin and end."""

    def __init__(self, state: PoolState) -> None:
        self.now_us = 0
        self._state = state
        self._occupants = {name: occupants_of(state, node) for name, node in state.nodes.items() if node.attempts}
        self._ends = {each.attempt: each.end_us for occupants in self._occupants.values() for each in occupants}
        self.reload_reservations()

    def reload_reservations(self) -> None:
        live = [each for each in self._state.calendar.reservations.values() if not each.deleted]
        self.reservations = sorted(map(ReservationView.of, live), key=lambda each: (each.start_us, each.id))
        self._future_by_day: dict[int, list[list[ReservationView]]] = {}
        self._by_node: dict[str, NodeCalendar] = {}
        self._with_future: dict[tuple[str, int], tuple[NodeCalendar, int]] = {}
        """By node and day."""

    def observe(self, change: Change) -> None:
        old, new, submission = change.old, change.new, change.submission
        for index in range(change.first, change.last + 1):
            name = AttemptId(submission.id, index, new.attempts)
            if old and old.node:
                key = self._ends.pop(name), name
                for held in old.shares:
                    occupants = self._occupants[held.node]
                    del occupants[bisect_left(occupants, key)]
            for held in new.shares if new.phase else ():
                share = self._state.nodes[held.node].attempts[name]
                occupant = Occupant.of(name, share, submission.owner, submission.specs[new.spec_at], new)
                insort(self._occupants.setdefault(held.node, []), occupant)
                self._ends[name] = occupant.end_us

    def forget_node(self, name: str) -> None:
        self._occupants.pop(name, None)
        self._by_node.pop(name, None)

    def is_too_late(self, needs: Needs, node: Node, delay_s: int = 0) -> bool:
        """Whether the node would end before a job that starts there after that delay."""
        return node.end_us is not None and self.now_us + delay_s * SECOND_US > needs.last_start_us(node)

    def allows(self, needs: Needs, node: Node) -> bool:
        """Whether a job that fits the node may start there now."""
        if self.is_too_late(needs, node):
            return False
        if not self.reservations:
            return not needs.reservation
        return self.is_inside(needs, node, self.now_us) and not self.obstacle(needs, node)

    def has_begun(self, reservation: str) -> bool:
        return any(each.is_named(reservation) and each.start_us <= self.now_us for each in self.reservations)

    def excludes(self, needs: Needs, node: Node, delay_s: int = 0) -> bool:
        """Whether reservations or its end would keep the job off the node, or may, if it has room within that delay."""
        if self.is_too_late(needs, node, delay_s):
            return True
        reservations = self._on(node).reservations
        if needs.reservation:
            return not any(reservation.is_named(needs.reservation) for reservation in reservations)
        end_us = self.now_us + delay_s * SECOND_US + duration_us(needs.time_limit_s)
        return any(each.overlaps(self.now_us, end_us) and not each.admits(needs.identity) for each in reservations)

    def obstacle(self, needs: Needs, node: Node) -> ReservationView | None:
        """The first reservation that the job would run into if it started now."""
        calendar = self._on(node)
        for moment_us in calendar.tightest_moments(self.now_us, self.now_us + duration_us(needs.time_limit_s)):
            if is_short(self._room(needs, node, calendar, moment_us), needs.taken(node)):
                closed = calendar.active_at(moment_us)
                return next((each for each in reversed(closed) if not each.admits(needs.identity)), None)
        return None

    def is_inside(self, needs: Needs, node: Node, moment_us: int) -> bool:
        """Whether the reservation that the job is confined to has room for it on the node. True if it names none."""
        if not needs.reservation:
            return True
        taken = needs.taken(node)
        return any(
            reservation.is_named(needs.reservation)
            and reservation.admits(needs.identity)
            and all(taken.get(name, 0) <= amount for name, amount in unused.items())
            for reservation, unused in self._unused(node, self._on(node), moment_us)
        )

    def plan(self, job: JobId, needs: Needs, limit_s: int | None, is_suitable: Callable[[Node], bool]) -> Plan | None:
        """The earliest start of a job of one node on any that is suitable."""
        best: Plan | None = None
        for node in self._state.nodes.values():
            before_us = best.start_us if best else NEVER_US
            if node.end_us is not None:
                before_us = min(before_us, needs.last_start_us(node) + 1)
            if node.is_open and (start_us := self._room_at(needs, node, before_us)) < before_us and is_suitable(node):
                if self.reservations or needs.reservation:
                    best = self._plan_around(job, needs, duration_us(limit_s), node, start_us, before_us) or best
                else:
                    best = NodePlan(job, start_us, node.name, minus(self._free_at(node, start_us), needs.taken(node)))
        return best

    def room_now(self, needs: Needs, node: Node) -> Resources:
        """What a job that starts now may take of the node."""
        if not self.reservations:
            return {} if needs.reservation else node.free
        return self._lasting_room(needs, node, self._on(node), self.now_us, duration_us(needs.time_limit_s))

    def rooms_left_by_jobs(self, node: Node) -> Iterator[tuple[int, Resources]]:
        """What is free on the node now, and from each time at which an attempt ends there."""
        yield self.now_us, (free := node.free)
        for occupant in self._occupants.get(node.name, ()):
            free = {name: amount + occupant.resources.get(name, 0) for name, amount in free.items()}
            yield max(occupant.end_us, self.now_us + 1), free

    def rooms_around_reservations(
        self, needs: Needs, length_us: int, earliest_us: int, node: Node
    ) -> Iterator[tuple[int, Resources]]:
        """What a job of that length may take of the node, from each time of its start at which that changes."""
        calendar, horizon_us = self._calendar(node, earliest_us)
        changes = {*self._changes(node, calendar, earliest_us)}
        changes.update(each.start_us - length_us + 1 for each in calendar.reservations)
        for start_us in sorted(moment_us for moment_us in changes if earliest_us <= moment_us < horizon_us):
            yield start_us, self._lasting_room(needs, node, calendar, start_us, length_us)
        yield horizon_us, {}

    def _room_at(self, needs: Needs, node: Node, before_us: int) -> int:
        """When the running jobs alone leave the job room on the node. `NEVER_US` unless that is before `before_us`."""
        start_us, occupants = self.now_us, self._occupants.get(node.name, ())
        demand = ((CPUS, node.capacity[CPUS]),) if needs.exclusive else needs.demand
        for name, amount in demand:
            short = amount - node.free.get(name, 0)
            for occupant in occupants:
                if short <= 0:
                    break
                if occupant.end_us >= before_us:
                    return NEVER_US
                short -= occupant.resources.get(name, 0)
                start_us = max(start_us, occupant.end_us, self.now_us + 1)
        return start_us

    def _plan_around(
        self, job: JobId, needs: Needs, length_us: int, node: Node, earliest_us: int, before_us: int
    ) -> Plan | None:
        """The job's first start on the node, between the two times, from which it would run into no reservation."""
        calendar, horizon_us = self._calendar(node, earliest_us)
        start_us = earliest_us
        while start_us < min(before_us, horizon_us):
            spare, blocked_us = node.capacity, None
            for moment_us in calendar.tightest_moments(start_us, start_us + length_us):
                room = self._room(needs, node, calendar, moment_us)
                if is_short(room, needs.taken(node)):
                    # So it is at each reservation of the same terms until a job ends, and no earlier start avoids them.
                    until_us = min(start_us + length_us, next(self._ends_after(node, moment_us), NEVER_US))
                    blocked_us = moment_us if moment_us == self.now_us else calendar.last_like(moment_us, until_us)
                    break
                spare = _least(spare, room)
            if blocked_us is None and self.is_inside(needs, node, start_us):
                return NodePlan(job, start_us, node.name, minus(spare, needs.taken(node)))
            later_us = self._changes(node, calendar, blocked_us or start_us)
            start_us = next(islice(later_us, 1, None), NEVER_US)
        return None

    def _calendar(self, node: Node, from_us: int) -> tuple[NodeCalendar, int]:
        """The node's reservations, with instances that are yet to be made, and how far they are known.

        What fits no gap by then never will.
        """
        if (day := from_us // DAY_US) not in self._future_by_day:
            self._future_by_day[day] = list(future_instances(self._state, day * DAY_US, _INSTANCES_AHEAD))
        if not (future := [later for later in self._future_by_day[day] if later[0].covers(node.name)]):
            return self._on(node), NEVER_US
        if (node.name, day) not in self._with_future:
            if len(self._with_future) > 2 * len(self._state.nodes):
                self._with_future.clear()
            calendar = NodeCalendar(node.name, chain(self._on(node).reservations, *future))
            self._with_future[node.name, day] = calendar, min(later[-1].start_us for later in future)
        return self._with_future[node.name, day]

    def _changes(self, node: Node, calendar: NodeCalendar, earliest_us: int) -> Iterator[int]:
        """The earliest time, and the later ones at which the node may gain room, in order."""
        return merge((earliest_us,), self._ends_after(node, earliest_us), calendar.changes_from(earliest_us + 1))

    def _ends_after(self, node: Node, moment_us: int) -> Iterator[int]:
        return (each.end_us for each in self._occupants.get(node.name, ()) if each.end_us > moment_us)

    def _lasting_room(
        self, needs: Needs, node: Node, calendar: NodeCalendar, start_us: int, length_us: int
    ) -> Resources:
        """What a job may take of the node for all that time, and within its own reservation if it names one."""
        room = node.capacity
        for moment_us in calendar.tightest_moments(start_us, start_us + length_us):
            room = _least(room, self._room(needs, node, calendar, moment_us))
        if not needs.reservation:
            return room
        own = (
            _least(room, room | unused)
            for reservation, unused in self._unused(node, calendar, start_us)
            if reservation.is_named(needs.reservation) and reservation.admits(needs.identity)
        )
        return max(own, key=lambda each: each[CPUS], default={})

    def _on(self, node: Node) -> NodeCalendar:
        if (name := node.name) not in self._by_node:
            self._by_node[name] = NodeCalendar(name, (each for each in self.reservations if each.covers(name)))
        return self._by_node[name]

    def _is_there(self, occupant: Occupant, moment_us: int) -> bool:
        """Whether the attempt still runs then. One that is overdue is there now, and taken to be gone in an instant."""
        return occupant.end_us > moment_us or moment_us == self.now_us

    def _free_at(self, node: Node, moment_us: int) -> Resources:
        free = dict(node.free)
        for occupant in self._occupants.get(node.name, ()):
            if self._is_there(occupant, moment_us):
                break
            for name, amount in occupant.resources.items():
                free[name] += amount
        return free

    def _room(self, needs: Needs, node: Node, calendar: NodeCalendar, moment_us: int) -> Resources:
        """What is free on the node at that time, less what reservations keep from the job."""
        room = self._free_at(node, moment_us)
        for reservation, unused in self._unused(node, calendar, moment_us):
            if not reservation.admits(needs.identity):
                room = minus(room, unused)
        return room

    def _unused(
        self, node: Node, calendar: NodeCalendar, moment_us: int
    ) -> Iterator[tuple[ReservationView, Resources]]:
        """What is left of each reservation at that time. A job counts towards the first ones that admit it."""
        if not (active := calendar.active_at(moment_us)):
            return
        occupants = [
            (occupant.identity, Counter(occupant.resources))
            for occupant in self._occupants.get(node.name, ())
            if self._is_there(occupant, moment_us)
        ]
        for reservation in active:
            unused = dict(reservation.amounts(node))
            for identity, uncounted in occupants:
                if not reservation.admits(identity):
                    continue
                for name in unused.keys() & uncounted.keys():
                    counted = min(unused[name], uncounted[name])
                    unused[name] -= counted
                    uncounted[name] -= counted
            yield reservation, unused


def _least(amounts: Resources, others: Resources) -> Resources:
    return {name: min(amount, others.get(name, 0)) for name, amount in amounts.items()}
