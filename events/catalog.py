"""Every kind of event.

The log is for ever. A type or a field may be added here, but none may change its meaning. A field that has its default
is not stored, so no default may change either.
"""

from typing import get_args

from msgspec import field

from jobtrail.events import limits
from jobtrail.events.commands import Outcome
from jobtrail.events.dags import Dag
from jobtrail.events.errors import RefusalCode
from jobtrail.events.ids import AttemptId, Position, Span
from jobtrail.events.nodes import Allocation, NodeSpec
from jobtrail.events.phases import Blame, Phase
from jobtrail.events.policy import Policy
from jobtrail.events.reasons import REQUESTED, SUCCESS, Preempted, WhyEnded, WhyHeld
from jobtrail.events.record import Record
from jobtrail.events.reservations import Reservation
from jobtrail.events.spec import HoldKind, JobSpec, ProcessLimit, Signal, StopReason, Sweep
from jobtrail.events.versions import FIRST_SOFTWARE, Software
from jobtrail.events.workers import HookFailure, Incarnation, OutputFile, Result


class BaseEvent(Record, frozen=True, kw_only=True, tag_field="type"):
    """What every event has: who did it, why, and what led to it."""

    actor: str = ""
    """A user's name, `node:<name>` or `rule:<name>`."""
    reason: str = ""
    """For people. Where a program may need to know why, the event has a `why` too."""
    cause: Position | None = None
    """The command or event that led to this one. None where the chain begins."""

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


# The log and its commands


class WriterStarted(BaseEvent, frozen=True, tag="writer_started"):
    """A controller took over the log. A decision that its predecessor left unfinished is void."""

    host: str


class Restored(BaseEvent, frozen=True, tag="restored"):
    """The log up to here came from a backup. Whatever followed it elsewhere is lost, so ids skip ahead."""

    next_submission: int


class ClockSet(BaseEvent, frozen=True, tag="clock_set"):
    """The pool's time was stepped, and the times of live jobs with it. It is always the last event of its commit."""

    step_us: int


class SpoolOpened(BaseEvent, frozen=True, tag="spool_opened"):
    """A controller begins to take spooled commands."""

    next: int
    """The sequence in the spool of the first that it takes."""


class Commanded(BaseEvent, frozen=True, tag="command"):
    """A command was accepted. The events that follow from it name this one as their cause."""

    command: str
    outcome: Outcome
    selector: str = ""
    host: str = ""
    id: str | None = None
    digest: str = ""
    spool: int | None = None
    """Its sequence in the spool, if it came that way."""


class CommandRefused(BaseEvent, frozen=True, tag="refused"):
    """A command was declined. The reason is what its sender was told."""

    command: str
    """Empty if it could not be read."""
    code: RefusalCode
    selector: str = ""
    host: str = ""
    unrecorded: int = 0
    """How many of this actor's refusals since the last such event came too fast to be recorded."""
    spool: int | None = None
    id: str | None = None
    digest: str = ""
    """With `id`, it lets any controller give a copy of the command the same answer."""
    causes: tuple[str, ...] = ()
    """Those of the refusal."""


# The policy, users and logins


class PolicyApplied(BaseEvent, frozen=True, tag="policy_applied"):
    """The pool has a new policy."""

    policy: Policy
    fields: tuple[str, ...]


class UserAdded(BaseEvent, frozen=True, tag="user_added"):
    """A user may act on the pool."""

    user: str
    admin: bool = False
    unix_user: str | None = None


class UserRevoked(BaseEvent, frozen=True, tag="user_revoked"):
    """A user may no longer act on the pool, and their passwords are void."""

    user: str


class PasswordAdded(BaseEvent, frozen=True, tag="password_added"):
    """A user or a node may log in with the password that has this digest, besides any that it has."""

    login: str
    digest: str


class NodeRevoked(BaseEvent, frozen=True, tag="node_revoked"):
    """A node's passwords are void."""

    node: str


class TokenCreated(BaseEvent, frozen=True, tag="token_created"):
    """Workers may join with the secret that has this digest, until it expires."""

    token: str
    digest: str
    expires_us: int


class TokenRevoked(BaseEvent, frozen=True, tag="token_revoked"):
    """No worker may join with a token, and those that did are put out."""

    token: str


class NodeAdmitted(BaseEvent, frozen=True, tag="node_admitted"):
    """The holder of a token logged in as a node that has yet to join with it. The name is now that token's."""

    node: str
    token: str


class UnixGroupsSeen(BaseEvent, frozen=True, tag="unix_groups_seen"):
    """The leading controller found a user's account to be in these Unix groups."""

    user: str
    groups: tuple[str, ...]


# Nodes


class NodeEvent(BaseEvent, frozen=True):
    """Base of the events on a node."""

    node: str


class NodeJoined(NodeEvent, frozen=True, tag="node_joined"):
    """A worker offers a node."""

    spec: NodeSpec
    incarnation: Incarnation
    software: Software = FIRST_SOFTWARE
    is_pilot: bool = False
    """Whether the node is removed once it is lost."""
    end_us: int | None = None
    """When its worker will leave."""


class NodeRemoved(NodeEvent, frozen=True, tag="node_removed"):
    """A node that has no attempts left the pool. A worker that joins under its name offers a new one."""


class NodeLost(NodeEvent, frozen=True, tag="node_lost"):
    """A node's worker is shutting down, or has been silent for longer than its lease."""


class NodeDrained(NodeEvent, frozen=True, tag="node_drained"):
    """A node takes no more jobs, also after its worker has restarted."""

    hook_failure: HookFailure | None = None
    """None if an admin drained it."""
    removes: bool = False
    """The node is removed once its jobs are gone."""


class NodeResumed(NodeEvent, frozen=True, tag="node_resumed"):
    """A node takes jobs again. An admin's resume ends its drain and every quarantine; the node's own, its drain."""

    user: str | None = None
    """Of the one quarantine that a probe has ended."""


class Evidence(Record, frozen=True):
    """One failure that speaks against a node."""

    attempt: AttemptId
    error: str
    succeeded_elsewhere: bool = False


class NodeQuarantined(NodeEvent, frozen=True, tag="node_quarantined"):
    """A node fails jobs that others complete, and gets none until it is probed or resumed."""

    until_us: int
    evidence: tuple[Evidence, ...]
    user: str | None = None
    """It is closed to this user alone, as others' jobs succeed there."""
    failed: tuple[Span, ...] = ()
    """Jobs that had failed for good there."""


class NodeProbed(NodeEvent, frozen=True, tag="node_probed"):
    """A quarantined node may try one job, whose failure would cost it nothing."""

    user: str | None = None


class NodeAccountsChanged(NodeEvent, frozen=True, tag="node_accounts_changed"):
    """A node's worker has missed some users' Unix accounts, or has found some again."""

    missing: tuple[str, ...] = ()
    """All the users whose accounts it lacks now."""


# Reservations


class ReservationEvent(BaseEvent, frozen=True):
    """Base of the events on a reservation."""

    reservation: Reservation
    """As it is after the event."""


class ReservationCreated(ReservationEvent, frozen=True, tag="reservation_created"):
    """A command or a rule made a reservation."""


class ReservationStarted(ReservationEvent, frozen=True, tag="reservation_started"):
    """A reservation's time has come."""


class ReservationUpdated(ReservationEvent, frozen=True, tag="reservation_updated"):
    """It followed a change of its rule, or found room that it lacked. Its override stays."""


class ReservationModified(ReservationEvent, frozen=True, tag="reservation_modified"):
    """An admin overrode some of its terms, or deleted this instance."""


class ReservationReset(ReservationEvent, frozen=True, tag="reservation_reset"):
    """An admin dropped its override."""


class ReservationEnded(ReservationEvent, frozen=True, tag="reservation_ended"):
    """It is over."""


# The archive


class Archived(BaseEvent, frozen=True, tag="archived"):
    """The archive has the log up to this commit, so the bus may drop it."""

    through: int
    hash: str


class Replacement(Record, frozen=True):
    """A commit, with its hash before and after an erasure."""

    sequence: int
    old_hash: str
    new_hash: str


class Erasing(BaseEvent, frozen=True, tag="erasing"):
    """These commits are about to be replaced by ones that lack what was redacted."""

    commits: tuple[Replacement, ...]


class Erased(BaseEvent, frozen=True, tag="erased"):
    """What was redacted of these submissions has left the bus and the archive. The services' caches follow."""

    submissions: tuple[int, ...]
    blobs: tuple[str, ...] = ()
    """Those of their scripts and environments that went too."""


# Jobs


class JobsEvent(BaseEvent, frozen=True):
    """Base of the events on any number of jobs."""

    jobs: tuple[Span, ...]


class Submitted(JobsEvent, frozen=True, tag="submitted"):
    """Jobs entered the queue. A submission whose jobs differ, or whose sweep is large, takes several of these."""

    owner: str
    spec: JobSpec
    sweep: Sweep | None = None
    throttle: int | None = None
    key: str | None = None
    resubmits: int | None = None
    """The submission whose jobs of the same indices these replace."""
    dag: Dag | None = None

    @property
    def task_ids(self) -> range:
        """From that of its first job to that of its last, if they have any."""
        offset = self.spec.task_id_offset
        return range(0) if offset is None else range(offset + self.jobs[0].first, offset + self.jobs[-1].last + 1)

    @property
    def title(self) -> str:
        """The submission's name."""
        return self.dag.path.rpartition("/")[2][: limits.NAME_CHARS] if self.dag else self.spec.title


class Reopened(Submitted, frozen=True, tag="reopened"):
    """Jobs that had ended entered the queue again, under the same ids."""

    attempts: int = 0
    """How many each has had."""
    step_retry: int = 0
    """Which retry of their DAG's step this is. 0 if a person asked for it."""
    failed_on: tuple[str, ...] = ()
    """The nodes that they should avoid."""
    submitted_us: int = 0
    """When their submission was made, unless it is known to be in the queue still."""


class ThrottleSet(JobsEvent, frozen=True, tag="throttle_set"):
    """The jobs' submission has a new limit on how many of them run at once."""

    throttle: int | None


class DagEnded(JobsEvent, frozen=True, tag="dag_ended"):
    """Every job of a DAG has ended."""

    exit_code: int
    """0 if the DAG succeeded, which it can though some of its jobs did not."""


class Redacted(JobsEvent, frozen=True, tag="redacted"):
    """No answer has the arguments, the script or the environment of this submission any more."""


class Held(JobsEvent, frozen=True, tag="held"):
    """Jobs got a hold, which keeps them from being matched."""

    kind: HoldKind
    why: WhyHeld = REQUESTED


class Released(JobsEvent, frozen=True, tag="released"):
    """Jobs lost their holds of these kinds."""

    kinds: tuple[HoldKind, ...]
    new_budget: bool = False
    """A person's release: the failures so far no longer count."""


class Unblocked(JobsEvent, frozen=True, tag="unblocked"):
    """The jobs' dependencies are met, or their turn in a DAG has come."""

    not_before_us: int = 0
    """When the delay after another job's start will have passed."""
    values: dict[str, str] = field(default_factory=dict)
    """For those of a DAG's late placeholders that the jobs have."""


class Refunded(JobsEvent, frozen=True, tag="refunded"):
    """Jobs got back a retry that a black hole had cost them."""


class Edited(JobsEvent, frozen=True, tag="edited"):
    """Jobs got a new spec."""

    spec: JobSpec
    fields: tuple[str, ...]


class Removed(JobsEvent, frozen=True, tag="removed"):
    """Jobs will not run again. Those with a live attempt are `stopping` until it has ended."""


class Claimed(JobsEvent, frozen=True, tag="claimed"):
    """Room is kept for one job while others are preempted, and counts as its use. Its next event ends the claim."""

    allocations: tuple[Allocation, ...]
    """The shares that it will have, but for the ids of its GPUs."""
    limits: tuple[tuple[str, int], ...] = ()
    charge: float | None = None


class ClaimLapsed(JobsEvent, frozen=True, tag="claim_lapsed"):
    """A job can no longer start in the room that was kept for it."""


# Attempts


class AttemptEvent(BaseEvent, frozen=True):
    """Base of the events on one attempt. `node` is its head, except in the events on one of its shares."""

    attempt: AttemptId
    node: str


class Matched(AttemptEvent, frozen=True, tag="matched"):
    """A job began an attempt, and its resources are taken."""

    allocations: tuple[Allocation, ...]
    """Its shares, one for each node. The first is on `node`, the head."""
    tasks: int = 1
    limits: tuple[tuple[str, int], ...] = ()
    """What it takes of the pool's named limits."""
    charge: float | None = None
    """What each hour of it costs in fair share and budgets. None is its number of CPUs."""
    qos: str | None = None
    estimate_s: int | None = None
    """For how long it is expected to run, if the order is learnt."""


class Started(AttemptEvent, frozen=True, tag="started"):
    """The attempt's process runs."""

    pid: int
    cores: str = ""
    """Those to which it is bound, like `0-3,8`."""
    lowered_limits: dict[ProcessLimit, int] = field(default_factory=dict)
    """The soft limits that were above the node's hard ones, as the job has them."""


class PhaseEntered(AttemptEvent, frozen=True, tag="phase_entered"):
    """The attempt is in a phase that takes a while. A match begins `prolog`, and `started` begins `run`."""

    phase: Phase


class Stopping(AttemptEvent, frozen=True, tag="stopping"):
    """The attempt is to be stopped. Its resources stay taken until it has ended."""

    stop: StopReason


class Preempting(AttemptEvent, frozen=True, tag="preempting"):
    """The attempt must make room. It is stopped after the grace, in which it has its warning signal."""

    why: Preempted
    grace_s: int = 0


class Signalled(AttemptEvent, frozen=True, tag="signalled"):
    """The attempt is to get a signal. That is no stop: if the job dies of it, it has ended by itself."""

    signal: Signal
    is_warning: bool = False


class ShareReady(AttemptEvent, frozen=True, tag="share_ready"):
    """One of an attempt's other nodes can run its tasks. The head begins once they all can."""

    cores: str = ""


class ShareEnded(AttemptEvent, frozen=True, tag="share_ended"):
    """One of an attempt's several nodes has no process of it any more. The attempt ends when none has."""

    result: Result


class ExecRequested(AttemptEvent, frozen=True, tag="exec"):
    """A user runs a command inside the attempt, or reads one of its files there."""

    session: str
    argv: tuple[str, ...] = ()
    reads: OutputFile | None = None


class _WithEnding(AttemptEvent, frozen=True, kw_only=True):
    """Keeps `why` a keyword, so that the fields of subclasses keep their positions."""

    why: WhyEnded = SUCCESS


class AttemptEnded(_WithEnding, frozen=True):
    """Base of the events that end an attempt, and release all its shares."""

    result: Result


class Completed(AttemptEnded, frozen=True, tag="completed"):
    """The attempt exited with 0 by itself, and the job is done."""


class Failed(AttemptEnded, frozen=True, tag="failed"):
    """The attempt ended badly, and the job will not run again."""


class Requeued(AttemptEnded, frozen=True, tag="requeued"):
    """The attempt ended without deciding the job, which waits again."""

    blame: Blame | None = None
    """Set if it went wrong: the job's fault costs a retry, and the node's does not."""
    not_before_us: int = 0
    wrote: tuple[str, ...] | None = None
    """The output files that the attempt began, and that later ones add to. None stands for any."""
    keeps_figures: bool = False
    """The attempt was stopped, and its CPU time and memory become the job's, as those of one that exits always do.

    A rule that held the job for its memory can then release it, or ask for more, by the same figure.
    """
    at_fault: str | None = None
    """Of several nodes, the one to blame. None if it is not known that any is."""


class Stopped(AttemptEnded, frozen=True, tag="stopped"):
    """The attempt of a removed job ended."""


class LateReport(AttemptEvent, frozen=True, tag="late_report"):
    """A result came for an attempt that the log had already ended. It changes nothing."""

    result: Result


JobEvent = (
    Submitted | Held | Released | Edited | Removed | Matched | Started | PhaseEntered | Stopping
    | Completed | Failed | Requeued | Stopped | Unblocked | Refunded | Claimed | ClaimLapsed | Reopened | ThrottleSet
    | DagEnded
)  # fmt: skip
CalendarEvent = (
    ReservationCreated | ReservationStarted | ReservationUpdated | ReservationModified | ReservationReset
    | ReservationEnded
)  # fmt: skip
LoginEvent = UserAdded | UserRevoked | PasswordAdded | NodeRevoked | PolicyApplied
Event = (
    JobEvent | CalendarEvent | LateReport | Signalled | WriterStarted | Restored | Commanded | CommandRefused
    | ClockSet | SpoolOpened | PolicyApplied | UserAdded | UserRevoked | ShareReady | ShareEnded | ExecRequested
    | NodeJoined | NodeLost | NodeDrained | NodeResumed | NodeQuarantined | NodeProbed | Preempting | UnixGroupsSeen
    | NodeAccountsChanged
    | NodeRemoved | TokenCreated | TokenRevoked | NodeAdmitted | PasswordAdded | NodeRevoked
    | Archived | Redacted | Erasing | Erased
)  # fmt: skip
EVENT_TYPES = tuple(str(kind.__struct_config__.tag) for kind in get_args(Event))
