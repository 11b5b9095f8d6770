"""What must be true of every event, given the state before it.

The deciders are meant to write nothing else. These checks share no code with them, so that one fault cannot blind both.
"""

from collections.abc import Iterator

from jobtrail.events.catalog import (
    AttemptEnded,
    AttemptEvent,
    Claimed,
    ClaimLapsed,
    Commanded,
    DagEnded,
    Edited,
    ExecRequested,
    JobsEvent,
    LateReport,
    Matched,
    NodeAdmitted,
    NodeJoined,
    NodeRemoved,
    NodeResumed,
    PhaseEntered,
    Preempting,
    Redacted,
    Removed,
    Reopened,
    Requeued,
    ShareEnded,
    ShareReady,
    Signalled,
    Started,
    Submitted,
    ThrottleSet,
)
from jobtrail.events.commit import Entry
from jobtrail.events.dags import StepRow
from jobtrail.events.errors import LogDamaged
from jobtrail.events.ids import SECOND_US, JobId, Position, Span, is_system_actor, node_actor, system_actor
from jobtrail.events.nodes import Allocation
from jobtrail.events.phases import is_later
from jobtrail.events.spec import OWNERS_FIELDS
from jobtrail.projections.lifecycle import TRANSITIONS, Job, spans_of
from jobtrail.projections.memory.nodes import Node
from jobtrail.projections.memory.state import PoolState, apply
from jobtrail.services.admin.verify.findings import Finding

_Breaches = Iterator[tuple[JobId | None, str]]
"""What is wrong with an event, each with its job. Only the first is taken, so a check may rely on earlier ones."""

_ANY_SYSTEM_ACTOR = system_actor("")


class InvariantChecker:
    """Folds a log, and judges each event before it counts."""

    def __init__(self) -> None:
        self.state = PoolState()
        self._removal: tuple[Position, str] | None = None
        """The latest command and its sender, if it may remove jobs. A DAG's `submit` removes its stuck predecessor."""
        self._jobs_before: dict[int, dict[int, list[int]]] = {}
        """For each DAG under way, and each of its barriers that has yet to be passed, the jobs before it."""

    def check(self, entry: Entry) -> Finding | None:
        """Folds the event, or gives what is wrong with it. After a finding the state means nothing."""
        event, at = entry.event, entry.position
        for job, breach in self._breaches(entry):
            return Finding("lifecycle", f"`{event.type}` {breach}", at, job)
        try:
            apply(self.state, event, at, entry.time_us)
        except (LogDamaged, LookupError, ValueError) as error:
            return Finding("lifecycle", f"`{event.type}` does not fit the events before it ({error!r})", at)
        if isinstance(event, DagEnded) or (isinstance(event, Reopened) and event.dag):
            self._jobs_before.pop(event.jobs[0].submission, None)
        if isinstance(event, Commanded):
            self._removal = (at, event.actor) if event.command in ("remove", "submit") else None
        return None

    def _breaches(self, entry: Entry) -> _Breaches:
        event = entry.event
        if event.cause and event.cause >= entry.position:
            yield None, f"names {event.cause} as its cause, which is not before it"
        if isinstance(event, NodeResumed) and event.actor == node_actor(event.node):
            node = self.state.nodes.get(event.node)
            if not (node and node.drained and node.drained.hook == "health_check"):
                yield None, f"comes from {event.node} itself, which its health check had not drained"
        if isinstance(event, NodeAdmitted | NodeJoined):
            yield from ((None, breach) for breach in self._against_token(event, entry.time_us))
        if isinstance(event, NodeRemoved):
            yield from ((None, breach) for breach in self._against_node_removal(event))
        if isinstance(event, Reopened):
            yield from self._against_reopening(event)
        elif isinstance(event, Submitted):
            yield from self._reused_ids(event)
        elif isinstance(event, Redacted):
            outcomes = self.state.queue.outcomes.get(event.jobs[0].submission)
            if not (outcomes and (event.actor == outcomes.owner or self.state.is_admin(event.actor))):
                yield None, "is not by the owner or an admin, or is of a submission that has not ended"
        elif isinstance(event, DagEnded):
            submission = self.state.queue.submissions.get(event.jobs[0].submission)
            if not (submission and submission.dag) or submission.live:
                yield None, "ends what is no DAG under way, or one of which some jobs have not ended"
        elif isinstance(event, JobsEvent | AttemptEvent) and not isinstance(event, LateReport):
            for span in spans_of(event):
                for job_id, job in self._runs(span):
                    if job is None:
                        yield job_id, self._why_absent(job_id)
                    else:
                        yield from ((job_id, breach) for breach in self._against_job(event, job_id, job))
            if isinstance(event, Matched):
                yield from self._against_ends(event, entry.time_us)

    def _against_token(self, event: NodeAdmitted | NodeJoined, time_us: int) -> Iterator[str]:
        name = event.token if isinstance(event, NodeAdmitted) else self.state.tokens.of(event.node, time_us)
        if name is None:
            return
        token = self.state.tokens.issued.get(name)
        if not token or token.revoked:
            yield f"lets {event.node} in by the token {name}, which is unknown or revoked"
        elif isinstance(event, NodeAdmitted) and time_us >= token.expires_us:
            yield f"lets {event.node} in by the token {name}, which has expired"

    def _against_node_removal(self, event: NodeRemoved) -> Iterator[str]:
        if not (node := self.state.nodes.get(event.node)):
            yield f"names {event.node}, which is not in the pool"
        elif node.attempts or node.claims:
            yield f"takes {node.name} away while a job has room on it"
        elif event.actor not in self.state.users and not (node.is_pilot and node.lost is not None):
            yield f"takes {node.name} away, which is no lost pilot, at no user's word"

    def _against_ends(self, event: Matched, time_us: int) -> _Breaches:
        submission, job = self.state.queue.live_job(event.attempt)
        due_us = time_us + (submission.specs[job.spec_at].time_limit_s or 0) * SECOND_US
        for node in (self.state.nodes[allocation.node] for allocation in event.allocations):
            if node.end_us is not None and node.end_us < due_us:
                yield event.attempt.job, f"uses {node.name}, which ends within the job's time limit"

    def _runs(self, span: Span) -> Iterator[tuple[JobId, Job | None]]:
        """The first job of each run of the span, up to one that is not live."""
        submission, index = self.state.queue.submissions.get(span.submission), span.first
        runs = submission.live.within(span.first, span.last) if submission else []
        for first, last, job in runs:
            if first > index:
                break
            yield JobId(span.submission, first), job
            index = last + 1
        if index <= span.last:
            yield JobId(span.submission, index), None

    def _why_absent(self, job_id: JobId) -> str:
        for _, _, state in self.state.queue.ended(Span.of(job_id)):
            return f"comes after the final state `{state}`"
        return "names a job that was never submitted"

    def _reused_ids(self, event: Submitted) -> _Breaches:
        queue = self.state.queue
        for span in event.jobs:
            known = queue.submissions.get(span.submission)  # one command may fill a submission by several events
            is_taken = known is not None and (
                known.cause != event.cause
                or known.live.overlaps(span.first, span.last)
                or known.ended.overlaps(span.first, span.last)
            )
            if is_taken or queue.outcomes.get(span.submission):
                yield JobId(span.submission, span.first), "uses an id again"

    def _against_reopening(self, event: Reopened) -> _Breaches:
        queue = self.state.queue
        for span in event.jobs:
            ended = list(queue.ended(span))
            if sum(run.size for run, owner, _ in ended if owner == event.owner) < span.size:
                yield JobId(span.submission, span.first), "brings back a job that has not ended, or is another user's"
            successors = queue.successors.get(span.submission)
            if successors and successors.overlaps(span.first, span.last):
                yield JobId(span.submission, span.first), "brings back a job whose place another has taken"

    def _against_step(self, job_id: JobId) -> Iterator[str]:
        """For a job that is matched, if it is part of a DAG."""
        submission = self.state.queue.submissions[job_id.submission]
        if not (submission.dag and submission.rows):
            return
        if (before := self._jobs_before.get(submission.id)) is None:
            before = self._jobs_before[submission.id] = {}
            for index, row in submission.rows.items():
                for barrier in StepRow.of(row).before:
                    before.setdefault(barrier, []).append(index)
        for barrier in StepRow.of(submission.rows[job_id.index]).after:
            for index in filter(submission.live.get, before.pop(barrier, ())):
                yield f"starts a step before {submission.id}.{index}, which it comes after, has ended"

    def _against_job(self, event: JobsEvent | AttemptEvent, job_id: JobId, job: Job) -> Iterator[str]:
        if isinstance(event, Matched):
            yield from self._against_match(event, job_id, job)
        elif isinstance(event, ShareReady | ShareEnded):
            yield from self._against_share(event)
        elif isinstance(event, AttemptEvent) and (event.attempt.number, event.node) != (job.attempts, job.node):
            yield f"names attempt {event.attempt.number} on {event.node}, which is not live"
        moves_job = not isinstance(
            event, Signalled | ShareReady | ShareEnded | ExecRequested | Preempting | ThrottleSet
        )
        if moves_job and type(event) not in TRANSITIONS[job.state]:
            yield f"cannot happen to a job that is {job.state}"
        if isinstance(event, AttemptEvent) and (wide := self.state.wide.get(event.attempt)):
            if isinstance(event, Started) and wide.unready:
                yield f"comes before {min(wide.unready)} was ready"
            if isinstance(event, AttemptEnded) and (live := set(wide.nodes).difference(wide.results)):
                yield f"ends an attempt whose share of {min(live)} has not ended"
        if isinstance(event, Claimed) and (not job.is_ready or self.state.claims.of(job_id)):
            yield "keeps room for a job that could not start, or has some kept already"
        if isinstance(event, ClaimLapsed) and not self.state.claims.of(job_id):
            yield "ends a claim that the job does not have"
        if isinstance(event, Preempting):
            yield from self._against_preemption(event, job)
        if isinstance(event, ExecRequested):
            owner = self.state.queue.submissions[job_id.submission].owner
            if event.actor != owner and (event.argv or not self.state.is_admin(event.actor)):
                yield f"lets {event.actor} into a job of {owner}"
        if isinstance(event, Edited) and not OWNERS_FIELDS.isdisjoint(event.fields):
            owner = self.state.queue.submissions[job_id.submission].owner
            if event.actor != owner:
                yield f"lets {event.actor} change what a job of {owner} runs"
        if isinstance(event, PhaseEntered) and job.phase and not is_later(event.phase, job.phase):
            yield f"enters the phase {event.phase}, which does not follow {job.phase}"
        if isinstance(event, Requeued) and job.started_us is not None:
            submission = self.state.queue.submissions[job_id.submission]
            if not submission.specs[job.spec_at].requeue:
                yield "sends a job back to the queue that has started, and must never start twice"
        if isinstance(event, Removed):
            by_system = is_system_actor(event.actor) and event.actor != _ANY_SYSTEM_ACTOR
            by_user = event.actor in self.state.users and (event.cause, event.actor) == self._removal
            if not (by_system or by_user):
                yield "has neither a user's `remove` nor a named rule as its cause"

    def _against_preemption(self, event: Preempting, job: Job) -> Iterator[str]:
        nodes = [self.state.nodes[share.node] for share in job.shares]
        if not any(event.why.for_job in map(str, node.claims) for node in nodes):
            yield f"evicts a job for {event.why.for_job}, which has no claim on its nodes"
        share = nodes[0].attempts[event.attempt]
        if share.notice:
            yield "evicts an attempt that is being preempted already"
        policy = self.state.policy
        if event.why.rule == "quota" and not policy.preemption.reclaim:
            yield "takes back quota, which the policy does not allow"
        if event.why.rule == "qos" and share.holding.qos not in policy.preempted_by(event.why.claimant):
            yield f"evicts a job that the QOS {event.why.claimant} does not preempt"

    def _against_share(self, event: ShareReady | ShareEnded) -> Iterator[str]:
        wide = self.state.wide.get(event.attempt)
        if not wide or event.node not in wide.nodes or event.node in wide.results:
            yield f"names a share of {event.node} in attempt {event.attempt.number}, which is not live"
        elif isinstance(event, ShareReady) and event.node not in wide.unready:
            yield f"comes from {event.node}, for which the head does not wait"

    def _against_match(self, event: Matched, job_id: JobId, job: Job) -> Iterator[str]:
        if job.node:
            yield f"begins a second live attempt, beside the one on {job.node}"
        if job.holds:
            yield "starts a job that is held"
        if job.is_blocked:
            yield "starts a job that waits for its dependencies"
        yield from self._against_step(job_id)
        if event.attempt.number != job.attempts + 1:
            yield f"begins attempt {event.attempt.number}, and the next is {job.attempts + 1}"
        names = [allocation.node for allocation in event.allocations]
        if names[:1] != [event.node] or len(set(names)) < len(names):
            yield f"does not have one share on each of its nodes, with the first on {event.node}"
        submission = self.state.queue.submissions[job_id.submission]
        owner, spread = submission.owner, submission.specs[job.spec_at].spread
        least, most = (spread.least_nodes, spread.most_nodes) if spread else (1, 1)
        if not least <= len(names) <= (most or len(names)):
            yield f"gives the job {len(names)} nodes, which it did not ask for"
        if spread and (missing := set(spread.required_nodes).difference(names)):
            yield f"leaves out {min(missing)}, which the job requires"
        for allocation in event.allocations:
            node = self.state.nodes.get(allocation.node)
            if node is None:
                yield f"uses {allocation.node}, which never joined or has been removed"
            elif not node.is_open:
                yield f"uses {node.name}, which is {node.state}"
            elif node.bars(owner):
                yield f"uses {node.name}, which is closed to {owner}"
            else:
                yield from _overcommitments(job_id, allocation, node)


def _overcommitments(job_id: JobId, allocation: Allocation, node: Node) -> Iterator[str]:
    for name, amount in allocation.resources.items():
        if amount > (unused := node.unused.get(name, 0)):
            yield f"overcommits {node.name}: it takes {amount} {name}, with {unused} free"
        if node.claims and amount > node.room_for(job_id).get(name, 0):
            yield f"takes {name} of {node.name} that were kept for {min(node.claims.keys() - {job_id})}"
    if allocation.gpus:
        idle = {gpu.id for gpu in node.spec.gpus}
        idle.difference_update(*(share.allocation.gpus for share in node.attempts.values()))
        for gpu in allocation.gpus:
            if gpu not in idle:
                yield f"overcommits {node.name}: its GPU {gpu} is not free"
            idle.discard(gpu)
