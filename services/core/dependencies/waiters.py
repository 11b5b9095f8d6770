"""The submissions that wait for the jobs of one parent."""

from collections.abc import Iterator

from jobtrail.ranges import RangeMap

Watch = tuple[str, int, int]
"""The kind of a dependency, and its first and last index."""

AT_START = "start"
"""The kind of a watch for jobs that need only have started."""

_KINDS = ("ok", "notok", "any", "each", AT_START)


class Waiters:
    def __init__(self) -> None:
        self.children: dict[Watch, set[int]] = {}
        self.broken_by: dict[Watch, int] = {}
        """The index whose failure its children were told of. Until that is resubmitted, more failures are no news."""
        self.has_start_watch = False
        self._of_ranges: list[Watch] = []

    def add(self, watch: Watch, child: int) -> None:
        if watch not in self.children:
            self.children[watch] = set()
            kind, first, last = watch
            self.has_start_watch |= kind == AT_START
            if first < last:
                self._of_ranges.append(watch)
        self.children[watch].add(child)

    def near(self, ended: RangeMap[bool]) -> Iterator[Watch]:
        """All the watches that these jobs' end may bear on, and some others."""
        if sum(last - first + 1 for first, last, _ in ended.runs) > len(self.children):
            yield from list(self.children)
            return
        yield from list(self._of_ranges)
        for first, last, _ in ended.runs:
            singles = ((kind, index, index) for index in range(first, last + 1) for kind in _KINDS)
            yield from filter(self.children.__contains__, singles)
