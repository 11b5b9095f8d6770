"""A controller's files: its snapshot, the log's last known commit, the pool's time, and commands set aside."""

import logging
from pathlib import Path

import anyio

from jobtrail.events.ids import Position
from jobtrail.events.transport.ticks import next_tick
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.controller.timekeeping import ClockFile
from jobtrail.services.runtime import snapshots
from jobtrail.services.runtime.home import write_private
from jobtrail.services.runtime.known_head import KnownHead
from jobtrail.services.runtime.replica import Replica

_SYNC_PERIOD_S = 1.0

_log = logging.getLogger(__name__)


class ControllerFolder:
    """One controller's folder, with the head and the clock that it keeps there."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.head = KnownHead(path)
        self._clock_file = ClockFile(path)
        self.clock = self._clock_file.load()
        self._erased_at: Position | None = None
        """The last erasure that the snapshot is known to be clean of."""

    def load_snapshot(self) -> Replica:
        replica = Replica.load(self.path / snapshots.FILE_NAME)
        self._erased_at = replica.state.erased_at
        return replica

    def follow_erasures(self, state: PoolState) -> None:
        """Deletes a snapshot that may hold what has since been erased. The archive's checkpoint stands in for it."""
        if state.erased_at != self._erased_at:
            (self.path / snapshots.FILE_NAME).unlink(missing_ok=True)
            self._erased_at = state.erased_at

    def save_clock(self) -> None:
        self._clock_file.save(self.clock)

    def forget_clock(self) -> None:
        self._clock_file.delete()

    async def keep_synced(self) -> None:
        """Saves the clock and syncs the head each second, for ever.

        The commit loop does not wait for these files, so a power cut may cost them their last second.
        """
        while True:
            await next_tick(_SYNC_PERIOD_S)
            self.save_clock()
            if not self.head.is_synced:
                await anyio.to_thread.run_sync(self.head.sync)

    def set_aside(self, sequence: int, payload: bytes) -> Path | None:
        """Keeps a spooled command for an admin to look at. Gives its file, unless that cannot be written."""
        try:
            write_private(file := self.path / f"set-aside-{sequence}.json", payload)
        except OSError as error:
            _log.error("cannot keep spooled command %d: %s", sequence, error)
            return None
        return file

    def close(self) -> None:
        self.head.sync()
        self.head.close()
