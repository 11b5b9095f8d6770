"""`jobtrail verify`."""

import asyncio
import sys
from typing import TYPE_CHECKING

import click

from jobtrail.cli import FAILED, options, output
from jobtrail.cli.backup import own_home
from jobtrail.cli.session import progress_bar
from jobtrail.events.errors import Unreachable

if TYPE_CHECKING:
    from jobtrail.services.audit.findings import Finding
    from jobtrail.services.audit.verify import Report

_RESTORE = "Keep a copy of the pool's folder as evidence, and bring a backup back with `jobtrail restore FILE`."
_WAYS_OUT = {
    "chain": _RESTORE,
    "head": f"Check that the head was noted from this pool. If so: {_RESTORE[0].lower()}{_RESTORE[1:]}",
    "lifecycle": "A controller wrote what it must not. Keep the log, and report this as a fault in jobtrail.",
    "views": "Run `jobtrail rebuild`, or stop the pool and delete projector/views.sqlite. The log makes them anew.",
    "snapshot": "Stop the controller (`jobtrail down`), delete controller/state.snapshot in its home, and start it.",
}


@click.command()
@click.option("--head", metavar="HASH", help="A head noted earlier, as SEQUENCE:HASH or the hash alone.")
@options.as_json
def verify(head: str | None, as_json: bool) -> None:
    """Check the log, and the views against it.

    Checks the hash chain and the rules of a job's life, and compares the views and the controller's snapshot with a
    fresh replay. Run it where the projector's files are. The pool may be up or down. It exits 1 if anything is wrong.

    Keep the head that it prints somewhere else. Only --head can show that the last commits were altered or cut off.
    """
    report = _audit(head)
    found = report.head and f"{report.head.sequence}:{report.head.hash}"
    if as_json:
        facts = {name: getattr(report, name) for name in ("events", "views_at", "snapshot_at")}
        findings = [_row(finding) for finding in report.findings]
        output.json_lines([{"sound": not findings, "head": found, **facts, "findings": findings}])
    else:
        _tell(report, head)
        if found:
            output.say(f"Head: {found}")
    if report.findings:
        sys.exit(FAILED)


def _audit(head: str | None) -> "Report":
    # Late, as `jobtrail --help` imports this module.
    from jobtrail.services.audit import chain, verify
    from jobtrail.services.controller import snapshots
    from jobtrail.services.local import lone_bus
    from jobtrail.services.local.home import Home
    from jobtrail.services.projector import follower

    noted = None if head is None else chain.Head.parse(head)
    home = Home.current()
    if not home.service_profile("projector").exists():
        raise Unreachable(
            f"verify reads the log and the projector's files itself, and {home.path} has no pool; "
            "run it on the pool's machine, as the account that started the pool, with the same JOBTRAIL_HOME"
        )
    with lone_bus.reached(own_home()) as logins, progress_bar() as draw:
        files = home.folder("projector") / follower.FILE_NAME, home.path / "controller" / snapshots.FILE_NAME
        return asyncio.run(verify.verify(logins.service_profile("projector").log, *files, noted, draw))


def _row(finding: "Finding") -> dict[str, str | None]:
    return {
        "check": finding.check,
        "position": str(finding.position) if finding.position else None,
        "job": str(finding.job) if finding.job else None,
        "cause": finding.cause,
        "way_out": _WAYS_OUT[finding.check],
    }


def _tell(report: "Report", noted: str | None) -> None:
    for finding in report.findings:
        place = (f" at {finding.position}" if finding.position else "") + (
            f", job {finding.job}" if finding.job else ""
        )
        output.say(f"Not sound{place}: {finding.cause}.")
    if report.findings:
        output.say(*dict.fromkeys(_WAYS_OUT[finding.check] for finding in report.findings))
        return
    assert report.head
    size = f"{output.plural(report.events, 'event')} in {output.plural(report.head.sequence, 'commit')}"
    output.say(f"Sound: the hash chain and the lifecycle hold over {size}.")
    for name, sequence in (("Views", report.views_at), ("Snapshot", report.snapshot_at)):
        verdict = (
            "not compared, as there is no file from this version of jobtrail"
            if sequence is None
            else f"as a fresh replay gives at commit {sequence}"
        )
        output.say(f"{name}: {verdict}.")
    if noted:
        output.say("The noted head is in the log.")
