"""`jobtrail node`."""

import click

from jobtrail.cli import options, users
from jobtrail.client import NodeRow, Pool
from jobtrail.events.spec import CPUS, DISK, MEMORY
from jobtrail.rendering.text import local_time, localised, plural
from jobtrail.terminal import output
from jobtrail.terminal.connection import with_pool

_HEADINGS = "NAME", "STATE", "JOBS", "CPUS", "MEMORY", "CONTROL", "DISK", "OTHER", "UNENFORCED", "VERSION"


@click.group()
def node() -> None:
    """List, drain, resume, remove, enrol and revoke the pool's nodes."""


node.add_command(users.enrol_node)
node.add_command(users.revoke_node)


@node.command("list")
@click.argument("name", required=False)
@options.at
@options.as_json
def list_nodes(name: str | None, at: str | None, as_json: bool) -> None:
    """List nodes, with what is used of what they offer.

    CONTROL is how jobs are held to their memory: by `cgroup`, or by a `watch` on their processes. UNENFORCED is
    what nothing holds them to. VERSION is the worker's. ENDS is when a pilot will leave. REASON says why a node is
    lost, drained, quarantined or closed to a user.
    """
    nodes = with_pool(lambda link: Pool(link).nodes(name), at)
    if as_json:
        output.json_lines(nodes)
    elif nodes:
        _tabulate(nodes)
    elif output.terminal_width():
        output.say("The pool has no nodes. `jobtrail worker --name NAME` adds one.")


@node.command()
@click.argument("hosts", nargs=-1, required=True)
@click.option("--force", is_flag=True, help="Send their running jobs back to the queue.")
@options.changes
def drain(hosts: tuple[str, ...], force: bool, reason: str, dry_run: bool, as_json: bool) -> None:
    """Start no more jobs on nodes, like n1 or 'n[1-8]'."""
    outcome = with_pool(lambda link: Pool(link).drain(hosts, force=force, reason=reason, dry_run=dry_run))
    output.outcome(outcome, "drained", plural(outcome.changed, "node"), dry_run=dry_run, as_json=as_json)


@node.command()
@click.argument("hosts", nargs=-1, required=True)
@options.changes
def resume(hosts: tuple[str, ...], reason: str, dry_run: bool, as_json: bool) -> None:
    """Let drained or quarantined nodes take jobs again."""
    outcome = with_pool(lambda link: Pool(link).resume(hosts, reason=reason, dry_run=dry_run))
    output.outcome(outcome, "resumed", plural(outcome.changed, "node"), dry_run=dry_run, as_json=as_json)


@node.command()
@click.argument("hosts", nargs=-1, required=True)
@click.option("--force", is_flag=True, help="Send their running jobs back to the queue.")
@options.changes
def remove(hosts: tuple[str, ...], force: bool, reason: str, dry_run: bool, as_json: bool) -> None:
    """Take nodes out of the pool for good, once their jobs have ended. Their history stays."""
    outcome = with_pool(lambda link: Pool(link).remove_nodes(hosts, force=force, reason=reason, dry_run=dry_run))
    output.outcome(outcome, "removed", plural(outcome.changed, "node"), dry_run=dry_run, as_json=as_json)


def _tabulate(nodes: list[NodeRow]) -> None:
    if any(row.ends for row in nodes):
        table = output.Table(*_HEADINGS, "ENDS", "REASON")
        table.add((*_cells(row), local_time(row.ends), localised(row.reason)) for row in nodes)
    else:
        output.Table(*_HEADINGS, "REASON").add((*_cells(row), localised(row.reason)) for row in nodes)


def _cells(row: NodeRow) -> tuple[str, ...]:
    def gib(name: str) -> str:
        used, total = (round(amounts.get(name, 0) / 1024, 1) for amounts in (row.used, row.resources))
        return f"{used:g}/{total:g}G" if name in row.resources else ""

    others = {name: total for name, total in row.resources.items() if name not in (CPUS, MEMORY, DISK)}
    other = " ".join(f"{name}={row.used.get(name, 0)}/{total}" for name, total in others.items())
    return (
        row.name,
        row.state,
        str(row.jobs),
        f"{row.cpus_used}/{row.cpus}",
        gib(MEMORY),
        row.memory_control,
        gib(DISK),
        other,
        ",".join(name for name, control in row.controls.items() if control == "none"),
        row.version,
    )
