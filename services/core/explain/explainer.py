"""Why a pending job waits, by the same tests that order and place it."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice

from jobtrail.ads import JobAd
from jobtrail.events.ids import SECOND_US, JobId, abbreviated
from jobtrail.events.steps import Steps
from jobtrail.events.wording import format_duration, format_time
from jobtrail.services.core.explain.node_diagnosis import RESERVED, round_down, take
from jobtrail.services.core.node_health.node_avoidance import avoidance
from jobtrail.services.core.scheduler.backlog import Cohort, Submitter
from jobtrail.services.core.scheduler.ceilings import ceilings
from jobtrail.services.core.scheduler.fair_share import standing
from jobtrail.services.core.scheduler.negotiator import Negotiator
from jobtrail.services.core.scheduler.placement import WORK_PER_SEARCH, Shape
from jobtrail.services.core.scheduler.timeline import Plan

_WORK_PER_ANSWER = 4 * WORK_PER_SEARCH
_NODES_FOR_A_HEADLINE = 32
_AWAITED_SHOWN = 20


class Explainer:
    """For one state and one request, whose work it bounds."""

    def __init__(
        self, negotiator: Negotiator, now_us: int, awaited: Callable[[JobId, int], Steps[list[str]]] | None = None
    ) -> None:
        """`awaited` gives up to so many of a job's unmet dependencies."""
        self._awaited = awaited
        negotiator.set_time(now_us)
        self._negotiator, self._state, self._now_us = negotiator, negotiator.state, now_us
        self._allowed = negotiator.matchmaker.meter.spent + _WORK_PER_ANSWER
        self._headlines: dict[Shape, str | None] = {}

    @property
    def is_spent(self) -> bool:
        return self._negotiator.matchmaker.meter.spent > self._allowed

    @cached_property
    def plan(self) -> Plan | None:
        return self._negotiator.last_pass.find_plan()

    @cached_property
    def _claims(self) -> dict[str, JobId]:
        self._negotiator.last_pass.find_plan()
        return self._negotiator.last_pass.claims

    def headline(self, job_id: JobId) -> str | None:
        """The main blocker, in a few words. None unless the job is pending."""
        if not (cohort := self._cohort(job_id)):
            return next(iter(self._not_in_line(job_id, 1)), None)
        placement = self._placement(cohort.shape)
        if self._is_hopeless(cohort.shape):
            return placement
        return (
            next(self._bounds(cohort), None)
            or placement
            or self._avoided(cohort)
            or self._behind_plan(job_id)
            or "about to start"
        )

    def blockers(self, job_id: JobId) -> list[str]:
        """Every one, the main one first."""
        if not (cohort := self._cohort(job_id)):
            return self._not_in_line(job_id, _AWAITED_SHOWN)
        lines = [
            self.headline(job_id),
            *self._bounds(cohort),
            *take(self._negotiator, cohort.shape, self._allowed).lines(),
        ]
        return list(dict.fromkeys(filter(None, [*lines, self._expectation(job_id), *self._ahead(cohort, job_id)])))

    def warning(self, job: JobAd) -> str | None:
        """What would keep a job that is being submitted from ever running, as the pool is now."""
        backlog = self._negotiator.backlog
        shape, submitter = backlog.shape(job), backlog.submitter((job.spec.group or "", job.owner))
        placement = (
            self._placement(shape) if self._negotiator.timeline.reservations or not shape.is_satisfiable() else None
        )
        if placement and self._is_hopeless(shape):
            return placement
        if placement and placement.startswith(RESERVED) and (job.spec.begin_us or 0) <= self._now_us:
            return placement
        bounds = ceilings(self._state, submitter, shape.needs.cpus, shape.needs.limits) if self._state.nodes else []
        return next((f"it cannot start: {bound}" for bound in bounds if bound.wanted > bound.most), None)

    def _placement(self, shape: Shape) -> str | None:
        if shape.unsatisfiable and self._is_hopeless(shape):
            return shape.unsatisfiable[1]
        if shape not in self._headlines:
            diagnosis = take(self._negotiator, shape, self._allowed, _NODES_FOR_A_HEADLINE)
            headline = self._headlines[shape] = diagnosis.headline
            if headline and 0 < diagnosis.incapable == len(self._state.nodes):
                shape.unsatisfiable = self._negotiator.matchmaker.nodes_version, headline
        return self._headlines[shape]

    def _is_hopeless(self, shape: Shape) -> bool:
        return shape.unsatisfiable is not None and shape.unsatisfiable[0] == self._negotiator.matchmaker.nodes_version

    def _cohort(self, job_id: JobId) -> Cohort | None:
        found = self._state.queue.job(job_id)
        if not found or not found[1].is_ready:
            return None
        return self._negotiator.cohort(found[0], job_id.index, found[1], may_index=not self.is_spent)

    def _not_in_line(self, job_id: JobId, most: int) -> list[str]:
        """What keeps a job that has no cohort from having one."""
        if (found := self._state.queue.job(job_id)) and found[1].is_ready:
            return ["the scheduler has yet to read its requirements"]
        if not (found and found[1].is_blocked and self._awaited):
            return []
        steps = self._awaited(job_id, most)
        try:
            while not self.is_spent:
                self._negotiator.matchmaker.meter.spent += next(steps)
        except StopIteration as end:
            return list(end.value)
        return ["waiting for its dependencies"]

    def _bounds(self, cohort: Cohort) -> Iterator[str]:
        if cohort.not_before_us > self._now_us:
            yield f"{'backing off' if cohort.failed_on else 'deferred'} until {format_time(cohort.not_before_us)}"
        if name := cohort.shape.needs.reservation:
            named = [
                reservation for reservation in self._negotiator.timeline.reservations if reservation.is_named(name)
            ]
            if not (
                usable := [reservation for reservation in named if reservation.admits(cohort.shape.needs.identity)]
            ):
                yield f"its reservation {name} {'does not admit it' if named else 'has ended'}"
            elif usable[0].start_us > self._now_us:
                yield f"its reservation {usable[0].id} begins at {format_time(usable[0].start_us)}"
        if cohort.submission.throttled:
            yield f"throttled to {cohort.submission.throttle:,} at once"
        needs = cohort.shape.needs
        node = cohort.shape.best_node() if needs.exclusive else None
        cpus = node.capacity["cpus"] if node else needs.cpus
        for ceiling in ceilings(self._state, cohort.submitter, cpus, needs.limits):
            if ceiling.is_hit:
                yield str(ceiling)
            elif claimant := self._claims.get(ceiling.name):
                yield f"the room under {ceiling.name.rstrip(',')} is being saved for {claimant}"

    def _avoided(self, cohort: Cohort) -> str | None:
        best, avoids = cohort.shape.best_node(), avoidance(self._state, cohort, self._now_us)
        if not best or cohort.shape.best_node_except(avoids):
            return None
        if best.quarantine_for(cohort.submission.owner):
            return f"{best.name} has room, but is quarantined; `jobtrail node list` says why"
        identity = "it" if best.name in cohort.failed_on else "a job like it"
        return f"waiting for another node than {best.name}, where {identity} has failed"

    def _behind_plan(self, job_id: JobId) -> str | None:
        """What keeps a job from a node that has room for it."""
        if not (plan := self.plan) or plan.job == job_id:
            return None
        if not self._state.policy.backfill:
            return f"{plan.job} goes first, and the pool does not backfill"
        if not plan.is_known:
            return f"it would delay {plan.job}, which goes first; with a time limit it would start now"
        gap_s = round_down((plan.start_us - self._now_us) // SECOND_US)
        shorter = f"; a limit of {format_duration(gap_s)} or less would start now" if gap_s > 0 else ""
        return f"it would delay {plan.job}, which goes first{shorter}"

    def _expectation(self, job_id: JobId) -> str | None:
        if not (plan := self.plan) or plan.job != job_id:
            return None
        if plan.is_known:
            return f"it is first in line, and expected to start on {plan.node} by {format_time(plan.start_us)}"
        return (
            f"it is first in line, and {plan.node} is kept for it; jobs there have no time limit, so no start is known"
        )

    def _ahead(self, cohort: Cohort, job_id: JobId) -> Iterator[str]:
        submitter, branch = cohort.submitter, cohort.submitter.branch
        group, user = cohort.submission.specs[cohort.key[2]].group, submitter.key[1]
        if branch.parent:
            yield f"its group {branch.name} uses {branch.used:,} CPUs, with a quota of {branch.quota:,.6g}"
        if group and self._state.policy.groups and branch.name.lower() != group.lower():
            yield f"the policy has no group {group}, so it counts as {branch.name or 'in no group'}"

        waiting = list(filter(self._is_rival, self._negotiator.backlog.waiting.values()))
        quota_rank, own = branch.quota_rank(), self._standing(submitter)
        groups = sorted(
            (other.quota_rank(), other.name)
            for other in {each.branch for each in waiting}
            if other.quota_rank() < quota_rank
        )
        if groups:
            yield f"groups that are served first: {abbreviated(name or '(no group)' for _, name in groups)}"
        rivals = sorted((self._standing(other), other.key[1]) for other in waiting if other.branch is branch)
        if users := [name for rank, name in rivals if rank < own]:
            yield f"users that are served first, by fair share: {abbreviated(users)} ({len(users):,} in all)"

        earlier = (other for line in submitter.lines.values() for other in line.irange(None, cohort, (True, False)))
        runs = [run for other in islice(earlier, 100_000) for run in other.indices.runs]
        if count := sum(last - first + 1 for first, last, _ in runs + cohort.indices.within(0, job_id.index - 1)):
            yield f"{count:,} of the jobs of {user} {'comes' if count == 1 else 'come'} before it"

    def _is_rival(self, submitter: Submitter) -> bool:
        if any(ceiling.is_hit for ceiling in ceilings(self._state, submitter, 1)):
            return False
        return any(self.is_spent or shape.is_satisfiable() for shape in submitter.lines)

    def _standing(self, submitter: Submitter) -> float:
        return standing(submitter, submitter.weight(self._now_us, self._state.policy.half_life_s))
