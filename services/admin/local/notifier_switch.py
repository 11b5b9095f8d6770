"""Runs a local pool's notifier for as long as the policy has a use for one."""

from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

import anyio

from jobtrail.events.errors import Unreachable
from jobtrail.events.profile import Profile
from jobtrail.events.transport.bus import connected
from jobtrail.events.transport.ticks import next_tick
from jobtrail.services.admin.local.health import wants_notifier
from jobtrail.services.runtime import known_head
from jobtrail.services.runtime.home import Home

_POLL_S = 2.0
_RETRY_S = 0.5


async def follow_policy(
    home: Home, probe: Profile, run: Callable[[], Coroutine[Any, Any, None]], stop: Callable[[], Awaitable[None]]
) -> None:
    """Calls `run` whenever the policy gains `[notifications]`. When it loses them, that is cancelled for `stop`."""
    while True:
        await _until(home, probe, wanted=True)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(run)
            await _until(home, probe, wanted=False)
            tasks.cancel_scope.cancel()
        await stop()


async def _until(home: Home, probe: Profile, *, wanted: bool) -> None:
    """Returns once the policy wants a notifier, or none. The pool is asked again only when its log has grown."""
    while True:
        head = _head(home)
        if await _wants_notifier(probe) == wanted:
            return
        await next_tick(_POLL_S)
        while head and _head(home) == head:
            await next_tick(_POLL_S)


def _head(home: Home) -> int:
    """The last commit that the controller has noted, or 0 if that cannot be read."""
    try:
        return known_head.read(home.path / "controller").sequence
    except OSError:
        return 0


async def _wants_notifier(probe: Profile) -> bool:
    while True:
        with suppress(Unreachable):
            async with connected(probe) as client:
                if (answer := await wants_notifier(client, probe)) is not None:
                    return answer
        await anyio.sleep(_RETRY_S)
