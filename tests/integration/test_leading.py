"""A controller in this process on a real bus, so that a test can watch and disturb its decisions."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress

import anyio
import pytest
import uvloop
from nats.errors import NoRespondersError

from jobtrail.events import subjects
from jobtrail.events.catalog import Submitted
from jobtrail.events.errors import Unreachable
from jobtrail.events.ids import now_us
from jobtrail.events.transport.bus import connected
from jobtrail.events.transport.clock import Reading
from jobtrail.services.controller import decoding, garbage_collection, service
from jobtrail.services.controller.timekeeping import ask_workers
from jobtrail.services.core import state_machine
from jobtrail.services.core.commands import dispatch
from jobtrail.services.runtime.bus_failover import stay_with_the_majority
from tests.support.waiting import PATIENCE_S, wait_until_async


class Sender:
    def __init__(self, client, user):
        self.replies = []
        self._client, self._subject, self._inbox = client, subjects.command(user), client.new_inbox()
        self._began_ms = now_us() // 1000

    async def listen(self):
        async def hear(message):
            if message.data:  # else nobody leads
                self.replies.append((message.subject.split(".")[-2], json.loads(message.data)))

        await self._client.subscribe(f"{self._inbox}.>", cb=hear)

    async def send(self, name, copy=0):
        spec = {"argv": ["true"], "cwd": "/", "name": name}
        payload = json.dumps({"type": "submit", "spec": spec, "id": f"{self._began_ms}-{name}"}).encode()
        await self._client.publish(self._subject, payload, reply=f"{self._inbox}.{name}.{copy}")

    async def reply_to(self, name):
        """Sends it until it is answered."""

        async def answered():
            await self.send(name)
            return next((reply for each, reply in self.replies if each == name), None)

        return await wait_until_async(answered)


@asynccontextmanager
async def leading(bus, folder, monkeypatch):
    monkeypatch.setattr(garbage_collection, "tune", lambda: None)
    serving = asyncio.create_task(service.serve(bus.controller, folder))
    try:
        async with connected(bus.admin) as client:
            await (sender := Sender(client, bus.admin.user)).listen()
            await sender.reply_to("first")
            yield sender
    finally:
        serving.cancel()
        await asyncio.wait([serving])


@pytest.mark.parametrize("at_once_bytes", [decoding.AT_ONCE_BYTES, 20], ids=["short", "long"])
async def test_copies_share_one_decision_and_others_are_served_meanwhile(bus, tmp_path, monkeypatch, at_once_bytes):
    monkeypatch.setattr(decoding, "AT_ONCE_BYTES", at_once_bytes)
    begun, may_end, decide = [], [], dispatch.decide

    def slowly(state, matchmaker, sent, *rest):
        begun.append(sent.command.spec.name)
        while sent.command.spec.name == "heavy" and not may_end:
            yield 1
        return (yield from decide(state, matchmaker, sent, *rest))

    monkeypatch.setattr(dispatch, "decide", slowly)
    async with leading(bus, tmp_path, monkeypatch) as sender, connected(await bus.user("ana")) as client:
        for copy in range(30):
            await sender.send("heavy", copy)
        await wait_until_async(lambda: "heavy" in begun)
        await (ana := Sender(client, "ana")).listen()
        assert (await ana.reply_to("light"))["type"] == "refusal"  # she has a login and is not yet a user
        may_end.append(True)

        def outcomes():
            return [reply["submissions"] for name, reply in sender.replies if name == "heavy"]

        await wait_until_async(lambda: len(outcomes()) == 30)
    assert (outcomes(), begun.count("heavy")) == ([[2]] * 30, 1)


async def test_a_command_that_breaks_a_round_is_refused_by_the_next_leader(bus, tmp_path, monkeypatch):
    apply = state_machine.apply

    def faulty(state, event, *rest):
        assert not (isinstance(event, Submitted) and event.spec.name == "fatal")
        return apply(state, event, *rest)

    monkeypatch.setattr(state_machine, "apply", faulty)
    async with leading(bus, tmp_path, monkeypatch) as sender:
        assert (await sender.reply_to("fatal"))["code"] == "internal"
        assert (await sender.reply_to("next"))["submissions"] == [2]


async def test_a_new_leader_waits_for_the_time_from_a_worker_that_did_not_see_it_start(bus, rig):
    rig.join("n1")
    rig.submit()
    async with connected(await bus.node("n1")) as worker, connected(bus.controller.front) as front:
        asking = asyncio.create_task(ask_workers(front, rig.state))

        async def is_refused(headers=None):
            with suppress(NoRespondersError):
                return await worker.request(subjects.worker("n1"), b"{}", PATIENCE_S, headers=headers)

        await wait_until_async(is_refused)
        await is_refused(Reading(wall_us=5, pool_us=5, steps_us=7).headers)
        assert (await asking).steps_us == 7


async def test_a_service_ends_when_a_connection_is_closed_for_good(bus):
    async with connected(bus.controller.log) as back, connected(bus.controller.front) as front:
        await front.close()
        with anyio.fail_after(PATIENCE_S), pytest.raises(Unreachable, match="closed a connection for good"):
            await stay_with_the_majority(back, front)


def test_a_write_to_a_connection_that_was_just_reset_ends_no_service(bus):
    async def publish_through_a_reset():
        async with connected(bus.admin) as client:
            await client.flush()
            client._flusher_task.cancel()  # as it ends on its own first write
            await asyncio.wait([client._flusher_task])
            client._transport._io_writer.transport.abort()
            await asyncio.sleep(0)  # the socket is now closed, and the reader has yet to hear of it
            await client.publish(subjects.query(bus.admin.user))
            await wait_until_async(lambda: client.stats["reconnects"])

    uvloop.run(publish_through_a_reset())
