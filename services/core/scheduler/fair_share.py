"""Within a group, whose job is next: the first of the user who is furthest below their share."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Container, Iterable, Iterator
from heapq import heappop, heappush
from itertools import islice
from operator import attrgetter

from jobtrail.projections.memory.usage import AccountKey
from jobtrail.services.core.scheduler.backlog import Cohort
from jobtrail.services.core.scheduler.placeable_shapes import FEW, PlaceableShapes
from jobtrail.services.core.scheduler.placement import Shape
from jobtrail.services.core.scheduler.submitters import Submitter

BACKFILL_DEPTH = 1000  # submissions of one line that are looked through for one short enough

Weigh = Callable[[Submitter], float]


def fair_share_rank(submitter: Submitter, weight: float) -> float:
    """The submitter's place among the others of its group. The lowest goes first.

    Serving the lowest each time deals the pool in inverse proportion to the weights (Sainte-Laguë).
    """
    return (submitter.staying_charge + 0.5) * weight


class Cursor:
    """How far one pass has got through one submitter's lines: those of one tier, or with None of the only one."""

    __slots__ = ("_behind", "_longest_us", "_passed", "_tier", "is_done", "submitter", "weight")

    def __init__(self, submitter: Submitter, weight: float, tier: int | None) -> None:
        self.submitter, self.weight, self._tier = submitter, weight, tier
        self.is_done = False
        self._passed: Cohort | None = None
        """The last head of a line that it has gone by."""
        self._behind: list[Cohort] = []
        """For each line whose head was passed over, the next cohort to try."""
        self._longest_us: dict[Shape, int] = {}

    def next_among(self, shapes: PlaceableShapes) -> Cohort | None:
        """The next cohort to try that has one of these shapes. A later call may have fewer shapes, never more."""
        behind = self._behind
        while behind and not (behind[0].indices and behind[0].shape in shapes):
            stale = heappop(behind)
            if stale.shape in shapes:
                self._look_past(stale)
        few = shapes.if_few() if len(self.submitter.heads) > FEW else None
        for head in self._heads() if few is None else self._heads_of(few):
            if head.shape in shapes:
                return min(head, behind[0]) if behind else head
            self._passed = head
        self.is_done = not behind
        return behind[0] if behind else None

    def next_except(self, shapes: Container[Shape]) -> Cohort | None:
        """The next head of a line that has none of these shapes."""
        for head in self._heads():
            if head.shape not in shapes:
                return head
            self._passed = head
        self.is_done = True
        return None

    def skip(self, cohort: Cohort) -> bool:
        """Leaves the cohort's line out of this pass. Returns whether the cohort stood behind the head."""
        if self._behind and self._behind[0] is cohort:
            heappop(self._behind)
            return True
        self._passed = cohort
        return False

    def drop(self, cohort: Cohort) -> None:
        """Goes on after a cohort that has left its line."""
        if self.skip(cohort):
            self._look_past(cohort)

    def pass_over(self, cohort: Cohort, longest_us: int | None = None) -> None:
        """Goes on with the next cohort in the line, or with the next that runs no longer than `longest_us`."""
        self.skip(cohort)
        if longest_us is not None:
            self._longest_us[cohort.shape] = longest_us
        self._look_past(cohort)

    def _look_past(self, cohort: Cohort) -> None:
        line = self.submitter.lines.get(cohort.shape)
        if not line:
            return
        longest_us = self._longest_us.get(cohort.shape)
        for later in islice(line.irange(cohort, inclusive=(False, True)), BACKFILL_DEPTH):
            if longest_us is None or later.length_us <= longest_us:
                heappush(self._behind, later)
                return

    def _heads_of(self, shapes: list[Shape]) -> list[Cohort]:
        """As `_heads`, of these shapes alone."""
        lines, passed = self.submitter.lines, self._passed
        heads = (lines[shape][0] for shape in shapes if shape in lines and self._tier in (None, lines[shape][0].tier))
        return sorted((head for head in heads if not passed or head.key > passed.key), key=attrgetter("key"))

    def _heads(self) -> Iterable[Cohort]:
        """The heads of the lines that it has not gone by, in order."""
        heads = self.submitter.heads
        if not self._passed and self._tier is None:
            return heads
        places = places_of_tier(heads, self._tier)
        start = max(places.start, bisect_right(heads, self._passed)) if self._passed else places.start
        return map(heads.__getitem__, range(start, places.stop))


def places_of_tier(heads: list[Cohort], tier: int | None) -> range:
    if tier is None:
        return range(len(heads))
    return range(
        bisect_left(heads, -tier, key=_highest_tier_first), bisect_right(heads, -tier, key=_highest_tier_first)
    )


def _highest_tier_first(head: Cohort) -> int:
    return -head.tier


class FairTurns:
    """The submitters of one group, by their rank. An idle one is ranked only once the one before it has had a turn."""

    _latest: Cursor

    def __init__(
        self, ranked: Iterable[Submitter], idle: list[Iterator[Submitter]], weigh: Weigh, tier: int | None
    ) -> None:
        self._weigh, self._tier = weigh, tier
        self._heap: list[tuple[float, AccountKey, Cursor, Iterator[Submitter] | None]] = []
        for submitter in ranked:
            self._add(Cursor(submitter, weigh(submitter), tier))
        for in_order in idle:
            self._add_next_of(in_order)

    def __bool__(self) -> bool:
        return bool(self._heap)

    def end_turn(self) -> None:
        if not self._latest.is_done:
            self._add(self._latest)

    def _add(self, cursor: Cursor, in_order: Iterator[Submitter] | None = None) -> None:
        heappush(self._heap, (fair_share_rank(cursor.submitter, cursor.weight), cursor.submitter.key, cursor, in_order))

    def take(self) -> Cursor:
        _, _, self._latest, in_order = heappop(self._heap)
        if in_order:
            self._add_next_of(in_order)
        return self._latest

    def _add_next_of(self, in_order: Iterator[Submitter]) -> None:
        if submitter := next(in_order, None):
            self._add(Cursor(submitter, self._weigh(submitter), self._tier), in_order)
