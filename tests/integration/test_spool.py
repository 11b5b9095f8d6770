"""Commands that are kept while no controller runs, and a flood of those that are not."""

import asyncio
import json
import os
import signal

import pytest

from jobtrail.events import subjects
from jobtrail.events.errors import Refused
from jobtrail.events.ids import now_us
from jobtrail.events.profile import find_profile
from jobtrail.events.transport.bus import connected
from jobtrail.services.controller import command_queue
from tests.support.waiting import wait_until_async

SPEC = {"argv": ["true"], "cwd": "/"}


@pytest.mark.slow
async def test_spooled_commands_are_applied_once_and_in_order_through_restarts(idle_pool):
    pool, profile = idle_pool, find_profile(idle_pool.profile_path)
    pool.run("submit", "--spool", "--name", "first", "--", "true")
    async with connected(profile) as bus, pool.connect() as client:

        async def spool(command):
            payload = command if isinstance(command, bytes) else json.dumps(command).encode()
            return json.loads((await bus.request(subjects.spool(profile.user), payload, 10)).data)["seq"]

        await wait_until_async(client.queue)
        os.kill(pool.pids()["controller"], signal.SIGSTOP)
        yesterday = {"type": "submit", "spec": SPEC, "id": f"{now_us() // 1000 - 86_400_000}-a"}
        for command in (yesterday, yesterday, b"not JSON", {"type": "hold", "selector": {"ids": ["99"]}}):
            await spool(command)
        for number in range(150):
            await spool({"type": "submit", "spec": SPEC | {"name": str(number)}})
        pool.run("hold", "--spool", "last")
        for _ in range(2):
            queued = len(await client.summary())
            await asyncio.to_thread(pool.kill, "controller")
            await wait_until_async(lambda queued=queued: _has_more(client, queued))

        await wait_until_async(lambda: client.queue(state="held"))
        assert [row.name for row in await client.summary()] == ["first", "true", *map(str, range(150))]
        outcomes = await client.history(type=["command", "refused"])
        assert [row.details["spool"] for row in outcomes] == list(range(1, 157))
        assert [row.details["code"] for row in outcomes if row.type == "refused"] == [
            "conflict",
            "invalid",
            "not_found",
        ]
    assert "spool 156" in pool.run("history", "--type", "command").stdout


async def _has_more(client, queued):
    return len(await client.summary()) > min(queued, 151)


def test_a_flood_fills_only_its_own_line_and_others_take_turns_with_it():
    waiting = command_queue.CommandQueue()
    for number in range(command_queue.COMMANDS_PER_USER):
        waiting.admit("flood", 100)
        waiting.put("flood", 100, number)
    with pytest.raises(Refused, match="busy with 2,000 other commands of yours"):
        waiting.admit("flood", 100)
    waiting.admit("ana", command_queue.BYTES_PER_USER)
    waiting.put("ana", command_queue.BYTES_PER_USER, "hers")
    with pytest.raises(Refused, match="busy"):
        waiting.admit("ana", 1)
    assert [waiting.take() for _ in range(3)] == [0, "hers", 1]
    waiting.admit("flood", 100)


@pytest.mark.slow
async def test_a_real_flood_is_told_busy_while_another_user_and_the_worker_go_on(pool):
    ana, codes = pool.add_user("ana"), []
    flood = json.dumps({"type": "submit", "spec": SPEC, "hold": True}).encode()

    async def hear(message):
        codes.append(json.loads(message.data).get("code"))

    async with connected(find_profile(ana)) as bus, pool.connect() as client:
        await bus.subscribe(inbox := bus.new_inbox(), cb=hear)
        os.kill(controller := pool.pids()["controller"], signal.SIGSTOP)
        for _ in range(2 * command_queue.COMMANDS_PER_USER):
            await bus.publish(subjects.command("ana"), flood, reply=inbox)
        await bus.flush()
        os.kill(controller, signal.SIGCONT)
        submission = await client.submit(["true"], output="/dev/null")
        assert (await client.wait(submission)).ok
        await wait_until_async(lambda: len(codes) == 2 * command_queue.COMMANDS_PER_USER)
    assert set(codes) == {None, "busy"}
    assert submission.id < codes.count(None)
