"""The subcommands that look at jobs, as they are or as they were."""

import shlex
from collections.abc import AsyncIterator, Iterator
from datetime import datetime
from typing import Unpack

import click

from jobtrail import hosts
from jobtrail.cli import options
from jobtrail.client import HistoryRow, JobRow, Pool, SummaryRow, row_builders, rows
from jobtrail.client.keywords import Filters, Jobs, queue_query, required, selector_of
from jobtrail.client.link import Link
from jobtrail.client.reading_ahead import job_pages
from jobtrail.client.rows import UseRow
from jobtrail.events.ids import SECOND_US, Position
from jobtrail.events.queries import JobRun, JobsPage, JobsQuery
from jobtrail.events.selector import Selector
from jobtrail.events.spec import JOB_STATES
from jobtrail.events.wording import format_duration
from jobtrail.rendering.text import local_time, localised, plural
from jobtrail.terminal import output
from jobtrail.terminal.connection import with_pool
from jobtrail.units import format_size

_BESIDE_AN_ATTEMPT = ("late_report", "signalled", "exec", "share_ready", "share_ended", "preempting")
_ENDINGS_WITH_ERROR = ("launch_failed", "stage_out_failed", "node_lost", "other")
"""Those whose reason has the node's own message in it."""


@click.command()
@options.selector
@click.option("--summary", is_flag=True, help="A line for each submission: counts by state, and failures by cause.")
@options.at
@options.fold
@options.as_json
def queue(
    jobs: Jobs, summary: bool, at: str | None, fold: bool | None, as_json: bool, **filters: Unpack[Filters]
) -> None:
    """List the jobs that have not ended.

    With --state, list the jobs in that state, even a final one.
    """
    query = queue_query(jobs, filters)
    if summary:
        summaries = with_pool(lambda link: Pool(link).summary(jobs, **filters), at)
        (output.json_lines if as_json else _summarise)(summaries)
        empty = not summaries
    else:
        empty = with_pool(lambda link: _list(link, query, fold, as_json), at)
    if empty and not as_json and output.terminal_width():
        ended = f" `jobtrail show {query.selector or 'last'}` lists jobs that have ended." * query.live_only
        output.say(("No such jobs are in the queue." if query.selector else "The queue is empty.") + ended)


@click.command()
@options.selector
@click.option("--script", is_flag=True, help="Only print the script that was stored for the job.")
@click.option("--long", is_flag=True, help="Every field, even of several jobs and even if it is not set.")
@options.at
@options.fold
@options.as_json
def show(
    jobs: Jobs, script: bool, long: bool, at: str | None, fold: bool | None, as_json: bool, **filters: Unpack[Filters]
) -> None:
    """Show jobs of any state and age.

    One job is shown with its fields and attempts, and several with a line each.
    """
    query = JobsQuery(required(selector_of(jobs, filters)))
    if script:
        _print_script(query.selector)
        return

    async def work(link: Link) -> bool:
        if as_json or not (long or _is_one_job(await link.ask(query, JobsPage))):
            return await _list(link, query, fold, as_json)
        empty = True
        async for page, now in _timed_pages(link, query):
            for job in row_builders.job_rows(page):
                if not empty:
                    output.say("")
                _describe(job, await _events_so_far(link, job, now), now, long or not output.terminal_width())
                empty = False
        return empty

    if with_pool(work, at) and not as_json and output.terminal_width():
        output.say("There are no such jobs.")


@click.command()
@click.argument("job")
@options.at
@options.as_json
def why(job: str, at: str | None, as_json: bool) -> None:
    """Say why a job waits, is held, failed or was removed."""
    selector_of(job, {})
    explanation = with_pool(lambda link: Pool(link).why(job), at)
    if as_json:
        output.json_lines([explanation])
    else:
        output.say(*map(localised, (explanation.summary, *(f"  {detail}" for detail in explanation.details))))


def _print_script(selector: Selector) -> None:
    if len(selector.ids) != 1:
        raise click.UsageError("--script takes one job.")
    content = with_pool(lambda link: Pool(link).script(selector.ids[0]))
    if output.terminal_width():
        output.prose(content.decode(errors="backslashreplace"))
    else:
        output.write_bytes(content)


async def _list(link: Link, query: JobsQuery, fold: bool | None, as_json: bool) -> bool:
    """Returns whether there was nothing to list."""
    table = output.Table("ID", "STATE", "OWNER", "NAME", "PRI", "CPUS", "TIME", "NODE", "REASON", clipped=["NAME"])
    if as_json:
        async for page in job_pages(link, query):
            output.json_lines(row_builders.job_rows(page))
    else:
        async for page, now in _timed_pages(link, query):
            table.add(_lines(page, now, bool(output.terminal_width()) if fold is None else fold))
    return table.empty


async def _timed_pages(link: Link, query: JobsQuery) -> AsyncIterator[tuple[JobsPage, datetime]]:
    """Each page, with the time as of which the listing is made."""
    now = None
    async for page in job_pages(link, query):
        now = now or rows.time_of(await link.time_us())
        yield page, now


async def _events_so_far(link: Link, job: JobRow, now: datetime) -> list[HistoryRow]:
    events = await Pool(link).history(job.id) if job.attempts else []
    if isinstance(link.moment, Position):  # the events of one commit share their time
        return [event for event in events if Position.parse(event.position) <= link.moment]
    return [event for event in events if link.moment is None or event.time <= now]


def _lines(page: JobsPage, now: datetime, fold: bool) -> Iterator[tuple[str, ...]]:
    for run in page.runs:
        spec, jobs = page.specs[run.spec], run.jobs
        # Nearly all of a long queue has neither.
        ran, nodes = (_ran(run, now), hosts.shown(run.nodes)) if run.node or run.started_us else ("", "")
        rest = str(run.priority), str(run.cpus(spec)), ran, nodes, localised(run.reason) + _later(run)
        if fold or jobs.first == jobs.last:
            yield str(jobs), run.state, run.owner, run.titles(spec), *rest
        elif run.sweep:
            for index in range(jobs.first, jobs.last + 1):
                yield f"{jobs.submission}.{index}", run.state, run.owner, run.title(spec, index), *rest
        else:
            cells = run.state, run.owner, spec.title, *rest
            for job in row_builders.job_ids(jobs):
                yield job, *cells


def _later(run: JobRun) -> str:
    if run.resubmitted_as is None:
        return ""
    return f" ({'since succeeded' if run.has_since_succeeded else 'resubmitted'} in {run.resubmitted_as})"


def _ran(run: JobRun, now: datetime) -> str:
    if run.started_us is None or run.state in ("pending", "held"):
        return ""
    ended = rows.time_of(run.ended_us) or now
    return format_duration(max(0, int((ended - rows.time_of(run.started_us)).total_seconds())))


def _is_one_job(page: JobsPage) -> bool:
    return page.next is None and sum(run.jobs.size for run in page.runs) == 1


def _summarise(summaries: list[SummaryRow]) -> None:
    states = [state for state in JOB_STATES if any(state in row.states for row in summaries)]
    output.Table("ID", "OWNER", "NAME", "JOBS", *map(str.upper, states), "FAILURES", clipped=["NAME"]).add(
        (
            str(row.submission),
            row.owner,
            row.name,
            str(row.jobs),
            *(str(row.states.get(state, "")) for state in states),
            "; ".join(_failures(row)),
        )
        for row in summaries
    )


def _failures(row: SummaryRow) -> Iterator[str]:
    yield from (f"{reason} ({plural(count)})" for reason, count in row.failures.items())
    if row.since_succeeded:
        yield f"{plural(row.since_succeeded)} since succeeded"
    if row.excused:
        yield "the DAG succeeded all the same"


def _describe(job: JobRow, events: list[HistoryRow], now: datetime, with_unset: bool) -> None:
    fields = dict(job)
    if not job.use and (job.phase or not job.peak_memory_mib):  # a zero, or an earlier attempt's, is no measurement
        fields["cpu_s"] = fields["peak_memory_mib"] = None
    texts = {name: _readable(name, value) for name, value in fields.items()}
    output.Table("", "").add((name, text) for name, text in texts.items() if text or with_unset)
    attempts: dict[int, list[HistoryRow]] = {}
    for event in events:
        if event.attempt and event.type not in _BESIDE_AN_ATTEMPT:
            attempts.setdefault(event.attempt, []).append(event)
    if attempts:
        output.say("")
        table = output.Table("ATTEMPT", "NODE", "BEGAN", "TIME", "CPU", "MEMORY", "EXIT", "OUTCOME")
        table.add(_attempt(story, now) for story in attempts.values())


def _attempt(story: list[HistoryRow], now: datetime) -> tuple[str, ...]:
    first, last = story[0], story[-1]
    end = now if last.type in ("matched", "started", "phase_entered", "stopping") else last.time
    exit_code, cpu_us, peak_kib = map(last.details.get, ("exit_code", "cpu_us", "peak_memory_kib"))
    is_error_told = last.type == "completed" or last.details.get("why", {}).get("code") in _ENDINGS_WITH_ERROR
    outcome = filter(None, (last.type, last.reason, "" if is_error_told else last.details.get("error")))
    return (
        str(first.attempt),
        hosts.shown(first.details.get("nodes") or [first.node or ""]),
        local_time(first.time),
        format_duration(max(0, int((end - first.time).total_seconds()))),
        _cpu_time(cpu_us / SECOND_US) if cpu_us else "",
        format_size(row_builders.whole_mib(peak_kib)) if peak_kib else "",
        "" if exit_code is None else str(exit_code),
        ": ".join(outcome),
    )


def _cpu_time(seconds: float) -> str:
    return f"{seconds:.2f}s" if seconds < 60 else format_duration(round(seconds))


def _readable(name: str, value: object) -> str:
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case int() if name.endswith("_mib"):
            return f"{value} ({format_size(value)})"
        case int() if name.endswith("_s"):
            return f"{value} ({format_duration(value)})"
        case float() if name.endswith("_efficiency"):
            return f"{value:.1%}"
        case UseRow():
            return " ".join(f"{key}={figure}" for key, figure in dict(value).items() if figure is not None)
        case str() if name == "reason":
            return localised(value)
        case datetime():
            return local_time(value)
        case list():
            return shlex.join(value)
        case dict():
            return " ".join(f"{key}={shlex.quote(str(item))}" for key, item in value.items())
    return str(value)
