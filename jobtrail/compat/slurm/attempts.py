"""Jobs as Slurm's accounts have them: a record for each attempt, and one for each of its steps."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec import convert
from msgspec.structs import replace

from jobtrail import hosts
from jobtrail.client.link import Link
from jobtrail.compat.slurm import facts
from jobtrail.compat.slurm.jobs import Job, failed_state
from jobtrail.events import limits, sizes
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import SECOND_US, JobId, merged, now_us
from jobtrail.events.nodes import Allocation
from jobtrail.events.queries import HistoryEntry, HistoryPage, HistoryQuery
from jobtrail.events.selector import Selector
from jobtrail.events.spec import CPUS, JobSpec
from jobtrail.events.workers import StepRecord, Use
from jobtrail.jobfiles.slurm.values import as_listed

BATCH = "batch"

_LATEST_US = 2**32 * SECOND_US
_BEGINNINGS = ("matched", "started")
_ENDINGS = ("completed", "failed", "requeued", "stopped")
_REQUEUED_AS = {"preempted": "PREEMPTED", "node_lost": "NODE_FAIL", "evicted": "NODE_FAIL"}
_CUT_SHORT = ("CANCELLED", "TIMEOUT", "NODE_FAIL", "PREEMPTED")
_NO_FAILURES = ("REQUEUED", "PREEMPTED", "CANCELLED", "COMPLETED")

AttemptEvents = dict[int, dict[str, HistoryEntry]]
"""For each attempt of a job, its `matched`, its `started` and its `ending`."""


class Part(NamedTuple):
    """One attempt of a job, or one step of that."""

    job: Job
    """As it was in that attempt."""
    step: str
    """`batch`, a number, or empty for the whole."""
    name: str
    state: str
    start_us: int | None
    end_us: int | None
    exit_code: int
    signal: int | None
    tasks: int
    cpus: int
    node_list: str
    use: Use | None = None
    steps: tuple["Part", ...] = ()

    @property
    def id(self) -> str:
        return f"{self.job.id}.{self.step}".removesuffix(".")

    @property
    def raw_id(self) -> str:
        return f"{self.job.number}.{self.step}".removesuffix(".")

    @property
    def nodes(self) -> list[str]:
        """A step's are by its own word, so they count only if they are its job's."""
        of_job = self.job.run.nodes
        if self.step == BATCH:
            return of_job[:1]
        return of_job if self.node_list == facts.node_list(self.job) else _among(of_job, self.node_list)

    @property
    def measured_tasks(self) -> int:
        """Over how many its use is averaged. A job and its batch step are measured as one."""
        return max(1, self.tasks) if self.step.isdecimal() else 1

    @property
    def elapsed_s(self) -> int:
        return max(0, (self.end_us or now_us()) - self.start_us) // SECOND_US if self.start_us else 0

    @property
    def ending(self) -> tuple[int, int]:
        """Its exit code and its signal, of which one is 0."""
        return (0, self.signal) if self.signal else (self.exit_code, 0)

    @property
    def derived_ending(self) -> tuple[int, int]:
        return max((step.ending for step in self.steps if step.step != BATCH), default=(0, 0))

    @property
    def failed_node(self) -> str:
        return self.node_list if self.state == "NODE_FAIL" else ""

    def is_among(self, named: list[str]) -> bool:
        """Of a job that these ids have found, whether they mean this part. An id with no step means all."""
        job = self.job
        own = (job.id, str(job.number), str(job.first.submission))
        pairs = [(as_listed(typed), step) for typed, _, step in (each.partition(".") for each in named)]
        steps = [step for typed, step in pairs if typed in own]
        return not steps or "" in steps or self.step in steps


def _among(nodes: list[str], node_list: str) -> list[str]:
    try:
        named = hosts.expanded(node_list)
    except Invalid:
        return nodes
    return [node for node in nodes if node in named]


def live_steps(found: Iterable[Job]) -> Iterator[Part]:
    """Those that run, with each job's batch step last. The jobs must have been found `with_steps`."""
    for job in (job for run in found if run.has_live_attempt for job in run.each()):
        steps = (step for step in latest(job, {}).steps if step.step == BATCH or step.state == "RUNNING")
        yield from sorted(steps, key=lambda step: step.step == BATCH)


async def events_by_job(link: Link, found: list[Job], *, with_steps: bool) -> dict[JobId, AttemptEvents]:
    """The events of the jobs that have had an earlier attempt and, `with_steps`, of all whose attempt has ended."""
    restarted = [job for job in found if facts.restarts(job)]
    ended = [job for job in found if with_steps and job.run.ended_us and job.run.node and not facts.restarts(job)]
    told: dict[JobId, AttemptEvents] = defaultdict(lambda: defaultdict(dict))
    for some, types in ((restarted, _BEGINNINGS + _ENDINGS), (ended, _ENDINGS)):
        ids = [str(span) for span in merged(job.run.jobs for job in some)]
        for start in range(0, len(ids), limits.IDS_PER_SELECTOR):
            selector = Selector(tuple(ids[start : start + limits.IDS_PER_SELECTOR]))
            async for page in link.pages(HistoryQuery(selector, types), HistoryPage):
                for entry in page.entries:
                    if entry.jobs and entry.attempt:
                        kind = "ending" if entry.type in _ENDINGS else entry.type
                        told[JobId(entry.jobs.submission, entry.jobs.first)][entry.attempt][kind] = entry
    return dict(told)


def earlier(job: Job, events: AttemptEvents) -> Iterator[Part]:
    """The attempts before the last, oldest first."""
    for number in range(1, facts.restarts(job) + 1):
        if not ({"matched", "ending"} <= (told := events.get(number, {})).keys()):
            continue
        match, ending, result = told["matched"], told["ending"], told["ending"].details
        state = _state_after(ending)
        run = replace(
            job.run,
            state="removed" if state in _NO_FAILURES else "failed",
            ending=result.get("why", {}).get("code"),
            attempts=number,
            node=match.node,
            shares=_shares(job.spec, match.details.get("nodes", [])),
            started_us=told.get("started", match).time_us,
            ended_us=ending.time_us,
            exit_code=result.get("exit_code"),
            signal=result.get("signal"),
            cpu_us=result.get("cpu_us", 0),
            peak_memory_kib=result.get("peak_memory_kib", 0),
            reason=ending.reason,
            holds=(),
            use=None,
        )
        yield _whole(replace(job, run=run), state, events)


def latest(job: Job, events: AttemptEvents) -> Part:
    """The last attempt. Its state is never `CANCELLED by 1000`, as workflow tools compare the whole field."""
    if job.run.state == "stopping":
        return _whole(job, "CANCELLED" if job.run.stop == "removal" else "RUNNING", events)
    return _whole(job, job.state, events)


def _state_after(ending: HistoryEntry) -> str:
    why = ending.details.get("why", {}).get("code", "")
    states = {"requeued": _REQUEUED_AS.get(why, "REQUEUED"), "completed": "COMPLETED", "stopped": "CANCELLED"}
    return states.get(ending.type) or failed_state(why)


def _state_after_exit(exit_code: int | None) -> str:
    return "FAILED" if exit_code else "COMPLETED"


def _shares(spec: JobSpec, nodes: list[str]) -> tuple[Allocation, ...]:
    """The history has only the nodes, so the tasks are taken to have lain evenly."""
    counts = ((node, len(range(at, spec.tasks, len(nodes)))) for at, node in enumerate(nodes))
    return tuple(Allocation(node, sizes.on_a_node(spec, tasks).demand, tasks=tasks) for node, tasks in counts)


def _whole(job: Job, state: str, events: AttemptEvents) -> Part:
    if before := events.get(facts.restarts(job), {}).get("ending"):  # Slurm takes a requeue for a new submission
        job = replace(job, run=replace(job.run, submitted_us=before.time_us))
    run = job.run
    has_run = bool(run.ended_us and run.node)
    whole = Part(
        job,
        step="",
        name=job.name,
        state=state,
        start_us=run.started_us,
        end_us=run.ended_us,
        exit_code=(run.exit_code or 0) if has_run else 0,
        signal=run.signal if has_run else None,
        tasks=run.tasks(job.spec),
        cpus=facts.cpus(job) if run.node else 0,
        node_list=facts.node_list(job),
        use=_use(job),
    )
    if not run.node:
        return whole
    numbered = [_numbered(whole, record) for record in _records(job, events)]
    batch = [_batch(whole, numbered)] if job.is_batch else []
    return whole._replace(steps=(*batch, *numbered))


def _records(job: Job, events: AttemptEvents) -> Sequence[StepRecord]:
    if job.has_live_attempt:
        return job.run.use.steps if job.run.use else ()
    told = events.get(job.run.attempts, {}).get("ending")
    return convert(told.details.get("steps", []) if told else [], list[StepRecord])


def _use(job: Job) -> Use | None:
    run = job.run
    if job.has_live_attempt or not job.is_measured:
        return run.use
    return Use(run.cpu_us, run.peak_memory_kib, run.peak_memory_kib, run.run_us)


def _batch(whole: Part, numbered: list[Part]) -> Part:
    """The batch step. It has the memory of the whole attempt, and the CPU time that the other steps leave."""
    run, state, use = whole.job.run, whole.state, whole.use
    if use:
        use = replace(use, cpu_us=max(0, use.cpu_us - sum(step.use.cpu_us for step in numbered if step.use)))
    if state not in ("RUNNING", "OUT_OF_MEMORY"):
        is_cut_short = whole.signal or state in _CUT_SHORT or run.exit_code is None
        state = "CANCELLED" if is_cut_short else _state_after_exit(whole.exit_code)
    cpus = run.shares[0].resources[CPUS] if run.shares else whole.cpus
    return whole._replace(step=BATCH, name=BATCH, state=state, tasks=1, cpus=cpus, node_list=run.node or "", use=use)


def _numbered(whole: Part, record: StepRecord) -> Part:
    if record.run_us is None:
        state, end_us, signal = "RUNNING" if whole.job.has_live_attempt else "CANCELLED", whole.end_us, whole.signal
    else:
        state = "CANCELLED" if record.signal else _state_after_exit(record.exit_code)
        end_us, signal = record.began_us + record.run_us, record.signal
    is_credible = 0 < record.began_us <= (end_us or record.began_us) <= _LATEST_US  # the job can write anything
    return Part(
        whole.job,
        step=str(record.number),
        name=record.name,
        state=state,
        start_us=record.began_us if is_credible else whole.start_us,
        end_us=end_us if is_credible else whole.end_us,
        exit_code=record.exit_code or 0,
        signal=signal,
        tasks=record.tasks,
        cpus=record.cpus,
        node_list=record.nodes,
        use=None if record.cpu_us is None else Use(record.cpu_us, record.memory_kib, record.peak_memory_kib, 0),
    )
