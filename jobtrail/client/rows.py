"""The rows that the client returns."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, ClassVar, Literal, Self, TypeVar, overload

from msgspec import Struct, field

from jobtrail.events import queries
from jobtrail.events.spec import (
    FINAL_STATES,
    JOB_STATES,
    HoldKind,
    JobState,
)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Row(Struct, frozen=True, gc=False):
    """Fields read as attributes or as items, and `dict(row)` works."""

    _HEADLINE: ClassVar[tuple[str, ...]] = ()
    """The fields that are shown for it, if not all."""

    def __getitem__(self, name: str) -> Any:
        if name not in self.__struct_fields__:
            raise KeyError(name)
        return getattr(self, name)

    def __contains__(self, name: object) -> bool:
        return name in self.__struct_fields__

    def keys(self) -> tuple[str, ...]:
        return self.__struct_fields__

    def __repr__(self) -> str:
        shown = [f"{name}={self[name]!r}" for name in self._HEADLINE or self.keys()]
        return f"{type(self).__name__}({', '.join(shown)}{', …' if self._HEADLINE else ''})"

    def _repr_html_(self) -> str:
        from jobtrail.client.display import cell, html_table  # late, as start-up time counts

        return html_table(("field", "value"), ((name, self[name]) for name in self.keys() if cell(self[name])))


R = TypeVar("R", bound=Row)


class Rows(list[R]):
    """A list that a notebook shows as a table."""

    def _repr_html_(self) -> str:
        from jobtrail.client.display import ROWS_SHOWN, html_table

        names = (self[0]._HEADLINE or self[0].keys()) if self else ()
        lines = ([row[name] for name in names] for row in self[:ROWS_SHOWN])
        cut = f", of which the first {ROWS_SHOWN} are shown" if len(self) > ROWS_SHOWN else ""
        return html_table(names, lines, f"{len(self):,} row{'' if len(self) == 1 else 's'}{cut}")


class Submission(Row, frozen=True):
    id: int
    """0 if it was spooled, as it gets its number only once a controller takes it."""
    count: int
    """How many jobs were queued: none, if the key had been used."""
    notes: tuple[str, ...] = ()


class Ending(Row, frozen=True):
    """How the command of `run` or `exec` ended."""

    job: str
    exit_code: int
    """128 plus the signal's number if one killed it."""
    reason: str = ""
    """Why, if it did not simply exit: it could not be started, or its job was stopped."""


class UseRow(Row, frozen=True):
    """What a running job uses. None is for what its node does not measure."""

    cpu_s: float
    memory_mib: int
    peak_memory_mib: int
    disk_mib: int | None
    gpu_percent: int | None
    """In sum over its GPUs."""
    gpu_memory_mib: int | None


class JobRow(Row, frozen=True):
    """One job: what it asks for, and how it stands."""

    _HEADLINE = "id", "state", "owner", "name", "node", "exit_code", "reason"

    id: str
    state: JobState
    owner: str
    group: str | None
    partition: str | None
    reservation: str | None
    name: str
    holds: list[HoldKind]
    reason: str
    priority: int
    """The job's own, plus a point for each day of age."""
    own_priority: int
    node: str | None
    attempts: int
    exit_code: int | None
    signal: int | None
    cpu_s: float
    peak_memory_mib: int
    """This and `cpu_s` are the live attempt's if it has `use`, else the last ended one's. 0 if none was measured."""
    retries: int
    retries_used: int
    retry_memory_mib: int | None
    max_fails: int | None
    after: list[str]
    """Like `ok:12`."""
    rules: dict[str, str]
    cpus: int
    memory_mib: int | None
    disk_mib: int | None
    gpus: int
    resources: dict[str, int]
    exclusive: bool
    time_limit_s: int | None
    warning: str | None
    """The signal before the time limit, like `USR1@1m`."""
    requirements: str | None
    rank: str | None
    attributes: dict[str, str]
    argv: list[str]
    cwd: str
    stdout: str
    stderr: str
    parameters: dict[str, str]
    throttle: int | None
    resubmits: int | None
    submitted: datetime
    begin: datetime | None
    expected_start: datetime | None
    """Known only for the first job in line."""
    started: datetime | None
    ended: datetime | None
    ending: str | None = None
    """How its last attempt ended, like `exited` or `time_limit`; or `removed`. None while an attempt lives."""
    phase: str | None = None
    """Where its live attempt is: `prolog`, `stage_in`, `run`, `stage_out` or `epilog`."""
    blocker: str | None = None
    """The code of the main thing that it waits for, if it is pending. `why` has them all."""
    requeue: bool = True
    container: str | None = None
    container_mounts: list[str] = field(default_factory=list)
    use: UseRow | None = None
    """What it uses now, if it runs and its node has said so in the last seconds."""
    cpu_efficiency: float | None = None
    """Its CPU time, over its CPUs times the time for which it has run."""
    memory_efficiency: float | None = None
    """Its peak, over its request. Both are None unless the job has ended or has `use`."""
    nodes: list[str] = field(default_factory=list)
    """All the nodes of which `node` is the first, the head."""
    tasks: int = 1
    least_nodes: int = 1
    most_nodes: int | None = 1
    """None is as many as its tasks need."""
    tasks_per_node: int | None = None
    interactive: bool = False
    qos: str | None = None
    checkpoint_exit_code: int | None = None
    estimate_s: int | None = None
    """For how long it is expected to run, if it is pending and the order is learnt."""
    notify: list[str] = field(default_factory=list)
    notify_to: list[str] = field(default_factory=list)
    step: str | None = None
    """The name of its step, in a DAG."""
    resubmitted_as: str | None = None
    """If it failed or was removed: the last job that has taken its place."""
    has_since_succeeded: bool = False
    notes: list[str] = field(default_factory=list)
    """What its submitter was to be told, such as which of its file's options have no effect."""
    required_nodes: list[str] = field(default_factory=list)
    """Those that must be among its nodes."""
    filesystem: str | None = None
    """The one that has its folder. None is the one that the pool's machines share."""
    stage_in: list[str] = field(default_factory=list)
    stage_out: list[str] = field(default_factory=list)
    """The files that it names to move, with their placeholders."""


class Fetched(Row, frozen=True):
    """What `fetch` did for a job."""

    job: str
    status: Literal["fetched", "in_place", "none_yet", "none", "failed"]
    """`in_place` is for jobs that write straight to their folder. With `none`, their outputs may have expired."""
    files: list[str] = field(default_factory=list)
    """Those that it has written."""
    error: str = ""


class HistoryRow(Row, frozen=True):
    """One event, as it concerns one job or none."""

    _HEADLINE = "position", "time", "type", "job", "node", "actor", "reason"

    position: str
    time: datetime
    type: str
    job: str | None
    attempt: int | None
    node: str | None
    actor: str
    reason: str
    cause: str | None
    host: str | None
    command: str | None
    details: dict[str, Any]


class EventRow(Row, frozen=True):
    position: str
    time: datetime
    type: str
    event: dict[str, Any]
    """As the log has it, in JSON's types."""


class SummaryRow(Row, frozen=True):
    """How the jobs of one submission stand."""

    submission: int
    owner: str
    name: str
    jobs: int
    states: dict[JobState, int]
    failures: dict[str, int]
    held_by_system: int
    highest_exit_code: int | None
    since_succeeded: int = 0
    dag_exit_code: int | None = None
    excused: int = 0
    """These three are as in a Tally."""


class NodeRow(Row, frozen=True):
    _HEADLINE = "name", "state", "cpus", "cpus_used", "jobs", "reason"

    name: str
    state: queries.NodeState
    reason: str
    cpus: int
    cpus_used: int
    jobs: int
    resources: dict[str, int]
    used: dict[str, int]
    attributes: dict[str, str]
    memory_control: str
    """`cgroup`, `watch` or `none`."""
    closed_to: list[str]
    """The users for whom alone it is quarantined."""
    version: str = ""
    abilities: list[str] = field(default_factory=list)
    """This and `version` are its worker's."""
    controls: dict[str, str] = field(default_factory=dict)
    """For `cpus`, `memory`, `processes`, `devices` and `disk`: `cgroup`, `affinity`, `watch` or `none`."""
    is_pilot: bool = False
    """Whether it is removed once its worker has gone."""
    ends: datetime | None = None
    """When its worker will leave."""
    filesystem: str | None = None
    """None is the one that the pool's machines share."""
    lacks_accounts_of: list[str] = field(default_factory=list)
    """The users whose Unix accounts its worker cannot find."""
    is_quarantined: bool = False
    """For everybody. `state` does not tell while it is also drained or lost."""


class Explanation(Row, frozen=True):
    id: str
    state: JobState
    summary: str
    details: list[str]
    blockers: list[dict[str, Any]] = field(default_factory=list)
    """All that keeps a waiting job from starting, the main thing first. Each has a `code`, its facts and a `text`."""


class PolicyChange(Row, frozen=True):
    differences: list[str]
    """A line for each key, like `~ groups.physics.quota = 10 -> 20`."""
    notes: tuple[str, ...]


class Tally(Row, frozen=True):
    """How a set of jobs stands."""

    jobs: int
    states: dict[JobState, int]
    failures: dict[str, int]
    held_by_system: int
    highest_exit_code: int | None
    since_succeeded: int = 0
    """How many of the failed or removed jobs were resubmitted, and have completed."""
    dag_exit_code: int | None = None
    """The highest among the whole DAGs that have ended."""
    excused: int = 0
    """How many jobs did not complete in DAGs that have succeeded all the same."""
    unfetched: dict[str, str] = field(default_factory=dict)
    """From `wait`: the jobs whose staged outputs it could not bring from the file store, each with the cause."""

    @classmethod
    def of(cls, summaries: Sequence[queries.SubmissionSummary]) -> Self:
        states: Counter[JobState] = Counter()
        failures: Counter[str] = Counter()
        for summary in summaries:
            states.update(summary.states)
            failures.update(summary.failures)
        dags = {
            each.submission: each.dag.exit_code for each in summaries if each.dag and each.dag.exit_code is not None
        }
        exit_codes = (dags.get(each.submission, each.highest_exit_code) for each in summaries)
        succeeded = (each.states for each in summaries if dags.get(each.submission) == 0)
        return cls(
            jobs=states.total(),
            states={state: states[state] for state in JOB_STATES if states[state]},
            failures=dict(failures.most_common()),
            held_by_system=sum(summary.held_by_system for summary in summaries),
            highest_exit_code=max((code for code in exit_codes if code is not None), default=None),
            since_succeeded=sum(summary.since_succeeded for summary in summaries),
            dag_exit_code=max(dags.values(), default=None),
            excused=sum(each["failed"] + each["removed"] for each in succeeded),
        )

    @property
    def settled(self) -> int:
        """How many jobs are final, or held by the system."""
        return sum(self.states.get(state, 0) for state in FINAL_STATES) + self.held_by_system

    @property
    def ok(self) -> bool:
        """Whether every job completed. Of a whole DAG, whether that succeeded."""
        return self.states.get("completed", 0) + self.excused == self.jobs and not self.dag_exit_code


@overload
def time_of(us: int) -> datetime: ...
@overload
def time_of(us: None) -> None: ...
def time_of(us: int | None) -> datetime | None:
    return None if us is None else _EPOCH + timedelta(0, 0, us)
