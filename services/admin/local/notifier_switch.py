"""Runs a local pool's notifier for as long as the policy has a use for one."""

from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

import anyio

from jobtrail.events.errors import Unreachable
from jobtrail.events.profile import Profile
from jobtrail.events.transport.bus import connected
from jobtrail.services.admin.local.health import wants_notifier

_POLL_S = 2.0
_RETRY_S = 0.5


async def follow_policy(
    probe: Profile, run: Callable[[], Coroutine[Any, Any, None]], stop: Callable[[], Awaitable[None]]
) -> None:
    """Calls `run` whenever the policy gains `[notifications]`. When it loses them, that is cancelled for `stop`."""
    while True:
        await _until(probe, wanted=True)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(run)
            await _until(probe, wanted=False)
            tasks.cancel_scope.cancel()
        await stop()


async def _until(probe: Profile, *, wanted: bool) -> None:
    while True:
        with suppress(Unreachable):
            async with connected(probe) as client:
                while not client.is_closed:
                    if (answer := await wants_notifier(client, probe)) == wanted:
                        return
                    await anyio.sleep(_RETRY_S if answer is None else _POLL_S)
        await anyio.sleep(_POLL_S)
