"""The notices that have yet to be delivered, and when each message may go.

Each route has a queue of its own, so that neither a dead receiver nor a busy user holds up another. A queue holds two
bundles, which bounds it: the message under way, which is tried again just as it is, and all that has come since.
"""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct, field

from jobtrail.services.notifier.notices import Bundle, Message, Notice

BURST = 10
"""How many messages a route that has been quiet can have at once. It regains one with each interval."""
MOST_TRIES = 35
"""With their pauses, they take a day."""
MOST_MAILBOXES_PER_OWNER = 20

_LONGEST_PAUSE_S = 3600


class Route(Struct, frozen=True, array_like=True):
    """One receiver, for the notices of one user's jobs or for the admins' alerts."""

    owner: str | None
    """None for the admins'."""
    kind: Literal["mailbox", "webhook"]
    address: str
    """A whole mail address, or a webhook as the policy names it."""


class Queue(Struct):
    """What is kept for one route."""

    waiting: Bundle = field(default_factory=Bundle)
    sending: Bundle = field(default_factory=Bundle)
    tries: int = 0
    retry_s: float = 0
    """When `sending` may be tried again."""
    rested_s: float = 0
    """When it will have regained its whole burst."""


class Outbox:
    """Every route's queue. Times are seconds on the caller's wall clock."""

    def __init__(self, queues: dict[Route, Queue] | None = None) -> None:
        self.queues = queues or {}
        self.changed: set[Route] = set()
        """Those that differ from what is stored."""

    def add(self, route: Route, notice: Notice) -> None:
        self.queues.setdefault(route, Queue()).waiting.add(notice)
        self.changed.add(route)

    def has_room_for(self, route: Route) -> bool:
        """Whether the owner may write to this mailbox now. One who named a new one in each job would have no bound."""
        if route in self.queues:
            return True
        in_use = sum(other.owner == route.owner and other.kind == "mailbox" for other in self.queues)
        return in_use < MOST_MAILBOXES_PER_OWNER

    def due(self, now_s: float, interval_s: int) -> list[Route]:
        """The routes that have a message to try. It forgets those that have nothing left to remember."""
        found = []
        for route, queue in list(self.queues.items()):
            # The clock may have been set back, or the interval shortened.
            queue.retry_s = min(queue.retry_s, now_s + _LONGEST_PAUSE_S)
            queue.rested_s = min(queue.rested_s, now_s + BURST * interval_s)
            if queue.sending:
                if now_s >= queue.retry_s:
                    found.append(route)
            elif queue.waiting:
                if now_s >= queue.rested_s - (BURST - 1) * interval_s:
                    found.append(route)
            elif now_s >= queue.rested_s:
                self._forget(route)
        return found

    def take(self, route: Route, now_s: float, interval_s: int) -> Message:
        """The message of a route that is due.

        The try counts as failed until `done` is called, so a notifier that keeps dying repeats it ever more rarely.
        """
        queue = self.queues[route]
        if not queue.sending:
            queue.sending, queue.waiting = queue.waiting, Bundle()
            queue.rested_s = max(queue.rested_s, now_s) + interval_s
        queue.retry_s = now_s + min(2**queue.tries, _LONGEST_PAUSE_S)
        queue.tries += 1
        self.changed.add(route)
        return queue.sending.message()

    def is_spent(self, route: Route) -> bool:
        """Whether the message under way has had its last try."""
        return route in self.queues and self.queues[route].tries >= MOST_TRIES

    def done(self, route: Route) -> None:
        """The message under way was delivered, or is given up."""
        if queue := self.queues.get(route):
            queue.sending, queue.tries = Bundle(), 0
            self.changed.add(route)

    def follow_policy(self, is_served: Callable[[Route], bool]) -> None:
        """Drops the routes that are gone, and lets the others try again at once, as they may have been mended."""
        for route, queue in list(self.queues.items()):
            queue.retry_s = 0
            self.changed.add(route)
            if not is_served(route):
                self._forget(route)

    def _forget(self, route: Route) -> None:
        del self.queues[route]
        self.changed.add(route)
