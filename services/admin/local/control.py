"""Starts and stops a local pool from outside."""

import subprocess
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import partial

import anyio
import msgspec

from jobtrail.events.errors import Error, Unreachable
from jobtrail.services.admin.bus import nats_server, registry, rights
from jobtrail.services.admin.local import health, processes
from jobtrail.services.admin.local.plan import Plan, Report, Worker, command
from jobtrail.services.runtime.disk_guard import check_room
from jobtrail.services.runtime.home import Home, locked

_START_S = 100


class _SlowStart(Error):
    """The pool is not ready, but nothing has failed."""


def start(
    home: Home, worker: Worker | None, configure: Callable[[], None] | None = None
) -> subprocess.Popen[bytes] | None:
    """Starts the pool, and returns once jobs can be submitted: the new supervisor, or None if the pool had one.

    `configure` is called once the services answer, and before a new worker starts. A pool that fails to start is
    stopped again.
    """
    registry.check_owner(home)
    home.create()
    with lock(home), ExitStack() as gate:
        if "supervisor" in processes.running(home):
            anyio.run(_ready, home, lambda: "supervisor" in processes.running(home))
            if configure:
                configure()
            return None
        check_room(home.bus)
        server = nats_server.find()
        if configure:
            gate.enter_context(locked(home.worker_gate))
        supervisor = _spawn(home, Plan(str(server.path), server.version, server.syncs, worker))
        try:
            if configure:
                anyio.run(partial(_ready, with_worker=False), home, lambda: supervisor.poll() is None)
                configure()
                gate.close()
            anyio.run(_ready, home, lambda: supervisor.poll() is None)
        except _SlowStart as error:
            raise Error(f"{error}; then apply its policy" if configure else str(error)) from None
        except BaseException:
            supervisor.terminate()
            supervisor.wait()
            raise
        return supervisor


def stop(home: Home) -> bool:
    """Ends every process of the pool, and gives whether there was one."""
    with lock(home) if home.bus.is_dir() else nullcontext():
        found = bool(processes.marked(home) or processes.shepherds(home))
        processes.stop_supervisor(home)
        processes.stop_parts(home)
        processes.stop_warm(home)
        return found


def lock(home: Home) -> AbstractContextManager[int]:
    """The lock that is held by whoever starts or stops a pool's processes."""
    return locked(home.bus / "control.lock")


def _spawn(home: Home, plan: Plan) -> subprocess.Popen[bytes]:
    home.report.unlink(missing_ok=True)
    with home.rotated_log("supervisor").open("ab") as log:
        return subprocess.Popen(
            command("supervisor", msgspec.json.encode(plan).decode()),
            cwd=home.path,
            env=processes.environment(home, "supervisor"),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


async def _ready(home: Home, is_supervised: Callable[[], bool], *, with_worker: bool = True) -> None:
    deadline = time.monotonic() + _START_S
    while time.monotonic() < deadline:
        if not is_supervised():
            raise Error(f"the pool did not start: {home.last_words('supervisor')} (see {home.log('supervisor')})")
        if report := Report.read(home):
            if report.troubles:
                raise Error("; ".join(report.troubles.values()))
            with suppress(Unreachable):
                probe = registry.load(home).profile(rights.PROBE_LOGIN)
                if await health.is_ready(probe, report.plan.worker if with_worker else None):
                    return
        await anyio.sleep(health.POLL_S)
    raise _SlowStart(
        f"the pool in {home.path} is not ready after {_START_S} s, and goes on starting; "
        "see `jobtrail status` and its logs, or run `jobtrail down`"
    )
