"""The reservations of one node, arranged so that a job's test against them does not grow with their number."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import chain

from jobtrail.services.core.scheduler.occupancy import ReservationView

_FEW = 8


class NodeCalendar:
    def __init__(self, node: str, reservations: Iterable[ReservationView]) -> None:
        """Where they overlap, a job counts towards them in the order that is given."""
        self.reservations = list(reservations)
        by_start = sorted(self.reservations, key=lambda each: each.start_us)
        self._starts = [each.start_us for each in by_start]
        self._changes = sorted({*self._starts, *(each.end_us for each in by_start)})
        self._active: dict[int, list[ReservationView]] = {}
        """For those of the stretches between two changes that were asked for."""
        self._crowded: list[int] = []
        """The starts at which several are active."""
        self._alone: defaultdict[Hashable, list[int]] = defaultdict(list)
        """The other starts, by what the reservation keeps, and for whom."""
        self._alike: dict[int, list[int]] = {}
        """For each of those, the list that it is in."""
        busy_until_us = 0
        for each in by_start:
            if each.start_us < busy_until_us:
                self._crowded.append(each.start_us)
            else:
                tasks = each.places[node] if each.places else 1
                alike = self._alike[each.start_us] = self._alone[tasks, *each.task.items(), each.users, each.groups]
                alike.append(each.start_us)
            busy_until_us = max(busy_until_us, each.end_us)

    def active_at(self, moment_us: int) -> list[ReservationView]:
        if (stretch := bisect_right(self._changes, moment_us)) not in self._active:
            self._active[stretch] = [each for each in self.reservations if each.overlaps(moment_us, moment_us + 1)]
        return self._active[stretch]

    def changes_from(self, moment_us: int) -> Iterator[int]:
        """The times at which one begins or ends, in order."""
        changes = self._changes
        return map(changes.__getitem__, range(bisect_left(changes, moment_us), len(changes)))

    def last_like(self, moment_us: int, before_us: int) -> int:
        """The last time before another at which the same is reserved as then, as far as is known cheaply."""
        if moment_us not in self._alike or len(self.active_at(moment_us)) > 1:
            return moment_us
        alike = self._alike[moment_us]
        return max(moment_us, alike[max(0, bisect_left(alike, before_us) - 1)])

    def tightest_moments(self, start_us: int, end_us: int) -> list[int]:
        """The times in a period at which to look at the room, in order.

        It shrinks only when a reservation begins. Running jobs only end, so one that begins alone leaves no less room
        than an earlier one with the same terms.
        """
        low, high = bisect_right(self._starts, start_us), bisect_left(self._starts, end_us)
        if high - low <= _FEW:
            return [start_us, *self._starts[low:high]]
        crowded = self._crowded[bisect_right(self._crowded, start_us) : bisect_left(self._crowded, end_us)]
        firsts = (each[at] for each in self._alone.values() if (at := bisect_right(each, start_us)) < len(each))
        return [start_us, *sorted(moment_us for moment_us in chain(crowded, firsts) if moment_us < end_us)]
