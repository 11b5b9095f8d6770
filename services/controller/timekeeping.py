"""Where a controller that begins to lead gets the pool's time from.

The log only says that it is no earlier than the last commit, and the wall clock may be hours out. So, in this order:
from the leader that it followed; from a file, if this machine has not restarted since; from a worker, which has it
from the last leader. Only if nothing has lived through the outage is the wall clock taken on trust.
"""

import asyncio
import logging
import time
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec
from nats.aio.client import Client
from nats.aio.msg import Msg

from jobtrail.events import subjects
from jobtrail.events.commands import Refusal
from jobtrail.events.transport.clock import TOLERANCE_US, PoolClock, Reading
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.runtime.requests import Caller, listening, send

FILE_NAME = "clock"

_IDLE_PATIENCE_S = 2.0  # a worker asks twice a second while no controller answers
_BUSY_PATIENCE_S = 15.0  # with running jobs at stake, long enough for one that must first find another server
_REQUESTS_WITHOUT_A_READING = 4  # a worker sends one once it is refused, unless it is of an earlier release

_log = logging.getLogger(__name__)


class _Saved(msgspec.Struct):
    """A clock as its file has it, with the id of the boot for which it holds."""

    boot: str
    offset_us: int
    steps_us: int


class ClockFile:
    """Keeps a clock through a restart of the process. It is a cache, which is good until the machine restarts."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE_NAME
        self._saved_us: int | None = None

    def load(self) -> PoolClock:
        with suppress(OSError, msgspec.DecodeError):
            saved = msgspec.json.decode(self._path.read_bytes(), type=_Saved)
            if saved.boot == _boot_id():
                return PoolClock(saved.offset_us, saved.steps_us)
        return PoolClock()

    def save(self, clock: PoolClock) -> None:
        """Writes the clock, if it has moved since the last time."""
        if (offset_us := clock.offset_us) is None:
            return
        if self._saved_us is None or abs(offset_us - self._saved_us) > TOLERANCE_US // 10:
            self._saved_us, draft = offset_us, self._path.with_suffix(".new")
            try:
                draft.write_bytes(msgspec.json.encode(_Saved(_boot_id(), offset_us, clock.steps_us)))
                draft.replace(self._path)
            except OSError as error:
                _log.warning("cannot keep the pool's time in %s: %s", self._path, error)

    def delete(self) -> None:
        self._path.unlink(missing_ok=True)


def start_clock(clock: PoolClock, state: PoolState, last_commit_us: int, worker_clock: PoolClock | None = None) -> None:
    """Readies the clock of a controller that is about to lead. `worker_clock` serves if that knows no time."""
    clock.follow_steps(state.clock_steps_us)
    if clock.offset_us is None:
        time_us = clock.wall_us()
        if worker_clock:
            worker_clock.follow_steps(state.clock_steps_us)
            # A node is believed that the wall clock is ahead. To move the pool forward, which could end jobs, it is
            # believed only if the log too says that the wall clock is behind.
            time_us = worker_clock.now_us() if time_us < last_commit_us else min(time_us, worker_clock.now_us())
        clock.set(time_us)
    if clock.now_us() < last_commit_us:
        clock.set(last_commit_us)


async def ask_workers(front: Client, state: PoolState) -> PoolClock | None:
    """The pool's time as the first worker to be heard has it. None once all are heard, or none is for a while."""
    unheard = {name for name, node in state.nodes.items() if node.lost is None}
    requests: Counter[str] = Counter()
    found: asyncio.Future[PoolClock | None] = asyncio.get_running_loop().create_future()

    async def on_request(message: Msg) -> None:
        node, inboxes = subjects.origin(message.subject)
        reading, is_in_pool = Reading.of(message), node in unheard
        requests[node] += 1
        if reading or requests[node] >= _REQUESTS_WITHOUT_A_READING:
            unheard.discard(node)
        if not found.done() and is_in_pool and reading and reading.pool_us is not None:
            worker_clock = PoolClock(steps_us=reading.steps_us)
            worker_clock.set(reading.pool_us)
            found.set_result(worker_clock)
        elif not (found.done() or unheard):
            found.set_result(None)
        await send(front, Caller.of(message, inboxes), Refusal("unavailable", "the controller is starting"))

    if not unheard:
        return None
    is_busy, began_s = any(node.attempts for node in state.nodes.values()), time.monotonic()
    async with listening(front, subjects.WORKERS, on_request):
        await asyncio.wait([found], timeout=_BUSY_PATIENCE_S if is_busy else _IDLE_PATIENCE_S)
    if found.done() and found.result():
        return found.result()
    _log.info("no worker knew the pool's time in %.1f s; taking this machine's", time.monotonic() - began_s)
    return None


@cache
def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
