"""The subcommands that change jobs."""

import shlex
from collections.abc import Awaitable, Callable
from typing import Any, cast

import click

from jobtrail.cli import options
from jobtrail.client import Outcome, Pool
from jobtrail.client.keywords import EditOptions, Jobs, change_of, required, selector_of
from jobtrail.events.ids import Position
from jobtrail.rendering.text import plural
from jobtrail.terminal import output
from jobtrail.terminal.connection import with_pool


def _words(context: click.Context, parameter: click.Parameter, text: str | None) -> list[str] | None:
    try:
        return None if text is None else shlex.split(text)
    except ValueError:
        raise click.BadParameter("a quote is not closed, or a backslash is last.") from None


_changes_jobs = options.stacked(options.selector, options.changes, options.spool)
_changes_what_runs = options.stacked(
    click.option(
        "--command", "argv", metavar="TEXT", callback=_words, help="A new program and arguments, quoted as in a shell."
    ),
    click.option("--cwd", type=click.Path(readable=False), metavar="FOLDER", help="A new folder to run in."),
)
_FILTERS_NOTE = "Filters reach only your own jobs, unless --user or --all-users is given."


@click.command(epilog=_FILTERS_NOTE)
@_changes_jobs
@click.option("--no-stop", is_flag=True, help="Let a running attempt finish.")
@click.option("--as-user", is_flag=True, help="For admins: place a hold that the owner may release.")
def hold(no_stop: bool, **given: Any) -> None:
    """Keep jobs from running, and stop those that run."""
    _change(Pool.hold, "held", stop=not no_stop, **given)


@click.command(epilog=_FILTERS_NOTE)
@_changes_jobs
def release(**given: Any) -> None:
    """Let held jobs run again."""
    _change(Pool.release, "released", **given)


@click.command(epilog=_FILTERS_NOTE)
@_changes_jobs
def remove(**given: Any) -> None:
    """End jobs for good."""
    _change(Pool.remove, "removed", **given)


@click.command(epilog=_FILTERS_NOTE)
@_changes_jobs
@click.option("--ended", is_flag=True, help="Also run those that have ended again, under the same ids.")
def requeue(**given: Any) -> None:
    """Stop running jobs and queue them again."""
    _change(Pool.requeue, "requeued", **given)


@click.command(epilog=_FILTERS_NOTE)
@_changes_jobs
@click.option("--throttle", type=int, metavar="N", help="Run at most N of each submission at once. 0 is any number.")
@_changes_what_runs
@options.spec
def edit(**given: Any) -> None:
    """Change what waiting jobs run, or ask for.

    An amount of 0 drops a request, and empty text a setting. A running job takes a new name, attributes, notices
    and requeueing and, from an admin, a new time limit.
    """
    _change(Pool.edit, "edited", **given)


@click.command(epilog=_FILTERS_NOTE)
@_changes_jobs
@click.option("--cause", metavar="POSITION", help="The jobs that the command at this position removed.")
@click.option("--hold", is_flag=True, help="Start out held.")
@click.option("--reread", is_flag=True, help="Take the script as its file is now, and not as it was stored.")
@_changes_what_runs
@options.spec
def resubmit(cause: str | None, **given: Any) -> None:
    """Queue failed or removed jobs again.

    Prints the number of the new submission, whose jobs have the same indices as the old. With --state completed,
    completed jobs run again. A DAG goes on under its own number, with every step that has not succeeded.
    """
    _change(Pool.resubmit, "resubmitted", cause=None if cause is None else Position.parse(cause), **given)


def _change(
    method: Callable[..., Awaitable[Outcome]], done: str, /, jobs: Jobs, as_json: bool, spool: bool, **given: Any
) -> None:
    # Bad usage is reported as such even where there is no pool.
    wanted = cast(EditOptions, {name: given[name] for name in given.keys() & EditOptions.__optional_keys__})
    selector = selector_of(jobs, wanted, EditOptions)
    change_of(wanted, may_be_empty=method is not Pool.edit or given["throttle"] is not None)
    if not given.get("cause"):
        required(selector)

    if spool and given["dry_run"]:
        raise click.UsageError("--dry-run does not go with --spool.")

    outcome = with_pool(lambda link: method(Pool(link.spooling(spool)), jobs, **given))
    if as_json:
        output.json_outcome(outcome)
    elif spool:
        output.note(outcome.notes[0])
    elif method is Pool.resubmit and not given["dry_run"]:  # stdout is for the number, as it is with submit
        output.say(*map(str, outcome.submissions))
        for line in (*_summary(outcome, done, is_dry_run=False), *outcome.notes):
            output.note(line)
    else:
        report(outcome, done, is_dry_run=given["dry_run"])


def report(outcome: Outcome, done: str, *, is_dry_run: bool) -> None:
    output.say(*_summary(outcome, done, is_dry_run=is_dry_run))
    for line in outcome.notes:
        output.note(line)


def _summary(outcome: Outcome, done: str, *, is_dry_run: bool) -> list[str]:
    lead = f"Would have {done}" if is_dry_run else done.capitalize()
    lines = [f"{lead} {plural(outcome.changed)}" + (f": {outcome.jobs}" if outcome.jobs else ".")]
    return lines + [f"Skipped {plural(skip.count)} ({skip.reason}): {skip.jobs}" for skip in outcome.skipped]
