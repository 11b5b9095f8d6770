"""`jobtrail reservation`."""

from collections.abc import Awaitable, Callable
from typing import Any, Unpack

import click

from jobtrail.cli import options
from jobtrail.client import Outcome, Pool, ReservationRow
from jobtrail.client.link import Link
from jobtrail.client.reserving import ReservationOptions, creation, modification
from jobtrail.hosts import folded
from jobtrail.rendering.settings import admitted, overrides
from jobtrail.rendering.text import local_time, plural
from jobtrail.terminal import output
from jobtrail.terminal.connection import with_pool
from jobtrail.units import format_size

_HEADINGS = "STATE", "START", "END", "TASKS", "ADMITS", "ASKED -> OVERRIDE"

_terms = options.stacked(
    options.repeatable("--hosts", metavar="HOSTS", help="Like n1,n5 or 'n[1-64]'. Default: any."),
    options.repeatable("--users", metavar="NAMES", help="Who may run there. With nobody, it is maintenance."),
    options.repeatable("--groups", metavar="NAMES", help="The groups whose jobs may run there."),
    click.option("--start", metavar="WHEN", help="Like 2025-03-01T14:30, 22:00 or +2h. Default: now."),
    click.option("--end", metavar="WHEN", help="Likewise. Default: none."),
    click.option("--duration", metavar="DURATION", help="Instead of --end, like 90m, 2d or unlimited."),
    click.option("--tasks", type=int, metavar="N", help="Default: one on each host."),
    click.option("--cpus-per-task", type=int, metavar="N", help="With no size of any kind, a task is a whole node."),
    click.option("--memory-per-task", metavar="SIZE", help="Like 512M or 2G."),
    click.option("--gpus-per-task", type=int, metavar="N", help="GPUs in each task."),
    options.repeatable(
        "--flags", metavar="FLAGS", help="What it may overlap: ignore_reservations, ignore_jobs, ignore_state."
    ),
    click.option("--force", is_flag=True, help="All the flags."),
    options.changes,
)


@click.group()
def reservation() -> None:
    """Keep nodes for some users, or for maintenance.

    Standing reservations are rules in the pool's policy, and their instances are NAME.1, NAME.2 and so on.
    """


@reservation.command("list")
@click.argument("name", required=False)
@click.option("--by-node", is_flag=True, help="A row for each node of each reservation.")
@click.option("--all", is_flag=True, help="Deleted instances too.")
@options.at
@options.as_json
def list_reservations(name: str | None, by_node: bool, all: bool, at: str | None, as_json: bool) -> None:
    """List reservations, with what was asked beside what was overridden."""
    rows = with_pool(lambda link: Pool(link).reservations(name, all=all), at)
    if not (rows or as_json) and output.terminal_width():
        output.say("There are no such reservations." if name else "There are no reservations.")
    if not by_node:
        (output.json_lines if as_json else _tabulate)(rows)
        return
    places = sorted(((node, row) for row in rows for node in row.hosts), key=lambda place: place[0])
    if as_json:
        output.json_lines(
            {"node": node, **row, "hosts": [node], "places": {node: row.places[node]}, "tasks": row.places[node]}
            for node, row in places
        )
    else:
        output.Table("NODE", "ID", *_HEADINGS).add(
            (node, row.id, *_cells(row, _tasks(row, row.places[node]))) for node, row in places
        )


@reservation.command()
@click.argument("name")
@_terms
def create(name: str, as_json: bool, **terms: Unpack[ReservationOptions]) -> None:
    """Make a one-off reservation.

    \b
    jobtrail reservation create course --hosts 'n[1-4]' --users ana,ben --start 09:00 --duration 3h
    jobtrail reservation create repairs --start 2030-03-01T08:00 --end 2030-03-01T18:00
    """
    command = creation(name, terms)
    _change(lambda link: link.send(command), "created", name, command.dry_run, as_json)


@reservation.command()
@click.argument("id")
@_terms
def modify(id: str, as_json: bool, **terms: Unpack[ReservationOptions]) -> None:
    """Override some terms of a reservation, or of one instance.

    The override lasts until `reset`, or until the reservation ends. Fewer hosts shrink the tasks to fit, and a new
    start alone keeps the duration.
    """
    command = modification(id, terms)
    _change(lambda link: link.send(command), "modified", id, command.dry_run, as_json)


@reservation.command()
@click.argument("id")
@options.changes
def reset(id: str, as_json: bool, **how: Any) -> None:
    """Drop the override of a reservation, or of all a rule's instances."""
    _change(lambda link: Pool(link).reset_reservation(id, **how), "reset", id, how["dry_run"], as_json)


@reservation.command()
@click.argument("id")
@options.changes
def delete(id: str, as_json: bool, **how: Any) -> None:
    """End a one-off reservation, or one instance of a rule."""
    _change(lambda link: Pool(link).delete_reservation(id, **how), "deleted", id, how["dry_run"], as_json)


def _change(send: Callable[[Link], Awaitable[Outcome]], done: str, name: str, dry_run: bool, as_json: bool) -> None:
    async def work(link: Link) -> None:
        outcome = await send(link)
        output.outcome(outcome, done, name, dry_run=dry_run, as_json=as_json)
        if outcome.changed and not (dry_run or as_json):
            _tabulate([row for row in await Pool(link).reservations() if name in (row.id, row.rule)])

    with_pool(work)


def _tabulate(rows: list[ReservationRow]) -> None:
    output.Table("ID", "HOSTS", *_HEADINGS).add(
        (row.id, folded(row.hosts), *_cells(row, _tasks(row, row.tasks) + _missing(row))) for row in rows
    )


def _cells(row: ReservationRow, tasks: str) -> tuple[str, ...]:
    return row.state, local_time(row.start), local_time(row.end), tasks, admitted(row), overrides(row)


def _tasks(row: ReservationRow, count: int) -> str:
    sizes = (
        row.cpus_per_task and plural(row.cpus_per_task, "CPU"),
        row.memory_per_task_mib and format_size(row.memory_per_task_mib),
        row.gpus_per_task and plural(row.gpus_per_task, "GPU"),
    )
    size = ", ".join(size for size in sizes if size)
    return f"{count:,} x {size}" if size else plural(count, "node")


def _missing(row: ReservationRow) -> str:
    return f" (+{row.missing:,} with no place)" if row.missing else ""
