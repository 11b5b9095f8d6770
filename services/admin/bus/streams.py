"""What a tool asks of the bus before it reads or writes the log."""

import anyio
from nats.aio.client import Client
from nats.js.errors import APIError

from jobtrail.events import subjects
from jobtrail.events.errors import Unreachable
from jobtrail.events.profile import Profile
from jobtrail.events.transport.bus import BUS_ERRORS, connected
from jobtrail.events.transport.jetstream import last_sequence
from jobtrail.events.transport.log import create_streams

_NOT_FOUND = 404
_PATIENCE_S = 15
_LOOKS, _PAUSE_S = 4, 0.1  # a server that is starting may deny a stream for a moment


async def create(setup: Profile) -> None:
    """Creates the streams of a single server, unless they are there."""
    async with connected(setup, patience_s=_PATIENCE_S) as client:
        await create_streams(client)


async def has(client: Client, stream: str) -> bool | None:
    """Whether the bus has the stream. None if it does not say, as during an election."""
    for _ in range(_LOOKS):
        try:
            await last_sequence(client, stream)
            return True
        except BUS_ERRORS as error:
            if not (isinstance(error, APIError) and error.code == _NOT_FOUND):
                return None
        await anyio.sleep(_PAUSE_S)
    return False


async def check_has_blobs(client: Client) -> None:
    if await has(client, subjects.BLOB_STREAM) is False:
        raise Unreachable(
            "the bus has no stream of scripts and environments; "
            "`jobtrail down` and `up` make one, or for a deployed pool `jobtrail deploy DIR --create-streams`"
        )


async def check_has_log(client: Client) -> None:
    if await has(client, subjects.LOG_STREAM) is False:
        raise Unreachable(
            "the bus has no log, as its store is new or was moved; "
            "`jobtrail up` makes one, or for a deployed pool `jobtrail deploy DIR --create-streams`"
        )
