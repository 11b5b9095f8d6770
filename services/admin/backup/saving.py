"""Makes a backup of a pool that may be running. Whatever was acknowledged before it began is in it."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec import Struct

from jobtrail.events.commit import Chain, Entry, Tip
from jobtrail.events.errors import Error, LogDamaged
from jobtrail.events.profile import Profile
from jobtrail.events.transport.bus import connected
from jobtrail.events.transport.log import Log
from jobtrail.services.admin.backup import archive
from jobtrail.services.admin.bus.streams import check_has_blobs, check_has_log
from jobtrail.services.admin.store.damage import WAY_OUT
from jobtrail.services.admin.verify import blobs
from jobtrail.services.admin.verify.external_record import lacks_head
from jobtrail.services.runtime.replica import Replica

PATIENCE_S = 15

Progress = Callable[[int, int, str], None]


class Saved(Struct, frozen=True):
    """What a backup holds, and the blobs that it lacks."""

    manifest: archive.Manifest
    missing: blobs.Missing


class _CopyingChain(Chain):
    """A chain that writes each commit to the backup, and looks out for the noted one."""

    def __init__(self, writer: archive.Writer, noted: Tip) -> None:
        super().__init__()
        self._copy, self._noted = writer.add_commit, noted
        self.has_noted = not noted.sequence

    def extend(self, sequence: int, stored: bytes) -> list[Entry]:
        entries = super().extend(sequence, stored)
        self._copy(stored)
        self.has_noted |= self.tip.hash == self._noted.hash
        return entries


async def save(profile: Profile, noted: Tip, path: Path, progress: Progress) -> Saved:
    """Saves the pool to a file.

    It writes none unless the log holds the commit `noted`, and every job that has not ended has its blobs.
    """
    async with connected(profile, patience_s=PATIENCE_S) as client:
        await check_has_log(client)
        await check_has_blobs(client)
        with writing(path, progress) as writer:
            replica, head = await _copy_log(Log(client), noted, writer, progress)
            # A blob is stored before the commit that names it, so those that the copied log needs are there by now.
            readable = set()
            async for subject, content in blobs.read_all(client, replica.state.queue):
                writer.add_blob(subject, content)
                readable.add(subject)
            missing = blobs.missing(replica.state.queue, readable)
            if missing.jobs:
                raise Error(
                    f"no backup was made, as {missing.cause}. Remove these jobs and submit them again, or restore "
                    "an earlier backup; `jobtrail backup --salvage FILE` saves all that can be read"
                )
            return Saved(writer.finish(head), missing)


async def _copy_log(log: Log, noted: Tip, writer: archive.Writer, progress: Progress) -> tuple[Replica, Tip]:
    chain, replica = _CopyingChain(writer, noted), Replica()
    tail = await log.tail_within(PATIENCE_S)
    try:
        async for entries in log.read(chain, tail):
            replica.apply(entries)
            progress(chain.tip.sequence, tail, "commits copied")
    except LogDamaged as error:
        raise LogDamaged(f"no backup was made, as {error}. See `jobtrail verify`. {WAY_OUT}") from None
    if not chain.has_noted:
        raise LogDamaged(f"no backup was made, as {lacks_head(noted)}. {WAY_OUT}")
    return replica, chain.tip


@contextmanager
def writing(path: Path, progress: Progress) -> Iterator[archive.Writer]:
    """A writer for a backup at this path.

    The file gets its name only once the block has ended well, and it is on disk and has been read back.
    """
    try:
        with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            draft.touch(0o600)  # environments hold secrets
            with draft.open("wb") as file:
                with closing(archive.Writer(file)) as writer:
                    yield writer
                file.flush()
                os.fsync(file)
            with archive.reading(draft) as reader:
                check(reader, progress)
            draft.replace(path)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None


def check(reader: archive.Reader, progress: Progress, fold: Callable[[list[Entry]], None] = lambda _: None) -> None:
    for tip, _, entries in reader.commits():
        fold(entries)
        progress(tip.sequence, reader.manifest.head.sequence, "commits checked")
    for done, _ in enumerate(reader.blobs(), 1):
        progress(done, len(reader.manifest.blobs), "scripts and environments checked")
