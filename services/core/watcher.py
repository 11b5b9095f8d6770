"""What the controller does unasked. Each watcher sees every event, says when it is next due, and then gives events."""

from collections.abc import Generator, Iterable
from typing import Protocol

from jobtrail.events.catalog import Event
from jobtrail.projections.memory.jobs import Change

EventSteps = Generator[int | Event, None, None]
"""Yields its work as `Steps` do, and between two of those, events that rest on the state as it is then."""


class Watcher(Protocol):
    """All that it keeps is derived from the state."""

    due_us: int | None

    def observe(self, event: Event, changes: list[Change]) -> None: ...

    def act(self, now_us: int) -> Iterable[Event]:
        """The events that are due now. Each event is recorded, and observed, before the next is asked for."""
