"""The process that builds one part of the views, from commits that the projector sends to its standard input.

Its input is frames: an order, then lists of commits as the log has stored them, then an empty list. Each line of its
output is the number of commits that it has stored, or why it gives up.
"""

import gc
import os
import signal
import sqlite3
import sys
from collections.abc import AsyncIterator
from pathlib import Path

import msgspec
import uvloop
from msgspec import Struct

from jobtrail import service_logs
from jobtrail.events.commit import Chain, Entry
from jobtrail.events.errors import Error
from jobtrail.projections.sqlite import fold
from jobtrail.projections.sqlite.database import Database
from jobtrail.projections.version import fold_version

_LENGTH_BYTES = 4

_decode_commits = msgspec.msgpack.Decoder(list[bytes]).decode


class Order(Struct):
    """What the process is to build, and up to where in the log."""

    version: str
    part: str
    file: str
    until: int


def framed(message: Order | list[bytes]) -> bytes:
    body = msgspec.msgpack.encode(message)
    return len(body).to_bytes(_LENGTH_BYTES) + body


def _next_frame() -> bytes:
    return _take(int.from_bytes(_take(_LENGTH_BYTES)))


def _take(size: int) -> bytes:
    """Reads so many bytes of the input. It blocks, as the process has nothing else to do."""
    if len(taken := sys.stdin.buffer.read(size)) < size:
        os._exit(1)  # the projector closes the pipe to call the build off, and so does its death
    return taken


class _Input:
    """The log, as it comes from the projector."""

    async def read(self, chain: Chain, until: int) -> AsyncIterator[list[Entry]]:
        while commits := _decode_commits(_next_frame()):
            entries = []
            for sequence, stored in enumerate(commits, chain.tip.sequence + 1):
                entries += chain.extend(sequence, stored)
            yield entries


async def _build(order: Order) -> None:
    try:
        if order.version != fold_version():  # this process runs the code that is on disk now
            raise Error("jobtrail was upgraded after the projector started; restart it, which rebuilds the views")
        async with Database.scratch(Path(order.file)) as database:
            parts = [fold.PARTS[order.part]]
            await fold.fill(database, _Input(), Chain(), order.until, parts, lambda _: _report(database.tip.sequence))
    except (Error, sqlite3.Error, OSError) as error:
        _report(str(error))


def _report(message: int | str) -> None:
    try:
        os.write(sys.stdout.fileno(), msgspec.json.encode(message) + b"\n")
    except BrokenPipeError:
        os._exit(1)


if __name__ == "__main__":
    service_logs.begin("projector")
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a Ctrl-C is for the projector to act on
    gc.set_threshold(50_000, 20, 100)  # rows and events have no cycles
    gc.freeze()
    uvloop.run(_build(msgspec.msgpack.decode(_next_frame(), type=Order)))
