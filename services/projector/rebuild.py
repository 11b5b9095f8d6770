"""Builds the views from the whole log: each part of the tables in a process of its own, and then all into one file.

One Python process can keep only one core busy, and the projector's has queries to answer. It only fetches the commits,
once for all the builders, as to receive a small one costs as much as to fold it.
"""

import asyncio
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import anyio
import msgspec

from jobtrail.events import limits
from jobtrail.events.errors import Error
from jobtrail.events.profile import Profile
from jobtrail.events.transport.bus import connected
from jobtrail.events.transport.cancelling import cancel_and_wait
from jobtrail.events.transport.log import Log
from jobtrail.projections.sqlite import fold
from jobtrail.projections.sqlite.database import join
from jobtrail.projections.version import fold_version
from jobtrail.services.projector import builder

_FRAME_BYTES = 256 * limits.KIB  # decoded, commits take ten times their size
_AHEAD_BYTES = 4 * limits.MIB  # so that one builder goes on while the other writes its rows

_decode_report = msgspec.json.Decoder(int | str).decode


async def build(profile: Profile, folder: Path, until: int, report: Callable[[int], object]) -> Path:
    """Builds the views in the folder, and gives their file. `report` hears how many commits every part has."""
    done = dict.fromkeys(fold.PARTS, 0)
    files = [folder / f"{part}.sqlite" for part in done]

    async def follow(part: str, process: Process) -> None:
        async for commits in _progress(part, process):
            done[part] = commits
            report(min(done.values()))

    async with AsyncExitStack() as stack:
        processes = [
            await stack.enter_async_context(_started(builder.Order(fold_version(), part, str(file), until)))
            for part, file in zip(done, files, strict=True)
        ]
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_feed, profile, until, processes)
                for part, process in zip(done, processes, strict=True):
                    tasks.start_soon(follow, part, process)
        except* (Error, OSError) as failures:
            raise failures.exceptions[0] from None
    await anyio.to_thread.run_sync(join, files[0], files[1:])
    return files[0]


@asynccontextmanager
async def _started(order: builder.Order) -> AsyncIterator[Process]:
    command = sys.executable, "-P", "-m", builder.__name__
    with anyio.CancelScope(shield=True):  # or a process that has just started is not waited for
        process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE)
    assert process.stdin
    try:
        process.stdin.transport.set_write_buffer_limits(_AHEAD_BYTES, _AHEAD_BYTES // 2)
        process.stdin.write(builder.framed(order))
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        process.stdin.close()
        with anyio.CancelScope(shield=True):
            await process.wait()


async def _progress(part: str, process: Process) -> AsyncIterator[int]:
    """The commits that the builder has stored, until it ends. Raises Error if it fails."""
    assert process.stdout
    async for line in process.stdout:
        if isinstance(message := _decode_report(line), str):
            raise Error(message)
        yield message
    if code := await process.wait():
        how = f"was killed by signal {-code}" if code < 0 else "crashed; see the projector's log"
        raise Error(f"the process that builds the {part} {how}")


async def _feed(profile: Profile, until: int, processes: list[Process]) -> None:
    async def feed() -> None:
        async with connected(profile) as client:  # of its own, so that no query waits behind a fetch
            async for commits in Log(client).stored(1, until):
                for some in _in_frames(commits):
                    await _send(builder.framed(some), processes)
        await _send(builder.framed([]), processes)

    feeding = asyncio.create_task(feed())  # anyio would cancel the closing of the connection too
    try:
        await asyncio.shield(feeding)
    finally:
        with anyio.CancelScope(shield=True):
            await cancel_and_wait([feeding])


def _in_frames(commits: list[bytes]) -> Iterator[list[bytes]]:
    at_once = max(1, _FRAME_BYTES // max(1, *map(len, commits)))
    return (commits[start : start + at_once] for start in range(0, len(commits), at_once))


async def _send(frame: bytes, processes: list[Process]) -> None:
    for process in processes:
        assert process.stdin
        if not process.stdin.is_closing():
            with suppress(ConnectionError):  # its output, or its exit code, says why
                process.stdin.write(frame)
                await process.stdin.drain()
