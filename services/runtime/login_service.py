"""Answers the bus's auth callout. The leading controller does, and a stand-in in its absence."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cached_property

import anyio
from anyio.abc import TaskGroup
from nats.aio.client import Client
from nats.aio.msg import Msg

from jobtrail.events import limits
from jobtrail.events.errors import Refused
from jobtrail.events.transport.bus import BUS_ERRORS
from jobtrail.services.runtime import callout
from jobtrail.services.runtime.callout import Grant

_MOST_WAITING = 5000  # the rest get no answer, and their clients try again


class LoginService(ABC):
    """A rejection is final, as a worker exits on it. A client that gets no answer tries again."""

    def __init__(self, back: Client, issuer_seed: str, tasks: TaskGroup) -> None:
        self._back, self._issuer_seed, self._tasks = back, issuer_seed, tasks
        self._waiting = 0

    @abstractmethod
    async def _decide(self, login: str, password: str) -> Grant | None:
        """Raises Refused to reject the login. None leaves it to another service."""

    @cached_property
    def _issuer(self) -> callout.Issuer:
        return callout.Issuer(self._issuer_seed)

    def _start(self, answer: Callable[[Msg], Awaitable[None]], message: Msg) -> None:
        async def counted() -> None:
            with anyio.move_on_after(limits.CALLOUT_S):
                await answer(message)
            self._waiting -= 1

        if self._waiting < _MOST_WAITING:
            self._waiting += 1
            self._tasks.start_soon(counted)

    async def _answer_bus(self, message: Msg) -> None:
        try:
            request = callout.read_request(message.data)
        except ValueError:
            return
        try:
            if not (grant := await self._decide(request.login, request.password)):
                return
            verdict = self._issuer.acceptance(request, grant)
        except Refused as refusal:
            verdict = self._issuer.rejection(request, str(refusal))
        with suppress(*BUS_ERRORS):
            await self._back.publish(message.reply, verdict)
