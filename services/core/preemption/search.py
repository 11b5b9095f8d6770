"""The search for waiting jobs that may evict others, and for the room that each could have so."""

from collections.abc import Iterator
from heapq import heapify, heappop, heappush
from itertools import islice
from typing import Any

from jobtrail.events import limits, sentences
from jobtrail.events.catalog import Claimed, Event, Preempting, Signalled, Stopping
from jobtrail.events.ids import JobId, Position, Span, abbreviated, system_actor
from jobtrail.events.reasons import Preempted
from jobtrail.events.steps import WORK_PER_RUN, Steps
from jobtrail.services.core.node_health.node_avoidance import avoidance
from jobtrail.services.core.preemption.rights import Departures, Rights, Victim
from jobtrail.services.core.preemption.room import Clearance, RoomFinder
from jobtrail.services.core.scheduler.backlog import Cohort
from jobtrail.services.core.scheduler.fair_share import fair_share_rank
from jobtrail.services.core.scheduler.negotiator import Negotiator
from jobtrail.services.core.scheduler.placement import Shape, in_all
from jobtrail.services.core.scheduler.quotas import Branch
from jobtrail.services.core.watcher import EventSteps

PREEMPTION_ACTOR = system_actor("preemption")

_LINES_TRIED = 100  # of one submitter
_COHORTS_TRIED = 5000  # of one line
_WORK_PER_EVENT = 500

_Jobs = Iterator[tuple[Cohort, JobId]]


class Search:
    """One search, in steps. Its claimants take turns as they do in a pass."""

    def __init__(self, negotiator: Negotiator, departures: Departures) -> None:
        self._negotiator, self._state, self._departures = negotiator, negotiator.state, departures
        self._finders: dict[tuple[Shape, Branch, bool], RoomFinder] = {}

    @property
    def evictable_us(self) -> int | None:
        """When an attempt that it had to leave alone will have had its least run."""
        return min(filter(None, (finder.rights.evictable_us for finder in self._finders.values())), default=None)

    def steps(self) -> EventSteps:
        """Makes a claim for each job that can have one, in the order of their ranks."""
        lines: list[tuple[Any, Cohort, _Jobs]] = []
        for submitter in list(self._negotiator.backlog.waiting.values()):
            heads = [head for head in submitter.heads[:_LINES_TRIED] if self._rights(head)]
            lines += ((self._rank(head), head, self._unclaimed(head)) for head in heads)
            yield WORK_PER_RUN * min(len(submitter.heads), _LINES_TRIED)
        heapify(lines)
        while lines:
            _, head, jobs = heappop(lines)
            if not (claimant := next(jobs, None)):
                yield WORK_PER_RUN
                continue
            finder = yield from self._finder(*claimant)
            if clearance := (yield from self._clearance(finder, *claimant)):
                yield from self._claim(*claimant, clearance)
                heappush(lines, (self._rank(head), head, jobs))
                yield _WORK_PER_EVENT * (1 + len(clearance.victims))
            work, finder.work = finder.work, 0
            yield work + WORK_PER_RUN

    def _rights(self, cohort: Cohort) -> Rights | None:
        shape = cohort.shape
        rights = Rights(self._negotiator, cohort.submitter.branch, shape, has_run=False)
        return rights if rights and not shape.needs.reservation else None

    def _rank(self, head: Cohort) -> Any:
        submitter, now_us = head.submitter, self._negotiator.timeline.now_us
        by_share = fair_share_rank(submitter, submitter.weight(now_us, self._state.policy.half_life_s))
        return -head.tier, submitter.branch.quota_rank(), by_share, head.key

    def _finder(self, cohort: Cohort, job_id: JobId) -> Steps[RoomFinder]:
        _, job = self._state.queue.job(job_id) or (None, None)
        shape, branch, has_run = key = cohort.shape, cohort.submitter.branch, bool(job and job.attempts)
        if finder := self._finders.get(key):
            return finder
        finder = RoomFinder(self._negotiator, shape, Rights(self._negotiator, branch, shape, has_run=has_run))
        if finder.rights and not self._is_held_back(cohort):
            self._finders[key] = finder
            yield from finder.survey(self._departures)
            finder.work = 0
        return finder

    def _unclaimed(self, head: Cohort) -> _Jobs:
        """The jobs of the head's line that have no claim, as far as their throttles would let them start."""
        claims = self._state.claims
        for cohort in list(islice(head.submitter.lines.get(head.shape, ()), _COHORTS_TRIED)):
            submission = cohort.submission
            runs = cohort.indices.scan(0, limits.HIGHEST_INDEX)
            for job in (JobId(submission.id, index) for first, last, _ in runs for index in range(first, last + 1)):
                coming = len(claims.by_submission.get(submission.id, ()))
                is_throttled = submission.throttle and submission.running + coming >= submission.throttle
                if is_throttled or not cohort.indices.get(job.index):
                    break
                if not claims.of(job):
                    yield cohort, job

    def _is_held_back(self, cohort: Cohort) -> bool:
        """Whether it waits for a ceiling, or only for its turn.

        Another job's plan does not hold back one that may evict, or an idle CPU would cost it that right.
        """
        negotiator, shape = self._negotiator, cohort.shape
        if any(each.is_hit for each in negotiator.ceilings.of(cohort.submitter, shape)):
            return True
        has_room = shape.best_shares(avoidance(self._state, cohort, negotiator.timeline.now_us))
        return shape.undecided or (bool(has_room) and not negotiator.last_pass.plan)

    def _clearance(self, finder: RoomFinder, cohort: Cohort, job: JobId) -> Steps[Clearance | None]:
        """Room that can be made for the job, or None unless the job could start in it."""
        if not (finder.rights and finder.has_victims):
            return None
        avoids = avoidance(self._state, cohort, self._negotiator.timeline.now_us)
        found = yield from finder.clearance(self._departures, avoids)
        if not (found and cohort.indices.get(job.index)) or self._is_held_back(cohort):
            return None
        if any(each.is_hit for each in self._negotiator.ceilings.of(cohort.submitter, cohort.shape, found.shares)):
            return None
        is_by_qos = all(victim.by_qos for victim in found.victims)
        return found if is_by_qos or finder.rights.may_reclaim(in_all(found.shares)) else None

    def _claim(self, cohort: Cohort, job: JobId, clearance: Clearance) -> Iterator[Event]:
        needs, (shares, victims) = cohort.shape.needs, clearance
        evicted = abbreviated(victim.attempt.job for victim in victims)
        reason = (
            f"it preempts {evicted}" if victims else "it may preempt, and room that is free or coming free is enough"
        )
        charge, cause = self._negotiator.charge_for(shares, needs), cohort.submission.cause
        yield Claimed((Span.of(job),), shares, needs.limits, charge, actor=PREEMPTION_ACTOR, reason=reason, cause=cause)
        claim = self._state.claims.of(job)
        assert claim
        for victim in victims:
            holding, (_, owner) = victim.share.holding, cohort.submitter.key
            if victim.by_qos:
                why = Preempted(str(job), owner, "qos", needs.qos or "", holding.qos or "")
            else:
                why = Preempted(str(job), owner, "quota", cohort.submitter.branch.name, holding.account[0])
            yield from self._notice(victim, why, claim.at)

    def _notice(self, victim: Victim, why: Preempted, cause: Position) -> Iterator[Event]:
        """The events that tell a victim to leave.

        A job that has asked for a warning gets it, and time to act on it. Any other is stopped at once.
        """
        submission, job = self._state.queue.live_job(attempt := victim.attempt)
        warning, node = submission.specs[job.spec_at].warning, job.node or ""
        grace_s = min(warning.before_s, self._state.policy.preemption.grace_s) if warning and job.started_us else 0
        reason = sentences.ending(why, node)
        yield Preempting(attempt, node, why, grace_s, actor=PREEMPTION_ACTOR, reason=reason, cause=cause)
        if warning and grace_s:
            yield Signalled(attempt, node, warning.signal, True, actor=PREEMPTION_ACTOR, reason=reason, cause=cause)
        else:
            yield Stopping(attempt, node, "eviction", actor=PREEMPTION_ACTOR, reason=reason, cause=cause)
