"""Begins and ends reservations, and makes the instances of standing ones."""

from collections.abc import Iterator

from jobtrail.events.catalog import Event, NodeEvent, ReservationEvent
from jobtrail.projections.memory.jobs import Change
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.reservations import standing


class CalendarWatcher:
    """Acts when a reservation is due, when one or a node changes, and when a job names one that is gone."""

    def __init__(self, state: PoolState) -> None:
        self._state = state
        self.due_us = 0 if state.calendar.reservations or state.policy.reservations else None

    def observe(self, event: Event, changes: list[Change]) -> None:
        if isinstance(event, ReservationEvent) or (self._state.calendar.reservations and isinstance(event, NodeEvent)):
            self.due_us = 0
        named = set()
        for change in changes:
            if change.new.state == "pending" and (name := change.submission.specs[change.new.spec_at].reservation):
                named.add(name)
        if named and not named <= standing.reservation_names(self._state):
            self.due_us = 0

    def act(self, now_us: int) -> Iterator[Event]:
        yield from standing.due_events(self._state, now_us)
        self.due_us = standing.next_due_us(self._state, now_us)
