"""How the pool's runs and spans of jobs become a row for each job."""

from collections.abc import Iterator
from typing import Any, cast

import msgspec
from msgspec.structs import asdict, replace

from jobtrail.client.job_options import shown_fields
from jobtrail.client.rows import EventRow, HistoryRow, JobRow, NodeRow, SummaryRow, Tally, UseRow, time_of
from jobtrail.events import dags, paths, queries
from jobtrail.events.ids import SECOND_US, JobId, Span
from jobtrail.events.placeholders import PADDED_PLACEHOLDER, TASK_DIGIT_PLACEHOLDER, TASK_ID_PLACEHOLDER
from jobtrail.events.spec import CPUS, DISK, FINAL_STATES, GPUS, MEMORY, JobSpec, Rules
from jobtrail.events.workers import Use

_INDEX_MARK = "\0"  # no spec can contain it


def node_row(row: queries.NodeRow) -> NodeRow:
    return replace(msgspec.convert(row, NodeRow, from_attributes=True), ends=time_of(row.end_us))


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
    texts = " ".join((*spec.argv, spec.cwd, spec.output, spec.error or "", spec.input or ""))
    if run.sweep or PADDED_PLACEHOLDER.search(texts) or TASK_ID_PLACEHOLDER in texts or TASK_DIGIT_PLACEHOLDER in texts:
        row = folded_job_row(run, spec)
        for index in indices:
            job, parameters = JobId(submission, index), run.parameters(index)
            filled = spec.filled(job, parameters, run.node)
            stdout, stderr = _output_paths(filled)
            yield replace(
                row,
                id=str(job),
                name=filled.name or row.name,
                argv=list(filled.argv),
                cwd=filled.cwd,
                stdout=stdout,
                stderr=stderr,
                parameters={
                    name: text for name, text in parameters.items() if not (spec.step and name in dags.COLUMNS)
                },
                step=parameters[dags.STEP_NAME] if spec.step else None,
                resubmitted_as=_successor(run, str(index)),
            )
        return
    # These jobs differ only by their index, so the placeholders are filled once, with a mark in its place.
    row = folded_job_row(run, spec.filled(JobId(submission, cast(int, _INDEX_MARK)), {}, run.node), title=spec.title)
    argv_varies = _INDEX_MARK in "".join(row.argv)
    for number in map(str, indices):
        yield replace(
            row,
            id=f"{submission}.{number}",
            resubmitted_as=_successor(run, number),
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
        name=title or run.titles(spec),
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
        estimate_s=run.estimate_s,
        resubmitted_as=str(replace(run.jobs, submission=run.resubmitted_as)) if run.resubmitted_as else None,
        has_since_succeeded=run.has_since_succeeded,
        **options,
    )


def _successor(run: queries.JobRun, index: str) -> str | None:
    return f"{run.resubmitted_as}.{index}" if run.resubmitted_as else None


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
    run_us = run.use.run_us if run.use else run.run_us
    if not (run_us and (run.use or run.state in FINAL_STATES)):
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
    shown["notes"] = list(spec.notes)
    shown["interactive"] = spec.session is not None
    if moved := spec.transfer:
        shown |= {"stage_in": list(moved.inputs), "stage_out": list(moved.outputs or ())}
    if spread := spec.spread:
        shown |= {name: getattr(spread, name) for name in ("least_nodes", "most_nodes", "tasks_per_node")}
        shown["required_nodes"] = list(spread.required_nodes)
    return shown


def rule_sources(rules: Rules | None) -> dict[str, str]:
    return {name: source for name, source in asdict(rules).items() if source} if rules else {}


def whole_mib(kib: int) -> int:
    return -(-kib // 1024)


def _output_paths(spec: JobSpec) -> tuple[str, str]:
    stdout = paths.joined(spec.cwd, spec.output)
    return stdout, paths.joined(spec.cwd, spec.error) if spec.error else stdout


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
    counts = dict(Tally.of([summary]))
    del counts["unfetched"]  # which only `wait` knows
    return SummaryRow(summary.submission, summary.owner, summary.name, **counts)
