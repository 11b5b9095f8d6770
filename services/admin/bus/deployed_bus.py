"""Runs one server of a deployed bus under the guard, until TERM or INT. This is `jobtrail serve bus`."""

import asyncio
import os
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import anyio

from jobtrail import service_logs
from jobtrail.events.errors import Error
from jobtrail.services.admin.bus import disk_report, guard_logins, guarded_bus, nats_server
from jobtrail.services.admin.local import parts
from jobtrail.services.admin.store import damage, layout, reserve
from jobtrail.services.runtime.home import locked


def run(folder: Path) -> None:
    service_logs.begin("bus")
    signal.signal(signal.SIGHUP, lambda *_: None)  # a server that has yet to start reads its configuration anyway
    store = folder / guarded_bus.Config.read(folder).jetstream.store_dir
    store.mkdir(mode=0o700, exist_ok=True)
    with ExitStack() as stack:
        try:
            lock = stack.enter_context(locked(layout.guard_folder(store) / "lock", patience_s=2))
        except BlockingIOError:
            raise Error(f"{store} is in use by another nats-server; stop that one first") from None
        launch = guarded_bus.Launch(nats_server.find().path, folder, os.environ, os.environ, [lock])
        parts.cancel_on_signal(lambda: _serve(launch))


async def _serve(launch: guarded_bus.Launch) -> None:
    reloads = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reloads.set)
    server, guard = await guarded_bus.start(launch)
    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(guarded_bus.watch, server, guard)
            if guard.is_replicated:
                tasks.start_soon(reserve.keep_reserved, guard.store)
            tasks.start_soon(disk_report.keep_reporting, launch.folder, guard.store)
            tasks.start_soon(guard_logins.keep_standing_by_in, launch.folder, guard.store)
            tasks.start_soon(_forward_reloads, reloads, server)
            code = await anyio.to_thread.run_sync(server.wait, abandon_on_cancel=True)
            tasks.cancel_scope.cancel()
    finally:
        guarded_bus.stop(server)
    damage.check_not_halted(guard.store)
    if code:
        raise Error(f"nats-server ended with {parts.describe_exit(code)}")


async def _forward_reloads(reloads: asyncio.Event, server: subprocess.Popen[bytes]) -> None:
    """Passes each HUP on to the server. Start it only once that listens, as HUP would end one that is starting."""
    while await reloads.wait():
        reloads.clear()
        server.send_signal(signal.SIGHUP)
