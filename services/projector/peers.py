"""The pool's other projectors.

Every projector takes every query, and the client takes the first answer. So none depends on another, and they need
agree on only two things: one that cannot answer leaves the word to one that can, and `status` speaks for all.
"""

import asyncio
import socket
from contextlib import suppress

import anyio
import msgspec
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import NoRespondersError

from jobtrail.events import subjects
from jobtrail.events.queries import RebuildProgress
from jobtrail.events.transport.bus import BUS_ERRORS
from jobtrail.services.projector import view_copies
from jobtrail.services.projector.follower import Follower
from jobtrail.services.projector.monitoring.monitor import Monitor
from jobtrail.services.runtime import projectors
from jobtrail.services.runtime.projectors import Projector
from jobtrail.services.runtime.requests import listening

_PATIENCE_S = 0.5  # with the beacon's, still under the time after which a client gives a server up


class Peers:
    """Asks the other projectors how they stand, and answers them and `verify`."""

    def __init__(self, client: Client, follower: Follower, monitor: Monitor) -> None:
        self._client, self._follower, self._monitor = client, follower, monitor
        self._last_words: dict[str, Projector] = {}

    async def is_covered(self) -> bool:
        """Whether this projector is unfit to answer, and another is fit."""
        return not self._follower.is_fit and any(each.is_fit for each in await self.everyone())

    async def everyone(self) -> list[Projector]:
        """This projector and the others, as they are now."""
        others = await asyncio.gather(*map(self._described, self._monitor.other_projectors()))
        self._last_words = {each.process: each for each in others if each}
        return [self._own(), *self._last_words.values()]

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:

            async def on_request(message: Msg) -> None:
                if message.data == projectors.DESCRIBE:
                    await self._publish(message.reply, self._own())
                elif message.data == projectors.COPY_VIEWS:
                    tasks.start_soon(view_copies.send, self._client, self._follower.database.path, message.reply)

            async with (
                listening(self._client, subjects.projector(self._monitor.process), on_request),
                listening(self._client, subjects.PROJECTORS, self._list_all),
            ):
                await anyio.sleep_forever()

    async def _list_all(self, message: Msg) -> None:
        await self._publish(message.reply, [self._monitor.process, *self._monitor.other_projectors()])

    def _own(self) -> Projector:
        follower, views = self._follower, self._follower.database
        host, folder = socket.gethostname(), str(views.path.parent.resolve())
        return Projector(self._monitor.process, host, folder, views.tip.sequence, follower.is_fit, follower.rebuild)

    async def _described(self, process: str) -> Projector | None:
        """Another projector, or None if it has gone. One that is only slow is taken at its last word."""
        try:
            return await projectors.described(self._client, process, _PATIENCE_S)
        except NoRespondersError:
            return None
        except BUS_ERRORS:
            return self._last_words.get(process)

    async def _publish(self, subject: str, body: object) -> None:
        if self._client.is_connected:
            with suppress(*BUS_ERRORS):
                await self._client.publish(subject, msgspec.json.encode(body))


def rebuild_of(everyone: list[Projector]) -> RebuildProgress | None:
    """Their latest rebuilds as one, which runs until all have ended and has failed if any has."""
    rebuilds = [(each, each.rebuild) for each in everyone if each.rebuild]
    if running := [rebuild for _, rebuild in rebuilds if rebuild.running]:
        return min(running, key=lambda rebuild: rebuild.done)
    for projector, rebuild in rebuilds:
        if rebuild.error and len(everyone) > 1:
            return msgspec.structs.replace(rebuild, error=f"{projector.name}: {rebuild.error}")
    return max((rebuild for _, rebuild in rebuilds), key=lambda rebuild: rebuild.done, default=None)
