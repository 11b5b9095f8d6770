"""What users ask the projector, and what it answers.

Jobs that are alike travel as one *run*, which the client expands into rows. A page's `next`, when it is set, goes
into the same query as `after`, together with the page's `selector`.
"""

from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import replace

from jobtrail.events.commands import Refusal
from jobtrail.events.commit import Entry
from jobtrail.events.health import BusServer, Certificate, Disk, Service
from jobtrail.events.ids import JobId, Position, Span
from jobtrail.events.nodes import Allocation
from jobtrail.events.policy import Policy
from jobtrail.events.record import Record, Tolerant
from jobtrail.events.reservations import Reservation
from jobtrail.events.selector import Selector
from jobtrail.events.spec import CPUS, HoldKind, JobSpec, JobState, Resources, Sweep
from jobtrail.events.versions import FIRST_SOFTWARE
from jobtrail.events.workers import Use

NodeState = Literal["up", "draining", "drained", "quarantined", "lost"]


class BaseQuery(Record, frozen=True, tag_field="type"):
    """Base of every query. Like a command, it is refused if it has an unknown field."""


class Answer(Tolerant, frozen=True, tag_field="type", omit_defaults=False):
    """Base of the answers to queries."""


# Jobs, and their summaries


class JobsQuery(BaseQuery, frozen=True, tag="jobs"):
    """The selected jobs of every user, in the order of their ids."""

    selector: Selector = field(default_factory=Selector)
    live_only: bool = False
    cause: Position | None = None
    """Only the jobs that the command at this position removed."""
    after: JobId | None = None
    with_steps: bool = False
    """Whether the `use` of a running job has its steps."""


class HoldRecord(Tolerant, frozen=True):
    """One hold on a job."""

    kind: HoldKind
    actor: str
    reason: str
    why: str = "requested"
    """The code of one of `reasons.WhyHeld`."""


class JobRun(Tolerant, frozen=True):
    """Consecutive jobs of one submission that are alike."""

    jobs: Span
    state: JobState
    owner: str
    spec: int
    """An index into the page's `specs`."""
    priority: int
    submitted_us: int
    reason: str = ""
    """Why the jobs wait, are held, are stopping, failed or were removed, and by whom."""
    holds: tuple[HoldRecord, ...] = ()
    attempts: int = 0
    node: str | None = None
    """Of the live attempt, or of the one that ended the job."""
    exit_code: int | None = None
    signal: int | None = None
    started_us: int | None = None
    ended_us: int | None = None
    sweep: Sweep | None = None
    throttle: int | None = None
    resubmits: int | None = None
    age_us: int = 0
    waited_us: int = 0
    """Their age, less the time of attempts that were cut short."""
    failures: int = 0
    """The retries that they have used."""
    entered_us: int = 0
    """When they came into their state."""
    cpu_us: int = 0
    peak_memory_kib: int = 0
    """Both of the live attempt if it has `use`, else of the last that has ended."""
    expected_us: int | None = None
    """When the job is planned to start, if it is first in line and that is known."""
    ending: str | None = None
    """The code of one of `reasons.WhyEnded`: how the last attempt ended, or `removed`. None while an attempt lives."""
    phase: str | None = None
    """Of the live attempt."""
    stop: str | None = None
    """What the live attempt is being stopped for, as in `spec.StopReason`."""
    blocker: str | None = None
    """The code of the main thing that pending jobs wait for."""
    run_us: int = 0
    """For how long the last attempt that has ended ran, by its node's clock."""
    use: Use | None = None
    """What the job uses now. A run that has it is one job. None unless it runs and its node has said so lately."""
    shares: tuple[Allocation, ...] = ()
    """Of the same attempt as `node`, if that has several nodes."""
    estimate_s: int | None = None
    """For how long pending jobs are expected to run, if the order is learnt."""
    values: dict[str, str] = field(default_factory=dict)
    """For the late placeholders of a DAG's jobs."""
    resubmitted_as: int | None = None
    """For failed or removed jobs, the last submission that has taken their place."""
    has_since_succeeded: bool = False
    """Whether they have completed there."""

    @property
    def nodes(self) -> list[str]:
        """The head first."""
        return [share.node for share in self.shares] or ([self.node] if self.node else [])

    def cpus(self, spec: JobSpec) -> int:
        """The CPUs that each job has on all its nodes, or asks for."""
        return sum(share.resources[CPUS] for share in self.shares) or spec.resources.get(CPUS, 1)

    def tasks(self, spec: JobSpec) -> int:
        return sum(share.tasks or 0 for share in self.shares) or spec.tasks

    def parameters(self, index: int) -> dict[str, str]:
        sweep = self.sweep
        return dict(zip(sweep.columns, sweep.rows[index - self.jobs.first], strict=True)) | self.values if sweep else {}

    def title(self, spec: JobSpec, index: int) -> str:
        """The name of one of its jobs."""
        if not (self.sweep and "{" in spec.name):
            return spec.title
        return spec.filled(JobId(self.jobs.submission, index), self.parameters(index)).title

    def titles(self, spec: JobSpec) -> str:
        """A name for all its jobs."""
        if not self.sweep:
            return spec.title
        first, last = self.title(spec, self.jobs.first), self.title(spec, self.jobs.last)
        return first if first == last else f"{first} … {last}"

    def part(self, span: Span) -> "JobRun":
        start = span.first - self.jobs.first
        sweep = self.sweep and Sweep(self.sweep.columns, self.sweep.rows[start : start + span.size])
        return replace(self, jobs=span, sweep=sweep)


class JobsPage(Answer, frozen=True, tag="jobs_page"):
    """A page of jobs, as runs that refer to the page's specs."""

    selector: Selector
    specs: list[JobSpec]
    runs: list[JobRun]
    next: JobId | None = None


class SummaryQuery(BaseQuery, frozen=True, tag="summary"):
    """For each submission, how many of its selected jobs are in each state."""

    selector: Selector = field(default_factory=Selector)
    live_only: bool = False
    """Leave out the submissions whose jobs have all ended."""
    after: int | None = None
    dag: str | None = None
    """Only the submissions of the DAG file with this path. It does not go with `at`."""


class DagSummary(Tolerant, frozen=True, omit_defaults=False):
    path: str
    continues: int | None
    exit_code: int | None
    """None until it has ended."""
    continued_by: int | None = None


class SubmissionSummary(Tolerant, frozen=True, omit_defaults=False):
    """How many jobs of one submission are in each state, and their commonest failures."""

    submission: int
    owner: str
    name: str
    states: dict[JobState, int]
    failures: dict[str, int]
    """The commonest reasons of the failed jobs and of those that the system holds, with their counts."""
    held_by_system: int
    highest_exit_code: int | None
    """Among the jobs that completed or failed."""
    since_succeeded: int = 0
    """How many of the failed or removed jobs were resubmitted, and have completed."""
    dag: DagSummary | None = None
    """Set if the submission is a DAG, and the selector leaves none of its jobs out."""
    may_need_fetch: bool = False
    """Whether it is the asker's, stages its files, and has no selected job in line or running. Not with `at`."""


class SummaryPage(Answer, frozen=True, tag="summary_page"):
    selector: Selector
    rows: list[SubmissionSummary]
    next: int | None = None


class WatchQuery(BaseQuery, frozen=True, tag="watch"):
    """Asks for an empty message on `INBOX_PREFIX.watch.NAME` once the jobs may all be final or held by the system.

    It is sent once, when the answer's `job` changes. A watch lapses after 15 s, unless the query is sent again.
    """

    name: str
    """16 to 64 lower-case letters and digits."""
    selector: Selector = field(default_factory=Selector)
    """Without `where`."""
    progress: bool = False
    """Also send one whenever any of the jobs may have changed, up to four a second."""


class Watching(Answer, frozen=True, tag="watching"):
    job: JobId | None
    """One of the jobs that is neither final nor held by the system, if any is."""
    is_new: bool
    """Whether the projector had no such watch, and so has not told of earlier changes."""


# What happened, and why


class HistoryCursor(Struct, frozen=True, array_like=True):
    """A place in the history. Pass it on as it is."""

    row: int
    index: int


class HistoryQuery(BaseQuery, frozen=True, tag="history"):
    """Events, oldest first. The selector's `nodes` are those of the events, and its `states` those of the jobs now."""

    selector: Selector = field(default_factory=Selector)
    types: tuple[str, ...] = ()
    """By default all but `refused`, and `command`, which the events that it caused describe."""
    actor: str | None = None
    since_us: int | None = None
    until_us: int | None = None
    after: HistoryCursor | None = None
    cause: Position | None = None


class CommandRecord(Tolerant, frozen=True):
    text: str
    """The command and its selector, like `remove --state held`."""
    actor: str
    host: str
    changed: int


class HistoryEntry(Tolerant, frozen=True):
    """One event, as a history shows it."""

    position: Position
    time_us: int
    type: str
    actor: str
    reason: str = ""
    cause: Position | None = None
    jobs: Span | None = None
    attempt: int | None = None
    node: str | None = None
    command: CommandRecord | None = None
    """Set if the event is a command, or its cause is."""
    details: dict[str, Any] = field(default_factory=dict)
    """What is particular to the type, such as `exit_code` or a hold's `kind`."""


class HistoryPage(Answer, frozen=True, tag="history_page"):
    selector: Selector
    entries: list[HistoryEntry]
    end: HistoryCursor
    """Use it as `after` to follow what happens from here on."""
    next: HistoryCursor | None = None


class WhyQuery(BaseQuery, frozen=True, tag="why"):
    """Why a job is in its state. Of several jobs: the first that has not completed, else the first."""

    job: str


class Explanation(Answer, frozen=True, tag="explanation"):
    """Why a job is in its state."""

    id: str
    state: JobState
    summary: str
    details: list[str]
    blockers: list[dict[str, Any]] = field(default_factory=list)
    """All that keeps a waiting job from starting, the main thing first. Each has a `code`, its facts and a `text`."""


class ScriptQuery(BaseQuery, frozen=True, tag="script"):
    """For its owner and admins: the stored script of a job, or of the first of several."""

    job: str


class Script(Answer, frozen=True, tag="stored_script"):
    content: bytes


# The controller's state


class NodesQuery(BaseQuery, frozen=True, tag="nodes"):
    """The pool's nodes, by name."""

    name: str | None = None
    after: str | None = None


class NodeRow(Tolerant, frozen=True, omit_defaults=False):
    name: str
    state: NodeState
    reason: str
    cpus: int
    cpus_used: int
    jobs: int
    resources: Resources
    used: Resources
    attributes: dict[str, str]
    memory_control: str
    closed_to: list[str]
    """The users for whom alone it is quarantined."""
    version: str = FIRST_SOFTWARE.version
    abilities: tuple[str, ...] = FIRST_SOFTWARE.abilities
    """Both of its worker."""
    controls: dict[str, str] = field(default_factory=dict)
    """How jobs are held to their CPUs, memory, processes, devices and disk."""
    drain_reason: str = ""
    """The words of the admin or the hook that drained it, with nothing added."""
    is_pilot: bool = False
    end_us: int | None = None
    """When its worker will leave."""
    filesystem: str | None = None
    """None is the one that the pool's machines share."""
    lacks_accounts_of: tuple[str, ...] = ()
    """The users whose Unix accounts its worker cannot find."""
    is_quarantined: bool = False
    """For everybody. `state` does not tell while it is also drained or lost."""
    is_drained: bool = False
    """`state` does not tell while it is also lost."""


class NodesPage(Answer, frozen=True, tag="nodes_page"):
    rows: list[NodeRow]
    next: str | None = None


class ArchiveQuery(BaseQuery, frozen=True, tag="archive"):
    """What the archiver has done, and has yet to do."""


class ArchiveStatus(Answer, frozen=True, tag="archive"):
    through: int
    """The last commit that is on record as archived."""
    archive_after_s: int | None
    unerased: list[int]
    """The first of the submissions that were redacted, and are still in the pool's files."""
    now_us: int


class FilesystemsQuery(BaseQuery, frozen=True, tag="filesystems"):
    """The file systems that the pool's nodes have."""


class Filesystems(Answer, frozen=True, tag="filesystems"):
    names: list[str | None]
    """None is the one that the pool's machines share."""


class UsersQuery(BaseQuery, frozen=True, tag="users"):
    """The pool's users, by name."""


class UserRow(Tolerant, frozen=True, omit_defaults=True):
    name: str
    admin: bool
    unix_user: str
    revoked: bool
    unix_groups: tuple[str, ...] = ()
    """As the controller last found them. It looks only if the policy names any."""


class Users(Answer, frozen=True, tag="user_list"):
    rows: list[UserRow]


class TokensQuery(BaseQuery, frozen=True, tag="tokens"):
    """The pool's join tokens, the oldest first."""


TokenState = Literal["valid", "expired", "revoked"]


class TokenRow(Tolerant, frozen=True):
    name: str
    state: TokenState
    expires_us: int
    creator: str
    nodes: int
    """How many of its nodes are in the pool, and not lost."""


class Tokens(Answer, frozen=True, tag="token_list"):
    rows: list[TokenRow]


class PolicyQuery(BaseQuery, frozen=True, tag="policy"):
    """The policy in force."""


class PolicyAnswer(Answer, frozen=True, tag="policy_in_force"):
    policy: Policy
    position: Position | None
    """Of the event that applied it. None for the default."""


class PriorityQuery(BaseQuery, frozen=True, tag="priority"):
    """Each term of the order between groups and between users."""


class SubmitterRow(Tolerant, frozen=True, omit_defaults=False):
    """Where one user stands in one group's fair share."""

    user: str
    group: str | None
    usage: float
    """Its charge, averaged with the half-life. At least 0.5."""
    factor: float
    priority: float
    """1 / (usage * factor)."""
    share: float
    """Of the group's CPUs: this priority over the sum of those of its users who have demand."""
    used: int
    demand: int
    """CPUs of running and pending jobs."""
    charge: float = 0
    """What its jobs hold now, counted in CPUs."""
    gpus: int = 0
    memory_mib: int = 0


class Balance(Tolerant, frozen=True, omit_defaults=False):
    """How a group's budget stands, in charged hours."""

    budget_hours: float
    spent_hours: float
    """In this period, also by attempts that still run."""
    promised_hours: float
    """What those may yet use, by their time limits."""
    balance_hours: float
    """What is left beside both."""
    period: str
    until_us: int


class GroupRow(Tolerant, frozen=True, omit_defaults=False):
    """A group's quota, use and demand."""

    name: str
    quota: int | None
    share: float | None
    effective_quota: float
    used: int
    demand: int
    """This and `used` include the group's descendants."""
    accept_surplus: bool
    priority_factor: float
    gpu_quota: float | None = None
    memory_quota_mib: float | None = None
    """These two are effective ones, and None unless the policy gives the group one."""
    gpus: int = 0
    memory_mib: int = 0
    budget: Balance | None = None


class LimitRow(Tolerant, frozen=True, omit_defaults=False):
    name: str
    limit: int
    used: int


class Standings(Answer, frozen=True, tag="standings"):
    """How the pool is shared among users, groups and named limits."""

    cpus: int
    """Those that the quotas divide."""
    users: list[SubmitterRow]
    groups: list[GroupRow]
    limits: list[LimitRow]


class ReservationsQuery(BaseQuery, frozen=True, tag="reservations"):
    """The reservations that have not ended, by their start."""


class Reservations(Answer, frozen=True, tag="reservation_list"):
    rows: list[Reservation]
    nodes: list[str]
    """All the pool's, if some reservation is on every node."""


# Usage, and the raw events


class UsageQuery(BaseQuery, frozen=True, tag="usage"):
    """What attempts held and used, in the whole hours that these times touch."""

    by: tuple[Literal["hour", "user", "group", "node"], ...] = ("user",)
    since_us: int | None = None
    until_us: int | None = None
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()


class UsageSum(Tolerant, frozen=True, array_like=True):
    """What the attempts with one key have used."""

    key: tuple[int | str, ...]
    """One for each of `by`. An hour counts from the Unix epoch, and no group is empty text."""
    cpu_ms: float
    memory_mib_ms: float
    gpu_ms: float
    """These three were held, also by attempts that still run. The rest are of attempts that have ended."""
    ended_cpu_ms: float
    busy_cpu_ms: float
    attempts: float
    completed: float
    failed: float
    waits: float
    wait_ms: float
    """Before first attempts."""


class UsageAnswer(Answer, frozen=True, tag="usage_sums"):
    rows: list[UsageSum]
    charged_ms: tuple[float, ...] = ()
    """For each row, also of attempts that still run. It stands apart, as released clients take no longer row."""


class EventsQuery(BaseQuery, frozen=True, tag="events"):
    """The log's events, oldest first. Those of an older format come as today's."""

    after: Position | None = None


class EventsPage(Answer, frozen=True, tag="events_page"):
    entries: list[Entry]
    more: bool
    end: Position | None = None
    """Of the last entry that was sent. Go on from here, as a reader that skips unknown events may be left with none."""


# The pool's own parts


class StatusQuery(BaseQuery, frozen=True, tag="status"):
    """How far the log and the views are. Unlike other queries, it does not wait for the views to catch up."""


class RebuildQuery(BaseQuery, frozen=True, tag="rebuild"):
    """For admins: begin to build the SQLite views anew, unless that is under way. Answered like `status`."""


class RebuildProgress(Tolerant, frozen=True, omit_defaults=False):
    """How far a projector is with building its views again."""

    done: int
    total: int
    """Both in commits."""
    running: bool
    error: str | None = None


class PoolStatus(Answer, frozen=True, tag="pool_status"):
    position: int
    """The sequence of the log's last commit."""
    lag: dict[str, int]
    """For each view, by how many commits it is behind."""
    controller: str | None
    """The writer id of the controller that leads, if one does."""
    rebuild: RebuildProgress | None
    """The latest rebuild since the projector started."""
    versions: dict[str, str] = field(default_factory=dict)
    """Of the bus, and of each controller and projector that was heard lately, like `standby on head2`."""
    worker_versions: dict[str, int] = field(default_factory=dict)
    """How many of the nodes that are not lost have each version."""


class HealthQuery(BaseQuery, frozen=True, tag="health"):
    """What is wrong with the pool. It is answered also while no controller leads, or the log is out of reach."""


class PoolHealth(Answer, frozen=True, tag="pool_health"):
    problems: list[dict[str, Any]]
    """Each has a `code`, its facts and a `text`. Empty if all is well."""
    servers: list[BusServer]
    services: list[Service]
    certificates: list[Certificate]
    disks: list[Disk]
    stream_bytes: dict[str, int]
    """What the `log`, the `blobs` and the staged `files` take on each server."""
    file_store_limit_bytes: int


class ClocksQuery(BaseQuery, frozen=True, tag="clocks"):
    """The pool's time, and the parts whose machines' clocks disagree with it."""


class ClockRow(Tolerant, frozen=True):
    part: str
    """Like `node n1` or `standby on head2`."""
    skew_us: int
    """How far its clock is ahead of the pool's time."""


class Clocks(Answer, frozen=True, tag="clock_list"):
    time_us: int
    parts: int
    """How many were heard lately, the leading controller included."""
    skewed: list[ClockRow]
    leader_skew_us: int
    set_in_us: int | None
    """How long until the pool sets its time by the leader's clock, if things stay as they are and it will."""


StateQuery = (
    NodesQuery
    | UsersQuery
    | PolicyQuery
    | PriorityQuery
    | ReservationsQuery
    | TokensQuery
    | FilesystemsQuery
    | ArchiveQuery
)
StateAnswer = NodesPage | Users | PolicyAnswer | Standings | Reservations | Tokens | Filesystems | ArchiveStatus
"""These are about the controller's state, and the projector passes them on."""

MOMENT_FORMS = (
    "Give a time like 2025-03-01T14:30 or 14:30, a duration like 2h for that long ago, or a position like 1042:0"
)


class PastQuery(BaseQuery, frozen=True, tag="past"):
    """A query as it would have been answered after every event up to that position, or that time in microseconds."""

    at: int | Position
    query: JobsQuery | SummaryQuery | WhyQuery | StateQuery


Query = (
    JobsQuery | SummaryQuery | HistoryQuery | WhyQuery | UsageQuery | EventsQuery | PastQuery | StatusQuery
    | RebuildQuery | ClocksQuery | WatchQuery | ScriptQuery | HealthQuery | StateQuery
)  # fmt: skip
QueryReply = (
    JobsPage | SummaryPage | HistoryPage | Explanation | UsageAnswer | EventsPage | PoolStatus | Clocks
    | Watching | Script | PoolHealth | StateAnswer | Refusal
)  # fmt: skip
