"""Passes the packets of streams between the node's jobs and the bus, and decides who may send which.

It keeps no packet and no offset, so a worker's restart costs a session only a pause. A process of a job can speak only
for an attempt that runs under its account. From the bus, which vouches for senders, an agent hears only its own caller,
and a step only the attempt's nodes.
"""

import asyncio
import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import anyio
import msgspec
from nats.aio.msg import Msg

from jobtrail.events import subjects
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import AttemptId, check_name, node_actor
from jobtrail.events.spec import check_session
from jobtrail.services.worker.link import Link
from jobtrail.services.worker.shepherd.messages import Access, Serve
from jobtrail.streams.channel import RECORDED, RESET
from jobtrail.streams.wire import FRAME_HEAD, MOST_PACKET_BYTES, MOST_UNSENT_BYTES, Endpoint, frame, peer_uid

_NODE = node_actor("")
_INTRODUCTION_S = 5.0
_log = logging.getLogger(__name__)

_Key = tuple[str, str | None]
"""A session, and for an agent its caller."""


@dataclass(slots=True)
class _Reachable:
    """An attempt, and those of its processes that are an end of a session."""

    access: Access
    serve: Callable[[Serve], None]
    nodes: frozenset[str]
    """Their logins."""
    ends: dict[_Key, asyncio.StreamWriter | None] = field(default_factory=dict)
    """None for one that has gone."""


def socket_name(store: str) -> str:
    """In Linux's abstract namespace, which any account and container can reach. It outlasts a worker's restart."""
    return f"jobtrail-{hashlib.sha256(store.encode()).hexdigest()[:24]}"


class Relay:
    def __init__(self, link: Link, node: str, name: str) -> None:
        self._link, self._login, self._name = link, node_actor(node), name
        self._attempts: dict[str, _Reachable] = {}
        for prefix, handle in ((subjects.TO_AGENT, self._for_agent), (subjects.TO_CALLER, self._for_caller)):
            link.listen(subjects.stream(prefix, self._login, "*", "*", "*"), handle)

    def open(self, attempt: AttemptId, access: Access, serve: Callable[[Serve], None]) -> None:
        nodes = frozenset(map(node_actor, access.nodes))
        self._attempts[subjects.attempt_token(attempt)] = _Reachable(access, serve, nodes)

    def close(self, attempt: AttemptId) -> None:
        self._attempts.pop(subjects.attempt_token(attempt), None)

    async def tell_recorded(self, attempt: AttemptId, session: str, owner: str) -> None:
        """Spares the job's client a look at the log. One that misses it looks."""
        await self._send(Endpoint(subjects.attempt_token(attempt), session, owner), owner, RECORDED)

    async def listen(self) -> None:
        """Never returns."""
        while True:
            try:
                server = await asyncio.start_unix_server(self._converse, f"\0{self._name}", limit=1 << 18)
                break
            except OSError as error:
                _log.warning("jobs have no streams while the socket @%s cannot be had: %s", self._name, error)
                await anyio.sleep(5)
        try:
            await anyio.sleep_forever()
        finally:
            server.close()

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(OSError, EOFError, ValueError, msgspec.DecodeError, Invalid):
                async with asyncio.timeout(_INTRODUCTION_S):
                    _, introduction = await _read(reader)
                endpoint = _checked(msgspec.json.decode(introduction, type=Endpoint))
                attempt = self._attempts.get(endpoint.attempt)
                if attempt and peer_uid(writer.get_extra_info("socket")) == attempt.access.uid:
                    await self._pass_on(attempt, endpoint, reader, writer)
        except asyncio.CancelledError:
            pass  # asyncio would log it as a fault
        finally:
            writer.close()

    async def _pass_on(
        self, attempt: _Reachable, endpoint: Endpoint, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        key, called = (endpoint.session, endpoint.caller), set()
        attempt.ends[key] = writer
        try:
            while True:
                node, packet = await _read(reader)
                if (receiver := endpoint.caller or node_actor(node)) == endpoint.caller or receiver in attempt.nodes:
                    called.add(receiver)
                    await self._send(endpoint, receiver, packet)
        except (OSError, EOFError):
            attempt.ends[key] = None
            for receiver in called:
                await self._send(endpoint, receiver, RESET)

    async def _send(self, endpoint: Endpoint, receiver: str, packet: bytes) -> None:
        prefix = subjects.TO_CALLER if endpoint.caller else subjects.TO_AGENT
        subject = subjects.stream(prefix, receiver, endpoint.session, endpoint.attempt, self._login)
        await self._link.publish(subject, packet)

    async def _for_agent(self, message: Msg) -> None:
        session, token, sender = subjects.stream_parts(message.subject)
        if not (attempt := self._attempts.get(token)):
            return
        if (session, sender) in attempt.ends:
            await self._deliver(attempt, Endpoint(token, session, sender), sender, message.data)
        elif sender in attempt.nodes and message.data != RESET:
            attempt.serve(Serve(session, sender))

    async def _for_caller(self, message: Msg) -> None:
        session, token, sender = subjects.stream_parts(message.subject)
        attempt = self._attempts.get(token)
        if attempt and sender in attempt.nodes and (session, None) in attempt.ends:
            await self._deliver(attempt, Endpoint(token, session), sender, message.data)

    async def _deliver(self, attempt: _Reachable, endpoint: Endpoint, sender: str, packet: bytes) -> None:
        if not (writer := attempt.ends[endpoint.session, endpoint.caller]):
            if packet != RESET:
                await self._send(endpoint, sender, RESET)
        elif not writer.is_closing() and writer.transport.get_write_buffer_size() < MOST_UNSENT_BYTES:
            writer.write(frame("" if endpoint.caller else sender.removeprefix(_NODE), packet))


async def _read(reader: asyncio.StreamReader) -> tuple[str, bytes]:
    name_bytes, packet_bytes = FRAME_HEAD.unpack(await reader.readexactly(FRAME_HEAD.size))
    if packet_bytes > MOST_PACKET_BYTES:
        raise EOFError
    content = await reader.readexactly(name_bytes + packet_bytes)
    return content[:name_bytes].decode(), content[name_bytes:]


def _checked(endpoint: Endpoint) -> Endpoint:
    """Its parts go into subjects. Raises Invalid."""
    check_session(endpoint.session)
    if endpoint.caller is not None:
        check_name("user", endpoint.caller.removeprefix(_NODE))
    return endpoint
