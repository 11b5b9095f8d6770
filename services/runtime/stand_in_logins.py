"""Decides the logins that no controller does, so that queries and the spool work while none leads."""

from abc import abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from anyio.abc import TaskGroup
from nats.aio.client import Client
from nats.aio.msg import Msg

from jobtrail.events import subjects
from jobtrail.events.errors import Refused
from jobtrail.events.passwords import digest_of
from jobtrail.events.transport import munge
from jobtrail.projections.memory.logins import Logins
from jobtrail.services.runtime import munge_logins
from jobtrail.services.runtime.callout import Grant
from jobtrail.services.runtime.login_service import LoginService
from jobtrail.services.runtime.requests import listening

_LEADERS_TURN_S = 0.05
_QUEUE = "projectors"  # one stand-in of several gets each question, as a third answer could stall the bus's reader


class StandInLogins(LoginService):
    """Answers a login if the leader has not.

    It cannot write to the log, so a token, a new user and a password that the log lacks wait for a controller.
    """

    def __init__(self, back: Client, issuer_seed: str, tasks: TaskGroup) -> None:
        super().__init__(back, issuer_seed, tasks)
        self._unanswered: set[str] = set()
        """The reply subjects of the bus's questions."""

    @abstractmethod
    async def _at_the_logs_end(self) -> Logins | None:
        """None unless they are sure to have every revocation."""

    @asynccontextmanager
    async def answering(self) -> AsyncIterator[None]:
        async with (
            listening(self._back, subjects.CALLOUT_INBOXES, self._on_verdict),
            listening(self._back, subjects.CALLOUT, self._on_callout, queue=_QUEUE),
        ):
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
        if (logins := await self._at_the_logs_end()) is None:
            return None
        digest = digest_of(password)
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
