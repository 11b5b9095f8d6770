"""What the client returns, and how the pool's runs and spans of jobs become a row for each job."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Self, cast, overload

import msgspec
from msgspec import Struct, field
from msgspec.structs import asdict, replace

from jobtrail.client.job_options import shown_fields
from jobtrail.events import queries
from jobtrail.events.ids import SECOND_US, JobId, Span
from jobtrail.events.spec import (
    CPUS,
    DISK,
    FINAL_STATES,
    GPUS,
    JOB_STATES,
    MEMORY,
    PADDED_PLACEHOLDER,
    HoldKind,
    JobSpec,
    JobState,
    Rules,
)
from jobtrail.events.workers import Use

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_INDEX_MARK = "\0"  # no spec can contain it


class Row(Struct, frozen=True, gc=False):
    """Fields read as attributes or as items, and `dict(row)` works."""

    def __getitem__(self, name: str) -> Any:
        if name not in self.__struct_fields__:
            raise KeyError(name)
        return getattr(self, name)

    def __contains__(self, name: object) -> bool:
        return name in self.__struct_fields__

    def keys(self) -> tuple[str, ...]:
        return self.__struct_fields__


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
    """Both of the live attempt if it has `use`, else of the last that has ended. 0 if none has been measured."""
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


class HistoryRow(Row, frozen=True):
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
    submission: int
    owner: str
    name: str
    jobs: int
    states: dict[JobState, int]
    failures: dict[str, int]
    held_by_system: int
    highest_exit_code: int | None


class NodeRow(Row, frozen=True):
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
    """Both of its worker."""
    controls: dict[str, str] = field(default_factory=dict)
    """For `cpus`, `memory`, `processes`, `devices` and `disk`: `cgroup`, `affinity`, `watch` or `none`."""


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

    @classmethod
    def of(cls, summaries: Sequence[queries.SubmissionSummary]) -> Self:
        states: Counter[JobState] = Counter()
        failures: Counter[str] = Counter()
        for summary in summaries:
            states.update(summary.states)
            failures.update(summary.failures)
        return cls(
            jobs=states.total(),
            states={state: states[state] for state in JOB_STATES if states[state]},
            failures=dict(failures.most_common()),
            held_by_system=sum(summary.held_by_system for summary in summaries),
            highest_exit_code=max(
                (summary.highest_exit_code for summary in summaries if summary.highest_exit_code is not None),
                default=None,
            ),
        )

    @property
    def settled(self) -> int:
        """How many jobs are final, or held by the system."""
        return sum(self.states.get(state, 0) for state in FINAL_STATES) + self.held_by_system

    @property
    def ok(self) -> bool:
        """Whether every job completed."""
        return self.states.get("completed", 0) == self.jobs


def job_rows(page: queries.JobsPage) -> Iterator[JobRow]:
    for run in page.runs:
        spec = page.specs[run.spec]
        if run.jobs.first < run.jobs.last or run.sweep:
            yield from _run_rows(run, spec)
        elif spec.templated or "{" in spec.output or "{" in (spec.error or ""):
            yield folded_job_row(run, spec.filled(JobId(run.jobs.submission, run.jobs.first), {}, run.node), spec.title)
        else:
            yield folded_job_row(run, spec)


def _run_rows(run: queries.JobRun, spec: JobSpec) -> Iterator[JobRow]:
    submission, indices = run.jobs.submission, range(run.jobs.first, run.jobs.last + 1)
    if run.sweep or PADDED_PLACEHOLDER.search(" ".join((*spec.argv, spec.cwd, spec.output, spec.error or ""))):
        row = folded_job_row(run, spec)
        for index in indices:
            job, parameters = JobId(submission, index), run.parameters(index)
            filled = spec.filled(job, parameters, run.node)
            stdout, stderr = _output_paths(filled)
            yield replace(
                row,
                id=str(job),
                argv=list(filled.argv),
                cwd=filled.cwd,
                stdout=stdout,
                stderr=stderr,
                parameters=parameters,
            )
        return
    # These jobs differ only by their index, so the placeholders are filled once, with a mark in its place.
    row = folded_job_row(run, spec.filled(JobId(submission, cast(int, _INDEX_MARK)), {}, run.node), title=spec.title)
    argv_varies = _INDEX_MARK in "".join(row.argv)
    for number in map(str, indices):
        yield replace(
            row,
            id=f"{submission}.{number}",
            argv=[word.replace(_INDEX_MARK, number) for word in row.argv] if argv_varies else row.argv,
            cwd=row.cwd.replace(_INDEX_MARK, number),
            stdout=row.stdout.replace(_INDEX_MARK, number),
            stderr=row.stderr.replace(_INDEX_MARK, number),
        )


def folded_job_row(run: queries.JobRun, spec: JobSpec, title: str = "") -> JobRow:
    """One row for all of the run's jobs."""
    stdout, stderr = _output_paths(spec)
    cpu_efficiency, memory_efficiency = _efficiency(run, spec)
    options = shown_options(spec)
    if run.shares:
        options |= {"cpus": run.cpus(spec), "tasks": run.tasks(spec)}
    return JobRow(
        id=str(run.jobs),
        state=run.state,
        owner=run.owner,
        name=title or spec.title,
        holds=[hold.kind for hold in run.holds],
        reason=run.reason,
        priority=run.priority,
        node=run.node,
        attempts=run.attempts,
        exit_code=run.exit_code,
        signal=run.signal,
        cpu_s=run.cpu_us / SECOND_US,
        peak_memory_mib=whole_mib(run.peak_memory_kib),
        retries_used=run.failures,
        argv=list(spec.argv),
        cwd=spec.cwd,
        stdout=stdout,
        stderr=stderr,
        parameters={},
        throttle=run.throttle,
        resubmits=run.resubmits,
        submitted=time_of(run.submitted_us),
        expected_start=time_of(run.expected_us),
        started=time_of(run.started_us),
        ended=time_of(run.ended_us),
        ending=run.ending,
        phase=run.phase,
        blocker=run.blocker,
        use=_use_row(run.use) if run.use else None,
        cpu_efficiency=cpu_efficiency,
        memory_efficiency=memory_efficiency,
        nodes=run.nodes,
        **options,
    )


def _use_row(use: Use) -> UseRow:
    return UseRow(
        cpu_s=use.cpu_us / SECOND_US,
        memory_mib=whole_mib(use.memory_kib),
        peak_memory_mib=whole_mib(use.peak_memory_kib),
        disk_mib=None if use.disk_kib is None else whole_mib(use.disk_kib),
        gpu_percent=use.gpu_percent,
        gpu_memory_mib=use.gpu_memory_mib,
    )


def _efficiency(run: queries.JobRun, spec: JobSpec) -> tuple[float | None, float | None]:
    """Of CPUs and of memory."""
    run_us = run.use.run_us if run.use else run.run_us if run.state in FINAL_STATES else 0
    if not run_us:
        return None, None
    requested_mib = spec.resources.get(MEMORY)
    if requested_mib and run.shares:
        requested_mib = max(share.resources[MEMORY] for share in run.shares)
    cpu = round(run.cpu_us / (run_us * run.cpus(spec)), 4)
    return cpu, round(run.peak_memory_kib / (1024 * requested_mib), 4) if requested_mib else None


def shown_options(spec: JobSpec) -> dict[str, Any]:
    """The fields of a job's row that say what its options ask for."""
    demand = spec.demand
    shown = shown_fields(spec)
    shown["own_priority"] = spec.priority
    shown["begin"] = time_of(spec.begin_us)
    shown["rules"] = rule_sources(spec.rules)
    shown["cpus"] = demand[CPUS]
    shown["memory_mib"] = demand.get(MEMORY)
    shown["disk_mib"] = demand.get(DISK)
    shown["gpus"] = demand.get(GPUS, 0)
    shown["resources"] = demand
    shown["tasks"] = spec.tasks
    shown["interactive"] = spec.session is not None
    if spread := spec.spread:
        shown |= {name: getattr(spread, name) for name in ("least_nodes", "most_nodes", "tasks_per_node")}
    return shown


def rule_sources(rules: Rules | None) -> dict[str, str]:
    return {name: source for name, source in asdict(rules).items() if source} if rules else {}


def whole_mib(kib: int) -> int:
    return -(-kib // 1024)


def _output_paths(spec: JobSpec) -> tuple[str, str]:
    stdout = _path(spec.cwd, spec.output)
    return stdout, _path(spec.cwd, spec.error) if spec.error else stdout


def _path(folder: str, name: str) -> str:
    """As `posixpath.join`, in a fifth of its time."""
    if name.startswith("/"):
        return name
    return folder + name if folder[-1:] in ("", "/") else f"{folder}/{name}"


def history_rows(page: queries.HistoryPage) -> Iterator[HistoryRow]:
    for entry in page.entries:
        row = folded_history_row(entry)
        if entry.jobs is None or entry.jobs.size == 1:
            yield row
        else:
            for job in job_ids(entry.jobs):
                yield replace(row, job=job)


def folded_history_row(entry: queries.HistoryEntry) -> HistoryRow:
    """One row for all of the entry's jobs."""
    return HistoryRow(
        position=str(entry.position),
        time=time_of(entry.time_us),
        type=entry.type,
        job=str(entry.jobs) if entry.jobs else None,
        attempt=entry.attempt,
        node=entry.node,
        actor=entry.actor,
        reason=entry.reason,
        cause=str(entry.cause) if entry.cause else None,
        host=entry.command.host if entry.command else None,
        command=entry.command.text if entry.command else None,
        details=entry.details,
    )


def event_rows(page: queries.EventsPage) -> Iterator[EventRow]:
    for entry in page.entries:
        event = msgspec.json.decode(msgspec.json.encode(entry.event))
        yield EventRow(str(entry.position), time_of(entry.time_us), event["type"], event)


def job_ids(jobs: Span) -> Iterator[str]:
    return (f"{jobs.submission}.{index}" for index in range(jobs.first, jobs.last + 1))


def summary_row(summary: queries.SubmissionSummary) -> SummaryRow:
    return SummaryRow(summary.submission, summary.owner, summary.name, **Tally.of([summary]))


@overload
def time_of(us: int) -> datetime: ...
@overload
def time_of(us: None) -> None: ...
def time_of(us: int | None) -> datetime | None:
    return None if us is None else _EPOCH + timedelta(0, 0, us)
