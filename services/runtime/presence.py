"""How each part tells the projectors that it runs, and how much room it has. It needs no leader, and no log."""

import os
import shutil
import socket
from contextlib import suppress
from pathlib import Path

import anyio
import msgspec
from nats.aio.client import Client
from nats.js.errors import NotFoundError

from jobtrail.events import subjects
from jobtrail.events.health import Disk
from jobtrail.events.record import Tolerant
from jobtrail.events.transport.bus import BUS_ERRORS
from jobtrail.events.transport.jetstream import TIMEOUT_S

PERIOD_S = 2.0

SUBJECT = f"{subjects.inbox_prefix('log:projector')}.presence"
"""It is in the projectors' inbox, so a bus that an earlier version configured allows it."""

_STREAMS = {"log": subjects.LOG_STREAM, "blobs": subjects.BLOB_STREAM, "files": subjects.FILE_STREAM}


class Presence(Tolerant, frozen=True):
    """One part's announcement."""

    part: str
    host: str
    process: str
    """Tells two on one host apart."""
    disk: Disk | None = None
    stream_bytes: dict[str, int] = msgspec.field(default_factory=dict)
    """From controllers, as only they may look at every stream."""


def new_process_name() -> str:
    return os.urandom(6).hex()


async def keep_announcing(
    client: Client, part: str, folder: Path, host: str | None = None, process: str | None = None
) -> None:
    """Announces the part until cancelled. `client` is logged in to the log's account."""
    host, process = host or socket.gethostname(), process or new_process_name()
    while True:
        sizes = await _stream_bytes(client) if part == "controller" else {}
        presence = Presence(part, host, process, await measure_disk(part, host, folder), sizes)
        if client.is_connected:  # else it would be kept, and arrive as news when it is old
            with suppress(*BUS_ERRORS):
                await client.publish(SUBJECT, msgspec.json.encode(presence))
        await anyio.sleep(PERIOD_S)


async def measure_disk(part: str, host: str, folder: Path) -> Disk | None:
    try:
        usage = await anyio.to_thread.run_sync(shutil.disk_usage, folder, abandon_on_cancel=True)
    except OSError:
        return None
    return Disk(part, host, usage.total, usage.free)


async def _stream_bytes(client: Client) -> dict[str, int]:
    sizes = {}
    with suppress(*BUS_ERRORS):
        for name, stream in _STREAMS.items():
            try:
                sizes[name] = (await client.jsm(timeout=TIMEOUT_S).stream_info(stream)).state.bytes
            except NotFoundError:  # the file store is made by its first write
                sizes[name] = 0
    return sizes
