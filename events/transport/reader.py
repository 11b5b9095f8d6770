"""A consumer of the log's stream. nats-py's own `fetch` spends a task and a timer on each message."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self

import msgspec
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.js import api

from jobtrail.events import subjects
from jobtrail.events.transport.bus import BUS_ERRORS
from jobtrail.events.transport.jetstream import TIMEOUT_S

_IDLE_S = 30  # after which the bus deletes the consumer


class Reader:
    """A pull consumer that delivers the commits in order, from a given sequence."""

    _subscription: Subscription

    def __init__(self, client: Client, start: int) -> None:
        self._client, self._name = client, f"reader-{os.urandom(8).hex()}"
        self._next: int | None = start
        """The sequence that the consumer will deliver next. None once messages may be astray."""
        self._used_s = time.monotonic()
        self._arrived: list[Msg] = []
        self._asked = 0
        """How many messages the bus was asked for since the last fetch, those that have arrived included."""
        self._on_arrival: Callable[[], object] | None = None
        self._is_over = asyncio.Event()

    @classmethod
    async def open(cls, client: Client, start: int) -> Self:
        reader = cls(client, start)
        config = api.ConsumerConfig(
            name=reader._name,
            deliver_policy=api.DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=start,
            ack_policy=api.AckPolicy.NONE,
            inactive_threshold=_IDLE_S,
            mem_storage=True,
            num_replicas=1,
        )
        await client.jsm(timeout=TIMEOUT_S).add_consumer(subjects.LOG_STREAM, config)
        reader._subscription = await client.subscribe(client.new_inbox(), cb=reader._on_message)
        return reader

    def is_at(self, sequence: int) -> bool:
        return self._next == sequence and time.monotonic() - self._used_s < _IDLE_S / 2

    async def fetch(self, count: int) -> list[bytes]:
        """The next commits, with no gap among them. Fewer than `count` if the bus does not deliver them in time."""
        start, self._next, self._on_arrival = self._next, None, None
        assert start
        await self._pull(count, TIMEOUT_S)
        with suppress(TimeoutError):
            async with asyncio.timeout(TIMEOUT_S):
                await self._is_over.wait()
        messages, self._arrived, self._asked = self._arrived, [], 0
        # They come in order, so if the last is in its place, all are.
        while messages and messages[-1].metadata.sequence.stream != start + len(messages) - 1:
            messages.pop()
        if len(messages) == count:
            self._next, self._used_s = start + count, time.monotonic()
        return [message.data for message in messages]

    async def ask_ahead(self, on_arrival: Callable[[], object]) -> None:
        """Asks for the next commit, which need not exist yet. It is the first that `fetch` gives."""
        self._on_arrival = on_arrival
        await self._pull(1, _IDLE_S)

    async def close(self) -> None:
        with suppress(*BUS_ERRORS):
            await self._subscription.unsubscribe()

    async def _pull(self, count: int, patience_s: float) -> None:
        """Asks for as many messages as it takes to have `count`."""
        if (more := count - self._asked) > 0:
            self._asked = count
            self._is_over.clear()
            request = msgspec.json.encode({"batch": more, "expires": int(patience_s * 1e9)})
            pull = f"$JS.API.CONSUMER.MSG.NEXT.{subjects.LOG_STREAM}.{self._name}"
            await self._client.publish(pull, request, self._subscription.subject)

    async def _on_message(self, message: Msg) -> None:
        if is_status := not message.reply:
            self._next = None
        else:
            self._arrived.append(message)
            if self._on_arrival:
                self._on_arrival()
        if is_status or len(self._arrived) == self._asked:
            self._is_over.set()
