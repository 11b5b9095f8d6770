"""How the supervisor waits for a change in the pool."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio
from nats.aio.client import Client

from jobtrail.events.errors import Unreachable
from jobtrail.events.profile import Profile
from jobtrail.events.transport.bus import connected

_POLL_S = 2.0
_RETRY_S = 0.5


async def until(probe: Profile, ask: Callable[[Client, Profile], Awaitable[bool | None]], *, wanted: bool) -> None:
    """Returns once `ask` gives the wanted answer. It gives None while the pool does not say."""
    while True:
        with suppress(Unreachable):
            async with connected(probe) as client:
                while not client.is_closed:
                    if (answer := await ask(client, probe)) == wanted:
                        return
                    await anyio.sleep(_RETRY_S if answer is None else _POLL_S)
        await anyio.sleep(_POLL_S)
