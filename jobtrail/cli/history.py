"""`jobtrail history`."""

import shlex
from collections.abc import Iterator
from datetime import datetime
from typing import Any, Unpack

import click

from jobtrail import hosts
from jobtrail.cli import options, spreadsheet
from jobtrail.client import HistoryRow, row_builders
from jobtrail.client.keywords import HistoryFilters, Jobs, history_query
from jobtrail.client.link import Link
from jobtrail.events.ids import SECOND_US, system_actor
from jobtrail.events.queries import HistoryPage
from jobtrail.events.wording import format_duration
from jobtrail.rendering.settings import new_values
from jobtrail.rendering.text import local_time
from jobtrail.terminal import output
from jobtrail.terminal.connection import with_pool
from jobtrail.units import format_signal

_ANY_SYSTEM_ACTOR = system_actor("")


def _types(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
    from jobtrail.events.catalog import EVENT_TYPES

    return [kind for kind in EVENT_TYPES if kind.startswith(typed)]


@click.command()
@options.selector
@options.repeatable("--type", metavar="TYPE", shell_complete=_types, help="Only such events, like held or command.")
@click.option("--actor", metavar="NAME", help="Only what this user, node:NAME or rule:NAME did.")
@click.option("--cause", metavar="POSITION", help="Only what the command or event at this position led to.")
@click.option("--refused", is_flag=True, help="Refused commands too.")
@options.interval
@click.option("-f", "--follow", is_flag=True, help="Go on printing events as they happen.")
@options.fold
@options.as_json
@options.as_csv
def history(
    jobs: Jobs, follow: bool, fold: bool | None, as_json: bool, as_csv: bool, **filters: Unpack[HistoryFilters]
) -> None:
    """List what happened, who did it and why, oldest first."""
    options.check_one_format(as_json, as_csv)
    query = history_query(jobs, filters)
    on_terminal = bool(output.terminal_width())
    table = output.Table("POSITION", "TIME", "JOB", "EVENT", "ACTOR", "DETAILS")
    sheet = spreadsheet.Sheet(HistoryRow)

    async def work(link: Link) -> None:
        async for page in link.history(query, follow=follow):
            if as_json:
                output.json_lines(row_builders.history_rows(page))
            elif as_csv:
                sheet.add(row_builders.history_rows(page))
            else:
                table.add(_lines(page, on_terminal if fold is None else fold))

    with_pool(work)
    if table.empty and on_terminal and not (as_json or as_csv):
        output.say("There are no such events.")


def _lines(page: HistoryPage, fold: bool) -> Iterator[tuple[str, ...]]:
    for entry in page.entries:
        event = row_builders.folded_history_row(entry)
        time, details = local_time(event.time), _details(event)
        for ids in [event.job or ""] if fold or not entry.jobs else row_builders.job_ids(entry.jobs):
            yield event.position, time, ids, event.type, event.actor, details


def _details(event: HistoryRow) -> str:
    parts = [event.reason] if event.reason else []
    if event.type.startswith("reservation_"):
        parts.insert(0, _reservation(event.details))
    if event.type == "signalled":
        whom = f" to step {event.details['to_step']}" if "to_step" in event.details else ""
        parts.insert(0, f"signal {format_signal(event.details['signal'])}{whom}")
    if event.type == "edited":
        parts.insert(0, new_values(event.details))
    if event.type == "exec":
        argv = event.details.get("argv")
        parts.insert(0, f"ran {shlex.join(argv)}" if argv else f"read its {event.details['reads']}")
    if event.type == "share_ended":
        parts.insert(0, ": ".join(filter(None, map(event.details.get, ("ending", "error")))))
    if event.attempt:
        parts.append(f"attempt {event.attempt} on {hosts.shown(event.details.get('nodes') or [event.node or ''])}")
    elif event.node:
        parts.append(event.node)
    elif event.type == "claimed":
        parts.append(f"room is kept on {hosts.shown(event.details['nodes'])}")
    if (charge := event.details.get("charge")) is not None:
        parts.append(f"charged as {charge:,.4g} CPUs")
    for name, lead in (("estimate_s", "expected to run for"), ("grace_s", "with a grace of")):
        if event.details.get(name):
            parts.append(f"{lead} {format_duration(event.details[name])}")
    parts += (f"{name} {event.details[name]}" for name in ("user", "pid", "phase", "spool") if name in event.details)
    if step_us := event.details.get("step_us"):
        parts.append(f"{'forward' if step_us > 0 else 'back'} by {format_duration(abs(step_us) // SECOND_US)}")
    if kinds := event.details.get("kinds") or (event.type == "held" and [event.details["kind"]]):
        parts.append(f"{' and '.join(kinds)} hold")
    if replaced := event.details.get("resubmits"):
        parts.append(f"in place of {replaced}")
    if evidence := event.details.get("evidence"):
        parts.append(f"next probe at {local_time(datetime.fromisoformat(event.details['until']))}")
        parts.append(f"evidence: {', '.join(map(_evidence, evidence))}")
    if fields := event.details.get("fields"):
        parts.append(f"changed {', '.join(fields)}")
    # A command may set a system actor off, but that actor decides.
    if event.command and not event.actor.startswith(_ANY_SYSTEM_ACTOR):
        origin = f" from {event.host}" if event.host else ""
        parts.append(f"by `{event.command}`{origin}" + (f" (cause {event.cause})" if event.cause else ""))
    elif event.type == "removed" and event.cause:  # which `resubmit --cause` takes
        parts.append(f"cause {event.cause}")
    return "; ".join(parts)


def _evidence(evidence: dict[str, Any]) -> str:
    later_outcome = ", then succeeded elsewhere" if evidence["succeeded_elsewhere"] else ""
    return f"{evidence['attempt']} ({evidence['error']}{later_outcome})"


def _reservation(details: dict[str, Any]) -> str:
    start, end = (details[name] and local_time(datetime.fromisoformat(details[name])) for name in ("start", "end"))
    text = f"{details['reservation']} on {details['hosts'] or 'any host'} from {start}"
    if end:
        text += f" to {end}"
    if overridden := ", ".join(name.removesuffix("_us") for name in details["override"]):
        text += f" (overridden: {overridden})"
    return text
