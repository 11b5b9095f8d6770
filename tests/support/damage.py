"""Damage to a bus's store, as a disk might do it."""

import os
import signal

from tests.support.processes import is_alive
from tests.support.waiting import wait_until


def flip(path, offset, mask=0x55):
    with path.open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ mask]))


def damage_text(store, text):
    """Changes the first letter of `text` in the block that holds it."""
    [path] = [path for path in store.glob("jetstream/*/streams/*/msgs/*.blk") if text.encode() in path.read_bytes()]
    flip(path, path.read_bytes().index(text.encode()), 0x01)


def crash(pool, *parts):
    """SIGKILL these parts, or else all of them, the supervisor first."""
    pids = pool.pids()
    for pid in [pids[part] for part in parts or pids]:
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda pid=pid: not is_alive(pid))
