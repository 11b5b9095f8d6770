"""The subcommands that look at jobs, as they are or as they were."""

from collections.abc import AsyncIterator, Iterator
from datetime import datetime
from typing import Unpack

import click

from jobtrail import hosts
from jobtrail.cli import job_details, options
from jobtrail.client import Pool, SummaryRow, row_builders, rows
from jobtrail.client.keywords import Filters, Jobs, queue_query, required, selector_of
from jobtrail.client.link import Link
from jobtrail.client.reading_ahead import job_pages
from jobtrail.events.queries import JobRun, JobsPage, JobsQuery
from jobtrail.events.selector import Selector
from jobtrail.events.spec import JOB_STATES
from jobtrail.events.wording import format_duration
from jobtrail.rendering.text import localised, plural
from jobtrail.terminal import output
from jobtrail.terminal.connection import with_pool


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
        if as_json:
            output.json_lines(summaries)
        else:
            _summarise(summaries)
        empty = not summaries
    else:
        empty = with_pool(lambda link: _list(link, query, fold, as_json), at)
    if empty and not as_json and output.terminal_width():
        ended = f" `jobtrail show {query.selector or 'last'}` lists jobs that have ended." if query.live_only else ""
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
                await job_details.describe(link, job, now, with_unset=long or not output.terminal_width())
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


def _lines(page: JobsPage, now: datetime, fold: bool) -> Iterator[tuple[str, ...]]:
    for run in page.runs:
        spec, jobs = page.specs[run.spec], run.jobs
        # Nearly all of a long queue has neither.
        ran, nodes = (_run_time(run, now), hosts.shown(run.nodes)) if run.node or run.started_us else ("", "")
        rest = str(run.priority), str(run.cpus(spec)), ran, nodes, localised(run.reason) + _resubmission(run)
        if fold or jobs.first == jobs.last:
            yield str(jobs), run.state, run.owner, run.titles(spec), *rest
        elif run.sweep:
            for index in range(jobs.first, jobs.last + 1):
                yield f"{jobs.submission}.{index}", run.state, run.owner, run.title(spec, index), *rest
        else:
            cells = run.state, run.owner, spec.title, *rest
            for job in row_builders.job_ids(jobs):
                yield job, *cells


def _resubmission(run: JobRun) -> str:
    if run.resubmitted_as is None:
        return ""
    return f" ({'since succeeded' if run.has_since_succeeded else 'resubmitted'} in {run.resubmitted_as})"


def _run_time(run: JobRun, now: datetime) -> str:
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
