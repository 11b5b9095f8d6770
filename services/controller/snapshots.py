"""Snapshots of the state, which shorten a restart and are otherwise only a cache.

A short-lived process makes each from the last one and the log, so the commit loop never pauses for it, and a snapshot
is by construction what a replay gives.
"""

import logging
import os
import sys
from pathlib import Path

import anyio
import msgspec

from jobtrail.events.profile import Profile
from jobtrail.events.transport.bus import connected
from jobtrail.events.transport.log import Log
from jobtrail.services.runtime.replica import Replica

FILE_NAME = "state.snapshot"
_PATIENCE_S = 600

_log = logging.getLogger(__name__)


async def refresh(profile: Profile, folder: Path) -> None:
    command = [sys.executable, "-P", "-m", __name__, str(folder)]
    finished = await anyio.run_process(command, input=msgspec.json.encode(profile), check=False)
    if finished.returncode:
        _log.warning("no snapshot was made: %s", finished.stderr.decode(errors="replace")[-500:])


async def _main(profile: Profile, folder: Path) -> None:
    replica = Replica.load(folder / FILE_NAME)
    with anyio.fail_after(_PATIENCE_S):
        async with connected(profile, patience_s=5) as client:
            await replica.catch_up(Log(client))
    replica.save(folder / FILE_NAME)


if __name__ == "__main__":
    os.nice(10)
    anyio.run(_main, msgspec.json.decode(sys.stdin.buffer.read(), type=Profile), Path(sys.argv[1]))
