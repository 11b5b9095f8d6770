"""Builds the views from the whole log: each part of the tables in a process of its own, and then all into one file.

One Python process can keep only one core busy, and the projector's has queries to answer.
"""

import asyncio
import gc
import os
import signal
import sqlite3
import sys
from collections.abc import Callable
from pathlib import Path

import anyio
import msgspec
from msgspec import Struct

from jobtrail import service_logs
from jobtrail.events.commit import Chain
from jobtrail.events.errors import Error
from jobtrail.events.profile import Profile
from jobtrail.events.transport.bus import connected
from jobtrail.events.transport.log import Log
from jobtrail.projections.sqlite import fold
from jobtrail.projections.sqlite.database import Database, join
from jobtrail.projections.version import fold_version


class _Order(Struct):
    """What a builder is told on its standard input."""

    version: str
    profile: Profile
    part: str
    file: str
    until: int


_decode_report = msgspec.json.Decoder(int | str).decode
"""A builder's line: the commits that it has stored, or why it gives up."""


async def build(profile: Profile, folder: Path, until: int, report: Callable[[int], object]) -> Path:
    """Builds the views in the folder, and gives their file. `report` hears how many commits every part has."""
    done = dict.fromkeys(fold.PARTS, 0)
    files = [folder / f"{part}.sqlite" for part in done]

    async def build_part(part: str, file: Path) -> None:
        def on_progress(commits: int) -> None:
            done[part] = commits
            report(min(done.values()))

        await _run_builder(_Order(fold_version(), profile, part, str(file), until), on_progress)

    try:
        async with anyio.create_task_group() as builders:
            for part, file in zip(done, files, strict=True):
                builders.start_soon(build_part, part, file)
    except* (Error, OSError) as failures:
        raise failures.exceptions[0] from None
    await anyio.to_thread.run_sync(join, files[0], files[1:])
    return files[0]


async def _run_builder(order: _Order, on_progress: Callable[[int], None]) -> None:
    command = sys.executable, "-P", "-m", __name__
    pipe = asyncio.subprocess.PIPE
    with anyio.CancelScope(shield=True):  # or a process that has just started is not waited for
        builder = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)
    assert builder.stdin
    assert builder.stdout
    try:
        builder.stdin.write(msgspec.json.encode(order) + b"\n")
        async for line in builder.stdout:
            message = _decode_report(line)
            if isinstance(message, str):
                raise Error(message)
            on_progress(message)
        if code := await builder.wait():
            how = f"was killed by signal {-code}" if code < 0 else "crashed; see the projector's log"
            raise Error(f"the process that builds the {order.part} {how}")
    finally:
        builder.stdin.close()
        with anyio.CancelScope(shield=True):
            await builder.wait()


async def _main(order: _Order) -> None:
    # The projector closes this pipe to call the build off, and so does its death.
    asyncio.get_running_loop().add_reader(sys.stdin, os._exit, 1)
    try:
        if order.version != fold_version():  # this process runs the code that is on disk now
            raise Error("jobtrail was upgraded after the projector started; restart it, which rebuilds the views")
        async with connected(order.profile) as client, Database.scratch(Path(order.file)) as database:
            log, parts = Log(client), [fold.PARTS[order.part]]
            await fold.fill(database, log, Chain(), order.until, parts, lambda _: _send_report(database.tip.sequence))
    except (Error, sqlite3.Error, OSError) as error:
        _send_report(str(error))


def _send_report(message: int | str) -> None:
    os.write(sys.stdout.fileno(), msgspec.json.encode(message) + b"\n")


if __name__ == "__main__":
    service_logs.begin("projector")
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a Ctrl-C is for the projector to act on
    gc.set_threshold(50_000, 20, 100)  # rows and events have no cycles
    anyio.run(
        _main, msgspec.json.decode(sys.stdin.buffer.readline(), type=_Order), backend_options={"use_uvloop": True}
    )
