"""What a waiting job waits for, by the same tests that order and place it."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from jobtrail.ads import JobAd
from jobtrail.events import blockers, limits, sentences
from jobtrail.events.blockers import Blocker
from jobtrail.events.ids import SECOND_US, JobId
from jobtrail.events.reasons import ReservationOver
from jobtrail.events.steps import Steps
from jobtrail.projections.lifecycle import Job
from jobtrail.projections.memory.jobs import Submission
from jobtrail.services.core.explain import place_in_line
from jobtrail.services.core.explain.node_diagnosis import diagnose, round_down
from jobtrail.services.core.job_ads import job_ad
from jobtrail.services.core.node_health.node_avoidance import avoidance
from jobtrail.services.core.scheduler.backlog import Cohort
from jobtrail.services.core.scheduler.negotiator import Negotiator
from jobtrail.services.core.scheduler.placement import WORK_PER_SEARCH, Shape
from jobtrail.services.core.scheduler.plans import Plan
from jobtrail.services.core.scheduler.submitters import Submitter

ABOUT_TO_START = "about to start"

_WORK_PER_ANSWER = 4 * WORK_PER_SEARCH
_NODES_FOR_A_HEADLINE = 32

UnmetDependencies = Callable[[JobId, int], Steps[Sequence[Blocker]]]
"""Gives up to so many of a job's dependencies that are not met."""


class Waiting(NamedTuple):
    """What a job waits for, beside its holds."""

    blockers: list[Blocker]
    """The main one first."""
    lines: list[str]
    """For people: each blocker, what the nodes have against the job, and its place in line."""


class Explainer:
    """Answers about waiting jobs for one state and one request, whose work it bounds."""

    def __init__(self, negotiator: Negotiator, now_us: int, unmet: UnmetDependencies | None = None) -> None:
        negotiator.set_time(now_us)
        self._negotiator, self._state, self._now_us, self._unmet = negotiator, negotiator.state, now_us, unmet
        self._allowed = negotiator.matchmaker.meter.spent + _WORK_PER_ANSWER
        self._placements: dict[Shape, Blocker | None] = {}

    @property
    def is_spent(self) -> bool:
        return self._negotiator.matchmaker.meter.spent > self._allowed

    @cached_property
    def plan(self) -> Plan | None:
        return self._negotiator.last_pass.find_plan()

    @cached_property
    def _saved_for(self) -> dict[str, JobId]:
        self._negotiator.last_pass.find_plan()
        return self._negotiator.last_pass.saved_for

    def headline(self, job_id: JobId) -> Waiting:
        """The main blocker alone, which is cheap enough for a listing. Nothing unless the job is pending."""
        submission, job = self._state.queue.job(job_id) or (None, None)
        if not (submission and job and job.state == "pending"):
            return Waiting([], [])
        if job.is_blocked:
            found = self._dependencies(job_id, 1)[:1]
            return Waiting(found, list(map(sentences.blocker, found)))
        main = self._main_blocker(job_id, submission, job)
        return Waiting([main], [sentences.blocker(main)]) if main else Waiting([], [ABOUT_TO_START])

    def everything(self, job_id: JobId) -> Waiting:
        """Every blocker of a pending or held job: also those that it will meet only once the others are gone."""
        submission, job = self._state.queue.job(job_id) or (None, None)
        if not (submission and job and job.state in ("pending", "held")):
            return Waiting([], [])
        if claim := self._claim(job_id):
            return Waiting([claim], [sentences.blocker(claim)])
        cohort = self._cohort(job_id, submission, job) if job.is_ready else None
        if cohort:
            shape, submitter = cohort.shape, cohort.submitter
        else:
            ad = job_ad(submission, job_id.index, job)
            shape, submitter = self._negotiator.backlog.shape(ad), self._submitter_as_if(ad)
        found = self._dependencies(job_id, limits.DEPENDENCIES) if job.is_blocked else []
        bounds = list(self._bounds(submission, job, shape, submitter))
        diagnosis = diagnose(self._negotiator, shape, self._allowed)
        is_unsatisfiable = diagnosis.is_hopeless(len(self._state.nodes))
        found += diagnosis.blockers() + bounds if is_unsatisfiable else bounds + diagnosis.blockers()
        if job.is_ready and not found:
            last = self._kept_from_free_node(job_id, cohort) if cohort else blockers.Unknown("not_indexed")
            found = [last] if last else []

        lines = [ABOUT_TO_START] if cohort and not found else list(map(sentences.blocker, found))
        if cohort or not diagnosis.has_room:
            lines += diagnosis.lines()
        if cohort and self.plan and self.plan.job == job_id:
            lines.append(place_in_line.expectation(self.plan))
        if cohort:
            lines += place_in_line.ahead(self._negotiator, cohort, job_id, self._now_us, self._allowed)
        return Waiting(found, lines)

    def warning(self, job: JobAd) -> Blocker | None:
        """What would keep a job that is being submitted from ever running, as the pool is now."""
        shape = self._negotiator.backlog.shape(job)
        placement = (
            self._placement(shape) if self._negotiator.timeline.reservations or not shape.is_satisfiable() else None
        )
        if placement and self._is_unsatisfiable(shape):
            return placement
        if isinstance(placement, blockers.Reserved) and (job.spec.begin_us or 0) <= self._now_us:
            return placement
        bounds = self._negotiator.ceilings.of(self._submitter_as_if(job), shape) if self._state.nodes else []
        return next((bound for bound in bounds if bound.wanted > bound.most), None)

    def _main_blocker(self, job_id: JobId, submission: Submission, job: Job) -> Blocker | None:
        if claim := self._claim(job_id):
            return claim
        if not (cohort := self._cohort(job_id, submission, job)):
            return blockers.Unknown("not_indexed")
        placement = self._placement(cohort.shape)
        if self._is_unsatisfiable(cohort.shape):
            return placement
        bound = next(self._bounds(submission, job, cohort.shape, cohort.submitter), None)
        return bound or placement or self._kept_from_free_node(job_id, cohort)

    def _claim(self, job_id: JobId) -> blockers.AwaitsPreemption | None:
        if not (claim := self._state.claims.of(job_id)):
            return None
        nodes = [self._state.nodes[share.node] for share in claim.allocations]
        leaving = {attempt.job for node in nodes for attempt, share in node.attempts.items() if share.notice}
        return blockers.AwaitsPreemption(tuple(node.name for node in nodes), tuple(map(str, sorted(leaving))))

    def estimate_s(self, job_id: JobId) -> int | None:
        """For how long a waiting job is expected to run, if the order is learnt."""
        submission, job = self._state.queue.job(job_id) or (None, None)
        if not (submission and job):
            return None
        return self._negotiator.estimate_s(submission.owner, submission.specs[job.spec_at])

    def _cohort(self, job_id: JobId, submission: Submission, job: Job) -> Cohort | None:
        return self._negotiator.cohort(submission, job_id.index, job, may_index=not self.is_spent)

    def _submitter_as_if(self, job: JobAd) -> Submitter:
        return self._negotiator.backlog.submitter_as_if((job.spec.group or "", job.owner))

    def _placement(self, shape: Shape) -> Blocker | None:
        """The main thing that keeps such a job from every node, going by a sample of them."""
        if shape.unsatisfiable and self._is_unsatisfiable(shape):
            _, blocker = shape.unsatisfiable
            return blocker
        if shape not in self._placements:
            diagnosis = diagnose(self._negotiator, shape, self._allowed, _NODES_FOR_A_HEADLINE)
            main = self._placements[shape] = next(iter(diagnosis.blockers()), None)
            if main and diagnosis.is_hopeless(len(self._state.nodes)):
                shape.unsatisfiable = self._negotiator.matchmaker.nodes_version, main
        return self._placements[shape]

    def _is_unsatisfiable(self, shape: Shape) -> bool:
        """Whether no node could ever run such a job, and none has joined since that was found."""
        return shape.unsatisfiable is not None and shape.unsatisfiable[0] == self._negotiator.matchmaker.nodes_version

    def _dependencies(self, job_id: JobId, most: int) -> list[Blocker]:
        if not self._unmet:
            return []
        steps = self._unmet(job_id, most)
        try:
            while not self.is_spent:
                self._negotiator.matchmaker.meter.spent += next(steps)
        except StopIteration as end:
            return list(end.value)
        return [blockers.AwaitsJobs()]

    def _bounds(self, submission: Submission, job: Job, shape: Shape, submitter: Submitter) -> Iterator[Blocker]:
        """What keeps the job back whatever room the nodes have."""
        needs = shape.needs
        if (until_us := job.not_before_us) > self._now_us:
            is_begin_time = until_us == submission.specs[job.spec_at].begin_us
            yield blockers.BeginTime(until_us) if is_begin_time else blockers.RetryDelay(until_us, bool(job.failed_on))
        if name := needs.reservation:
            named = [
                reservation for reservation in self._negotiator.timeline.reservations if reservation.is_named(name)
            ]
            if not (usable := [reservation for reservation in named if reservation.admits(needs.identity)]):
                yield blockers.ReservationDenied(name) if named else ReservationOver(name)
            elif usable[0].start_us > self._now_us:
                yield blockers.ReservationAhead(usable[0].id, usable[0].start_us)
        if submission.throttled:
            yield blockers.Throttled(submission.throttle or 0)
        shares = shape.best_shares(lambda node: False, may_grow=False) if needs.exclusive else None
        for ceiling in self._negotiator.ceilings.of(submitter, shape, shares):
            if ceiling.is_hit:
                yield ceiling
            elif claimant := self._saved_for.get(ceiling.key):
                yield replace(ceiling, saved_for=str(claimant))

    def _kept_from_free_node(self, job_id: JobId, cohort: Cohort) -> Blocker | None:
        """What keeps a job from a node that has room for it."""
        shares, avoids = cohort.shape.best_shares(lambda node: False), avoidance(self._state, cohort, self._now_us)
        if shares and not cohort.shape.best_shares(avoids):
            nodes = [self._state.nodes[share.node] for share in shares]
            best = next(filter(avoids, nodes), nodes[0])
            if best.quarantine_for(cohort.submission.owner):
                return blockers.Quarantined(best.name)
            if (owner := cohort.submission.owner) in best.lacks_accounts_of:
                return blockers.LacksAccount(best.name, self._state.users[owner].unix_user)
            return blockers.Avoided(best.name, best.name in cohort.failed_on)
        if not (plan := self.plan) or plan.job == job_id:
            return None
        first, backfill = str(plan.job), self._state.policy.backfill
        if not (backfill and plan.is_known):
            return blockers.Priority(first, backfill, needs_time_limit=backfill)
        gap_s = round_down((plan.start_us - self._now_us) // SECOND_US)
        return blockers.Priority(first, backfill, fitting_limit_s=gap_s if gap_s > 0 else None)
