"""The worker's connection to a bus that comes and goes, and its requests to the controller."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import anyio
import msgspec
from nats.aio.client import Client
from nats.aio.msg import Msg

from jobtrail.events import subjects
from jobtrail.events.commands import Refusal
from jobtrail.events.formats import protocol
from jobtrail.events.formats.protocol import TolerantDecoder
from jobtrail.events.ids import SECOND_US
from jobtrail.events.profile import Profile
from jobtrail.events.transport import bus
from jobtrail.events.transport.clock import TOLERANCE_US, PoolClock, Reading
from jobtrail.events.workers import WorkerReply, WorkerRequest

_SERVER_PATIENCE_S = 10.0  # longer than a client's, as all workers move at once when no controller runs
_CLOCK_PERIOD_US = 10 * SECOND_US

_replies: TolerantDecoder[WorkerReply] = TolerantDecoder(WorkerReply)


class Link:
    _failover: bus.FailoverTimer

    def __init__(self, profile: Profile, node: str, wake: Callable[[], None]) -> None:
        """`wake` is called on a nudge, and when the bus is back."""
        self._profile = profile
        self._node = node
        self._wake = wake
        self._client: Client | None = None
        self._rejected = False
        self._clock = PoolClock()
        self._told: tuple[int, int] | None = None
        """When by the boot clock the leader last heard our clock, and its skew then."""
        self._in_flight: set[anyio.CancelScope] = set()
        self._listeners: dict[str, Callable[[Msg], Awaitable[None]]] = {subjects.nudge(node): self._nudged}

    def listen(self, subject: str, callback: Callable[[Msg], Awaitable[None]]) -> None:
        """Before it is connected."""
        self._listeners[subject] = callback

    async def publish(self, subject: str, payload: bytes) -> None:
        """As best it can. Nothing is kept while the bus is away."""
        if self._client and self._client.is_connected:
            with suppress(*bus.BUS_ERRORS):
                await self._client.publish(subject, payload)

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        async with bus.connected(
            protocol.named_by(self._profile), on_error=self._on_error, on_reconnect=self._reconnected
        ) as self._client:
            self._failover = bus.FailoverTimer(self._client, _SERVER_PATIENCE_S)
            for subject, callback in self._listeners.items():
                await self._client.subscribe(subject, cb=callback)
            yield

    @property
    def is_cut(self) -> bool:
        """For good, as when the node's credentials are revoked."""
        return self._rejected or bool(self._client and self._client.is_closed)

    async def ask(self, request: WorkerRequest, timeout_s: float) -> WorkerReply:
        """Silence comes back as a refusal that `is_passing`."""
        cause, asked_s = "the connection to the bus was lost", time.monotonic()
        if self._client and self._client.is_connected:  # else the request would be buffered, and arrive stale
            with anyio.CancelScope() as scope:
                self._in_flight.add(scope)
                try:
                    reply = await self._request(self._client, request, timeout_s)
                    self._failover.note_answer()
                    if isinstance(answer := _replies.decode(reply.data), Refusal):
                        self._told = None  # it may be from a controller that is starting
                    return answer
                except bus.BUS_ERRORS as error:
                    cause = f"the controller does not answer ({error})"
                except msgspec.DecodeError as error:
                    return Refusal("invalid", f"cannot read the controller's reply ({error}); upgrade this worker")
                finally:
                    self._in_flight.remove(scope)
        self._told = None  # a controller that is starting may need the time from us
        if self._client:
            await self._failover.note_timeout(asked_s)
        return Refusal("unavailable", cause)

    async def _request(self, client: Client, request: WorkerRequest, timeout_s: float) -> Msg:
        """Now and then, and after a step of the wall clock, it also says what our clocks show and learns the time."""
        clock, asked_us = self._clock, self._clock.uptime_us()
        told_us, skew_us = self._told or (0, 0)
        is_due = (
            not self._told or asked_us - told_us > _CLOCK_PERIOD_US or abs(clock.skew_us() - skew_us) > TOLERANCE_US
        )
        headers = clock.reading().headers if is_due else None
        reply = await client.request(
            subjects.worker(self._node), msgspec.json.encode(request), timeout_s, headers=headers
        )
        clock.learn(reading := Reading.of(reply), asked_us)
        if reading and clock.offset_us is not None:
            self._told = asked_us, clock.skew_us()
        return reply

    async def _nudged(self, _: Msg) -> None:
        self._wake()

    def _on_error(self, error: Exception) -> None:
        self._rejected |= "authorization violation" in str(error).lower()

    def _reconnected(self) -> None:
        for scope in self._in_flight:
            scope.cancel()  # its reply went with the old connection
        self._wake()
