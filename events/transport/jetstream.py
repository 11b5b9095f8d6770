"""Requests to JetStream that outlast an absence of the bus."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import TypeVar

import msgspec
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import ConnectionClosedError
from nats.js.errors import APIError

from jobtrail.events.errors import Refused, Unreachable
from jobtrail.events.transport.bus import BUS_ERRORS
from jobtrail.events.transport.bus_client import BusClient

TIMEOUT_S = 1.0
RETRY_S = 0.05
SECOND_LOOKS = 40
"""How often to ask again after an answer that may be stale.

With `RETRY_S` between them, they outlast the answers of a leader that has been replaced.
"""

_COPIES = 4  # of a request, within one timeout
_QUORUM_LEASE_NS = 2_500_000_000  # followers answer their leader each second, and elect another after 4 s at the least
_UNAVAILABLE, _NO_MESSAGE = 503, 10037
_SIGNS_OF_A_FULL_DISK = ("no space left", "disk quota exceeded", "insufficient resources", "resource limits exceeded")

_log = logging.getLogger(__name__)
T = TypeVar("T")


class ErrorReport(msgspec.Struct):
    """The error in a reply from JetStream."""

    code: int
    description: str = ""
    err_code: int = 0


class Message(msgspec.Struct):
    """A message as a stream has stored it."""

    subject: str
    seq: int
    data: bytes = b""


class _Lookup(msgspec.Struct, omit_defaults=True):
    """A request for one stored message."""

    seq: int = 0
    last_by_subj: str | None = None
    next_by_subj: str | None = None


class _MessageReply(msgspec.Struct):
    message: Message | None = None
    error: ErrorReport | None = None


class Peer(msgspec.Struct):
    """Another server of a stream's cluster, as the one that answers sees it."""

    active: int = 0
    """Nanoseconds since it was last heard, or 0 if it never was."""
    name: str = ""
    lag: int = 0
    """How many of the leader's writes it has yet to confirm."""


class Cluster(msgspec.Struct, frozen=True):
    """The servers that hold a stream."""

    leader: str = ""
    replicas: tuple[Peer, ...] = ()

    @property
    def has_quorum(self) -> bool:
        heard = sum(0 < peer.active < _QUORUM_LEASE_NS for peer in self.replicas)
        return not self.replicas or (bool(self.leader) and 2 * heard >= len(self.replicas))


class StreamState(msgspec.Struct):
    """Which messages a stream holds."""

    last_seq: int
    first_seq: int = 0
    messages: int = 0
    bytes: int = 0
    subjects: dict[str, int] = {}


class SubjectPage(msgspec.Struct):
    """Some of a stream's subjects, and how many match in all."""

    subjects: list[str]
    total: int
    last_sequence: int


class _InfoReply(msgspec.Struct):
    state: StreamState | None = None
    total: int = 0
    cluster: Cluster = Cluster()
    error: ErrorReport | None = None


_decode_info = msgspec.json.Decoder(_InfoReply).decode


def check_not_full(error: Exception, *, needs_restart: bool = False) -> None:
    """Raises Refused if this is how the bus says that it has no room."""
    if isinstance(error, APIError) and any(sign in (error.description or "") for sign in _SIGNS_OF_A_FULL_DISK):
        way_out = "make room and restart it" if needs_restart else "the pool goes on once it has room"
        raise Refused("full", f"the bus's disk is full ({error.description}); {way_out}")


async def persistently(what: str, request: Callable[[], Awaitable[T]]) -> T:
    """Repeats a request until it is answered. A service that cannot reach its log has nothing else to do."""
    complained = False
    while True:
        try:
            return await request()
        except ConnectionClosedError:
            raise Unreachable(f"cannot {what}: the bus has closed the connection for good") from None
        except BUS_ERRORS as error:
            if not complained:
                _log.warning("cannot %s, and will keep trying: %s", what, error or type(error).__name__)
            complained = True
            await asyncio.sleep(RETRY_S)


async def last_sequence(client: Client, stream: str) -> int:
    return (await stream_state(client, stream)).last_seq


async def stream_state(client: Client, stream: str) -> StreamState:
    state, _ = await _info(client, stream)
    return state


async def stream_cluster(client: Client, stream: str) -> Cluster:
    _, cluster = await _info(client, stream)
    return cluster


async def subject_page(client: Client, stream: str, pattern: str, offset: int) -> SubjectPage:
    """The subjects that match and have a message, from this one on, as many as the bus gives at once."""
    await _info(client, stream)  # first, so that the long timeout is not spent on an election
    request = msgspec.json.encode({"subjects_filter": pattern, "offset": offset})
    state, info = _checked(await client.request(f"$JS.API.STREAM.INFO.{stream}", request, 10 * TIMEOUT_S))
    return SubjectPage(list(state.subjects), info.total, state.last_seq)


async def subjects_matching(client: Client, stream: str, pattern: str) -> AsyncIterator[SubjectPage]:
    """All the pages of `subject_page`."""
    offset = 0
    while True:
        yield (page := await persistently(f"list {stream}", partial(subject_page, client, stream, pattern, offset)))
        offset += len(page.subjects)
        if offset >= page.total or not page.subjects:
            return


async def _info(client: Client, stream: str) -> tuple[StreamState, Cluster]:
    """The stream's state and its cluster, in one try."""
    state, info = _checked(await _first_reply(client, f"$JS.API.STREAM.INFO.{stream}"))
    return state, info.cluster


def _checked(reply: Msg) -> tuple[StreamState, _InfoReply]:
    """The state in a reply. Raises APIError for an error, and for the answer of a server that leads no majority.

    A server that is split off goes on answering for the stream as it last knew it.
    """
    info = _decode_info(reply.data)
    if info.error:
        raise APIError(code=info.error.code, description=info.error.description)
    if not info.cluster.has_quorum:
        raise APIError(code=_UNAVAILABLE, description="the server that answered does not lead a majority")
    assert info.state
    return info.state, info


async def _first_reply(client: Client, subject: str) -> Msg:
    """Sends a request several times, and gives the first reply.

    What is asked during an election is never answered. So it is asked again early, and a slow reply still counts.
    """
    assert isinstance(client, BusClient)
    try:
        return await client.request(subject, timeout=TIMEOUT_S, copies=_COPIES)
    except TimeoutError:
        raise TimeoutError("no answer from the bus") from None


async def stored_message(
    client: Client, stream: str, *, sequence: int | None = None, subject: str | None = None, is_expected: bool = True
) -> bytes | None:
    """The message at a sequence, or the last one on a subject."""
    message = await _look_up(client, stream, _Lookup(sequence or 0, subject), is_expected)
    return message.data if message else None


async def message_after(client: Client, stream: str, subject: str, sequence: int) -> Message | None:
    """The first message after the sequence that is still stored.

    nats-py has this only for direct reads, which a stale replica may answer.
    """
    return await _look_up(client, stream, _Lookup(sequence + 1, next_by_subj=subject), is_expected=False)


async def _look_up(client: Client, stream: str, lookup: _Lookup, is_expected: bool) -> Message | None:
    """The message, or None if the stream does not have it.

    A leader that was just replaced answers too, and may be first. So a surprising "no" must be said repeatedly.
    """

    async def request() -> tuple[Message | None, bool]:
        state, cluster = await _info(client, stream)  # first, so that the long timeout is not spent on an election
        answer = await client.request(f"$JS.API.STREAM.MSG.GET.{stream}", msgspec.json.encode(lookup), 5 * TIMEOUT_S)
        reply = msgspec.json.decode(answer.data, type=_MessageReply)
        if reply.error and reply.error.err_code != _NO_MESSAGE:
            raise APIError(code=reply.error.code, description=reply.error.description)
        return reply.message, bool(cluster.replicas) and (is_expected or lookup.seq <= state.last_seq)

    for _ in range(SECOND_LOOKS):
        message, may_be_stale = await persistently(f"read from {stream}", request)
        if message or not may_be_stale:
            return message
        await asyncio.sleep(RETRY_S)
    return None
