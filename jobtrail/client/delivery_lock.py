"""The lock by which a user's courier, `wait` and `fetch` take turns, so that no log is appended twice."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress

from jobtrail.events.profile import home

if sys.platform == "win32":
    import msvcrt

    _TAKEN = PermissionError
else:
    import fcntl

    _TAKEN = BlockingIOError

_POLL_S = 0.02


@asynccontextmanager
async def delivery_lock() -> AsyncIterator[None]:
    """Waits until no other delivery has it. Outputs still come, unlocked, to a user whose home can have no lock."""
    with ExitStack() as stack:
        with suppress(OSError):
            home().mkdir(mode=0o700, parents=True, exist_ok=True)
            fd = os.open(home() / "deliveries.lock", os.O_RDWR | os.O_CREAT, 0o600)
            stack.callback(os.close, fd)
            while not _try_to_lock(fd):
                await asyncio.sleep(_POLL_S)
        yield


def _try_to_lock(fd: int) -> bool:
    try:
        if sys.platform == "win32":
            msvcrt.locking(fd, msvcrt.LK_NBLCK, 1)
        else:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except _TAKEN:
        return False
    return True
