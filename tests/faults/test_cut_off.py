"""Whoever is cut off, or replaced, must not act on what they knew before."""

import asyncio
import json
from contextlib import asynccontextmanager, closing
from functools import partial
from urllib.parse import urlsplit

import msgspec
import pytest
from msgspec.structs import replace
from nats.aio.msg import Msg
from nats.js.errors import APIError

from jobtrail.client import link as client_link
from jobtrail.events import subjects
from jobtrail.events.commands import Remove
from jobtrail.events.ids import AttemptId
from jobtrail.events.selector import Selector
from jobtrail.events.transport import bus as connections
from jobtrail.events.transport.bus import connected
from jobtrail.events.transport.bus_client import BusClient
from jobtrail.events.transport.jetstream import last_sequence, message_after, stored_message
from jobtrail.events.transport.log import Fenced, Log
from jobtrail.events.workers import FetchBlob
from jobtrail.services.controller.folder import ControllerFolder
from jobtrail.services.controller.leader import Leader
from jobtrail.services.controller.service import stand_by
from jobtrail.services.runtime import bus_failover
from jobtrail.services.runtime.replica import Replica
from jobtrail.services.worker import link as worker_link
from tests.faults.proxy import HOST, Wire
from tests.support.pool import Bus
from tests.support.waiting import wait_until_async

pytestmark = pytest.mark.slow

FETCH = FetchBlob(AttemptId(1, 0, 1), "0" * 32)
SECOND_NS = 10**9


@pytest.fixture(scope="module")
def shared_bus(tmp_path_factory):
    with Bus(tmp_path_factory.mktemp("bus")) as bus:
        yield bus


@pytest.fixture
async def wires(shared_bus, monkeypatch):
    """To a client they are two servers, and it tries the first one first."""
    monkeypatch.setattr(connections, "_FIRST_SERVER", 0)
    port = urlsplit(shared_bus.admin.servers[0]).port
    async with Wire(port) as first, Wire(port) as second:
        yield first, second


def through(profile, *wires):
    return replace(profile, servers=tuple(f"nats://{HOST}:{wire.port}" for wire in wires))


def is_on(client, wire):
    return client.is_connected and client.connected_url.port == wire.port


@asynccontextmanager
async def running(coroutine):
    task = asyncio.create_task(coroutine)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


@pytest.fixture
def own_folder(tmp_path):
    with closing(ControllerFolder(tmp_path)) as folder:
        yield folder


async def test_a_standby_that_was_cut_off_does_not_depose_the_leader(shared_bus, wires, caplog, own_folder):
    profile, beacons = shared_bus.controller.log, []

    async def answer(message):
        beacons.append(await message.respond(b"leader"))

    async with connected(profile) as leader, connected(through(profile, wires[0])) as back:
        beacon = await leader.subscribe(subjects.BEACON, cb=answer)
        await leader.flush()
        async with running(stand_by(back, Replica(), own_folder)) as standing:
            await wait_until_async(lambda: beacons)
            wires[0].silence()
            await wait_until_async(lambda: "cannot find the log's end" in caplog.text)
            beacons.clear()
            wires[0].mend()
            await wait_until_async(lambda: len(beacons) > 3 or standing.done())
            assert not standing.done()

            await beacon.unsubscribe()
            await standing


async def test_a_replaced_leader_does_not_deny_a_worker_its_blob(bus, own_folder):
    profile = bus.controller
    async with (
        connected(await bus.node("n1")) as node,
        connected(profile.front) as front,
        connected(profile.log) as back,
        connected(profile.spool) as spooled,
        running(Leader(profile, front, back, spooled, Replica(), own_folder).run(asyncio.Event().wait)) as leading,
    ):

        async def fetch(replies):
            async def hear(message):
                replies.append(message.data)

            await node.subscribe(inbox := node.new_inbox(), cb=hear)
            await node.publish(subjects.worker("n1"), msgspec.json.encode(FETCH), inbox)
            return any(b"forbidden" in reply for reply in replies)

        await wait_until_async(partial(fetch, []))
        await Log(back).append(2, b"its successor's")
        await fetch(late := [])
        with pytest.RaisesGroup(Fenced):
            await leading
        await front.flush()
        await node.drain()
        assert not any(late)  # the bus's own word that nobody listens is empty


async def test_a_client_starts_on_another_server_if_the_first_is_silent(shared_bus, wires):
    wires[0].silence()
    async with client_link.Link(through(shared_bus.admin, *wires), 30).opened() as link:
        assert is_on(link._bus, wires[1])


async def test_clients_and_workers_leave_a_server_through_which_nobody_answers(shared_bus, wires, monkeypatch):
    for module in (client_link, worker_link):
        monkeypatch.setattr(module, "_SERVER_PATIENCE_S", 0.2)
    async with (
        client_link.Link(through(shared_bus.admin, *wires), 30).opened() as link,
        running(link.send(Remove(Selector(all=True)))),
    ):
        await wait_until_async(lambda: is_on(link._bus, wires[1]))

    worker = worker_link.Link(through(await shared_bus.node("n1"), *wires), "n1", lambda: None)

    async def has_moved():
        await worker.ask(FETCH, 1)
        return is_on(worker._client, wires[1])

    async with worker.connected():
        await wait_until_async(has_moved)


async def test_a_service_leaves_a_server_that_lacks_the_log_with_all_its_logins(shared_bus, wires, monkeypatch):
    async def only_on_the_second(client, stream):
        if not is_on(client, wires[1]):
            raise TimeoutError

    monkeypatch.setattr(bus_failover, "last_sequence", only_on_the_second)
    monkeypatch.setattr(bus_failover, "_PATIENCE_S", 0.2)
    async with (
        connected(through(shared_bus.projector.log, *wires)) as back,
        connected(through(shared_bus.projector.front, *wires)) as front,
        running(bus_failover.stay_with_the_majority(back, front)),
    ):
        await wait_until_async(lambda: is_on(back, wires[1]) and is_on(front, wires[1]))


class Answering(BusClient):
    """A bus that gives these replies in turn. None is a request that is lost."""

    def __init__(self, *replies):
        super().__init__()
        self._replies = iter(replies)

    async def subscribe(self, _, cb):
        self._deliver = cb

    async def publish(self, _subject, _payload, reply_to, _headers):
        if (reply := next(self._replies)) is not None:
            await self._deliver(Msg(self, reply_to, data=json.dumps(reply).encode()))


def info(last_seq, leader="s1", heard_s=(1, 60)):
    replicas = [{"active": seconds * SECOND_NS} for seconds in heard_s]
    return {"state": {"last_seq": last_seq}, "cluster": {"leader": leader, "replicas": replicas}}


@pytest.mark.parametrize("stale", [info(7, heard_s=(3, 3)), info(7, heard_s=(0, 0)), info(7, leader="")])
async def test_the_logs_end_counts_only_from_a_leader_with_a_majority(stale):
    with pytest.raises(APIError, match="does not lead a majority"):
        await last_sequence(Answering(stale), subjects.LOG_STREAM)


async def test_a_question_that_an_election_swallowed_is_asked_again_before_its_timeout():
    assert await last_sequence(Answering(None, info(7)), subjects.LOG_STREAM) == 7


async def test_one_stale_answer_is_not_taken_for_a_log_that_has_shrunk():
    log = Log(Answering(info(9), info(7), info(9)))
    assert [await log.tail(), await log.tail()] == [9, 9]


NO_MESSAGE = {"error": {"code": 404, "err_code": 10037}}
FOUND = {"message": {"subject": "s", "seq": 9, "data": "eA=="}}


@pytest.mark.parametrize("wanted", [{"sequence": 9}, {"subject": "s"}])
async def test_a_replaced_leaders_denial_is_not_taken_for_a_lost_message(wanted):
    bus = Answering(info(9), NO_MESSAGE, info(7), NO_MESSAGE, info(9), FOUND)
    assert await stored_message(bus, "stream", **wanted) == b"x"


async def test_a_listing_ends_only_where_the_stream_does():
    bus = Answering(info(9), NO_MESSAGE, info(9), FOUND, info(9), NO_MESSAGE)
    assert (await message_after(bus, "stream", "s", 8)).seq == 9
    assert await message_after(bus, "stream", "s", 9) is None
