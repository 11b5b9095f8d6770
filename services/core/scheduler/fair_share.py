"""Whose job is next: the most starved group, in it the user furthest below their share, and their first job."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from heapq import heapify, heappop, heappush, heapreplace
from itertools import islice

from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.scheduler.backlog import Cohort, Submitter
from jobtrail.services.core.scheduler.placement import Shape
from jobtrail.services.core.scheduler.quotas import Branch

_BACKFILL_DEPTH = 1000  # submissions of one line that are looked through for one short enough


def standing(submitter: Submitter, weight: float) -> float:
    """The lowest goes first. Serving it each time deals CPUs in inverse proportion to the weights (Sainte-Laguë)."""
    return (submitter.charged + 0.5) * weight


class Turn:
    """One submitter's part in one pass."""

    __slots__ = ("_behind", "_longest_us", "_passed", "is_over", "submitter", "weight")

    def __init__(self, submitter: Submitter, weight: float) -> None:
        self.submitter, self.weight = submitter, weight
        self.is_over = False
        self._passed: Cohort | None = None
        self._behind: list[Cohort] = []
        """For each line whose head was passed over, the next cohort to try."""
        self._longest_us: dict[Shape, int] = {}

    def cohort(self, shapes: Container[Shape]) -> Cohort | None:
        """The first among these shapes, of which a later call may have fewer."""
        behind = self._behind
        while behind and not (behind[0].indices and behind[0].shape in shapes):
            if (spent := heappop(behind)).shape in shapes:
                self._look_past(spent)
        for head in self._heads():
            if head.shape in shapes:
                return min(head, behind[0]) if behind else head
            self._passed = head
        self.is_over = not behind
        return behind[0] if behind else None

    def cohort_except(self, shapes: Container[Shape]) -> Cohort | None:
        for head in self._heads():
            if head.shape not in shapes:
                return head
            self._passed = head
        self.is_over = True
        return None

    def skip(self, cohort: Cohort) -> bool:
        """Leaves its line out of this pass. Returns whether it stood behind the head."""
        if is_behind := bool(self._behind and self._behind[0] is cohort):
            heappop(self._behind)
        else:
            self._passed = cohort
        return is_behind

    def drop(self, cohort: Cohort) -> None:
        """It has left its line."""
        if self.skip(cohort):
            self._look_past(cohort)

    def pass_over(self, cohort: Cohort, longest_us: int | None = None) -> None:
        """Goes on with the next in its line, or the next that is no longer than this."""
        self.skip(cohort)
        if longest_us is not None:
            self._longest_us[cohort.shape] = longest_us
        self._look_past(cohort)

    def _look_past(self, cohort: Cohort) -> None:
        line, longest_us = self.submitter.lines.get(cohort.shape), self._longest_us.get(cohort.shape)
        for later in islice(line.irange(cohort, inclusive=(False, True)), _BACKFILL_DEPTH) if line else ():
            if longest_us is None or later.length_us <= longest_us:
                heappush(self._behind, later)
                return

    def _heads(self) -> Iterable[Cohort]:
        heads = self.submitter.heads
        return map(heads.__getitem__, range(bisect_right(heads, self._passed), len(heads))) if self._passed else heads


def turns(state: PoolState, submitters: Iterable[Submitter], now_us: int) -> Iterator[Turn]:
    """Goes on until every turn is over. What is recorded between two turns counts for the second."""
    users: defaultdict[Branch, list[tuple[float, tuple[str, str], Turn]]] = defaultdict(list)
    for submitter in submitters:
        turn = Turn(submitter, submitter.weight(now_us, state.policy.half_life_s))
        users[submitter.branch].append((standing(submitter, turn.weight), submitter.key, turn))
    groups = [(branch.quota_rank(), branch.name, branch) for branch in users]
    heapify(groups)
    for members in users.values():
        heapify(members)

    while groups:
        quota_rank, name, branch = groups[0]
        # In a pass, quota_rank only ever eases, so the heap may learn of it late.
        if len(groups) > 1 and quota_rank != (quota_rank := branch.quota_rank()):
            heapreplace(groups, (quota_rank, name, branch))
            continue
        members = users[branch]
        _, key, turn = members[0]
        yield turn
        if not turn.is_over:
            heapreplace(members, (standing(turn.submitter, turn.weight), key, turn))
            continue
        heappop(members)
        if not members:
            heappop(groups)
