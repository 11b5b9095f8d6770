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
from jobtrail.services.core.scheduler.fair_share import Turn, turns
from jobtrail.services.core.scheduler.needs import Amounts
from jobtrail.services.core.scheduler.placeable_shapes import PlaceableShapes
from jobtrail.services.core.scheduler.placement import Shape
from jobtrail.services.core.scheduler.timeline import Plan, Timeline

_PLANS_TRIED = 50


class Proposal(Struct, gc=False):
    job: JobId
    allocation: Allocation
    limits: Amounts


class Pass:
    """Record each match before asking for the next."""

    def __init__(self, state: PoolState, backlog: Backlog, placeable: PlaceableShapes, timeline: Timeline) -> None:
        self.plan: Plan | None = None
        self.claims: dict[str, JobId] = {}
        """Ceilings under which room is being saved up for a job, so that smaller ones cannot starve it."""
        self.is_planned = False
        self._kept: dict[str, int] = {}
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
        """For `why`. A pass that has nothing to start ends before it needs one."""
        if not self.is_planned:
            self._placeable.rest()
            next(self._in_order(), None)
        return self.plan

    def _in_order(self) -> Iterator[tuple[Cohort, Node]]:
        hopeless: set[Shape] = set()
        tries = _PLANS_TRIED
        self.claims.clear()
        for turn in turns(self._state, self._backlog.waiting.values(), self._timeline.now_us):
            if not (cohort := self._next(turn, turn.cohort_except(hopeless))):
                continue
            shape, avoids = cohort.shape, avoidance(self._state, cohort, self._timeline.now_us)
            node = self._node_for(cohort, avoids) if shape in self._placeable.shapes else None
            if not self._is_under_ceilings(cohort, node):
                turn.skip(cohort)
            elif node:
                yield cohort, node
            else:
                if self._may_plan(shape) and (tries := tries - 1) >= 0:
                    self.plan = self._timeline.plan(
                        cohort.first_job, shape.needs, cohort.limit_s, _but(shape.node_filter(), avoids)
                    )
                if self.plan:
                    bounds = ceilings(self._state, cohort.submitter, shape.needs.cpus, shape.needs.limits)
                    self._kept = {ceiling.name: ceiling.wanted for ceiling in bounds}
                    break
                hopeless.add(shape)
        self.is_planned = True

    def _backfill(self, plan: Plan | None) -> Iterator[Proposal]:
        shapes, now_us = self._placeable.shapes, self._timeline.now_us
        contenders = [each for each in self._backlog.waiting.values() if not each.lines.keys().isdisjoint(shapes)]
        for turn in turns(self._state, contenders, now_us):
            if not shapes or self._placeable.budget_spent:
                return
            if not (cohort := self._next(turn, turn.cohort(shapes))):
                continue
            needs, avoids = cohort.shape.needs, avoidance(self._state, cohort, self._timeline.now_us)
            if not (node := self._node_for(cohort, avoids)):
                turn.pass_over(cohort)
                continue
            if plan and self._kept and now_us + cohort.length_us > plan.start_us and self._takes_what_is_kept(cohort):
                turn.pass_over(cohort, plan.start_us - now_us)
                continue
            overlapped = plan if plan and node.name == plan.node and now_us + cohort.length_us > plan.start_us else None
            if overlapped and not overlapped.leaves_room_for(needs.taken(node)):
                if not (node := self._node_for(cohort, _or_named(avoids, node.name))):
                    failure_stats = self._state.queue.failure_stats(cohort.submission)
                    is_wary = cohort.failed_on or (
                        failure_stats and failure_stats.streaks
                    )  # the next may go where this won't
                    turn.pass_over(cohort, None if is_wary else overlapped.start_us - now_us)
                    continue
                overlapped = None
            if not self._is_under_ceilings(cohort, node):
                turn.skip(cohort)
                continue
            allocation = needs.allocation(node)
            if overlapped:
                overlapped.give_up(allocation.resources)
            yield Proposal(self._job_for(cohort, node), allocation, needs.limits)

    def _job_for(self, cohort: Cohort, node: Node) -> JobId:
        """A trial takes the job furthest from those that failed, unless a throttle may be there to keep their order."""
        submission = cohort.submission
        if submission.throttle is None and awaits_trial(self._state, submission, node):
            return JobId(submission.id, cohort.indices.runs[-1][1])
        return cohort.first_job

    def _may_plan(self, shape: Shape) -> bool:
        """A job whose reservation has not begun is deferred, and must not take the one plan from a job that is not."""
        is_deferred = shape.needs.reservation and not self._timeline.has_begun(shape.needs.reservation)
        return not (is_deferred or self._placeable.budget_spent) and shape.is_satisfiable()

    def _takes_what_is_kept(self, cohort: Cohort) -> bool:
        needs = cohort.shape.needs
        bounds = ceilings(self._state, cohort.submitter, needs.cpus, needs.limits)
        return any(
            each.used + each.wanted + self._kept[each.name] > each.most for each in bounds if each.name in self._kept
        )

    def _next(self, turn: Turn, cohort: Cohort | None) -> Cohort | None:
        if cohort and any(ceiling.is_hit for ceiling in ceilings(self._state, turn.submitter, 1)):
            turn.is_over = True
        elif cohort and cohort.submission.throttled:
            self._backlog.set_aside(cohort)
            turn.drop(cohort)
        else:
            return cohort
        return None

    def _node_for(self, cohort: Cohort, avoids: Avoids) -> Node | None:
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
        needs = cohort.shape.needs
        cpus = node.capacity[CPUS] if node and needs.exclusive else needs.cpus
        if not (bounds := ceilings(self._state, cohort.submitter, cpus, needs.limits)):
            return True
        job = cohort.first_job
        if any(self.claims.get(ceiling.name, job) != job or ceiling.wanted > ceiling.most for ceiling in bounds):
            return False
        hit = [ceiling.name for ceiling in bounds if ceiling.is_hit]
        if len(hit) == 1 and (node or cohort.shape.is_satisfiable()):
            self.claims |= dict.fromkeys(hit, job)
        return not hit


def _but(is_suitable: Callable[[Node], bool], avoids: Avoids) -> Callable[[Node], bool]:
    return lambda node: not avoids(node) and is_suitable(node)


def _or_named(avoids: Avoids, name: str) -> Avoids:
    return lambda node: node.name == name or avoids(node)
