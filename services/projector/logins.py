"""The projector as a stand-in for the controller's decisions on logins."""

import logging
import sqlite3
from contextlib import AbstractAsyncContextManager, nullcontext

import msgspec
from anyio.abc import TaskGroup
from nats.aio.client import Client

from jobtrail.events.catalog import LoginEvent
from jobtrail.events.errors import Refused
from jobtrail.projections.memory.logins import Logins
from jobtrail.projections.sqlite.readers import ReaderClosed
from jobtrail.services.projector.follower import Follower
from jobtrail.services.runtime.stand_in_logins import StandInLogins

_log = logging.getLogger(__name__)
_events: msgspec.json.Decoder[LoginEvent] = msgspec.json.Decoder(LoginEvent)


class ProjectorLogins(StandInLogins):
    """Decides from the views."""

    def __init__(self, back: Client, issuer_seed: str, follower: Follower, tasks: TaskGroup) -> None:
        super().__init__(back, issuer_seed, tasks)
        self._follower = follower
        self._logins, self._position = Logins(), 0

    def answering_if_able(self) -> AbstractAsyncContextManager[None]:
        if self._issuer_seed:
            return self.answering()
        _log.warning("this profile is an older version's, so nobody can log in while no controller leads")
        return nullcontext()

    async def _at_the_logs_end(self) -> Logins | None:
        try:
            await self._follower.caught_up()
            async with self._follower.reader() as database:
                sql = "SELECT position, event FROM login_events WHERE position > ? ORDER BY position"
                rows = await database.rows(sql, [self._position])
        except (Refused, ReaderClosed, sqlite3.DatabaseError):
            return None
        for position, event in rows:
            if position > self._position:  # else another login's look came first
                self._logins.apply(_events.decode(event))
                self._position = position
        return self._logins
