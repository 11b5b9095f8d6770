"""Taking requests from the bus and answering them, such that no request can stop a service."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple, Protocol, Self, TypeVar

import msgspec
from nats.aio.client import Client
from nats.aio.msg import Msg

from jobtrail.events import limits
from jobtrail.events.commands import Refusal, check_size
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.formats import protocol
from jobtrail.events.transport.bus import BUS_ERRORS

_log = logging.getLogger(__name__)
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Decoder(Protocol[T_co]):
    def decode(self, payload: bytes, /) -> T_co: ...


class Caller(NamedTuple):
    """Where the answer to a request goes, and in which protocol."""

    inbox: str
    """Empty if it goes nowhere."""
    protocol: int

    @classmethod
    def of(cls, message: Msg, inboxes: str = "") -> Self:
        """The sender of a message.

        `inboxes` is how the sender's own reply subjects begin. The bus would let it name anybody's.
        """
        reply = message.reply
        return cls(reply if reply.startswith(inboxes) else "", protocol.spoken(message.headers, reply))


def decoded(decoder: Decoder[T], payload: bytes, what: str) -> T:
    check_size(payload)
    try:
        return decoder.decode(payload)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Invalid(f"not a valid {what}: {str(error)[:500]}; `jobtrail schema` describes them") from None


def refusal_for(error: Exception) -> Refusal:
    if isinstance(error, Refused):
        return Refusal.of(error)
    _log.error("a request met a fault", exc_info=error)
    return Refusal("internal", f"the request met a fault in jobtrail ({type(error).__name__}); the log file has more")


async def send(client: Client, caller: Caller, body: object, headers: dict[str, str] | None = None) -> None:
    """Sends a reply, as best it can: whoever misses one asks again."""
    if not caller.inbox:
        return
    payload = protocol.encoded(body, caller.protocol)
    if len(payload) > limits.COMMAND_BYTES:
        payload = msgspec.json.encode(Refusal("invalid", "the answer is too large for one message; ask for less"))
    with suppress(*BUS_ERRORS):
        await client.publish(caller.inbox, payload, headers=headers)


@asynccontextmanager
async def listening(
    client: Client, subject: str, callback: Callable[[Msg], Awaitable[None]], queue: str = ""
) -> AsyncIterator[None]:
    subscription = await client.subscribe(subject, queue, cb=callback)
    try:
        yield
    finally:
        with suppress(*BUS_ERRORS):
            await subscription.unsubscribe()
