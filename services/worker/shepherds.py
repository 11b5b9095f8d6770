"""The worker's hold on its shepherds: starting them, finding them again, reusing them and clearing them away."""

import asyncio
import logging
import os
import secrets
import signal
import socket
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self

import anyio
from anyio.abc import TaskGroup

from jobtrail import streams
from jobtrail.services.worker import children
from jobtrail.services.worker.folder import StateFolder
from jobtrail.services.worker.shepherd import linux, messages

SURPLUS_IDLE_S = 60.0

_RETIREMENT_S = 1.0
_NEXT_JOB_S = 0.005
_BOOTSTRAP = "import sys; sys.path += sys.argv[2:]; from shepherd.main import main; main(sys.argv[1])"
_IMPORT_PATH = str(Path(__file__).parent), str(Path(streams.__file__).parents[2])
_LONGEST_STATUS_BYTES = 4 << 20  # it may name every node of the job
_log = logging.getLogger(__name__)


class Shepherd:
    """A connection to one shepherd, whose `mark` names its socket and brands all its processes."""

    def __init__(
        self, folder: StateFolder, mark: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._folder = folder
        self._mark = mark
        self._reader = reader
        self._writer = writer
        self._child: int | None = None
        self._reusable = True
        self._unsent: tuple[messages.Message, ...] = ()

    @classmethod
    async def connect(cls, folder: StateFolder, mark: int) -> Self:
        return cls(folder, mark, *await asyncio.open_unix_connection(folder.address(mark), limit=_LONGEST_STATUS_BYTES))

    @classmethod
    async def spawn(cls, folder: StateFolder) -> Self:
        mark = 2**61 + secrets.randbits(61)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(folder.address(mark))
            listener.listen()
            shepherd = await cls.connect(folder, mark)  # first, so that it never waits for a worker that has died
            try:
                shepherd._child = _spawn(listener, folder.path)
            except OSError:
                await shepherd.destroy()
                raise
        try:
            linux.set_mark(shepherd._child, mark)
        except (OSError, ValueError) as error:
            _log.warning("a job may outlive a killed shepherd, unless `ulimit -Hx` is unlimited: %s", error)
        return shepherd

    @property
    def usable(self) -> bool:
        """Whether it can take another attempt. One that was adopted cannot, as it may be of another version."""
        is_connected = not self._reader.at_eof() and not self._writer.is_closing()
        return self._reusable and self._child is not None and is_connected

    def send(self, *orders: messages.Message) -> None:
        orders, self._unsent = (*self._unsent, *orders), ()
        if orders and not self._writer.is_closing():
            self._writer.write(b"".join(map(messages.encode, orders)))

    def dismiss(self) -> None:
        """Its result is committed. On a busy node its next job follows at once, and one wake-up serves for both."""
        self._unsent = (messages.Forget(),)
        asyncio.get_running_loop().call_later(_NEXT_JOB_S, self.send)

    async def status(self) -> messages.Status | None:
        """The next thing that it says, or None once it is dead."""
        try:
            status = messages.decode(await self._reader.readuntil())
        except (asyncio.IncompleteReadError, ConnectionError):
            return None
        assert isinstance(status, messages.Status)
        self._reusable = status.reusable
        return status

    def disconnect(self) -> None:
        """It goes on with its job, if it has one."""
        self._writer.transport.abort()

    async def retire(self) -> None:
        """Ends an idle shepherd. It has no descendants, which saves the search for them."""
        self.send()
        if not self._writer.is_closing():
            with suppress(OSError), anyio.move_on_after(_RETIREMENT_S, shield=True):  # from the worker's own end
                self._writer.write_eof()
                await self.status()
        await self._kill()
        self._folder.remove_socket(self._mark)

    async def destroy(self) -> None:
        """Returns when the shepherd and all that it ever started are gone."""
        await self._kill()
        await clear_away(self._folder, [self._mark])

    async def _kill(self) -> None:
        self.disconnect()
        if self._child:
            os.kill(self._child, signal.SIGKILL)
            pause_s = 0.001
            while children.exit_code(self._child) is None:
                await anyio.sleep(pause_s := min(2 * pause_s, 1))
            self._child = None


class Spares:
    """Idle shepherds. One is kept warm, so that a job does not wait for an interpreter to start."""

    def __init__(self, folder: StateFolder, tasks: TaskGroup) -> None:
        self._folder = folder
        self._tasks = tasks
        self._idle_since_s: dict[Shepherd, float] = {}

    async def take(self) -> Shepherd:
        while self._idle_since_s:
            shepherd, _ = self._idle_since_s.popitem()  # the latest, so that any surplus grows old
            if shepherd.usable:
                return shepherd
            self._tasks.start_soon(shepherd.retire)
        return await Shepherd.spawn(self._folder)

    def put(self, shepherd: Shepherd) -> None:
        self._idle_since_s[shepherd] = linux.boot_time_s()

    async def check(self) -> None:
        stale_s = linux.boot_time_s() - SURPLUS_IDLE_S
        for shepherd, since_s in list(self._idle_since_s.items()):
            if not shepherd.usable or (since_s < stale_s and len(self._idle_since_s) > 1):
                del self._idle_since_s[shepherd]
                self._tasks.start_soon(shepherd.retire)
        if not self._idle_since_s:
            with suppress(OSError):  # the next job will try again, and report the error
                self.put(await Shepherd.spawn(self._folder))

    async def retire(self) -> None:
        async with anyio.create_task_group() as endings:
            while self._idle_since_s:
                endings.start_soon(self._idle_since_s.popitem()[0].retire)


async def clear_away(folder: StateFolder, marks: list[int]) -> None:
    """Kills whatever bears these marks. The sockets go last, so that a crash leaves the task to the next worker."""
    pause_s = 0.001
    empty_searches = 0
    while marks and empty_searches < 2:  # a process that forks and exits can slip past one
        if await anyio.to_thread.run_sync(_kill_marked, marks):
            empty_searches = 0
            await anyio.sleep(pause_s := min(1.2 * pause_s, 1))
        else:
            empty_searches += 1
    for mark in marks:
        folder.remove_socket(mark)


def _kill_marked(marks: list[int]) -> bool:
    found = False
    for process in linux.marked(marks):
        if process.group != os.getpgrp():
            linux.signal_group(process.group, signal.SIGKILL)
            ours = process.parent == os.getpid()
            if ours:
                children.exit_code(process.pid)
            found |= ours or not process.zombie
    return found


def _spawn(listener: socket.socket, folder: Path) -> int:
    argv = [sys.executable, "-I", "-S", "-X", "utf8", "-c", _BOOTSTRAP, str(folder), *_IMPORT_PATH]
    # Python may need the rest, but our own variables would make it pass for the worker. A job gets none of it.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JOBTRAIL_")}
    with (
        Path(os.devnull).open("wb") as nowhere,
        open(folder / "shepherds.log", "ab", opener=partial(os.open, mode=0o600)) as log,
    ):
        return children.spawn(argv, environment, (listener.fileno(), nowhere.fileno(), log.fileno()))
