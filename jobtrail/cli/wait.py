"""`jobtrail wait`."""

import sys
from typing import Unpack

import click

from jobtrail.cli import options
from jobtrail.client import Pool, Tally
from jobtrail.client.keywords import Filters, Jobs, required, selector_of
from jobtrail.client.link import Link
from jobtrail.rendering.text import plural
from jobtrail.terminal import output
from jobtrail.terminal.connection import with_pool
from jobtrail.terminal.exit_codes import FAILED, TIMED_OUT
from jobtrail.terminal.progress import progress_bar
from jobtrail.units import parse_duration_s


@click.command()
@options.selector
@click.option("--timeout", metavar="DURATION", help="Give up after this long, like 30s.")
@options.as_json
def wait(jobs: Jobs, timeout: str | None, as_json: bool, **filters: Unpack[Filters]) -> None:
    """Wait until jobs have ended.

    Exits with 0 if all completed; 1 if any failed, was removed or is held by the system; 124 on timeout. A whole DAG
    counts as it has succeeded or failed. Staged outputs that have not come back are fetched, or else it exits with 1.
    """
    required(selector_of(jobs, filters))
    timeout_s = None if timeout is None else parse_duration_s(timeout)
    try:
        tally = with_pool(lambda link: watch(link, jobs, filters, timeout_s))
    except TimeoutError as error:
        output.note(f"timed out after {timeout}: {str(error) or 'the pool is not answering'}")
        sys.exit(TIMED_OUT)
    if as_json:
        output.json_lines([tally])
    elif tally.ok and output.terminal_width():
        output.say(f"It has succeeded: {_counts(tally)}." if tally.excused else f"{plural(tally.jobs)} completed.")
    sys.exit(0 if tally.ok and not tally.unfetched else FAILED)


async def watch(link: Link, jobs: Jobs, filters: Filters, timeout_s: int | None = None) -> Tally:
    """Wait with a progress bar, then say on stderr what did not complete."""
    pool = Pool(link)
    with progress_bar() as draw:
        progress = (lambda now: draw(now.settled, now.jobs, _counts(now))) if sys.stderr.isatty() else None
        tally = await pool.wait(jobs, timeout=timeout_s, progress=progress, **filters)
    if tally.unfetched:
        (job_id, cause), *others = tally.unfetched.items()
        more = f" and of {len(others):,} more" if others else ""
        output.note(f"the outputs of job {job_id}{more} stay in the file store: {cause}")
    if tally.ok:
        return tally
    if tally.jobs > 1:
        output.note(f"of {plural(tally.jobs)}: {_counts(tally)}")
        for reason, count in list(tally.failures.items())[:5]:
            output.note(f"{plural(count)}: {reason}")
        if "failed" in tally.states and output.terminal_width():
            failed = filters.copy()
            failed["state"] = "failed"
            output.note(f"`jobtrail queue {selector_of(jobs, failed)}` lists those that failed")
    if tally.jobs == 1 or "removed" in tally.states:
        incomplete = filters.copy()
        incomplete["state"] = "removed" if tally.jobs > 1 else list(tally.states)
        async for job in pool.stream_queue(jobs, **incomplete):
            output.note((await pool.why(job.id)).summary)
            break
    if tally.since_succeeded:
        output.note(_since_succeeded(tally))
    return tally


def _since_succeeded(tally: Tally) -> str:
    incomplete = tally.states.get("failed", 0) + tally.states.get("removed", 0)
    if incomplete == 1:
        return "the job that did not complete was resubmitted, and has since succeeded"
    some = "all" if tally.since_succeeded == incomplete else f"{tally.since_succeeded:,} of the"
    return f"{some} {incomplete:,} that did not complete were resubmitted, and have since succeeded"


def _counts(tally: Tally) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in tally.states.items())
