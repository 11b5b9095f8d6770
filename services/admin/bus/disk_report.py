"""Tells the projectors how much room a deployed server's store has, which nats-server does not say."""

from contextlib import suppress
from pathlib import Path

import anyio

from jobtrail.events.errors import Unreachable
from jobtrail.events.profile import find_profile
from jobtrail.events.transport.bus import connected
from jobtrail.services.runtime import presence

PROFILE_FILE = "report.json"
"""In a server's folder: the projector's login to the log, for that server alone."""

_RETRY_S = 10


async def keep_reporting(folder: Path, store: Path) -> None:
    """It never ends, as the server matters more. A folder that an earlier version wrote has no profile."""
    while True:
        with suppress(Unreachable):
            profile = find_profile(folder / PROFILE_FILE)
            async with connected(profile) as client, anyio.create_task_group() as tasks:
                tasks.start_soon(presence.Announcer(client, "bus", store, profile.servers[0]).run)
                while not client.is_closed:
                    await anyio.sleep(_RETRY_S)
                tasks.cancel_scope.cancel()
        await anyio.sleep(_RETRY_S)
