"""Preemption from end to end.

    claimed ──▶ preempting ──▶ (the warning, and the grace) ──▶ stopping ──▶ requeued ──▶ matched

The claim and the notices are in the log, so any later leader carries them on. Until the claimant starts, its room is
taken out of what its nodes have free, and so no other job can get it.
"""

from collections.abc import Iterator

from jobtrail.events import sentences
from jobtrail.events.catalog import AttemptEnded, ClaimLapsed, Event, NodeEvent, Preempting, ReservationEvent, Stopping
from jobtrail.events.ids import SECOND_US, AttemptId, Span
from jobtrail.projections.memory.claims import Claim
from jobtrail.projections.memory.jobs import Change
from jobtrail.projections.memory.nodes import Share
from jobtrail.services.core.preemption.rights import Departures
from jobtrail.services.core.preemption.search import PREEMPTION_ACTOR, Search
from jobtrail.services.core.scheduler.backlog import Cohort
from jobtrail.services.core.scheduler.negotiator import Negotiator
from jobtrail.services.core.scheduler.occupancy import is_short
from jobtrail.services.core.scheduler.passes import Proposal
from jobtrail.services.core.watcher import EventSteps

_WORK_PER_ROUND = 100_000
_BETWEEN_SEARCHES_US = SECOND_US  # as a search may look at every running job


class Preemptor:
    """Makes claims, sees them through, and stops the jobs whose grace is over."""

    def __init__(self, negotiator: Negotiator) -> None:
        self._negotiator, self._state = negotiator, negotiator.state
        self._leaving: dict[AttemptId, Share] = {
            attempt: share
            for node in self._state.nodes.values()
            for attempt, share in node.attempts.items()
            if share.notice
        }
        self._in_grace = dict(self._leaving)
        self._grace_ends_us = 0 if self._in_grace else None
        self._claims_are_due = True
        self._next_search_us = 0
        self._seen_pass = negotiator.last_pass
        self._start_over()

    def _start_over(self) -> None:
        """Begins again with the scheduler's present indexes, which a new policy replaces."""
        policy, self._quotas = self._state.policy, self._negotiator.quotas
        self._is_on = policy.preemption.reclaim or any(qos.preempts for qos in policy.qos.values())
        self._departures = Departures(self._quotas, (share.holding for share in self._leaving.values()))
        self._search: tuple[Search, EventSteps] | None = None
        self._search_due_us: int | None = 0 if self._is_on else None
        self.is_active = self._has_work()

    def _has_work(self) -> bool:
        """Whether the policy preempts, or an earlier one has left something to see through."""
        return bool(self._is_on or self._leaving or self._state.claims.by_submission)

    @property
    def due_us(self) -> int | None:
        if not self.is_active:
            return None
        if self._search or (self._claims_are_due and self._state.claims.by_submission):
            return 0
        search_us = None if self._search_due_us is None else max(self._search_due_us, self._next_search_us)
        return min((due_us for due_us in (search_us, self._grace_ends_us) if due_us is not None), default=None)

    def observe(self, event: Event, changes: list[Change]) -> None:
        if self._quotas is not self._negotiator.quotas:
            self._start_over()
        if not self.is_active:
            return
        self._claims_are_due = True
        if self._is_on and (changes or isinstance(event, (NodeEvent, ReservationEvent))):
            self._search_due_us = 0
        if isinstance(event, Preempting):
            share = self._state.nodes[event.node].attempts[event.attempt]
            self._leaving[event.attempt] = self._in_grace[event.attempt] = share
            self._departures.add(share.holding)
            self._grace_ends_us = 0
        elif isinstance(event, AttemptEnded) and (gone := self._leaving.pop(event.attempt, None)):
            self._in_grace.pop(event.attempt, None)
            self._departures.add(gone.holding, -1)
        self.is_active = self._has_work()

    def stops(self, now_us: int) -> Iterator[Stopping]:
        """The events that stop the attempts whose grace is over."""
        if self._grace_ends_us is None or self._grace_ends_us > now_us:
            return
        self._grace_ends_us = None
        for attempt, share in list(self._in_grace.items()):
            (_, job), notice = self._state.queue.live_job(attempt), share.notice
            assert notice
            if (end_us := share.matched_us + notice.stop_after_us) > now_us:
                self._grace_ends_us = min(end_us, self._grace_ends_us or end_us)
                continue
            del self._in_grace[attempt]
            if job.node and not job.stop:
                reason = sentences.ending(notice.why, job.node)
                yield Stopping(attempt, job.node, "eviction", actor=PREEMPTION_ACTOR, reason=reason, cause=notice.at)

    def settled_claims(self, now_us: int) -> Iterator[Proposal | ClaimLapsed]:
        """The claimants whose room is clear, and the claims that have come to nothing. Record each before the next."""
        if not (self._claims_are_due and self._state.claims.by_submission):
            return
        self._claims_are_due = False
        self._negotiator.set_time(now_us)
        for claim in list(self._state.claims):
            if outcome := self._settled(claim):
                yield outcome

    def new_claims(self, now_us: int) -> Iterator[Event]:
        """A round's worth of the search. Ask after the pass, and record each event before the next."""
        if self._is_on and self._seen_pass is not self._negotiator.last_pass:  # time alone may have freed a job
            self._seen_pass, self._search_due_us = self._negotiator.last_pass, 0
        if not self._search:
            if self._search_due_us is None or max(self._search_due_us, self._next_search_us) > now_us:
                return
            self._search_due_us = None
            if not self._negotiator.backlog.waiting:
                return
            search = Search(self._negotiator, self._departures)
            self._search = search, search.steps()
        self._negotiator.set_time(now_us)
        (search, steps), spent = self._search, 0
        for item in steps:
            if not isinstance(item, int):
                yield item
            elif (spent := spent + item) >= _WORK_PER_ROUND:
                return
        self._search, self._next_search_us = None, now_us + _BETWEEN_SEARCHES_US
        if self._search_due_us is None:
            self._search_due_us = search.evictable_us

    def _settled(self, claim: Claim) -> Proposal | ClaimLapsed | None:
        """The claim's match, or its lapse. None while its room is not clear."""
        nodes = [self._state.nodes[share.node] for share in claim.allocations]
        pairs = list(zip(nodes, claim.allocations, strict=True))
        for node, share in pairs:
            if not node.is_open or is_short(node.capacity, share.resources):
                return _lapsed(claim, f"{node.name} is {node.state}" if not node.is_open else f"{node.name} has shrunk")
        if any(is_short(node.room_for(claim.job), share.resources) for node, share in pairs):
            return None
        submission, job = self._state.queue.live_job(claim.job)
        cohort = self._negotiator.cohort(submission, claim.job.index, job, may_index=True)
        assert cohort
        if obstacle := self._obstacle(cohort, claim):
            return _lapsed(claim, obstacle)
        needs = cohort.shape.needs
        shares = tuple(needs.allocation(node, dict(share.resources), share.tasks) for node, share in pairs)
        # The GPUs that are free may be of a model that another claim needs, or an exclusive job's node may have grown.
        if any(is_short(node.room_for(claim.job), share.resources) for node, share in zip(nodes, shares, strict=True)):
            return _lapsed(claim, "the room that came free is not of the kind that it needs")
        return Proposal(claim.job, shares, needs)

    def _obstacle(self, cohort: Cohort, claim: Claim) -> str | None:
        """What has come up since the claim. The ceilings count that as use already."""
        negotiator, shape, owner = self._negotiator, cohort.shape, cohort.submission.owner
        for node in (self._state.nodes[share.node] for share in claim.allocations):
            if shape.verdict(node) is None or node.bars(owner) or negotiator.timeline.excludes(shape.needs, node):
                return f"it may no longer run on {node.name}"
        ceilings = negotiator.ceilings.of(cohort.submitter, shape, claim.allocations)
        if cohort.submission.throttled or any(ceiling.used > ceiling.most for ceiling in ceilings):
            return "a limit holds it back now"
        return None


def _lapsed(claim: Claim, reason: str) -> ClaimLapsed:
    return ClaimLapsed((Span.of(claim.job),), actor=PREEMPTION_ACTOR, reason=reason, cause=claim.at)
