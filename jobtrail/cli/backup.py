"""`jobtrail backup` and `restore`. They import the services late, as `jobtrail --help` imports this module."""

import asyncio
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from jobtrail.cli import options
from jobtrail.events.errors import Error
from jobtrail.events.profile import find_profile
from jobtrail.events.wording import format_time
from jobtrail.rendering.text import plural
from jobtrail.terminal import output
from jobtrail.terminal.exit_codes import FAILED
from jobtrail.terminal.progress import progress_bar

if TYPE_CHECKING:
    from jobtrail.services.admin.backup.backup_file import Manifest
    from jobtrail.services.admin.verify.blobs import Missing
    from jobtrail.services.runtime.home import Home

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("file", type=_FILE)
@click.option("--since", type=_FILE, metavar="BACKUP", help="Save only what is new since this earlier backup.")
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@click.option("--salvage", is_flag=True, help="From a damaged pool, save what is sound, and say what is missing.")
@click.option(
    "--store",
    "stores",
    multiple=True,
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="With --salvage: a bus's `store`, if it is not in JOBTRAIL_HOME. Repeat it for each server.",
)
@options.as_json
def backup(file: Path, since: Path | None, force: bool, salvage: bool, stores: tuple[Path, ...], as_json: bool) -> None:
    """Save the log, scripts and environments to a file.

    Run it on the pool's machine, or with the folder of `jobtrail deploy` as JOBTRAIL_HOME. The pool goes on meanwhile.
    The file is read back before it gets its name. It holds users' environments, so only you can read it. None is made
    if the log is damaged, or if a job that has not ended would lack its script or environment.
    """
    from jobtrail.services.admin.bus import registry

    if stores and not salvage:
        raise click.UsageError("--store goes with --salvage.")
    if since and (salvage or since.resolve() == file.resolve()):
        raise click.UsageError("--since takes another file than FILE, and does not go with --salvage.")
    home = own_home()
    if not stores:
        registry.load(home)  # to say that there is no pool
    if file.exists() and not file.is_file():
        raise Error(f"{file} is not a plain file; a backup is read back, so it cannot go to a pipe or a device")
    if file.exists() and not force:
        raise Error(f"{file} exists; choose another name, or replace it with --force")
    if salvage:
        _salvage(home, stores, file, as_json)
    else:
        _save(home, file, since, as_json)


def _save(home: "Home", file: Path, since: Path | None, as_json: bool) -> None:
    from jobtrail.services.admin.backup import backup_file, saving
    from jobtrail.services.admin.local import lone_bus
    from jobtrail.services.admin.store import damage
    from jobtrail.services.admin.verify.external_record import ExternalRecord

    earlier = None
    if since:
        with backup_file.reading(since) as reader:
            earlier = reader.manifest
    for store in ExternalRecord.after_checking_blocks(home).stores:
        damage.check_not_halted(store)
    with lone_bus.reached(home) as logins, progress_bar() as draw:
        external = ExternalRecord.of(home)  # the start of the bus may have added to the record
        login = logins.service_profile("controller").log
        saved = asyncio.run(saving.save(login, external.head, file.resolve(), draw, earlier))
    _tell(f"Saved and verified {file}", saved.manifest, saved.missing, as_json, [external.agreement])
    output.warn(*external.warnings)


def _salvage(home: "Home", stores: Sequence[Path], file: Path, as_json: bool) -> None:
    from jobtrail.services.admin.backup.salvage import salvage
    from jobtrail.services.admin.verify.external_record import ExternalRecord

    external = ExternalRecord.of(home)
    with progress_bar() as draw:
        found = salvage(stores or external.stores, external.head, file.resolve(), draw)
    kept, lost = found.saved.manifest.head.sequence, found.lost_submissions
    if found.known_commits > kept:
        remarks = [f"Missing: commits {kept + 1} to {found.known_commits}, and any later one that left no trace."]
    else:
        remarks = ["No commit is known to be missing."]
    if lost:
        remarks.append(
            f"With them go any submissions numbered {lost[0]} to {lost[-1]}. Their owners must send them again."
        )
    remarks.append("To go on, stop the pool, move the bus's `store` away, and run `jobtrail restore` on this file.")
    facts = {"missing_commits": found.known_commits - kept}
    _tell(f"Salvaged into {file}", found.saved.manifest, found.saved.missing, as_json, remarks, facts)


@click.command()
@click.argument("files", nargs=-1, required=True, type=_FILE, metavar="FILE [INCREMENTAL]...")
@click.option(
    "--dry-run", is_flag=True, help="Only check the file. Exits 1 if a job in it lacks a script or environment."
)
@options.as_json
def restore(files: tuple[Path, ...], dry_run: bool, as_json: bool) -> None:
    """Put a backup into an empty pool.

    The pool of JOBTRAIL_HOME must be new, or never have had a job. Jobs that were running go back to the queue, and
    new ids skip a million, so that none which was given out after the backup is used again.
    """
    from jobtrail.services.admin.backup import backup_file, restoring
    from jobtrail.services.admin.bus import registry

    with backup_file.reading_series(files) as reader, progress_bar() as draw:
        file = reader.path
        restoration = restoring.Restoration(reader, draw)
        if dry_run:
            verdict = "is not whole, but can be restored" if restoration.missing.jobs else "is sound"
            _tell(f"{file} {verdict}", reader.manifest, restoration.missing, as_json)
            sys.exit(FAILED if restoration.missing.jobs else 0)
        if registry.is_deployed(home := own_home()):
            asyncio.run(restoration.into_deployed(home))
            step = "Delete the folders `controller` and `projector` in the services' homes, then start the services."
        else:
            step = "The pool is up." if restoration.into_local(home) else "Start the pool with `jobtrail up --detach`."
    _tell(f"Restored {file}", reader.manifest, restoration.missing, as_json)
    if not as_json:
        output.say(f"New submissions are numbered from {restoration.state.queue.next_id}.", step)
        logins = registry.load(home).passwords.keys() | restoration.state.logins.digests.keys()
        if restoration.state.logins.digests:
            output.say("Profiles work as they did at the backup, so revoke again whoever was revoked after it.")
        if any(name not in logins and not user.revoked for name, user in restoration.state.users.items()):
            output.say("`jobtrail user add NAME --out FILE` gives a profile to a user who has none for this pool.")


def own_home() -> "Home":
    """The home of the pool on whose files a tool is to work. Raises Error if the profile names another pool."""
    from jobtrail.services.admin.bus import registry
    from jobtrail.services.runtime.home import Home

    home = Home.current()
    if os.environ.get("JOBTRAIL_PROFILE") and not registry.serves(home, find_profile()):
        raise Error(
            f"this works on the pool in JOBTRAIL_HOME ({home.path}), and JOBTRAIL_PROFILE names another; unset it"
        )
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # so that the scratch files go
    return home


def _tell(
    verdict: str,
    manifest: "Manifest",
    missing: "Missing",
    as_json: bool,
    remarks: Sequence[str] = (),
    facts: Mapping[str, int] | None = None,
) -> None:
    """Prints what a backup holds and lacks. The `remarks` are for people, and the `facts` for the JSON object."""
    head, blobs = manifest.head, len(manifest.blobs)
    if as_json:
        row = {"head": f"{head.sequence}:{head.hash}", "commits": head.sequence, "blobs": blobs}
        lacking = {
            "jobs_missing_blobs": list(map(str, missing.jobs)),
            "blobs_missing_for_resubmit": missing.for_resubmit,
        }
        output.json_lines([{**row, **lacking, **(facts or {})}])
        return
    size = plural(head.sequence - manifest.base.sequence, "new commit" if manifest.base.sequence else "commit")
    size += f" up to {format_time(head.time_us)}" if head.sequence else ""
    output.say(f"{verdict}: {size}; scripts and environments: {blobs:,}.")
    if missing.jobs:
        output.say(f"Missing: {missing.cause}. They cannot run, so remove them and submit them again.")
    output.say(*(f"Note: {note}." for note in missing.notes), *remarks, f"Head: {head.sequence}:{head.hash}")
