"""Whose job is next: the most starved group, in it the user furthest below their share, and their first job."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from heapq import heapify, heappop, heappush, heapreplace
from itertools import islice
from operator import attrgetter

from jobtrail.projections.memory.state import PoolState
from jobtrail.projections.memory.usage import AccountKey
from jobtrail.services.core.scheduler.backlog import Backlog, Cohort
from jobtrail.services.core.scheduler.placeable_shapes import FEW, PlaceableShapes
from jobtrail.services.core.scheduler.placement import Shape
from jobtrail.services.core.scheduler.quotas import Branch
from jobtrail.services.core.scheduler.submitters import Submitter

_BACKFILL_DEPTH = 1000  # submissions of one line that are looked through for one short enough

_Weigh = Callable[[Submitter], float]


def fair_share_rank(submitter: Submitter, weight: float) -> float:
    """The submitter's place among the others of its group. The lowest goes first.

    Serving the lowest each time deals CPUs in inverse proportion to the weights (Sainte-Laguë).
    """
    return (submitter.charged + 0.5) * weight


class Cursor:
    """How far one pass has got through one submitter's lines."""

    __slots__ = ("_behind", "_longest_us", "_passed", "is_done", "submitter", "weight")

    def __init__(self, submitter: Submitter, weight: float) -> None:
        self.submitter, self.weight = submitter, weight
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
        for later in islice(line.irange(cohort, inclusive=(False, True)), _BACKFILL_DEPTH):
            if longest_us is None or later.length_us <= longest_us:
                heappush(self._behind, later)
                return

    def _heads_of(self, shapes: list[Shape]) -> list[Cohort]:
        """As `_heads`, of these shapes alone."""
        lines, passed = self.submitter.lines, self._passed
        heads = (lines[shape][0] for shape in shapes if shape in lines)
        return sorted((head for head in heads if not passed or head.key > passed.key), key=attrgetter("key"))

    def _heads(self) -> Iterable[Cohort]:
        """The heads of the lines that it has not gone by, in order."""
        heads = self.submitter.heads
        if not self._passed:
            return heads
        return map(heads.__getitem__, range(bisect_right(heads, self._passed), len(heads)))


class _Turns:
    """The submitters of one group, by their rank. An idle one is ranked only once the one before it has had a turn."""

    def __init__(self, ranked: Iterable[Submitter], runs: list[Iterator[Submitter]], weigh: _Weigh) -> None:
        self._weigh = weigh
        self._heap: list[tuple[float, AccountKey, Cursor, Iterator[Submitter] | None]] = []
        for submitter in ranked:
            self.add(Cursor(submitter, weigh(submitter)))
        for run in runs:
            self._add_next_of(run)

    def __bool__(self) -> bool:
        return bool(self._heap)

    def add(self, cursor: Cursor, run: Iterator[Submitter] | None = None) -> None:
        heappush(self._heap, (fair_share_rank(cursor.submitter, cursor.weight), cursor.submitter.key, cursor, run))

    def take(self) -> Cursor:
        _, _, cursor, run = heappop(self._heap)
        if run:
            self._add_next_of(run)
        return cursor

    def _add_next_of(self, run: Iterator[Submitter]) -> None:
        if submitter := next(run, None):
            self.add(Cursor(submitter, self._weigh(submitter)), run)


def in_fair_share_order(
    state: PoolState, backlog: Backlog, now_us: int, among: Iterable[Submitter] | None = None
) -> Iterator[Cursor]:
    """The cursor of the submitter whose turn it is, again and again, until every cursor is done.

    A match that is recorded between two turns counts for the second.
    """

    def weigh(submitter: Submitter) -> float:
        return submitter.weight(now_us, state.policy.half_life_s)

    if among is None:
        rankings = backlog.rankings.items()
        turns = {branch: _Turns(each.busy, each.idle(now_us), weigh) for branch, each in rankings if each}
    else:
        members: defaultdict[Branch, list[Submitter]] = defaultdict(list)
        for submitter in among:
            members[submitter.branch].append(submitter)
        turns = {branch: _Turns(submitters, [], weigh) for branch, submitters in members.items()}
    groups = [(branch.quota_rank(), branch.name, branch) for branch in turns]
    heapify(groups)

    while groups:
        listed_rank, name, branch = groups[0]
        # In a pass a group's rank only ever rises, so it is enough to correct the one at the top of the heap.
        if len(groups) > 1 and (rank := branch.quota_rank()) != listed_rank:
            heapreplace(groups, (rank, name, branch))
            continue
        yield (cursor := turns[branch].take())
        if not cursor.is_done:
            turns[branch].add(cursor)
        elif not turns[branch]:
            heappop(groups)
