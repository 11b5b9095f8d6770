"""The learnt order: within a group, the jobs that are expected to be short and small go first.

A job's urgency is √(age ÷ size) ÷ its expected length, so every job's grows while it waits, and those that are
overdue go oldest first. That favours a user only for as long as they use less than their fair share. The others come
afterwards, by fair share alone, so neither short jobs nor false estimates can buy more of the pool.

An estimate only orders jobs. Plans, backfill, reservations and stops go by time limits.
"""

import math
from collections.abc import Container
from heapq import heapify, heappop, heappush
from itertools import islice

from jobtrail.events.ids import SECOND_US
from jobtrail.events.spec import CPUS
from jobtrail.projections.memory.run_times import NOTHING_KNOWN
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.scheduler.backlog import Backlog, Cohort
from jobtrail.services.core.scheduler.charges import Charges
from jobtrail.services.core.scheduler.fair_share import BACKFILL_DEPTH, fair_share_rank, places_of_tier
from jobtrail.services.core.scheduler.placeable_shapes import PlaceableShapes
from jobtrail.services.core.scheduler.placement import Shape
from jobtrail.services.core.scheduler.quotas import Branch
from jobtrail.services.core.scheduler.submitters import Submitter

_HEAD_START_S = 600  # the age that a new job is taken to have, so that its length counts from the first moment
_LINES_RANKED = 1000  # of one submitter. Their later ones wait until these are fewer

Urgency = tuple[bool, float]
"""A sort key: the most urgent first."""


class LearntOrder:
    def __init__(self, state: PoolState, backlog: Backlog, charges: Charges) -> None:
        self.state, self._backlog, self._charges = state, backlog, charges

    def estimate_s(self, owner: str, cpus: int, limit_s: int | None) -> float:
        return self.state.run_times.get(owner, NOTHING_KNOWN).estimate_s(cpus, limit_s)

    def urgency(self, cohort: Cohort, now_us: int) -> Urgency:
        age_s = max(0, now_us - cohort.in_line_since_us) / SECOND_US
        if self.is_overdue(cohort, now_us):
            return False, -age_s
        estimate_s = self.estimate_s(cohort.submission.owner, cohort.shape.needs.cpus, cohort.limit_s)
        size = self._charges.dominant_share(cohort.shape.least)
        return True, -math.sqrt((age_s + _HEAD_START_S) / size) / estimate_s

    def is_overdue(self, cohort: Cohort, now_us: int) -> bool:
        return now_us - cohort.in_line_since_us >= self.state.policy.max_passed_over_s * SECOND_US

    def fair_level(self, branch: Branch) -> float:
        """The charge that a user of factor 1 would have, if the group's part of the pool were shared fairly.

        Those who want less than that get what they want, and leave the rest to the others.
        """
        left = max(branch.own.quota[CPUS], branch.own.used[CPUS])
        wishes = sorted(
            ((each.staying_charge + each.waiting_cpus) * math.sqrt(each.factor), 1 / math.sqrt(each.factor))
            for each in self._backlog.active.get(branch, ())
        )
        parts = sum(part for _, part in wishes)
        for level, part in wishes[:-1]:
            if level * parts > left:
                break
            left, parts = left - level * part, parts - part
        return left / parts if parts else left

    def is_ahead(self, cohort: Cohort, weight: float, level: float, now_us: int) -> bool:
        """Whether its submitter ranks after one who has always had just their fair share.

        What they had in the past does not count against a job that is overdue.
        """
        submitter = cohort.submitter
        if self.is_overdue(cohort, now_us) and submitter.staying_charge * math.sqrt(submitter.factor) < level:
            return False
        return fair_share_rank(submitter, weight) > level**2


class LineCursor:
    """How far one pass has got through one line. It answers as a `Cursor` does."""

    def __init__(self, submitter: Submitter, shape: Shape) -> None:
        self.submitter, self._shape = submitter, shape
        self.is_done = False
        self._passed: Cohort | None = None
        self._tries_left = BACKFILL_DEPTH

    @property
    def cohort(self) -> Cohort | None:
        if self.is_done or not (line := self.submitter.lines.get(self._shape)):
            return None
        return next(line.irange(self._passed, inclusive=(False, True)), None) if self._passed else line[0]

    def next_among(self, shapes: PlaceableShapes) -> Cohort | None:
        self.is_done |= self._shape not in shapes
        return self.cohort

    def next_except(self, shapes: Container[Shape]) -> Cohort | None:
        self.is_done |= self._shape in shapes
        return self.cohort

    def skip(self, cohort: Cohort) -> None:
        self.is_done = True

    def drop(self, cohort: Cohort) -> None:
        """The cohort has left the line, whose next is its head now."""

    def pass_over(self, cohort: Cohort, longest_us: int | None = None) -> None:
        """If the cohort is too long, so are all in its line, which have one time limit."""
        self._passed, self._tries_left = cohort, self._tries_left - 1
        self.is_done = longest_us is not None or not self._tries_left


_Line = tuple[int, Urgency, Cohort, LineCursor]
"""A line, after the own priority of its next cohort, negated, and its urgency."""


class LearntTurns:
    """The lines of one group. Each submitter offers their first, and the most urgent of those goes."""

    _latest: tuple[list[_Line], float, LineCursor]

    def __init__(
        self,
        order: LearntOrder,
        submitters: list[Submitter],
        now_us: int,
        tier: int | None,
        shapes: PlaceableShapes | None,
    ) -> None:
        self._order, self._now_us = order, now_us
        self._level = order.fair_level(submitters[0].branch) if len(submitters) > 1 else math.inf
        self._offers: list[tuple[float, Urgency, Cohort, float, list[_Line]]] = []
        """Each begins with the submitter's rank by fair share, or with 0 if they are not ahead of their share."""
        for submitter in submitters:
            heads = map(submitter.heads.__getitem__, places_of_tier(submitter.heads, tier))
            wanted = islice((head for head in heads if shapes is None or head.shape in shapes), _LINES_RANKED)
            lines = [self._line(head, LineCursor(submitter, head.shape)) for head in wanted]
            heapify(lines)
            self._offer(lines, submitter.weight(now_us, order.state.policy.half_life_s))

    def __bool__(self) -> bool:
        return bool(self._offers)

    def take(self) -> LineCursor:
        *_, weight, lines = heappop(self._offers)
        *_, cursor = heappop(lines)
        self._latest = lines, weight, cursor
        return cursor

    def end_turn(self) -> None:
        lines, weight, cursor = self._latest
        if cohort := cursor.cohort:
            heappush(lines, self._line(cohort, cursor))
        self._offer(lines, weight)

    def _line(self, cohort: Cohort, cursor: LineCursor) -> _Line:
        return -cohort.priority, self._order.urgency(cohort, self._now_us), cohort, cursor

    def _offer(self, lines: list[_Line], weight: float) -> None:
        if lines:
            _, urgency, cohort, _ = lines[0]
            is_ahead = self._order.is_ahead(cohort, weight, self._level, self._now_us)
            rank = fair_share_rank(cohort.submitter, weight) if is_ahead else 0
            heappush(self._offers, (rank, urgency, cohort, weight, lines))
