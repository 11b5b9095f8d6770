"""Taking requests from the bus and answering them, such that no request can stop a service."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

import msgspec
from nats.aio.client import Client
from nats.aio.msg import Msg

from jobtrail.events import limits
from jobtrail.events.commands import Refusal, check_size
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.transport.bus import BUS_ERRORS

_log = logging.getLogger(__name__)
T = TypeVar("T")


def decoded(decoder: msgspec.json.Decoder[T], payload: bytes, what: str) -> T:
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


async def send(client: Client, subject: str, body: object | None, headers: dict[str, str] | None = None) -> None:
    """Best effort: whoever misses an answer asks again."""
    payload = b"" if body is None else msgspec.json.encode(body)
    if len(payload) > limits.COMMAND_BYTES:
        payload = msgspec.json.encode(Refusal("invalid", "the answer is too large for one message; ask for less"))
    try:
        if subject:
            await client.publish(subject, payload, headers=headers)
    except BUS_ERRORS:
        pass


@asynccontextmanager
async def listening(client: Client, subject: str, callback: Callable[[Msg], Awaitable[None]]) -> AsyncIterator[None]:
    subscription = await client.subscribe(subject, cb=callback)
    try:
        yield
    finally:
        with suppress(*BUS_ERRORS):
            await subscription.unsubscribe()
