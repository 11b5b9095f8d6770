"""Decides the logins that no controller does, so that queries and the spool work while none leads."""

import logging
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
import msgspec
from anyio.abc import TaskGroup
from nats.aio.client import Client
from nats.aio.msg import Msg

from jobtrail.events import subjects
from jobtrail.events.catalog import LoginEvent
from jobtrail.events.errors import Refused
from jobtrail.events.passwords import digest_of
from jobtrail.events.transport import munge
from jobtrail.projections.memory.logins import Logins
from jobtrail.projections.sqlite.readers import ReaderClosed
from jobtrail.services.projector.follower import Follower
from jobtrail.services.runtime import munge_logins
from jobtrail.services.runtime.callout import Grant
from jobtrail.services.runtime.login_service import LoginService
from jobtrail.services.runtime.requests import listening

_LEADERS_TURN_S = 0.05

_log = logging.getLogger(__name__)
_events: msgspec.json.Decoder[LoginEvent] = msgspec.json.Decoder(LoginEvent)


class ProjectorLogins(LoginService):
    """Answers logins when no controller does.

    It cannot write to the log, so a token, a new user and a password that the log lacks wait for a controller.
    """

    def __init__(self, back: Client, issuer_seed: str, follower: Follower, tasks: TaskGroup) -> None:
        super().__init__(back, issuer_seed, tasks)
        self._follower = follower
        self._logins, self._position = Logins(), 0
        self._unanswered: set[str] = set()
        """The reply subjects of the bus's questions."""

    @asynccontextmanager
    async def answering(self) -> AsyncIterator[None]:
        if not self._issuer_seed:
            _log.warning("this profile is an older version's, so nobody can log in while no controller leads")
            yield
            return
        async with listening(self._back, subjects.CALLOUT_INBOXES, self._on_verdict):
            # One projector of several, as a third answer to one question could stall the bus's reader.
            await self._back.subscribe(subjects.CALLOUT, queue="projectors", cb=self._on_callout)
            yield

    async def _on_callout(self, message: Msg) -> None:
        self._start(self._answer_unless_answered, message)

    async def _on_verdict(self, message: Msg) -> None:
        self._unanswered.discard(message.subject)

    async def _answer_unless_answered(self, message: Msg) -> None:
        self._unanswered.add(message.reply)
        await anyio.sleep(_LEADERS_TURN_S)
        if message.reply in self._unanswered:
            self._unanswered.remove(message.reply)
            await self._answer_bus(message)

    async def _decide(self, login: str, password: str) -> Grant | None:
        try:
            await self._catch_up()
        except (Refused, ReaderClosed, sqlite3.DatabaseError):  # the views may lack a revocation
            return None
        logins, digest = self._logins, digest_of(password)
        if logins.has(login, digest):
            return Grant.by_password(login, digest)
        if digest in logins.void:
            raise Refused("forbidden", "its password was revoked")
        if not (munge_logins.is_credential(password) and login in logins.accounts):
            return None
        try:
            munge_logins.check(logins, login, await munge_logins.vouched_groups(login, password))
        except munge.Failure:  # it may be this machine's
            return None
        return Grant(login, munge_logins.ground(logins))

    async def _catch_up(self) -> None:
        await self._follower.caught_up()
        async with self._follower.reader() as database:
            sql = "SELECT position, event FROM login_events WHERE position > ? ORDER BY position"
            rows = await database.rows(sql, [self._position])
        for position, event in rows:
            if position > self._position:  # else another login's look came first
                self._logins.apply(_events.decode(event))
                self._position = position
