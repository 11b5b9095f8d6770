"""A map from integers to values that costs by the run of equal values, not by the key."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from operator import itemgetter
from typing import Generic, TypeVar

from msgspec import Struct, field

V = TypeVar("V")

_first, _last = itemgetter(0), itemgetter(1)


class RangeMap(Struct, Generic[V], array_like=True, gc=False):
    """Integer keys with their values, kept as runs: consecutive keys that have the same value."""

    runs: list[tuple[int, int, V]] = field(default_factory=list)
    """Each run as (first, last, value), in order. Neighbours that touch have different values."""

    def __bool__(self) -> bool:
        return bool(self.runs)

    def get(self, key: int) -> V | None:
        at = bisect_left(self.runs, key, key=_last)
        if at == len(self.runs):
            return None
        start, _, value = self.runs[at]
        return value if start <= key else None

    def overlaps(self, first: int, last: int) -> bool:
        at = bisect_left(self.runs, first, key=_last)
        if at == len(self.runs):
            return False
        start, _, _ = self.runs[at]
        return start <= last

    def last_within(self, first: int, last: int) -> V | None:
        """The value of the highest key in the range that has one."""
        if not (at := bisect_right(self.runs, last, key=_first)):
            return None
        _, end, value = self.runs[at - 1]
        return value if end >= first else None

    def within(self, first: int, last: int) -> list[tuple[int, int, V]]:
        """The runs that overlap the range, cut to it."""
        runs, found = self.runs, []
        if not runs or (first <= runs[0][0] and runs[-1][1] <= last):
            return runs.copy()
        for at in range(bisect_left(runs, first, key=_last), len(runs)):
            start, end, value = runs[at]
            if start > last:
                break
            found.append((max(start, first), min(end, last), value))
        return found

    def scan(self, first: int, last: int) -> Iterator[tuple[int, int, V]]:
        """As `within`, but each run is looked up when it is asked for, so the map may change in between."""
        while first <= last and (at := bisect_left(self.runs, first, key=_last)) < len(self.runs):
            start, end, value = self.runs[at]
            if start > last:
                return
            yield max(start, first), min(end, last), value
            first = end + 1

    def holds(self, first: int, last: int, value: V) -> bool:
        """Whether one run gives this value to every key in the range."""
        at = bisect_left(self.runs, first, key=_last)
        if at == len(self.runs):
            return False
        start, end, found = self.runs[at]
        return start <= first and last <= end and (found is value or found == value)

    def put(self, first: int, last: int, value: V | None) -> None:
        """Gives every key in the range this value. None deletes them."""
        runs = self.runs
        if not runs or (first <= runs[0][0] and runs[-1][1] <= last):  # as for every submission of one job
            runs[:] = () if value is None else ((first, last, value),)
            return
        low = high = bisect_left(runs, first - 1, key=_last)
        while high < len(runs) and runs[high][0] <= last + 1:
            high += 1
        before, after = [], []
        if low < high:
            start, _, left = runs[low]
            _, end, right = runs[high - 1]
            if start < first:
                if left == value:
                    first = start
                else:
                    before = [(start, first - 1, left)]
            if end > last:
                if right == value:
                    last = end
                else:
                    after = [(last + 1, end, right)]
        runs[low:high] = before + after if value is None else [*before, (first, last, value), *after]

    def put_each(self, values: dict[int, V]) -> None:
        """As `put` for each key, but consecutive keys cost one search together."""
        adjoining: list[tuple[int, int, V]] = []
        for key, value in sorted(values.items(), key=_first):
            if adjoining:
                start, end, previous = adjoining[-1]
                if end + 1 < key:
                    self._splice(adjoining)
                    adjoining = []
                elif previous == value:
                    adjoining[-1] = start, key, value
                    continue
            adjoining.append((key, key, value))
        if adjoining:
            self._splice(adjoining)

    def _splice(self, adjoining: list[tuple[int, int, V]]) -> None:
        """Puts in runs that have no gap between them, in place of what their keys had."""
        first, last = _first(adjoining[0]), _last(adjoining[-1])
        self.put(first, last, None)
        at = bisect_left(self.runs, first, key=_last)
        self.runs[at:at] = adjoining
        for end in (adjoining[0], adjoining[-1]):  # to merge with an equal neighbour
            self.put(*end)
