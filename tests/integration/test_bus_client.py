"""What our client of the bus does differently from nats-py's."""

import asyncio
from contextlib import asynccontextmanager, suppress

import nats.errors
import pytest
from msgspec.structs import replace

from jobtrail.events import subjects
from jobtrail.events.transport import bus as connections
from jobtrail.events.transport import bus_client
from jobtrail.events.transport.bus import BUS_ERRORS, connected
from tests.faults.proxy import HOST, Wire
from tests.support.waiting import wait_until_async


@asynccontextmanager
async def listening(bus):
    """Yields a user's client, and a queue of the commands that arrive. Nothing answers by itself."""
    heard = asyncio.Queue()
    async with connected(bus.controller.front) as responder, connected(bus.admin) as client:
        await responder.subscribe(subjects.COMMANDS, cb=heard.put)
        await responder.flush()
        await responder.flush()  # the first one's ping can overtake the subscription
        yield client, heard


def ask(bus, client, payload=b"", timeout=30, **options):
    return asyncio.create_task(client.request(subjects.command(bus.admin.user), payload, timeout, **options))


async def test_each_request_gets_its_own_reply(bus):
    async with listening(bus) as (client, heard):
        asked = [ask(bus, client, payload) for payload in (b"a", b"b", b"c")]
        for message in reversed([await heard.get() for _ in asked]):
            await message.respond(message.data.upper())
        assert [reply.data for reply in await asyncio.gather(*asked)] == [b"A", b"B", b"C"]


async def test_a_late_reply_to_the_first_copy_counts(bus):
    async with listening(bus) as (client, heard):
        asked = ask(bus, client, copies=60)
        first, _ = await heard.get(), await heard.get()
        await first.respond(b"late")
        assert (await asked).data == b"late"


async def test_silence_and_the_lack_of_a_responder_are_told_apart(bus):
    async with listening(bus) as (client, _):
        with pytest.raises(nats.errors.TimeoutError):
            await ask(bus, client, timeout=0.01, copies=2)
        with pytest.raises(nats.errors.NoRespondersError):
            await client.request(subjects.query(bus.admin.user), b"", 30)


async def test_a_cancellation_that_comes_together_with_the_reply_is_not_swallowed(bus):
    async with listening(bus) as (client, heard):
        asked = ask(bus, client)
        message = await heard.get()
        client._settle(message.reply, message)
        asked.cancel()
        await asyncio.wait([asked])
        assert (asked.cancelled(), client._awaited) == (True, {})


async def test_a_lone_server_that_falls_silent_after_a_message_is_given_up(bus, monkeypatch):
    for module in (bus_client, connections):
        monkeypatch.setattr(module, "LONE_PING_S", 0.2)
    port = int(bus.admin.servers[0].rpartition(":")[2])
    async with (
        Wire(port) as wire,
        connected(replace(bus.admin, servers=(f"nats://{HOST}:{wire.port}",))) as client,
    ):
        while not client.stats["in_msgs"]:
            with suppress(*BUS_ERRORS):  # the bus itself says that nobody answers
                await client.request(subjects.query(bus.admin.user))
        with wire.cut(Wire.silence):
            await wait_until_async(lambda: not client.is_connected)
        await wait_until_async(lambda: client.is_connected)
