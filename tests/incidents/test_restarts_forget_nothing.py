"""What other schedulers lost, repeated or left stuck when a reply went missing or a service died."""

import asyncio
import json

import pytest

from jobtrail.events import subjects
from jobtrail.events.commands import new_command_id
from jobtrail.events.profile import find_profile
from jobtrail.events.transport.bus import connected
from jobtrail.services.runtime import snapshots
from tests.support.harness import closed_gate, dead, lines, paused, raw_request
from tests.support.processes import is_alive
from tests.support.waiting import PATIENCE_S, wait_until_async


@pytest.fixture
async def client(shared_pool):
    async with shared_pool.connect() as client:
        yield client


async def restart_controller(pool, client):
    await asyncio.to_thread(pool.kill, "controller")
    await client.nodes()  # which only a leading controller answers


async def test_a_submit_whose_reply_was_lost_and_is_sent_again_gives_one_job(shared_pool, client):
    profile = find_profile(shared_pool.profile_path)
    subject = subjects.command(profile.user)
    spec = {"argv": ["once"], "cwd": "/"}
    command = {"type": "submit", "id": new_command_id(), "spec": spec, "env": {"A": "1"}, "hold": True}

    async def copies():
        return [job.id for job in await client.show(all=True) if job.name == "once"]

    async with connected(profile) as raw:
        await raw.publish(subject, json.dumps(command).encode(), reply=raw.new_inbox())  # where nobody listens
        [job] = await wait_until_async(copies)
        outcome = await raw_request(raw, subject, command)
        assert (outcome["changed"], [f"{number}.0" for number in outcome["submissions"]]) == (1, [job])

        await restart_controller(shared_pool, client)
        assert await raw_request(raw, subject, command) == outcome
        assert (await raw_request(raw, subject, command | {"count": 2}))["code"] == "conflict"
    assert await copies() == [job]


async def test_a_job_that_exits_while_the_controller_is_dead_ends_afterwards(shared_pool, client, tmp_path):
    script = "echo $$ >> pids; flock -s gate true; exit $JOBTRAIL_INDEX"
    with closed_gate(tmp_path / "gate") as open_gate:
        submission = await client.submit(["sh", "-c", script], count=2, cwd=tmp_path)
        await wait_until_async(lambda: len(lines(tmp_path / "pids")) == 2)
        with dead(shared_pool, "controller"):
            open_gate()
            await wait_until_async(lambda: not any(is_alive(int(pid)) for pid in lines(tmp_path / "pids")))

    await client.wait(submission, timeout=PATIENCE_S)
    ends = [(job.state, job.exit_code, job.attempts) for job in await client.show(submission)]
    assert ends == [("completed", 0, 1), ("failed", 1, 1)]
    assert [node.cpus_used for node in await client.nodes()] == [0]


async def test_a_stop_that_the_dead_controller_never_delivered_is_issued_again(shared_pool, client, tmp_path):
    submission = await client.submit(["sh", "-c", "echo $$ >> pids; exec sleep 600"], cwd=tmp_path)
    [pid] = await wait_until_async(lambda: lines(tmp_path / "pids"))
    with dead(shared_pool, "worker"):
        await client.remove(submission)
        with dead(shared_pool, "controller"):
            assert is_alive(int(pid))
    assert (await client.wait(submission, timeout=PATIENCE_S)).states == {"removed": 1}
    assert not is_alive(int(pid))


@pytest.mark.slow
async def test_a_finished_job_does_not_run_again_after_a_snapshot_and_a_restart(shared_pool, client, tmp_path):
    folder = shared_pool.home / "controller"

    def submit(**options):
        return client.submit(["sh", "-c", "echo $JOBTRAIL_JOB_ID >> ran"], cwd=tmp_path, **options)

    async def flood_until_snapshot():
        await asyncio.gather(*(client.hold(second) for _ in range(500)))
        return snapshots.Replica.load(folder / snapshots.FILE_NAME).chain.tip.sequence >= position

    first, second = await submit(key="first"), await submit(hold=True)
    assert (await client.wait(first, timeout=PATIENCE_S)).ok
    position = (await client.status()).position
    await wait_until_async(flood_until_snapshot, timeout=2 * PATIENCE_S)
    await client.release(second)  # the snapshot has it as still to run
    assert (await client.wait(second, timeout=PATIENCE_S)).ok

    await restart_controller(shared_pool, client)
    assert (await submit(key="first")).id == first.id
    third = await submit(exclusive=True, priority=-1)  # it runs only after whatever else would
    assert (await client.wait(third, timeout=PATIENCE_S)).ok
    assert lines(tmp_path / "ran") == [f"{submission.id}.0" for submission in (first, second, third)]


async def test_a_query_sees_every_command_that_was_acknowledged_to_anybody(shared_pool, client):
    async with shared_pool.connect() as other:
        for _ in range(50):
            submission = await client.submit(["true"], hold=True)
            assert [job.state for job in await other.show(submission)] == ["held"]
            await client.remove(submission)
            assert await other.queue(submission) == []

        with paused(shared_pool.pids()["projector"]):
            backlog = [await client.submit(["true"], hold=True) for _ in range(300)]
            listing = asyncio.create_task(other.queue(backlog))
        assert len(await listing) == len(backlog)
