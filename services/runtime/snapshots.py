"""Snapshots: the pool's state at one commit, saved in a file. They are only a cache.

The controller keeps the latest, which shortens a restart. The projector keeps a series, its checkpoints, from which
it answers about the past. A short-lived process makes both from an earlier snapshot and the log, so no service pauses
for it, and a snapshot is by construction what a replay gives.
"""

import gc
import logging
import os
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Literal

import anyio
import msgspec

from jobtrail.events.errors import LogDamaged
from jobtrail.events.profile import Profile
from jobtrail.events.transport.bus import connected
from jobtrail.events.transport.log import Log
from jobtrail.projections.memory.receipts import Receipts
from jobtrail.services.runtime import archived_state
from jobtrail.services.runtime.replica import Replica

FILE_NAME = "state.snapshot"
CHECKPOINTS_FOLDER = "past"
EVENTS_PER_CHECKPOINT = 12_500

_BYTES_PER_EVENT = 100  # a larger state is saved more rarely, so that checkpoints take less room than the log
_PATIENCE_S = 600

_log = logging.getLogger(__name__)


async def make(kind: Literal["latest", "checkpoints"], profile: Profile, folder: Path) -> None:
    """Brings the snapshots in a service's folder up to the log's end. A failure is only a warning."""
    command = [sys.executable, "-P", "-m", __name__, kind, str(folder)]
    finished = await anyio.run_process(command, input=msgspec.json.encode(profile), check=False)
    if finished.returncode:
        _log.warning("no snapshot was made: %s", finished.stderr.decode(errors="replace")[-500:])


async def wait_for_a_lull(sequence: Callable[[], int], lull_s: float, longest_s: float) -> None:
    """Returns once the log's sequence stands still, or after `longest_s`. A snapshot amid a burst would slow it."""
    with anyio.move_on_after(longest_s):
        seen = None
        while seen != sequence():
            seen = sequence()
            await anyio.sleep(lull_s)


def last_checkpoint(folder: Path) -> int:
    """The sequence of its commit, or 0 if there is none."""
    return max((sequence for sequence, _ in _checkpoints(folder)), default=0)


def delete_checkpoints(folder: Path) -> None:
    for _, file in _checkpoints(folder):
        file.unlink(missing_ok=True)


async def load_checkpoint(log: Log, folder: Path, *, before: int | None = None) -> Replica:
    """The latest sound checkpoint before that commit, or else an empty state. Unsound ones on the way are deleted."""
    for sequence, file in sorted(_checkpoints(folder), reverse=True):
        if before is not None and sequence >= before:
            continue
        replica = await anyio.to_thread.run_sync(Replica.load, file, archived_state.FORMAT)
        try:
            await log.check(replica.chain.tip)
        except LogDamaged:
            replica = Replica()
        if replica.chain.tip.sequence:
            return replica
        file.unlink(missing_ok=True)
    return Replica()


def _checkpoints(folder: Path) -> list[tuple[int, Path]]:
    named = ((file.stem.partition("-")[0], file) for file in (folder / CHECKPOINTS_FOLDER).glob("*.snapshot"))
    return [(int(sequence), file) for sequence, file in named if sequence.isdecimal()]


@asynccontextmanager
async def _opened_log(profile: Profile) -> AsyncIterator[Log]:
    async with connected(profile, patience_s=5) as client:
        yield Log(client)


async def _save_latest(profile: Profile, folder: Path) -> None:
    """Unlike a checkpoint, one that the log does not lead to is kept: it shows that the log has lost commits."""
    replica = Replica.load(folder / FILE_NAME)
    with anyio.fail_after(_PATIENCE_S):
        async with _opened_log(profile) as log:
            replica = await archived_state.unless_later(replica, log)
            await replica.catch_up(log)
    replica.save(folder / FILE_NAME)


async def _save_checkpoints(profile: Profile, folder: Path) -> None:
    async with _opened_log(profile) as log:
        replica, due = await load_checkpoint(log, folder), EVENTS_PER_CHECKPOINT
        async for entries in log.read(replica.chain, await log.tail()):
            replica.apply(entries)
            if replica.replayed >= due:
                replica.state.receipts = Receipts()  # no query reads them
                file = folder / CHECKPOINTS_FOLDER / f"{replica.chain.settled.sequence}.snapshot"
                size = replica.save(file, archived_state.FORMAT)
                due = replica.replayed + max(EVENTS_PER_CHECKPOINT, size // _BYTES_PER_EVENT)


if __name__ == "__main__":
    os.nice(10)
    gc.set_threshold(50_000, 20, 100)  # a state has no cycles
    save = {"latest": _save_latest, "checkpoints": _save_checkpoints}[sys.argv[1]]
    anyio.run(save, msgspec.json.decode(sys.stdin.buffer.read(), type=Profile), Path(sys.argv[2]))
