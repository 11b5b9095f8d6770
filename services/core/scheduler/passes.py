"""One pass over the waiting jobs: EASY backfill, within the order of fair share and under the ceilings.

Jobs start in order until one has no room. That one gets a plan: the node and the time at which running jobs and
reservations first leave it room. The rest may then start in order, wherever that does not delay the plan.
"""

from collections.abc import Callable, Iterator

from msgspec import Struct

from jobtrail.events.ids import JobId
from jobtrail.events.nodes import Allocation
from jobtrail.events.spec import CPUS
from jobtrail.projections.memory.nodes import Node
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.node_health.node_avoidance import Avoids, avoidance, awaits_trial
from jobtrail.services.core.scheduler.backlog import Backlog, Cohort
from jobtrail.services.core.scheduler.ceilings import ceilings
from jobtrail.services.core.scheduler.fair_share import Cursor, in_fair_share_order
from jobtrail.services.core.scheduler.needs import Amounts
from jobtrail.services.core.scheduler.placeable_shapes import PlaceableShapes
from jobtrail.services.core.scheduler.placement import Shape
from jobtrail.services.core.scheduler.timeline import Plan, Timeline

_PLANS_TRIED = 50


class Proposal(Struct, gc=False):
    """A match that the scheduler asks for, and that a decider has yet to validate."""

    job: JobId
    allocation: Allocation
    limits: Amounts


class Pass:
    """One pass, with its plan and claims, which `why` reads afterwards.

    Record each match before asking for the next.
    """

    def __init__(self, state: PoolState, backlog: Backlog, placeable: PlaceableShapes, timeline: Timeline) -> None:
        self.plan: Plan | None = None
        self.claims: dict[str, JobId] = {}
        """Ceilings under which room is being saved up for a job, so that smaller ones cannot starve it."""
        self.is_planned = False
        self._kept_for_plan: dict[str, int] = {}
        """What the planned job will need under each of its ceilings."""
        self._state, self._backlog, self._placeable, self._timeline = state, backlog, placeable, timeline

    def matches(self) -> Iterator[Proposal]:
        for cohort, node in self._in_order():
            yield Proposal(self._job_for(cohort, node), cohort.shape.needs.allocation(node), cohort.shape.needs.limits)
            if not self._placeable.shapes or self._placeable.budget_spent:
                return
        if self._state.policy.backfill or not self.plan:
            yield from self._backfill(self.plan)

    def find_plan(self) -> Plan | None:
        """The plan, made now if need be.

        This is for `why`: a pass that has nothing to start ends before it needs one.
        """
        if not self.is_planned:
            self._placeable.renew_budget()
            next(self._in_order(), None)
        return self.plan

    def _in_order(self) -> Iterator[tuple[Cohort, Node]]:
        """The jobs that can start in order, each with its node, up to the first that has no room and gets the plan."""
        unplannable: set[Shape] = set()
        plans_left = _PLANS_TRIED
        self.claims.clear()
        for cursor in in_fair_share_order(self._state, self._backlog.waiting.values(), self._timeline.now_us):
            if not (cohort := self._eligible(cursor, cursor.next_except(unplannable))):
                continue
            shape, avoids = cohort.shape, avoidance(self._state, cohort, self._timeline.now_us)
            node = self._node_for(cohort, avoids) if shape in self._placeable.shapes else None
            if not self._is_under_ceilings(cohort, node):
                cursor.skip(cohort)
            elif node:
                yield cohort, node
            else:
                if self._may_plan(shape) and plans_left > 0:
                    plans_left -= 1
                    self.plan = self._timeline.plan(
                        cohort.first_job, shape.needs, cohort.limit_s, _excluding(shape.node_filter(), avoids)
                    )
                if self.plan:
                    bounds = ceilings(self._state, cohort.submitter, shape.needs.cpus, shape.needs.limits)
                    self._kept_for_plan = {ceiling.key: ceiling.wanted for ceiling in bounds}
                    break
                unplannable.add(shape)
        self.is_planned = True

    def _backfill(self, plan: Plan | None) -> Iterator[Proposal]:
        """The matches of later jobs that do not delay the plan."""
        shapes, now_us = self._placeable.shapes, self._timeline.now_us
        contenders = [each for each in self._backlog.waiting.values() if not each.lines.keys().isdisjoint(shapes)]
        for cursor in in_fair_share_order(self._state, contenders, now_us):
            if not shapes or self._placeable.budget_spent:
                return
            if not (cohort := self._eligible(cursor, cursor.next_among(shapes))):
                continue
            needs, avoids = cohort.shape.needs, avoidance(self._state, cohort, self._timeline.now_us)
            if not (node := self._node_for(cohort, avoids)):
                cursor.pass_over(cohort)
                continue
            # The plan, if this job would still be running when the planned one is to start.
            overlapped = plan if plan and now_us + cohort.length_us > plan.start_us else None
            if overlapped and self._kept_for_plan and self._takes_planned_room(cohort):
                cursor.pass_over(cohort, overlapped.start_us - now_us)
                continue
            if overlapped and node.name == overlapped.node and not overlapped.leaves_room_for(needs.taken(node)):
                node = self._node_for(cohort, _or_named(avoids, node.name))
                if not node:
                    # The next in line may go to a node that this one avoids, however long it runs.
                    cursor.pass_over(cohort, None if self._avoids_nodes(cohort) else overlapped.start_us - now_us)
                    continue
            if not self._is_under_ceilings(cohort, node):
                cursor.skip(cohort)
                continue
            allocation = needs.allocation(node)
            if overlapped and node.name == overlapped.node:
                overlapped.give_up(allocation.resources)
            yield Proposal(self._job_for(cohort, node), allocation, needs.limits)

    def _avoids_nodes(self, cohort: Cohort) -> bool:
        """Whether failures, its own or those of jobs like it, may keep it from nodes that suit it."""
        failure_stats = self._state.queue.failure_stats(cohort.submission)
        return bool(cohort.failed_on or (failure_stats and failure_stats.streaks))

    def _job_for(self, cohort: Cohort, node: Node) -> JobId:
        """The cohort's job to start on the node, which is its first but for a trial.

        A trial takes the job furthest from those that failed, unless a throttle may be there to keep their order.
        """
        submission = cohort.submission
        if submission.throttle is None and awaits_trial(self._state, submission, node):
            _, last, _ = cohort.indices.runs[-1]
            return JobId(submission.id, last)
        return cohort.first_job

    def _may_plan(self, shape: Shape) -> bool:
        """Whether a job of this shape may get the plan.

        A job whose reservation has not begun is deferred, and must not take the one plan from a job that is not.
        """
        is_deferred = shape.needs.reservation and not self._timeline.has_begun(shape.needs.reservation)
        return not (is_deferred or self._placeable.budget_spent) and shape.is_satisfiable()

    def _takes_planned_room(self, cohort: Cohort) -> bool:
        """Whether starting the job would leave the planned one too little under a ceiling that both have."""
        needs = cohort.shape.needs
        bounds = ceilings(self._state, cohort.submitter, needs.cpus, needs.limits)
        return any(
            each.used + each.wanted + self._kept_for_plan[each.key] > each.most
            for each in bounds
            if each.key in self._kept_for_plan
        )

    def _eligible(self, cursor: Cursor, cohort: Cohort | None) -> Cohort | None:
        """The cohort, unless a ceiling stops its submitter or a throttle its submission.

        The cursor is told of either.
        """
        if not cohort:
            return None
        if any(ceiling.is_hit for ceiling in ceilings(self._state, cursor.submitter, 1)):
            cursor.is_done = True
            return None
        if cohort.submission.throttled:
            self._backlog.throttle(cohort)
            cursor.drop(cohort)
            return None
        return cohort

    def _node_for(self, cohort: Cohort, avoids: Avoids) -> Node | None:
        """The best node for the cohort's next job. An exclusive job prefers one that its ceilings have room for."""
        shape, placeable = cohort.shape, self._placeable
        if (node := placeable.node_for(shape)) and avoids(node):
            node = placeable.node_except(shape, avoids)
        if not (node and shape.needs.exclusive):
            return node

        def is_unfit(whole: Node) -> bool:
            return avoids(whole) or any(
                each.is_hit for each in ceilings(self._state, cohort.submitter, whole.capacity[CPUS])
            )

        return placeable.node_except(shape, is_unfit) or node

    def _is_under_ceilings(self, cohort: Cohort, node: Node | None) -> bool:
        """Whether the ceilings let the job start.

        If just one stops it, the job claims the room that comes free there.
        """
        needs = cohort.shape.needs
        cpus = node.capacity[CPUS] if node and needs.exclusive else needs.cpus
        if not (bounds := ceilings(self._state, cohort.submitter, cpus, needs.limits)):
            return True
        job = cohort.first_job
        if any(self.claims.get(ceiling.key, job) != job or ceiling.wanted > ceiling.most for ceiling in bounds):
            return False
        hit = [ceiling.key for ceiling in bounds if ceiling.is_hit]
        if len(hit) == 1 and (node or cohort.shape.is_satisfiable()):
            self.claims |= dict.fromkeys(hit, job)
        return not hit


def _excluding(is_suitable: Callable[[Node], bool], avoids: Avoids) -> Callable[[Node], bool]:
    return lambda node: not avoids(node) and is_suitable(node)


def _or_named(avoids: Avoids, name: str) -> Avoids:
    return lambda node: node.name == name or avoids(node)
