"""How each part tells the projectors that it runs, and how much room it has. It needs no leader, and no log."""

import itertools
import os
import shutil
import socket
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

import anyio
import msgspec
from nats.aio.client import Client
from nats.js.errors import APIError

from jobtrail.events import subjects
from jobtrail.events.health import Disk
from jobtrail.events.record import Tolerant
from jobtrail.events.transport.archive import Archive
from jobtrail.events.transport.bus import BUS_ERRORS
from jobtrail.events.transport.jetstream import stream_state
from jobtrail.events.transport.ticks import next_tick

PERIOD_S = 2.0

SUBJECT = f"{subjects.inbox_prefix('log:projector')}.presence"
"""It is in the projectors' inbox, so a bus that an earlier version configured allows it."""

_PERIODS_PER_MEASUREMENT = 5
_READERS_OF_THE_ARCHIVE = "controller", "projector", "notifier"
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
    failure: str = ""
    """From an archiver: why its last run failed."""
    lacks_archive: bool = False
    """Whether the bus has been trimmed, and it finds no segment that it may read."""


class Announcer:
    """Sends one process's presence. `client` is logged in to the log's account."""

    def __init__(self, client: Client, part: str, folder: Path, host: str | None = None) -> None:
        self.process = os.urandom(6).hex()
        self.failure = ""
        self._client, self._part, self._folder, self._host = client, part, folder, host or socket.gethostname()
        self._disk: Disk | None = None
        self._stream_bytes: dict[str, int] = {}
        self._lacks_archive = False

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            if self._part in _READERS_OF_THE_ARCHIVE:
                tasks.start_soon(self._keep_looking_at_archive)
            for count in itertools.count():
                # A disk that hangs here silences the part, which then counts as missing.
                await self._measure_room(is_due=count % _PERIODS_PER_MEASUREMENT == 0)
                await self._announce()
                await next_tick(PERIOD_S)

    async def _measure_room(self, *, is_due: bool) -> None:
        if is_due:
            self._disk = await measure_disk(self._part, self._host, self._folder)
        if self._part == "controller" and (is_due or len(self._stream_bytes) < len(_STREAMS)):
            self._stream_bytes = await _stream_bytes(self._client)

    async def _announce(self) -> None:
        findings = self._disk, self._stream_bytes, self.failure, self._lacks_archive
        if self._client.is_connected:  # else it would be kept, and arrive as news when it is old
            with suppress(*BUS_ERRORS):
                presence = Presence(self._part, self._host, self.process, *findings)
                await self._client.publish(SUBJECT, msgspec.json.encode(presence))

    async def _keep_looking_at_archive(self) -> None:
        """In a task of its own, as a shared file system may hang."""
        archive = Archive()
        while True:
            with suppress(*BUS_ERRORS):
                if self._client.is_connected and (await stream_state(self._client, subjects.LOG_STREAM)).first_seq > 1:
                    is_readable = await anyio.to_thread.run_sync(archive.is_readable, abandon_on_cancel=True)
                    self._lacks_archive = not is_readable
            await next_tick(_PERIODS_PER_MEASUREMENT * PERIOD_S)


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
                sizes[name] = (await stream_state(client, stream)).bytes
            except APIError as error:
                if error.code != HTTPStatus.NOT_FOUND:  # the file store is made by its first write
                    raise
                sizes[name] = 0
    return sizes
