"""A copy of the views, for a `verify` on another machine.

It gets the file and not digests of it, so that it can name the row that differs and check the indexes. That about
doubles what it reads over the bus, as it reads the whole log anyway.
"""

import asyncio
import os
import shutil
import sqlite3
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from nats.aio.client import Client

from jobtrail.events import limits
from jobtrail.events.transport.bus import BUS_ERRORS
from jobtrail.projections.sqlite import copies
from jobtrail.services.projector.follower import SCRATCH_PREFIX
from jobtrail.services.runtime.projectors import PATIENCE_S, Copy

_PIECE_BYTES = 256 * limits.KIB  # small, as the follower reads the log over the same connection


async def send(client: Client, views: Path, reply_to: str) -> None:
    """Makes a copy, and keeps it until its last byte was asked for or its reader falls silent."""
    with suppress(*BUS_ERRORS):
        try:
            descriptor = await asyncio.to_thread(_nameless_copy, views)
        except (sqlite3.DatabaseError, OSError) as error:
            is_damage = isinstance(error, sqlite3.DatabaseError) and not copies.lacks_room(error)
            no_copy = Copy(damage=str(error)) if is_damage else Copy(obstacle=f"it cannot copy them ({error})")
            await client.publish(reply_to, msgspec.json.encode(no_copy))
            return
        try:
            await _serve(client, descriptor, reply_to)
        finally:
            os.close(descriptor)


def _nameless_copy(views: Path) -> int:
    """Copies the views to a file with no name, and returns its descriptor.

    The room is free again once that is closed, however the projector ends.
    """
    if shutil.disk_usage(views.parent).free < 2 * views.stat().st_size:
        raise OSError("a copy would take over half of the room that is left on its disk")
    with TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=views.parent) as scratch:
        copies.freeze(views, copy := Path(scratch, views.name))
        return os.open(copy, os.O_RDONLY)


async def _serve(client: Client, descriptor: int, reply_to: str) -> None:
    copy = Copy(client.new_inbox(), os.fstat(descriptor).st_size)
    requests = await client.subscribe(copy.subject)
    try:
        await client.publish(reply_to, msgspec.json.encode(copy))
        offset = 0
        while offset < copy.size_bytes:
            request = await requests.next_msg(PATIENCE_S)
            piece = await asyncio.to_thread(os.pread, descriptor, _PIECE_BYTES, offset := int(request.data))
            await client.publish(request.reply, piece)
            offset += len(piece)
    finally:
        await requests.unsubscribe()
