"""Starts nats-server under the guard of its store. Every start that jobtrail makes goes through here."""

import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

import anyio
import msgspec
import psutil
from anyio import to_thread

from jobtrail.events.errors import Error
from jobtrail.services.admin.bus import registry
from jobtrail.services.admin.bus.addresses import LOOPBACK
from jobtrail.services.admin.local import processes
from jobtrail.services.admin.store import damage, layout
from jobtrail.services.admin.store.guard import Guard
from jobtrail.services.admin.store.watch import Watch
from jobtrail.services.runtime.home import Home

_POLL_S = 0.005


class _JetStream(msgspec.Struct):
    store_dir: str


class Config(msgspec.Struct):
    """What the guard needs of a server's configuration."""

    listen: str
    jetstream: _JetStream
    cluster: dict[str, object] | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        file = folder / registry.CONFIG_FILE
        try:
            return msgspec.json.decode(file.read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError, UnicodeError) as error:
            raise Error(
                f"cannot read {file} ({error}); the bus runs in a server's folder as `jobtrail deploy` wrote it"
            ) from None

    @property
    def port(self) -> int:
        return int(self.listen.rpartition(":")[2])


@dataclass(frozen=True)
class Launch:
    """How to run the server on the configuration in `folder`."""

    program: Path
    folder: Path
    environment: Mapping[str, str]
    recovery_environment: Mapping[str, str]
    """The environment for the start that only recovers the store."""
    held: Sequence[int]
    """Descriptors that it inherits."""
    log: IO[bytes] | None = None

    @classmethod
    def of_local_pool(cls, home: Home, program: Path, held: Sequence[int], log: IO[bytes]) -> Self:
        environments = processes.environment(home, "bus"), processes.environment(home, processes.RECOVERY)
        return cls(program, home.bus, *environments, held, log)

    def spawn(self, environment: Mapping[str, str], *options: str) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [self.program, "--config", registry.CONFIG_FILE, *options],
            cwd=self.folder,
            env=environment,
            stdout=self.log,
            stderr=self.log,
            pass_fds=self.held,
        )


async def start(launch: Launch) -> tuple[subprocess.Popen[bytes], Guard]:
    """Gives a server that listens, or has already exited. Raises LogDamaged, with none running, on a halt."""
    config = Config.read(launch.folder)
    guard = Guard(launch.folder / config.jetstream.store_dir, is_replicated=config.cluster is not None)
    await guard.protect()
    if not guard.is_replicated and layout.streams(guard.store):
        await _recover(launch, guard)

    server = launch.spawn(launch.environment)
    try:
        if await _listens(server, config.port):
            await to_thread.run_sync(guard.release)
            guard.note_recovered()
        damage.check_not_halted(guard.store)
    except BaseException:
        stop(server)
        raise
    return server, guard


async def watch(server: subprocess.Popen[bytes], guard: Guard) -> None:
    """Looks after the running server's store, and ends the server if it has cut the log."""
    await Watch(guard).until_log_is_cut()
    server.terminate()


def stop(server: subprocess.Popen[bytes]) -> None:
    server.terminate()
    server.wait()


async def _recover(launch: Launch, guard: Guard) -> None:
    """Runs the server where no client looks for it. A waiting controller could else write before we had seen a cut."""
    port = registry.free_port(LOOPBACK)
    server = launch.spawn(launch.recovery_environment, "--addr", LOOPBACK, "--port", str(port))
    try:
        await _listens(server, port)
    finally:
        stop(server)
    await to_thread.run_sync(guard.compare)
    if damage.halting(guard.store):
        await to_thread.run_sync(guard.release)
        damage.check_not_halted(guard.store)


async def _listens(server: subprocess.Popen[bytes], port: int) -> bool:
    """Waits until the server listens, which is after its recovery, or has exited, and gives which.

    Another process's socket on the port does not count.
    """
    while server.poll() is None:
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # either, while it exits
            process = psutil.Process(server.pid)
            if _has_port(process, port) or any(_has_port(child, port) for child in _children(process)):
                return True
        await anyio.sleep(_POLL_S)
    return False


def _children(process: psutil.Process) -> list[psutil.Process]:
    """The processes among which the server is, if the program is a script that runs it.

    Finding children is slow, so it is spared for a process with threads, which is the server itself.
    """
    return [] if process.num_threads() > 1 else process.children(recursive=True)


def _has_port(process: psutil.Process, port: int) -> bool:
    return any(it.status == psutil.CONN_LISTEN and it.laddr.port == port for it in process.net_connections("tcp"))
