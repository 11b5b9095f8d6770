"""Runs the file server beside the leader, so that a pool has one at a time, and none while no files move."""

import asyncio
import logging
import subprocess
import sys
from contextlib import suppress

import anyio
import msgspec
from nats.aio.client import Client
from nats.aio.msg import Msg

from jobtrail.events import subjects
from jobtrail.events.commands import Refusal
from jobtrail.events.profile import ServiceProfile
from jobtrail.events.transport.bus import BUS_ERRORS
from jobtrail.services.runtime.requests import Caller, listening

_COMMAND = (sys.executable, "-P", "-m", "jobtrail.services.file_server")
_EXPIRY_PERIOD_S = 3600  # files expire even if nobody asks for any
_REST_S = 1.0
_STARTING = msgspec.msgpack.encode(Refusal("unavailable", "the file server is starting"))

_log = logging.getLogger(__name__)


async def keep(front: Client, profile: ServiceProfile) -> None:
    """Runs the file server whenever it is wanted, for as long as the caller leads."""
    while True:
        await _until_wanted(front)
        try:
            if exit_code := await _run(profile):
                _log.warning("the file server ended with exit code %d", exit_code)
        except (OSError, anyio.BrokenResourceError) as error:
            _log.warning("cannot start the file server: %s", error)
        await anyio.sleep(_REST_S)


async def _until_wanted(front: Client) -> None:
    is_wanted = asyncio.Event()

    async def on_request(message: Msg) -> None:
        is_wanted.set()
        if inbox := Caller.of(message, subjects.origin(message.subject)[1]).inbox:
            with suppress(*BUS_ERRORS):
                await front.publish(inbox, _STARTING)

    async with listening(front, subjects.FILES, on_request):
        with anyio.move_on_after(_EXPIRY_PERIOD_S):
            await is_wanted.wait()


async def _run(profile: ServiceProfile) -> int:
    async with await anyio.open_process(_COMMAND, stdout=subprocess.DEVNULL, stderr=None) as process:
        assert process.stdin
        await process.stdin.send(msgspec.json.encode(profile) + b"\n")
        return await process.wait()
