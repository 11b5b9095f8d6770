"""One pass over the waiting jobs: EASY backfill, within the order of fair share and under the ceilings.

Jobs start in order until one has no room. That one gets a plan: the time at which running jobs and reservations first
leave it room, and where. The rest may then start in order, wherever that does not delay the plan.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from functools import partial
from itertools import chain

from msgspec import Struct

from jobtrail.events.blockers import GroupBudget
from jobtrail.events.ids import JobId
from jobtrail.events.nodes import Allocation
from jobtrail.events.spec import Resources
from jobtrail.projections.memory.nodes import Node
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.node_health.node_avoidance import Avoids, avoidance, awaits_trial
from jobtrail.services.core.scheduler.backlog import Backlog, Cohort
from jobtrail.services.core.scheduler.ceilings import Ceilings
from jobtrail.services.core.scheduler.families import Family
from jobtrail.services.core.scheduler.needs import Needs
from jobtrail.services.core.scheduler.order import AnyCursor, Order
from jobtrail.services.core.scheduler.placeable_shapes import FEW, PlaceableShapes
from jobtrail.services.core.scheduler.placement import Shape, Shares, in_all
from jobtrail.services.core.scheduler.plans import Plan
from jobtrail.services.core.scheduler.submitters import Submitter
from jobtrail.services.core.scheduler.timeline import Timeline

_PLANS_TRIED = 50
_MOST_STUCK_LINES = 1000  # of one submitter, whose later jobs are then left to backfill


class Proposal(Struct, gc=False):
    """A match that the scheduler asks for, and that a decider has yet to validate."""

    job: JobId
    shares: Shares
    needs: Needs


class Pass:
    """One pass, with its plan and the room that it saves, which `why` reads afterwards.

    Record each match before asking for the next.
    """

    def __init__(
        self,
        state: PoolState,
        backlog: Backlog,
        placeable: PlaceableShapes,
        timeline: Timeline,
        order: Order,
        ceilings: Ceilings,
    ) -> None:
        self.plan: Plan | None = None
        self.saved_for: dict[str, JobId] = {}
        """Ceilings under which room is being saved up for a job, so that smaller ones cannot starve it."""
        self.is_planned = False
        self._kept_for_plan: dict[str, int] = {}
        """What the planned job will need under each of its ceilings."""
        self._beside_plan_mib: dict[Family, int] = {}
        """For some families, the most memory that a job may have if it is to run into the plan's time."""
        self._state, self._backlog, self._placeable, self._timeline = state, backlog, placeable, timeline
        self._order, self._ceilings = order, ceilings

    def matches(self) -> Iterator[Proposal]:
        for cohort, shares in self._in_order():
            yield self._proposal(cohort, shares)
            if not self._placeable or self._placeable.is_out_of_work:
                return
        if self._state.policy.backfill or not self.plan:
            yield from self._backfill(self.plan)

    def find_plan(self) -> Plan | None:
        """The plan, made now if need be.

        This is for `why`: a pass that has nothing to start ends before it needs one.
        """
        if not self.is_planned:
            self._placeable.renew_allowance()
            next(self._in_order(), None)
        return self.plan

    def _in_order(self) -> Iterator[tuple[Cohort, Shares]]:
        """The jobs that can start in order, with their shares, up to the first that has no room and gets the plan."""
        unplannable: set[Shape] = set()
        stuck: Counter[Submitter] = Counter()
        plans_left = _PLANS_TRIED
        self.saved_for.clear()
        for cursor in self._order.cursors(self._timeline.now_us):
            if not (cohort := self._eligible(cursor, cursor.next_except(unplannable))):
                continue
            shape, avoids = cohort.shape, avoidance(self._state, cohort, self._timeline.now_us)
            shares = self._shares_for(cohort, avoids) if shape in self._placeable else None
            if not self._is_under_ceilings(cohort, shares):
                cursor.skip(cohort)
            elif shares:
                yield cohort, shares
                continue
            else:
                if self._may_plan(shape) and plans_left > 0:
                    plans_left -= 1
                    self.plan = shape.plan(cohort.first_job, cohort.limit_s, avoids)
                if self.plan:
                    bounds = self._ceilings.of(cohort.submitter, shape)
                    self._kept_for_plan = {ceiling.key: ceiling.wanted for ceiling in bounds}
                    break
                unplannable.add(shape)
            stuck[cursor.submitter] += 1
            cursor.is_done |= stuck[cursor.submitter] >= _MOST_STUCK_LINES
        self.is_planned = True

    def _backfill(self, plan: Plan | None) -> Iterator[Proposal]:
        """The matches of later jobs that do not delay the plan."""
        shapes, now_us = self._placeable, self._timeline.now_us
        if not shapes:
            return
        for cursor in self._order.cursors(now_us, self._few_contenders(), shapes):
            if not shapes or shapes.is_out_of_work:
                return
            if not (cohort := self._eligible(cursor, cursor.next_among(shapes))):
                continue
            # The plan, if this job would still be running when the planned one is to start.
            overlapped = plan if plan and now_us + cohort.length_us > plan.start_us else None
            if overlapped and self._is_too_large_for_plan(cohort.shape):
                cursor.pass_over(cohort, overlapped.start_us - now_us)
                continue
            avoids = avoidance(self._state, cohort, now_us)
            if not (shares := self._shares_for(cohort, avoids)):
                cursor.pass_over(cohort)
                continue
            if overlapped and not overlapped.leaves_room_for(shares):
                shares = self._shares_beside(overlapped, cohort, avoids)
                if not shares:
                    # The next in line may go to a node that this one avoids, however long it runs.
                    cursor.pass_over(cohort, None if self._avoids_nodes(cohort) else overlapped.start_us - now_us)
                    self._measure_room_beside(overlapped, cohort.shape)
                    continue
            if overlapped and self._kept_for_plan and self._takes_planned_room(cohort, shares):
                cursor.pass_over(cohort, overlapped.start_us - now_us)
                continue
            if not self._is_under_ceilings(cohort, shares):
                cursor.skip(cohort)
                continue
            if overlapped:
                overlapped.give_up(shares)
            yield self._proposal(cohort, shares)

    def _few_contenders(self) -> Collection[Submitter] | None:
        """The submitters that have a placeable shape, unless they are many."""
        if (shapes := self._placeable.if_few()) is None:
            return None
        of_each = [self._backlog.submitters_of[shape] for shape in shapes]
        return None if sum(map(len, of_each)) > FEW else dict.fromkeys(chain.from_iterable(of_each))

    def _measure_room_beside(self, plan: Plan, refused: Shape) -> None:
        """Finds how much memory a job of its family may have and not delay the plan, to spare the rest a search."""

        def fits(shape: Shape) -> bool:
            return shape.best_shares(partial(_delays, plan, shape.needs), may_grow=False) is not None or shape.undecided

        family = self._backlog.family_of[refused]
        most_mib = family.largest(fits, refused.memory_mib)
        if most_mib < refused.memory_mib:
            self._beside_plan_mib[family] = most_mib
            if self._timeline.now_us + min(family.lengths_us) > plan.start_us:
                self._placeable.set_aside(family, most_mib)

    def _is_too_large_for_plan(self, shape: Shape) -> bool:
        return shape.memory_mib > self._beside_plan_mib.get(self._backlog.family_of[shape], shape.memory_mib)

    def _shares_beside(self, plan: Plan, cohort: Cohort, avoids: Avoids) -> Shares | None:
        """The fewest shares that do not delay the plan."""
        needs = cohort.shape.needs
        shares = self._shares_for(cohort, lambda node: _delays(plan, needs, node) or avoids(node), may_grow=False)
        if not shares or plan.leaves_room_for(shares):
            return shares
        # The plan can spare a part of each of those nodes, but not all that the job would take of them.
        return self._shares_for(cohort, lambda node: plan.may_use(node.name) or avoids(node), may_grow=False)

    def _avoids_nodes(self, cohort: Cohort) -> bool:
        """Whether failures, its own or those of jobs like it, may keep it from nodes that suit it."""
        failure_stats = self._state.queue.failure_stats(cohort.submission)
        return bool(cohort.failed_on or (failure_stats and failure_stats.streaks))

    def _proposal(self, cohort: Cohort, shares: Shares) -> Proposal:
        """For the cohort's first job, unless this is a node's trial.

        A trial takes the job furthest from those that failed, unless a throttle may be there to keep their order.
        """
        submission, job = cohort.submission, cohort.first_job
        if submission.throttle is None and awaits_trial(self._state, submission, self._state.nodes[shares[0].node]):
            _, last, _ = cohort.indices.runs[-1]
            job = JobId(submission.id, last)
        return Proposal(job, shares, cohort.shape.needs)

    def _may_plan(self, shape: Shape) -> bool:
        """Whether a job of this shape may get the plan.

        A job whose reservation has not begun is deferred, and must not take the one plan from a job that is not.
        """
        is_deferred = shape.needs.reservation and not self._timeline.has_begun(shape.needs.reservation)
        return not (is_deferred or self._placeable.is_out_of_work) and shape.is_satisfiable()

    def _takes_planned_room(self, cohort: Cohort, shares: Shares) -> bool:
        """Whether starting the job would leave the planned one too little under a ceiling that both have."""
        bounds = self._ceilings.of(cohort.submitter, cohort.shape, shares)
        return any(
            each.used + each.wanted + self._kept_for_plan[each.key] > each.most
            for each in bounds
            if each.key in self._kept_for_plan
        )

    def _eligible(self, cursor: AnyCursor, cohort: Cohort | None) -> Cohort | None:
        """The cohort, unless a ceiling stops its submitter or a throttle its submission.

        The cursor is told of either.
        """
        if not cohort:
            return None
        if self._ceilings.stop(cursor.submitter):
            cursor.is_done = True
            return None
        if cohort.submission.throttled:
            self._backlog.throttle(cohort)
            cursor.drop(cohort)
            return None
        return cohort

    def _shares_for(self, cohort: Cohort, avoids: Avoids, *, may_grow: bool = True) -> Shares | None:
        """The best shares for the cohort's next job. If they are more than it asks for, its ceilings have a say."""
        shape, placeable = cohort.shape, self._placeable
        shares = placeable.shares_for(shape, avoids, may_grow=may_grow)
        if not (shares and (shape.needs.exclusive or shape.needs.width)):
            return shares
        least_nodes = shape.needs.width.least_nodes if shape.needs.width else 1

        def is_over_a_ceiling(amounts: Resources) -> bool:
            return any(each.is_hit for each in self._ceilings.of_amounts(cohort.submitter, shape.needs, amounts))

        def is_unfit(node: Node) -> bool:
            if avoids(node) or not shape.needs.exclusive:
                return avoids(node)
            return is_over_a_ceiling({name: least_nodes * amount for name, amount in node.capacity.items()})

        if not is_over_a_ceiling(in_all(shares)):
            return shares
        return placeable.shares_for(shape, is_unfit, may_grow=False) or shares

    def _is_under_ceilings(self, cohort: Cohort, shares: Shares | None) -> bool:
        """Whether the ceilings let the job start.

        If just one stops it, the room that comes free there is saved for the job.
        """
        if not (bounds := self._ceilings.of(cohort.submitter, cohort.shape, shares)):
            return True
        job = cohort.first_job
        if any(self.saved_for.get(ceiling.key, job) != job or ceiling.wanted > ceiling.most for ceiling in bounds):
            return False
        hit = [ceiling for ceiling in bounds if ceiling.is_hit]
        # No room comes free under a budget, so waiting for it would keep cheaper jobs back in vain.
        if len(hit) == 1 and not isinstance(hit[0], GroupBudget) and (shares or cohort.shape.is_worth_waiting_for()):
            self.saved_for[hit[0].key] = job
        return not hit


def _delays(plan: Plan, needs: Needs, node: Node) -> bool:
    """Whether the least share of the node would."""
    return not plan.leaves_room_for((Allocation(node.name, needs.taken(node)),))
