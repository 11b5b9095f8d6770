"""`jobtrail verify`."""

import asyncio
import sys
from typing import TYPE_CHECKING

import click

from jobtrail.cli import options
from jobtrail.cli.backup import own_home
from jobtrail.events.errors import LogDamaged, Unreachable
from jobtrail.rendering.text import plural
from jobtrail.terminal import output
from jobtrail.terminal.exit_codes import FAILED
from jobtrail.terminal.progress import progress_bar

if TYPE_CHECKING:
    from jobtrail.services.admin.verify.checks import Report
    from jobtrail.services.admin.verify.external_record import ExternalRecord
    from jobtrail.services.admin.verify.findings import Finding

_RESTORE = (
    "Restore an earlier backup, or one from `jobtrail backup --salvage FILE`: "
    "stop the pool, move the bus's `store` away as evidence, and run `jobtrail restore FILE`."
)
_WAYS_OUT = {
    "chain": _RESTORE,
    "head": f"Check that the head was noted from this pool. If so: {_RESTORE[0].lower()}{_RESTORE[1:]}",
    "store": _RESTORE,
    "blobs": "Remove these jobs and submit them again, or restore a backup. `backup --salvage` may read more.",
    "archive": "Put the segment back from a copy of the archive, or restore a backup.",
    "checkpoint": "Delete state.checkpoint in the archive. The next `jobtrail archive` makes it anew.",
    "files": "Remove these jobs and submit them again.",
    "lifecycle": "A controller wrote what it must not. Keep the log, and report this as a fault in jobtrail.",
    "views": "Run `jobtrail rebuild`, or stop the pool and delete projector/views.sqlite. The log makes them anew.",
    "snapshot": "Stop the controller (`jobtrail down`), delete controller/state.snapshot in its home, and start it.",
}


@click.command()
@click.option("--head", metavar="HASH", help="A head noted earlier, as SEQUENCE:HASH or the hash alone.")
@options.as_json
def verify(head: str | None, as_json: bool) -> None:
    """Check the log, and the views against it.

    Checks the hash chain, the rules of a job's life, and that jobs' scripts and environments can be read. Compares the
    views and the controller's snapshot with a fresh replay. Run it with the pool's home, or with the folder that
    `deploy` wrote: it fetches the views of projectors that run elsewhere. The pool may be up or down. It exits 1 if
    anything is wrong.

    Keep the head that it prints somewhere else. Only --head can show a change by somebody who can write all the files.
    """
    report, external = _audit(head)
    notes = [*external.warnings, *report.notes]
    found = report.head and f"{report.head.sequence}:{report.head.hash}"
    if as_json:
        facts = {name: getattr(report, name) for name in ("events", "views_at", "projectors", "snapshot_at")}
        findings = [_row(finding) for finding in report.findings]
        facts |= {"known_head_at": external.head.sequence or None, "notes": notes}
        output.json_lines([{"sound": not findings, "head": found, **facts, "findings": findings}])
    else:
        _tell(report, external, head)
        output.say(*(f"Note: {note}." for note in notes))
        if found:
            output.say(f"Head: {found}")
    if report.findings:
        sys.exit(FAILED)


def _audit(head: str | None) -> tuple["Report", "ExternalRecord"]:
    # Late, as `jobtrail --help` imports this module.
    from jobtrail.services.admin.local import lone_bus
    from jobtrail.services.admin.verify import chain, checks
    from jobtrail.services.admin.verify.external_record import ExternalRecord
    from jobtrail.services.admin.verify.findings import Finding
    from jobtrail.services.projector import follower
    from jobtrail.services.runtime import snapshots
    from jobtrail.services.runtime.home import Home

    noted = None if head is None else chain.Head.parse(head)
    home = Home.current()
    if not home.service_profile("projector").exists():
        raise Unreachable(
            f"verify reads the log and the projector's files itself, and {home.path} has no pool; "
            "run it on the pool's machine, as the account that started the pool, with the same JOBTRAIL_HOME"
        )
    external = ExternalRecord.after_checking_blocks(own_home())
    if not external.halts:
        try:
            with lone_bus.reached(home) as logins, progress_bar() as draw:
                files = home.folder("projector") / follower.FILE_NAME, home.path / "controller" / snapshots.FILE_NAME
                reader, blob_reader = (logins.service_profile(service).log for service in ("projector", "controller"))
                external = ExternalRecord.of(home)  # the start of the bus may have added to the record
                audit = checks.verify(reader, *files, noted, draw, known=external.head, blob_reader=blob_reader)
                return asyncio.run(audit), external
        except LogDamaged:
            if not (external := ExternalRecord.of(home)).halts:
                raise
    return checks.Report(findings=[Finding("store", cause) for cause in external.halts]), external


def _row(finding: "Finding") -> dict[str, str | None]:
    return {
        "check": finding.check,
        "position": str(finding.position) if finding.position else None,
        "job": str(finding.job) if finding.job else None,
        "cause": finding.cause,
        "way_out": _WAYS_OUT[finding.check],
    }


def _tell(report: "Report", external: "ExternalRecord", noted: str | None) -> None:
    for finding in report.findings:
        position = f" at {finding.position}" if finding.position else ""
        job = f", job {finding.job}" if finding.job else ""
        output.say(f"Not sound{position}{job}: {finding.cause}.")
    if report.findings:
        output.say(*dict.fromkeys(_WAYS_OUT[finding.check] for finding in report.findings))
        return
    assert report.head
    size = f"{plural(report.events, 'event')} in {plural(report.head.sequence, 'commit')}"
    output.say(f"Sound: the hash chain and the lifecycle hold over {size}.")
    compared: dict[str, int | None] = {f"Views of {name}": sequence for name, sequence in report.projectors.items()}
    if report.views_at is not None or not compared:
        compared = {"Views": report.views_at} | compared
    for name, sequence in (*compared.items(), ("Snapshot", report.snapshot_at)):
        verdict = (
            "not compared, as there is no file from this version of jobtrail"
            if sequence is None
            else f"as a fresh replay gives at commit {sequence}"
        )
        output.say(f"{name}: {verdict}.")
    output.say("Scripts and environments: readable for every job that has not ended.", external.agreement)
    if noted:
        output.say("The noted head is in the log.")
