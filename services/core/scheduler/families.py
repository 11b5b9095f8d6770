"""Shapes that differ only in their memory, as those of a workflow tool's jobs do.

Whatever room one of them finds, all smaller ones find too. So a single figure says which of a family have room, and a
bisection finds it.
"""

from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from jobtrail.events.spec import MEMORY
from jobtrail.services.core.scheduler.needs import Needs
from jobtrail.services.core.scheduler.placement import Shape

NONE = -1
"""The most memory that has room, in a family of which no shape has."""


class Family:
    """Those of the shapes that have jobs."""

    __slots__ = ("_shapes", "_sizes", "least_cpus", "lengths_us")

    def __init__(self, least_cpus: int) -> None:
        self.least_cpus = least_cpus
        self.lengths_us: Counter[int] = Counter()
        """For each time limit, how many of its cohorts have that."""
        self._shapes: dict[int, Shape] = {}
        self._sizes: list[int] = []

    def __bool__(self) -> bool:
        return bool(self._sizes)

    def add(self, shape: Shape) -> None:
        self._shapes[shape.memory_mib] = shape
        insort(self._sizes, shape.memory_mib)

    def remove(self, shape: Shape) -> None:
        del self._shapes[shape.memory_mib], self._sizes[bisect_left(self._sizes, shape.memory_mib)]

    def count_up_to(self, most_mib: int) -> int:
        return bisect_right(self._sizes, most_mib)

    def up_to(self, most_mib: int) -> list[Shape]:
        return [self._shapes[size] for size in self._sizes[: self.count_up_to(most_mib)]]

    def largest(self, passes: Callable[[Shape], bool], most_mib: float) -> int:
        """The most memory, up to a bound, with which a shape passes a test that all smaller ones then pass too.

        Most often all pass, or none does, so the ends are tried first.
        """
        sizes, shapes = self._sizes, self._shapes
        last = bisect_right(sizes, most_mib) - 1
        if last >= 0 and passes(shapes[sizes[last]]):
            return sizes[last]
        if last <= 0 or not passes(shapes[sizes[0]]):
            return NONE
        return sizes[bisect_left(sizes, True, 1, last, key=lambda size: not passes(shapes[size])) - 1]


def family_key(needs: Needs) -> Needs:
    """A job of several nodes is alone in its family, as its memory bears on how it may lie."""
    if needs.width:
        return needs
    return replace(needs, demand=tuple(pair for pair in needs.demand if pair[0] != MEMORY))
