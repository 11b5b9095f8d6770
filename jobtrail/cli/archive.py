"""`jobtrail archive` and `redact`. They import the services late, as `jobtrail --help` imports this module."""

import asyncio
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from jobtrail.cli import options
from jobtrail.cli.backup import own_home
from jobtrail.cli.change import report
from jobtrail.client import Pool
from jobtrail.client.link import Link
from jobtrail.events.errors import Error
from jobtrail.events.health import ArchiverFailing, ArchiverMissing
from jobtrail.events.ids import abbreviated
from jobtrail.events.profile import find_profile
from jobtrail.events.queries import ArchiveQuery, ArchiveStatus
from jobtrail.rendering.text import plural
from jobtrail.terminal import output
from jobtrail.terminal.connection import with_pool
from jobtrail.terminal.progress import progress_bar
from jobtrail.units import parse_duration_s

if TYPE_CHECKING:
    from jobtrail.services.admin.archiving.archiver import Report

_POLL_S = 0.5


@click.command()
@click.option("--before", metavar="AGE", help="Like 90d. Default: the policy's archive_after.")
@options.as_json
def archive(before: str | None, as_json: bool) -> None:
    """Move old commits from the bus to the archive.

    Every answer stays the same. It also erases the jobs that have been redacted. Run it on the pool's machine, or with
    the folder of `jobtrail deploy` as JOBTRAIL_HOME, while the pool is up. If it is cut short, run it again.
    """
    run = _archive(None if before is None else parse_duration_s(before))
    if as_json:
        output.json_lines([run])
    else:
        size = f"{plural(run.through, 'commit')} in {run.size_bytes:,} bytes"
        output.say(f"Archived {plural(run.commits, 'commit')}. The archive has {size}.")
        output.say(*_of_erasure(run.erased, may_share=bool(run.blobs_in_use)))
        if before is None and not (run.commits or run.erased or run.unerased):
            output.note("with no --before, only the policy's archive_after says what is old")
    _check_all_erased(run)


@click.command()
@click.argument("jobs", nargs=-1, required=True)
@options.changes
def redact(jobs: tuple[str, ...], reason: str, dry_run: bool, as_json: bool) -> None:
    """Erase ended jobs' arguments, script and environment, for good.

    They leave every answer at once. With the pool's own folder as JOBTRAIL_HOME, they have also left its files when
    this returns. Elsewhere, the pool's archiver sees to that soon after. Older backups still hold them.
    """
    outcome = with_pool(lambda link: Pool(link).redact(jobs, reason=reason, dry_run=dry_run))
    if as_json:
        output.json_outcome(outcome)
    else:
        report(outcome, "redacted", is_dry_run=dry_run)
    if dry_run:
        return
    if not _has_own_pool():
        output.note("the pool's files keep a copy until its archiver has run; `jobtrail history` then shows `erased`")
        return
    run = None if _is_deployed() and with_pool(_await_archiver) else _archive(None)
    if run and (run.erased or run.unerased):
        lines = _of_erasure(run.erased, may_share=bool(run.blobs_in_use))
    else:  # the pool's own archiver has done it
        lines = _of_erasure(jobs if outcome.changed else (), may_share=bool(outcome.changed))
        if outcome.changed:
            _await_views()
    for line in lines:
        (output.note if as_json else output.say)(line)
    if run:
        _check_all_erased(run)


def _has_own_pool() -> bool:
    from jobtrail.services.runtime.home import Home

    if sys.platform == "win32" or not Home.current().bus.is_dir():
        return False
    from jobtrail.services.admin.bus import registry

    try:
        return registry.serves(Home.current(), find_profile())
    except (Error, OSError):
        return False


def _is_deployed() -> bool:
    from jobtrail.services.admin.bus import registry

    return registry.is_deployed(own_home())


async def _await_archiver(link: Link) -> bool:
    """Waits until a deployed pool's archiver has erased all that is redacted. False if the pool has no archiver.

    That one is sure to have the archive's folder, which this machine may lack.
    """
    while (await link.ask(ArchiveQuery(), ArchiveStatus)).unerased:
        for problem in (await Pool(link).health()).problems:
            if problem["code"] == ArchiverMissing.__struct_config__.tag:
                return False
            if problem["code"] == ArchiverFailing.__struct_config__.tag:
                raise Error(f"the pool's files still have a copy; {problem['text']}")
        await asyncio.sleep(_POLL_S)
    return True


def _archive(age_s: int | None) -> "Report":
    from jobtrail.services.admin.archiving import archiver
    from jobtrail.services.admin.archiving.logins import ArchiverProfile
    from jobtrail.services.admin.bus import registry

    profile = ArchiverProfile.of(registry.load(own_home()))
    with progress_bar() as draw:
        run = asyncio.run(archiver.run(profile, find_profile().user, age_s, draw))
    if run.erased:
        _await_views()
    return run


def _await_views() -> None:
    """The projectors build theirs anew by themselves after an erasure, and this waits for them."""

    async def rebuild(pool: Pool) -> None:
        erased_by, built_from = (await pool.status()).position, -1
        while built_from < erased_by:  # a request joins a rebuild that is under way, which may be from before
            status = await pool.rebuild(progress=lambda done, total: draw(done, total, "commits read"))
            built_from = status.rebuild.total if status.rebuild else -1

    with progress_bar() as draw:
        with_pool(lambda link: rebuild(Pool(link)))


def _of_erasure(erased: Sequence[int | str], *, may_share: bool) -> list[str]:
    lines = []
    if erased:
        lines += [
            f"Erased from the pool's files: {abbreviated(erased)}.",
            "Backups that were made before now still hold what was erased: make a new full one, and delete them.",
        ]
    if may_share:
        lines.append("A script or an environment that live jobs share stays. Redact those jobs too once they end.")
    return lines


def _check_all_erased(run: "Report") -> None:
    if run.obstacle:
        raise Error(f"{run.obstacle}; the pool's archiver will try again, and so does `jobtrail archive`")
