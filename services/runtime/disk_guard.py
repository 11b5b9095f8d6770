"""Refuses commands just before the bus's disk is full, while it is still certain that they were not stored."""

import shutil
import time
from pathlib import Path

from jobtrail.events import limits
from jobtrail.events.errors import Refused

_RESERVE_BYTES = limits.MIB  # for what is under way, and for the results of running jobs
_SMALL_BYTES = 2 * limits.KIB
_TRUSTED_S = 0.02  # small commands cannot use up the reserve in this time


def check_room(store: Path, size: int = 0) -> None:
    if (free := shutil.disk_usage(store).free) < size + _RESERVE_BYTES:
        raise Refused(
            "full", f"the disk that holds {store} is full ({free:,} bytes are free); the pool goes on once it has room"
        )


class DiskGuard:
    """`check_room` for a stream of commands. It passes them all if the store is on another machine."""

    def __init__(self, store: Path) -> None:
        self._store = store if store.is_dir() else None
        self._next_look_s = 0.0

    def check(self, size: int) -> None:
        if self._store and (size > _SMALL_BYTES or time.monotonic() > self._next_look_s):
            check_room(self._store, size)
            self._next_look_s = time.monotonic() + _TRUSTED_S
