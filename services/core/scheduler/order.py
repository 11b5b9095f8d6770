"""Whose job is next: in the highest tier, the most starved group; and in that, by fair share or by the learnt order."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from heapq import heapify, heappop, heapreplace

from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.scheduler.backlog import Backlog
from jobtrail.services.core.scheduler.charges import Charges
from jobtrail.services.core.scheduler.fair_share import Cursor, FairTurns
from jobtrail.services.core.scheduler.learnt import LearntOrder, LearntTurns, LineCursor
from jobtrail.services.core.scheduler.placeable_shapes import FEW, PlaceableShapes
from jobtrail.services.core.scheduler.quotas import Branch
from jobtrail.services.core.scheduler.submitters import Submitter

AnyCursor = Cursor | LineCursor


class Order:
    def __init__(self, state: PoolState, backlog: Backlog, charges: Charges) -> None:
        self._state, self._backlog = state, backlog
        self.learnt = LearntOrder(state, backlog, charges) if state.policy.order == "learnt" else None

    def cursors(
        self, now_us: int, among: Collection[Submitter] | None = None, shapes: PlaceableShapes | None = None
    ) -> Iterator[AnyCursor]:
        """The cursor whose turn it is, again and again, until every one is done.

        A match that is recorded between two turns counts for the second. It may leave out the submitters that are not
        `among` those given, and the lines of other `shapes`.
        """
        tiers = self._backlog.tiers
        if len(tiers) == 1:
            yield from _by_group(self._turns(now_us, among, shapes, None))
            return
        for tier in sorted(tiers, reverse=True):
            if members := tiers.get(tier):
                few = members if among is None and len(members) <= FEW else among
                yield from _by_group(self._turns(now_us, few, shapes, tier))

    def _turns(
        self, now_us: int, among: Collection[Submitter] | None, shapes: PlaceableShapes | None, tier: int | None
    ) -> Mapping[Branch, FairTurns | LearntTurns]:
        def weigh(submitter: Submitter) -> float:
            return submitter.weight(now_us, self._state.policy.half_life_s)

        if among is None and not self.learnt:
            rankings = self._backlog.rankings.items()
            return {branch: FairTurns(each.busy, each.idle(now_us), weigh, tier) for branch, each in rankings if each}
        members: defaultdict[Branch, list[Submitter]] = defaultdict(list)
        for submitter in self._backlog.waiting.values() if among is None else among:
            members[submitter.branch].append(submitter)
        if learnt := self.learnt:
            return {branch: LearntTurns(learnt, each, now_us, tier, shapes) for branch, each in members.items()}
        return {branch: FairTurns(each, [], weigh, tier) for branch, each in members.items()}


def _by_group(turns: Mapping[Branch, FairTurns | LearntTurns]) -> Iterator[AnyCursor]:
    groups = [(branch.quota_rank(), branch.name, branch) for branch, its_turns in turns.items() if its_turns]
    heapify(groups)
    while groups:
        listed_rank, name, branch = groups[0]
        # In a pass a group's rank only ever rises, so it is enough to correct the one at the top of the heap.
        if len(groups) > 1 and (rank := branch.quota_rank()) != listed_rank:
            heapreplace(groups, (rank, name, branch))
            continue
        yield turns[branch].take()
        turns[branch].end_turn()
        if not turns[branch]:
            heappop(groups)
