"""nats-py's client, made to survive a slow login and uvloop's reset connection, and to cost a message less."""

import asyncio
import os
import random
import time
from typing import Any

import nats.errors
from nats.aio.client import NO_RESPONDERS_STATUS, Client
from nats.aio.msg import Msg
from nats.js.api import Header

from jobtrail.events import limits
from jobtrail.events.transport.ticks import until_tick_s

REJECTION = "authorization violation"
LONE_PING_S = 2

_LONGEST_LOGIN_PAUSE_S = 10


class BusClient(Client):
    """The client that `bus.connected` gives."""

    def __init__(self) -> None:
        super().__init__()
        self.login_sent_s: float | None = None
        """When it last sent its login."""
        self._unanswered_logins = 0
        self._replies_inbox = ""
        self._awaited: dict[str, asyncio.Future[Msg | None]] = {}

    async def request(
        self,
        subject: str,
        payload: bytes = b"",
        timeout: float = 0.5,
        old_style: bool = False,
        headers: dict[str, Any] | None = None,
        *,
        copies: int = 1,
    ) -> Msg:
        """The first reply to any of the copies, which are spread over the timeout. `old_style` has no effect.

        nats-py's own takes more turns of the loop, which is a tenth of the time from a submit to its job's start. On
        Python 3.11 it also swallows a cancellation that comes together with the reply.
        """
        if not self._replies_inbox:
            self._replies_inbox = self.new_inbox()
            await self.subscribe(f"{self._replies_inbox}.*", cb=self._on_reply)
        reply_to = f"{self._replies_inbox}.{os.urandom(8).hex()}"
        try:
            for _ in range(copies):
                awaited = self._awaited[reply_to] = asyncio.Future()
                await self.publish(subject, payload, reply_to, headers)
                timer = awaited.get_loop().call_later(timeout / copies, self._settle, reply_to, None)
                try:
                    reply: Msg | None = await awaited
                finally:
                    timer.cancel()
                if reply is not None:
                    return _from_a_responder(reply)
        finally:
            del self._awaited[reply_to]
        raise nats.errors.TimeoutError

    async def _on_reply(self, message: Msg) -> None:
        self._settle(message.subject, message)

    def _settle(self, reply_to: str, reply: Msg | None) -> None:
        if (awaited := self._awaited.get(reply_to)) and not awaited.done():
            awaited.set_result(reply)

    def _connect_command(self) -> bytes:
        self.login_sent_s = time.monotonic()
        return super()._connect_command()

    async def _process_connect_init(self) -> None:
        earlier_s = self.login_sent_s
        try:
            await super()._process_connect_init()
            if not (self.is_connected or self._reconnection_task):  # nats-py took the server's ping for a verdict
                raise TimeoutError
        except (TimeoutError, nats.errors.Error) as error:
            if self.login_sent_s is None or self.login_sent_s == earlier_s:
                raise
            # The bus words its own timeout as a rejection, which a process that was held up may see before its own.
            if isinstance(error, TimeoutError) or time.monotonic() - self.login_sent_s >= limits.CALLOUT_S:
                self._unanswered_logins += 1
                raise TimeoutError from None
            raise
        self._unanswered_logins = 0

    async def _select_next_server(self) -> None:
        # A crowd that tried again in step would keep the services busy with logins that it had already given up.
        if (excess := self._unanswered_logins - len(self._server_pool)) > 0:
            await asyncio.sleep(random.uniform(0, min(excess**2, _LONGEST_LOGIN_PAUSE_S)))
        await super()._select_next_server()

    @staticmethod
    def _parse_header_lines(raw: bytes) -> dict[str, str]:
        # nats-py's own looks at each character of each name, which costs a command as much as its decoding.
        headers = {}
        for line in raw.decode(errors="replace").split("\r\n"):
            name, colon, value = line.partition(":")
            if colon:
                headers[name.strip()] = value.strip()
        return headers

    async def _process_err(self, err_msg: str) -> None:
        # A server that reloads checks each open connection again, and shuts it out if no service answers just then, or
        # if its password was for one use. nats-py would close for good, where only a new login can tell.
        if REJECTION in err_msg.lower() and self.is_connected:
            await self._process_op_err(nats.errors.AuthorizationError())
        else:
            await super()._process_err(err_msg)

    async def _flush_pending(self, force_flush: bool = False) -> None:
        # On a connection that was just reset, uvloop raises this where nats-py expects an OSError. What was not
        # written stays pending, and the reader is about to reconnect.
        try:  # noqa: SIM105 (`suppress` would cost every message three calls)
            await super()._flush_pending(force_flush)
        except RuntimeError:
            pass


class LoneServersClient(BusClient):
    """A client with no other server to go to. It pings on the common ticks, and only after a period of silence."""

    _messages_heard = 0

    async def _send_ping(self, future: asyncio.Future[bool] | None = None) -> None:
        if future is None:  # else it is a flush, which waits for the pong
            self.options["ping_interval"] = until_tick_s(LONE_PING_S)
            if self._messages_heard != self.stats["in_msgs"]:
                self._messages_heard, self._pings_outstanding = self.stats["in_msgs"], 0
                return
        await super()._send_ping(future)


def _from_a_responder(reply: Msg) -> Msg:
    if reply.headers and reply.headers.get(Header.STATUS) == NO_RESPONDERS_STATUS:
        raise nats.errors.NoRespondersError
    return reply
