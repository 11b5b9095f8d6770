"""The conversation between a worker and the controller.

A worker is reconciled, not ordered about. It has one request in flight, which says what it has; the reply says what
differs from the log. Only such a reply starts or stops anything, and a reply that comes after its request timed out
is never read. So lost, late and repeated messages are all harmless. When the log changes for a node, the controller
publishes an empty *nudge*, and the worker sends its next heartbeat at once.
"""

from typing import Literal

from msgspec import field

from jobtrail.events.commands import Refusal
from jobtrail.events.ids import AttemptId
from jobtrail.events.nodes import Allocation, NodeSpec
from jobtrail.events.phases import Phase
from jobtrail.events.record import Record, Tolerant
from jobtrail.events.spec import JobSpec, ProcessLimit, Signal
from jobtrail.events.transfers import Returned
from jobtrail.events.versions import FIRST_SOFTWARE, Software

HEARTBEAT_S = 2.0
ASSIGNMENTS_PER_REPLY = 32

Ending = Literal[
    "exited",  # by itself, before any stop reached it
    "stopped",  # after the stop that the controller asked for, or without having been started
    "evicted",  # stopped because the worker is shutting down
    "lost",  # ended because the lease ran out, or because its shepherd died
    "launch_failed",
    "over_memory",  # ended by the node, as its processes took more than the job asked for
]


OutputFile = Literal["output", "error"]


class Incarnation(Record, frozen=True):
    """One start of a worker. `store` is the id of its state folder, whose lock proves that earlier starts are dead."""

    store: str
    start: int


Hook = Literal["prolog", "epilog", "health_check"]


class HookFailure(Record, frozen=True):
    """A program of the site's went wrong on a node."""

    hook: Hook
    exit_code: int | None
    """128 plus the signal's number if one killed it. None if it passed its deadline."""
    last_words: str
    """The end of what it wrote."""


class StepRecord(Record, frozen=True):
    """One of an attempt's steps, by its own word."""

    number: int = 0
    name: str = ""
    began_us: int = 0
    """On its node's clock."""
    run_us: int | None = None
    """None while it runs, and if it was cut short with its attempt."""
    exit_code: int | None = None
    """Its tasks' highest, as a shell would give it."""
    signal: int | None = None
    tasks: int = 1
    cpus: int = 1
    nodes: str = ""
    """Like `n[1-4]`."""
    cpu_us: int | None = None
    """Of all its tasks. None if it was not measured."""
    memory_kib: int = 0
    """What its tasks have resident now or, once it has ended, the sum of their peaks."""
    peak_memory_kib: int = 0
    """That of its largest process."""


class Result(Record, frozen=True):
    """How an attempt ended. It is reported only once every process of the attempt is gone."""

    ending: Ending
    exit_code: int | None = None
    """128 plus the signal's number if one killed it. None if it never ran, or nobody saw it end."""
    signal: int | None = None
    error: str = ""
    run_us: int = 0
    cpu_us: int = 0
    peak_memory_kib: int = 0
    failed_in: Phase | None = None
    """The phase other than `run` that went wrong, which `error` or `timed_out` explains."""
    timed_out: bool = False
    over_disk_mib: int = 0
    """What its scratch folder held, if the node stopped it for that."""
    hook_failure: HookFailure | None = None
    """Of its prolog or its epilog."""
    steps: tuple[StepRecord, ...] = ()
    """The last of those that `srun` started on its head."""
    returned: Returned | None = None


class Use(Tolerant, frozen=True):
    """What a running attempt uses. It is never in the log. None is for what is not measured."""

    cpu_us: int
    memory_kib: int
    peak_memory_kib: int
    run_us: int
    """For how long it had run when this was measured."""
    disk_kib: int | None = None
    gpu_percent: int | None = None
    """How busy its GPUs are, in sum: two that are fully busy make 200."""
    gpu_memory_mib: int | None = None
    steps: tuple[StepRecord, ...] = ()
    """Those that run, and the last that have ended. From a node other than the head, only numbers and figures."""


class Report(Tolerant, frozen=True):
    """What a worker knows of one attempt."""

    attempt: AttemptId
    pid: int | None = None
    """Set once the job's process has started."""
    result: Result | None = None
    signals: int = 0
    """How many of the signals for this attempt have been delivered."""
    phase: Phase | None = None
    """The latest that has lasted a while, other than `run`."""
    use: Use | None = None
    cores: str = ""
    """Those to which it is bound, like `0-3,8`."""
    lowered_limits: dict[ProcessLimit, int] = field(default_factory=dict)
    """The soft limits that were above the node's hard ones, as the job has them."""
    execs: int = 0
    """The ordinal of the latest `ExecOrder` that has been carried out."""


class Health(Tolerant, frozen=True):
    """The verdict of a node's latest health check. A node that has none is healthy."""

    failure: HookFailure | None = None


class Join(Tolerant, frozen=True, tag_field="type", tag="join"):
    """Sent first, and again whenever the reply to a heartbeat is `Rejoin`."""

    incarnation: Incarnation
    node: NodeSpec
    attempts: tuple[AttemptId, ...] = ()
    """All that the worker still has, running or ended. The node's other attempts are taken to be gone."""
    software: Software = FIRST_SOFTWARE
    health: Health | None = None
    is_pilot: bool = False
    """The node is to be removed once this worker has gone."""
    time_left_s: float | None = None
    """Until the worker leaves. It is no time of day, as the node's clock may be wrong."""
    follows_handover: bool = False
    """The worker before it has vouched that the node's other attempts never began, so they may still be started."""


class Heartbeat(Tolerant, frozen=True, tag_field="type", tag="heartbeat"):
    """Says what the worker has, and renews its lease."""

    incarnation: Incarnation
    reports: tuple[Report, ...] = ()
    """One for every attempt that the worker has. `Orders` in reply means that the results among them are stored."""
    leaving: bool = False
    """The worker takes no more jobs. It sends this until it has no attempts, and has had `Orders` with none."""
    term_s: float | None = None
    """The lease plus the kill grace of the last `Orders` that it obeyed."""
    health: Health | None = None
    """Sent until it is answered, and then no more: an admin's resume stands until the next check."""
    why_leaving: str = ""
    """For people, if it leaves by its own choice."""
    missing_accounts: tuple[str, ...] = ()
    """The Unix accounts that jobs have needed here, and that it still cannot find."""


class FetchBlob(Tolerant, frozen=True, tag_field="type", tag="fetch_blob"):
    """Asks for the environment or the script of one of the node's attempts."""

    attempt: AttemptId
    name: str


class Indices(Tolerant, frozen=True):
    """The indices of all the jobs of a submission."""

    count: int
    first: int
    last: int
    step: int = 1


class Assignment(Tolerant, frozen=True):
    """The order to begin a node's share of an attempt."""

    attempt: AttemptId
    owner: str
    spec: JobSpec
    """With its placeholders filled."""
    allocation: Allocation
    unix_user: str
    admin: bool
    """Only an admin's job may run as root."""
    timeouts_s: dict[Phase, int] = field(default_factory=dict)
    appends_to: tuple[str, ...] = ()
    """The output files that keep what they hold. The others are begun anew."""
    submitted_us: int = 0
    array: Indices | None = None
    """For a job of an array that has a dialect."""
    nodes: tuple[str, ...] = ()
    """All the attempt's nodes, the head first, if it has several. Only the head runs the job's command."""
    shares: tuple[Allocation, ...] = ()
    """Likewise, and only for the head."""

    @property
    def is_head(self) -> bool:
        return not self.nodes or self.nodes[0] == self.allocation.node


class ExecOrder(Tolerant, frozen=True):
    """The order to serve a user's session inside an attempt. It comes again until a report counts it."""

    attempt: AttemptId
    ordinal: int
    user: str
    session: str
    argv: tuple[str, ...]
    reads: OutputFile | None = None


class SignalOrder(Tolerant, frozen=True):
    attempt: AttemptId
    ordinal: int
    """The attempt's first is 1. It comes again until a report counts it, and is delivered once."""
    signal: Signal


class Orders(Tolerant, frozen=True, tag_field="type", tag="orders"):
    """What differs between the log and what the worker said that it has."""

    lease_s: float
    """Counted from when the request was sent. Jobs get TERM when it runs out, and KILL after the grace."""
    kill_grace_s: float
    start: tuple[Assignment, ...] = ()
    stop: tuple[AttemptId, ...] = ()
    """A worker that does not have one of these reports it as `stopped`."""
    more: bool = False
    """Send the next heartbeat at once."""
    signals: tuple[SignalOrder, ...] = ()
    spare_outputs: tuple[AttemptId, ...] = ()
    """Those of `stop` whose stage-out may take its time, if their program turns out to have ended by itself."""
    execs: tuple[ExecOrder, ...] = ()


class Rejoin(Tolerant, frozen=True, tag_field="type", tag="rejoin"):
    """The log does not have this incarnation as the node's worker."""


class Blob(Tolerant, frozen=True, tag_field="type", tag="blob"):
    content: bytes
    """For an environment, a JSON object."""


WorkerRequest = Join | Heartbeat | FetchBlob
WorkerReply = Orders | Rejoin | Blob | Refusal
