"""A command's way through a link, with nothing at the other end but a few canned lines. It only warms the code."""

import asyncio
import socket
from typing import Any

from jobtrail.client.link import Link, encoded
from jobtrail.events.commands import Hold, Outcome
from jobtrail.events.profile import Profile
from jobtrail.events.selector import Selector

_NOWHERE = Profile(("nats://127.0.0.1:0",), "nobody", "none", "_INBOX")


def rehearse() -> None:
    loop = _Loop()

    async def send() -> None:
        async with Link(_NOWHERE, 30).opened() as link:
            await link.send(Hold(Selector(("1",))))
        await loop.echo.closed.wait()  # or a socket could be closed later, when its number is another's

    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.run(send())


class _Loop(asyncio.SelectorEventLoop):
    """Whatever it is asked to connect to, it connects to an `_Echo` in this process."""

    echo: "_Echo"

    async def create_connection(self, protocol_factory: Any, *_: Any, **__: Any) -> Any:
        ours, theirs = socket.socketpair()
        _transport, self.echo = await super().create_connection(_Echo, sock=theirs)
        return await super().create_connection(protocol_factory, sock=ours)


class _Echo(asyncio.Protocol):
    def __init__(self) -> None:
        self.closed = asyncio.Event()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        transport.write(b'INFO {"max_payload":65536,"headers":true}\r\n')

    def data_received(self, data: bytes) -> None:
        for verb, *words in (line.split() for line in data.splitlines() if line):
            if verb == b"PING":
                self._transport.write(b"PONG\r\n")
            elif verb == b"PUB":
                outcome = encoded(Outcome())
                self._transport.write(b"MSG %s 1 %d\r\n%s\r\n" % (words[1], len(outcome), outcome))
