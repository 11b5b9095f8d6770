"""`jobtrail status`."""

import click

from jobtrail.events.errors import Error
from jobtrail.rendering.text import plural
from jobtrail.terminal.output import json_lines, say, warn


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--strict", is_flag=True, help="Exit 1 on a warning too.")
def status(as_json: bool, strict: bool) -> None:
    """Show the pool's parts and their versions, the log's position, and whatever is wrong.

    Exits 0 if the pool works, 1 if a part is in trouble, and 3 if no pool answers. What the pool still works
    without, such as its standby or one server of three, is a warning.
    """
    # Late, as `jobtrail --help` imports this module.
    from jobtrail.services.admin.local import health
    from jobtrail.services.runtime.home import Home

    found = health.examine(Home.current())
    if as_json:
        json_lines([found])
    else:
        lines = {
            "home": found.home,
            "address": ", ".join(found.servers),
            "nats-server": found.bus_version and f"{found.bus_version}, sync {'on' if found.sync else 'OFF'}",
            "processes": ", ".join(f"{part} {pid}" for part, pid in found.pids.items()),
            "bus": ", ".join(f"{each.address} {each.state.replace('_', ' ')}" for each in found.bus_servers),
            "services": ", ".join(plural(len(each.hosts), each.name) for each in found.services if each.hosts),
            "versions": _versions(found.versions, found.worker_versions),
            "position": found.position,
            "lag": ", ".join(f"{view} {commits}" for view, commits in found.lag.items()),
        }
        say(*(f"{label:12} {value}" for label, value in lines.items() if value not in (None, "")))
    warn(*found.warnings)
    if found.troubles:
        raise Error("; ".join(found.troubles))
    if strict and found.warnings:
        raise Error(f"the pool works, with {plural(len(found.warnings), 'warning')}")


def _versions(parts: dict[str, str], workers: dict[str, int]) -> str:
    """Like `0.2.0: projector on head1, 9 workers; 0.1.0: 1 worker`."""
    by_version: dict[str, list[str]] = {}
    for part, version in parts.items():
        by_version.setdefault(version, []).append(part)
    for version, count in workers.items():
        by_version.setdefault(version, []).append(plural(count, "worker"))
    return "; ".join(f"{version}: {', '.join(names)}" for version, names in by_version.items())
