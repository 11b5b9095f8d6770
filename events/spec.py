"""What a job is: its command, its needs, and the parameters that tell the jobs of a sweep apart."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, get_args

import msgspec
from msgspec import UNSET, UnsetType, field

from jobtrail.events import limits
from jobtrail.events.dags import LATE_PLACEHOLDERS, StepTerms
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import JobId
from jobtrail.events.mailboxes import check_mailboxes
from jobtrail.events.paths import is_absolute, is_on_windows
from jobtrail.events.placeholders import (
    BUILT_IN_PLACEHOLDERS,
    PADDED_PLACEHOLDER,
    PLACEHOLDER,
    TASK_DIGIT_PLACEHOLDER,
    TASK_ID_PLACEHOLDER,
    is_built_in,
    placeholders_in,
)
from jobtrail.events.record import Record as Record
from jobtrail.events.spec_parts import Dependency as Dependency
from jobtrail.events.spec_parts import Rules as Rules
from jobtrail.events.spec_parts import Signal as Signal
from jobtrail.events.spec_parts import TimeWarning as TimeWarning
from jobtrail.events.spread import Resize, Spread
from jobtrail.events.transfers import Transfer as Transfer
from jobtrail.events.transfers import check_plain_name

JobState = Literal["pending", "held", "running", "stopping", "completed", "failed", "removed"]
JOB_STATES: tuple[JobState, ...] = get_args(JobState)
FINAL_STATES: frozenset[JobState] = frozenset({"completed", "failed", "removed"})

UNSUCCESSFUL_STATES: tuple[JobState, ...] = ("failed", "removed")
HoldKind = Literal["user", "admin", "system"]
StopReason = Literal["hold", "requeue", "eviction", "time_limit", "removal"]

Occasion = Literal["begin", "end", "fail", "requeue", "hold"]
OCCASIONS: tuple[Occasion, ...] = get_args(Occasion)
"""What a job's owner can be told of."""

Resources = dict[str, int]
"""Named amounts: the four below, `gpus:<model>`, or a site's own."""
CPUS = "cpus"
MEMORY = "memory_mib"
DISK = "disk_mib"
GPUS = "gpus"
GPU_MODEL_PREFIX = "gpus:"

ProcessLimit = Literal["as", "core", "cpu", "data", "fsize", "memlock", "nofile", "nproc", "rss", "stack"]
"""A resource limit of a process, by the name that `setrlimit` has for it after `RLIMIT_`."""
PROCESS_LIMITS: tuple[ProcessLimit, ...] = get_args(ProcessLimit)
NO_LIMIT = -1

_RESOURCE_NAME = re.compile(r"gpus:[a-z0-9][a-z0-9_.-]{0,63}|[a-z][a-z0-9_.-]{0,63}")
_SESSION = re.compile("[a-z0-9]{16,64}")
_MOUNT = re.compile(r"[^:,\0]+(:/[^:,\0]*(:r[ow])?)?")


class JobSpec(Record, frozen=True):
    """What to run, what it needs, and what to do when it ends. Many jobs may share one."""

    argv: tuple[str, ...]
    cwd: str
    name: str = ""
    resources: Resources = field(default_factory=dict)
    """One CPU unless it says otherwise."""
    exclusive: bool = False
    time_limit_s: int | None = None
    priority: int = 0
    output: str = "jobtrail-{id}.out"
    error: str | None = None
    """None joins the output."""
    environment: str | None = None
    """The name of a stored blob. None is an empty environment."""
    templated: bool = False
    """Whether placeholders are filled in `argv`, `cwd`, `input`, `variables`, `transfer` and a sweep's `name` too, and
    not only in `output` and `error`. To Slurm's and PBS's commands, such a submission is an array."""
    group: str | None = None
    partition: str | None = None
    requirements: str | None = None
    """A ClassAd expression that must be true of the node."""
    rank: str | None = None
    """Likewise; among the nodes that have room, the highest gets the job."""
    attributes: dict[str, str] = field(default_factory=dict)
    """The job's own ClassAd attributes, and the source of their expressions."""
    begin_us: int | None = None
    reservation: str | None = None
    """The job starts only inside it. A rule's name stands for any of its instances."""
    warning: TimeWarning | None = None
    """Sent before the time limit."""
    retries: int = 0
    retry_memory_mib: int | None = None
    """A job that outgrows its memory goes again with twice as much, up to this."""
    max_fails: int | None = None
    """Once this many jobs of the submission have failed, the rest are held."""
    after: tuple[Dependency, ...] = ()
    rules: Rules | None = None
    dialect: Literal["slurm", "htcondor", "pbs", "moab"] | None = None
    """Whose variables the job gets, beside jobtrail's."""
    script: str | None = None
    """The name of a stored blob, which runs in place of `argv[0]`."""
    tasks: int = 1
    """That share the job's CPUs."""
    input: str | None = None
    appends: bool = False
    """Even the first attempt adds to the output files."""
    variables: dict[str, str] = field(default_factory=dict)
    """Those that differ from job to job. Unlike the environment, they are in the log."""
    transfer: Transfer | None = None
    umask: int | None = None
    """None keeps the worker's, with output files that only the owner can read."""
    soft_limits: dict[ProcessLimit, int] = field(default_factory=dict)
    """In the kernel's units, or NO_LIMIT. For the others, the job has its worker's."""
    login: Literal["environment", "shell"] | None = None
    """The owner's login shell runs first. With `environment`, it starts from nothing and the job's own variables
    override its; with `shell`, it starts from the job's and has the last word."""
    requeue: bool = True
    """If false, a job that may have started never starts again."""
    requests: dict[str, str] = field(default_factory=dict)
    """For some of `resources`, a ClassAd expression that gives the amount anew after each attempt."""
    container: str | None = None
    """The image to run in: a path, or an address like `docker://debian`."""
    container_mounts: tuple[str, ...] = ()
    """Each like `/data`, `/data:/mnt` or `/data:/mnt:ro`."""
    spread: Spread | None = None
    """None for a job that has one node."""
    session: str | None = None
    """The name of the streams by which an interactive job's client has its input and output."""
    qos: str | None = None
    checkpoint_exit_code: int | None = None
    """A job that exits with it has saved its state, and starts again with its files."""
    step: StepTerms | None = None
    """None unless the job is part of a DAG."""
    notify: tuple[Occasion, ...] = ()
    notify_to: tuple[str, ...] = ()
    """Mailboxes. With none, it is the owner's."""
    notes: tuple[str, ...] = ()
    """What its submitter was to be told, such as which of its file's options have no effect."""
    task_id_offset: int | None = None
    """For a job of an array, this plus its index is an id of its own that fits 32 bits. The pool sets it."""
    filesystem: str | None = None
    """The one that has the job's folder. None is the one that the pool's machines share."""

    @property
    def blobs(self) -> list[str]:
        return list(filter(None, (self.environment, self.script)))

    @property
    def runs_anywhere(self) -> bool:
        """Whether its inputs are in the file store, so that its node need not have its folder."""
        return bool(self.transfer and self.transfer.stored)

    @property
    def needs_store(self) -> bool:
        """Whether its files go through the store even on its own file system. What it saves must be in one place."""
        if not (moved := self.transfer):
            return False
        return moved.by_store == "always" or bool(moved.stored and self.saves_its_folder)

    @property
    def saves_its_folder(self) -> bool:
        """Whether an attempt may leave its scratch folder to the next."""
        return bool(self.transfer and (self.transfer.saves_on_eviction or self.checkpoint_exit_code))

    @property
    def moves_program(self) -> bool:
        return bool(self.transfer and self.transfer.executable and not self.script)

    @property
    def moves_input(self) -> bool:
        return bool(self.transfer and self.input and not self.input.startswith("/dev/"))

    @property
    def moved_inputs(self) -> list[str]:
        """All that a node without its folder must be sent: its inputs, its program and its stdin."""
        paths = list(self.transfer.inputs if self.transfer else ())
        if self.moves_program:
            paths.append(self.argv[0])
        if self.moves_input and self.input:
            paths.append(self.input)
        return paths

    @property
    def _templates(self) -> tuple[str, ...]:
        """What is filled only if the spec is templated."""
        files = self.transfer
        moved = (*files.inputs, *(files.outputs or ()), *files.remaps, *files.remaps.values()) if files else ()
        return *self.argv, self.cwd, self.name, self.input or "", *self.variables.values(), *moved

    @property
    def late_placeholders(self) -> frozenset[str]:
        """Those of its placeholders that a DAG fills when the job's turn comes."""
        return frozenset(placeholders_in((self.output, self.error or "", *self._templates))) & {*LATE_PLACEHOLDERS}

    @property
    def title(self) -> str:
        if self.name:
            return self.name
        program = self.argv[0].replace("\\", "/") if is_on_windows(self.cwd) else self.argv[0]
        return program.rpartition("/")[2][: limits.NAME_CHARS]

    @property
    def demand(self) -> Resources:
        """All that the job would take from a single node. A GPU of a model counts as a GPU too."""
        demand = {CPUS: 1} | self.resources
        for name, amount in self.resources.items():
            if name.startswith(GPU_MODEL_PREFIX):
                demand[GPUS] = demand.get(GPUS, 0) + amount
        return demand

    def with_notes(self, notes: Sequence[str]) -> "JobSpec":
        """A copy with as many of these notes added as it can keep."""
        kept = dict.fromkeys((*self.notes, *(note[: limits.NOTE_CHARS] for note in notes)))
        return msgspec.structs.replace(self, notes=tuple(kept)[: limits.NOTES])

    def filled(self, job: JobId, parameters: Mapping[str, str], node: str | None = None) -> "JobSpec":
        """The spec as one job sees it. What is not a known placeholder stays as it was typed."""
        values = {
            "index": str(job.index),
            "submission": str(job.submission),
            "id": str(job),
            "node": node or "{node}",
            **parameters,
        }

        def value(match: re.Match[str]) -> str:
            if escaped := match["escaped"]:
                is_known = escaped in values or is_built_in(escaped) or (parameters and escaped.isidentifier())
                return f"{{{escaped}}}" if is_known else match[0]
            if match["name"] not in values and (padded := PADDED_PLACEHOLDER.fullmatch(match["name"])):
                return str(job.index if padded[1] == "index" else job.submission).zfill(int(padded[2]))
            if match["name"] == TASK_ID_PLACEHOLDER and self.dialect == "slurm":
                offset = self.task_id_offset
                return f"{job.submission}{job.index:010}" if offset is None else str(offset + job.index)
            if match["name"] == TASK_DIGIT_PLACEHOLDER and self.dialect == "slurm":
                return str(job.index % 10)
            return values.get(match["name"], match[0])

        def fill(text: str) -> str:
            return PLACEHOLDER.sub(value, text) if "{" in text else text

        spec = msgspec.structs.replace(self, output=fill(self.output), error=self.error and fill(self.error))
        if not self.templated:
            fills_input = self.input and self.dialect == "slurm"
            return msgspec.structs.replace(spec, input=fill(self.input or "")) if fills_input else spec
        if files := self.transfer:
            files = files.filled(fill)
        return msgspec.structs.replace(
            spec,
            argv=tuple(map(fill, self.argv)),
            cwd=fill(self.cwd),
            name=fill(self.name)[: limits.NAME_CHARS] if parameters else self.name,
            input=self.input and fill(self.input),
            variables={name: fill(text) for name, text in self.variables.items()},
            transfer=files,
        )

    def check(self) -> None:
        """Raises Invalid. Decoding does not call this, so that a tighter limit never makes an old log unreadable."""
        if not self.argv or not self.argv[0]:
            raise Invalid("the job has no command")
        if not is_absolute(self.cwd):
            raise Invalid(f"the working folder must be an absolute path, not {self.cwd[:200]!r}")
        if not self.output or self.error == "":
            raise Invalid("an output file's name is empty; use /dev/null to discard the output")
        paths = self.cwd, self.output, self.error or ""
        if "\0" in "".join(self._templates + paths):
            raise Invalid("an argument or a path contains a NUL character")
        if max(map(len, map(str.encode, paths))) > limits.PATH_BYTES:
            raise Invalid(f"a path is longer than the limit of {limits.PATH_BYTES:,} bytes")
        if (size := len(msgspec.json.encode(self))) > limits.SPEC_BYTES:
            raise Invalid(f"the job's command and options take {size:,} bytes; the limit is {limits.SPEC_BYTES:,}")
        names = self.name, self.group, self.partition, self.reservation, self.qos
        if max(map(len, filter(None, names)), default=0) > limits.NAME_CHARS:
            raise Invalid(
                f"the name of the job, its group or its place is over the limit of {limits.NAME_CHARS} characters"
            )
        if "" in (self.group, self.partition, self.qos):
            raise Invalid("the name of the job's group, partition or QOS is empty; leave it out instead")
        if self.checkpoint_exit_code is not None and not (1 <= self.checkpoint_exit_code <= 255 and self.requeue):
            raise Invalid("a checkpoint's exit code is from 1 to 255, and only for a job that may start again")
        if abs(self.priority) > limits.PRIORITY:
            raise Invalid(f"priority must be between {-limits.PRIORITY:,} and {limits.PRIORITY:,}")
        if self.time_limit_s is not None and not 1 <= self.time_limit_s <= limits.TIME_LIMIT_S:
            raise Invalid("a time limit must be between 1 second and 10 years")
        if not 0 <= (self.begin_us or 0) <= limits.LATEST_US:
            raise Invalid("the time to begin must be between 1970 and 2200")
        if self.warning and not (
            1 <= self.warning.signal.number <= 64 and 0 <= self.warning.before_s <= limits.TIME_LIMIT_S
        ):
            raise Invalid("a warning needs a signal from 1 to 64, and a time of at most 10 years before the limit")
        if not 0 <= self.retries <= limits.RETRIES or not 0 <= (self.max_fails or 0) <= limits.JOBS_PER_SUBMISSION:
            raise Invalid(f"retries must be between 0 and {limits.RETRIES:,}, and max-fails a number of jobs")
        if self.retry_memory_mib is not None and not 1 <= self.retry_memory_mib <= limits.RESOURCE_AMOUNT:
            raise Invalid(f"the memory to retry with must be between 1 and {limits.RESOURCE_AMOUNT:,} MiB")
        if not 1 <= self.tasks <= max(1, self.resources.get(CPUS, 1)):
            raise Invalid(f"a job's tasks need a CPU each, and it has {self.tasks:,} tasks")
        if self.spread:
            self.spread.check(self.tasks)
            check_resources(dict.fromkeys(self.spread.per_task, 1))
        if self.session is not None:
            check_session(self.session)
            if self.requeue or self.templated:
                raise Invalid("an interactive job is a single job, which never starts twice")
        if not self.requeue and (self.retries or self.retry_memory_mib):
            raise Invalid("a job that must never start twice cannot have retries")
        if self.step:
            self.step.check()
        if self.transfer:
            self.transfer.check()
            if self.spread and (self.runs_anywhere or self.needs_store):
                raise Invalid("a job that may have several nodes cannot stage its files, as they must share its folder")
        if self.filesystem is not None:
            check_plain_name("a file system", self.filesystem)
        if self.notes and (len(self.notes) > limits.NOTES or max(map(len, self.notes)) > limits.NOTE_CHARS):
            raise Invalid(f"a job keeps at most {limits.NOTES} notes, of {limits.NOTE_CHARS} characters each")
        if self.notify_to:
            check_mailboxes(self.notify_to)
        if self.variables:
            check_environment(self.variables)
        check_resources(self.resources)
        if self.requests:
            check_resources(self.resources | dict.fromkeys(self.requests, 1))
        self._check_process()

    def _check_process(self) -> None:
        if not 0 <= (self.umask or 0) <= 0o777:
            raise Invalid("a umask must be between 000 and 777")
        if (values := self.soft_limits.values()) and not NO_LIMIT <= min(values) <= max(values) < 2**63:
            raise Invalid(f"a soft limit must be {NO_LIMIT} for none, or between 0 and 2^63")
        if self.container is not None and not (self.container and self.container.isprintable()):
            raise Invalid("the name of the container's image is empty, or has a control character")
        for mount in self.container_mounts:
            if not _MOUNT.fullmatch(mount):
                raise Invalid(f"{mount[:200]!r} is not a mount like /data, /data:/mnt or /data:/mnt:ro")

    def check_filling(self, columns: Sequence[str], rows: Collection[Sequence[str]]) -> None:
        """Raises Invalid if these parameters could make a job too large, or an output's name needs one they lack."""
        paths, known = (self.output, self.error or ""), {*columns, *BUILT_IN_PLACEHOLDERS}
        for name in placeholders_in(paths):
            if name.isidentifier() and name not in known:
                raise Invalid(f"the sweep has no column {name!r} for the output's name; it has {', '.join(columns)}")
        uses = Counter(placeholders_in((*paths, *self._templates) if self.templated else paths))
        widest = {name: max(len(row[at].encode()) for row in rows) for at, name in enumerate(columns) if name in uses}
        if (size := sum(uses[name] * width for name, width in widest.items())) > limits.FILLED_SPEC_BYTES:
            raise Invalid(
                f"the sweep's values fill up to {size:,} bytes into a job; the limit is {limits.FILLED_SPEC_BYTES:,}"
            )


OWNERS_FIELDS = frozenset({"argv", "cwd", "input", "umask", "container", "container_mounts", "filesystem"})
"""The fields that decide what runs under the owner's account and with their environment. No admin may change them."""


class SpecChange(Record, frozen=True):
    """The parts of a spec to replace, for `edit` and `resubmit`. `spec_changes` applies it."""

    name: str | UnsetType = UNSET
    resources: Resources | UnsetType = UNSET
    """Merged into the job's. An amount of 0 drops the request, any GPU request replaces the former one, and an
    amount replaces the expression that stood for it."""
    exclusive: bool | UnsetType = UNSET
    time_limit_s: int | UnsetType | None = UNSET
    priority: int | UnsetType = UNSET
    output: str | UnsetType = UNSET
    error: str | UnsetType | None = UNSET
    group: str | UnsetType | None = UNSET
    partition: str | UnsetType | None = UNSET
    requirements: str | UnsetType | None = UNSET
    rank: str | UnsetType | None = UNSET
    begin_us: int | UnsetType | None = UNSET
    reservation: str | UnsetType | None = UNSET
    warning: TimeWarning | UnsetType | None = UNSET
    retries: int | UnsetType = UNSET
    retry_memory_mib: int | UnsetType | None = UNSET
    max_fails: int | UnsetType | None = UNSET
    after: tuple[Dependency, ...] | UnsetType = UNSET
    rules: Rules | UnsetType = UNSET
    """Merged into the job's. An empty source drops the rule."""
    attributes: dict[str, str] | UnsetType = UNSET
    """Merged into the job's. An empty source drops the attribute."""
    requeue: bool | UnsetType = UNSET
    container: str | UnsetType | None = UNSET
    container_mounts: tuple[str, ...] | UnsetType = UNSET
    spread: Resize | UnsetType = UNSET
    """With it, the CPUs in `resources` are for each task."""
    qos: str | UnsetType | None = UNSET
    checkpoint_exit_code: int | UnsetType | None = UNSET
    notify: tuple[Occasion, ...] | UnsetType = UNSET
    notify_to: tuple[str, ...] | UnsetType = UNSET
    notes: tuple[str, ...] | UnsetType = UNSET
    """Added to the job's."""
    filesystem: str | UnsetType | None = UNSET
    argv: tuple[str, ...] | UnsetType = UNSET
    """Of a job with a stored script, only the arguments can differ."""
    cwd: str | UnsetType = UNSET
    input: str | UnsetType | None = UNSET
    umask: int | UnsetType | None = UNSET

    @property
    def fields(self) -> dict[str, Any]:
        return {name: value for name, value in msgspec.structs.asdict(self).items() if value is not UNSET}

    @property
    def is_for_owner_only(self) -> bool:
        return not OWNERS_FIELDS.isdisjoint(self.fields)

    def applied_to(self, spec: JobSpec) -> JobSpec:
        """`spec_changes.changed`, under its released name."""
        from jobtrail.events.spec_changes import changed  # late, as that imports this module

        return changed(spec, self)


class Sweep(Record, frozen=True):
    """A table of parameters, with one row for each job, in the order of their indices."""

    columns: tuple[str, ...]
    rows: list[tuple[str, ...]]


def is_gpu(resource: str) -> bool:
    return resource == GPUS or resource.startswith(GPU_MODEL_PREFIX)


def check_resources(resources: Resources) -> None:
    if len(resources) > limits.RESOURCE_KINDS:
        raise Invalid(f"{len(resources)} kinds of resource are named; the limit is {limits.RESOURCE_KINDS}")
    for name, amount in resources.items():
        if not _RESOURCE_NAME.fullmatch(name):
            raise Invalid(f"{name[:80]!r} is not a valid resource name: use lower-case letters, digits and _ . -")
        if not 1 <= amount <= limits.RESOURCE_AMOUNT:
            raise Invalid(f"the amount of {name} must be between 1 and {limits.RESOURCE_AMOUNT:,}, not {amount}")


def check_environment(env: Mapping[str, str]) -> None:
    if (size := len(msgspec.json.encode(env))) > limits.ENVIRONMENT_BYTES:
        raise Invalid(f"the environment takes {size:,} bytes; the limit is {limits.ENVIRONMENT_BYTES:,}")
    for name, value in env.items():
        if not name or "=" in name or "\0" in name or "\0" in value:
            raise Invalid(f"the environment variable {name[:80]!r} has an empty name, = in its name, or a NUL")


def check_session(name: str) -> None:
    if not _SESSION.fullmatch(name):
        raise Invalid("the name of a session is 16 to 64 lower-case letters and digits")
