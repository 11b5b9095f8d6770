"""Environments beside the log, and each user's allowance of them."""

import asyncio
import os

import anyio
import pytest

from jobtrail.events.blob_names import size_kib
from jobtrail.events.errors import Refused
from jobtrail.events.ids import now_us
from jobtrail.events.transport.blobs import Blobs
from jobtrail.events.transport.bus import connected
from jobtrail.events.transport.log import Log
from jobtrail.projections.memory.jobs import BLOB_RETENTION_US
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.controller.blob_keeper import BlobKeeper
from jobtrail.services.runtime.replica import Replica
from tests.support.harness import controller_profile, dead, lines, logged_events
from tests.support.waiting import PATIENCE_S, wait_until_async


@pytest.fixture
async def back(bus):
    async with connected(bus.controller.log) as client:
        yield client


async def store(blobs, owner, content):
    await blobs.store(owner, name := blobs.name(owner, content), content)
    return name


async def expire(blobs, state, time_us, pinned=()):
    async with anyio.create_task_group() as tasks:
        keeper = BlobKeeper(blobs, state, tasks, anyio.lowlevel.checkpoint)
        for name in pinned:
            keeper.pin("ana", name)
        await keeper.expire(time_us)


async def stored_kib(pool):
    async with connected((profile := controller_profile(pool)).log) as back:
        return sorted([size_kib(name) async for _, name in Blobs(back, profile.blob_key).stored()])


def environment(kib):
    """One that nobody has stored, and that counts for just this size."""
    return {"env": {"NOISE": os.urandom(kib * 512 - 50).hex()}, "clean_env": True}


async def test_a_blob_is_its_owners_alone_and_its_name_depends_on_the_key(back):
    name = await store(Blobs(back, "key"), "ana.b", b"secret")
    blobs = Blobs(back, "key")
    assert await blobs.read("ana.b", name) == b"secret"
    assert [await blobs.read(*asked) for asked in (("bo", name), ("ana.b", "*"), ("ana.b", ">"))] == [None] * 3
    assert name not in (blobs.name("bo", b"secret"), Blobs(back, "other key").name("ana.b", b"secret"))
    assert [each async for each in blobs.stored("ana.b")] == [("ana.b", name)]


async def test_expiry_keeps_what_is_needed_and_what_awaits_its_commit(back):
    blobs, state = Blobs(back, "key"), PoolState()
    needed, pinned, _ = names = [await store(blobs, "ana", content) for content in (b"needed", b"pinned", b"unneeded")]
    state.queue.used_blobs[needed] = 1
    await expire(Blobs(back, "key"), state, now_us(), [pinned])
    assert [await blobs.read("ana", name) for name in names] == [b"needed", b"pinned", None]


async def test_a_replaced_controller_cannot_delete_what_its_successor_has_stored_again(back):
    replaced, successor = Blobs(back, "key"), Blobs(back, "key")
    name = await store(replaced, "ana", b"content")
    await store(successor, "ana", b"content")
    await replaced.delete("ana", name)
    assert await successor.read("ana", name) == b"content"
    await successor.delete("ana", name)
    assert await successor.read("ana", name) is None


@pytest.mark.slow
async def test_a_waiting_job_keeps_its_environment_at_any_age_and_an_ended_one_for_a_while(pool):
    profile = controller_profile(pool)

    def submit(word, **options):
        return client.submit(["sh", "-c", 'echo "$WORD" >> said; false'], env={"WORD": word}, cwd=pool.work, **options)

    async def let_pass(time_us):
        with dead(pool, "controller"):
            async with connected(profile.log) as back:
                await (replica := Replica()).catch_up(Log(back))
                await expire(Blobs(back, profile.blob_key), replica.state, now_us() + time_us)

    async with pool.connect() as client:
        waiting, ended = await submit("secret-waiting", hold=True), await submit("secret-ended")
        await client.wait(ended, timeout=PATIENCE_S)
        await let_pass(0)
        [again] = (await client.resubmit(ended)).submissions
        await client.wait(again, timeout=PATIENCE_S)

        await let_pass(2 * BLOB_RETENTION_US)
        with pytest.raises(Refused, match="has expired; submit it anew"):
            await client.resubmit(again)
        await client.wait(await submit("secret-ended"), timeout=PATIENCE_S)
        await client.release(waiting)
        await client.wait(waiting, timeout=PATIENCE_S)

    assert lines(pool.work / "said") == ["secret-ended"] * 3 + ["secret-waiting"]
    assert "secret-" not in repr(await logged_events(pool))


@pytest.mark.slow
async def test_a_submit_that_queues_nothing_leaves_nothing_stored(idle_pool):
    async with idle_pool.connect() as client:
        await client.apply_config({"user_defaults": {"max_queued": 1}})
        await client.submit(["true"], key="first", **environment(8))
        await client.submit(["true"], key="first", **environment(900))
        for _ in range(20):
            with pytest.raises(Refused, match="may have 1 jobs"):
                await client.submit(["true"], **environment(900))

        async def only_the_first_is_left():
            return await stored_kib(idle_pool) == [8]

        await wait_until_async(only_the_first_is_left)
    assert sum(file.stat().st_size for file in idle_pool.home.rglob("JOBTRAIL_BLOBS/msgs/*.blk")) < 10 * 2**20


@pytest.mark.slow
async def test_ended_jobs_make_way_within_the_allowance_and_waiting_ones_do_not(idle_pool):
    async with idle_pool.connect() as client:
        await client.apply_config({"user_defaults": {"max_stored": "1M"}})
        oldest, newer = [await client.submit(["true"], **environment(kib)) for kib in (400, 404)]
        with pytest.raises(Refused, match=r"may store 1 MiB .* take 0\.8; 408 KiB more do not fit"):
            await client.submit(["true"], **environment(408))
        await asyncio.to_thread(idle_pool.kill, "controller")  # its successor counts what is stored
        with pytest.raises(Refused, match="may store 1 MiB"):
            await client.submit(["true"], **environment(408))

        await client.remove(oldest)
        with pytest.raises(Refused, match="no reservation"):
            await client.submit(["true"], reservation="none", **environment(412))
        assert 400 in await stored_kib(idle_pool)
        keyed = await client.submit(["true"], key="k", **environment(408))
        assert (await client.submit(["true"], key="k", **environment(416))).id == keyed.id

        async def has_made_room():
            return await stored_kib(idle_pool) == [404, 408]

        await wait_until_async(has_made_room)
        with pytest.raises(Refused, match="has expired"):
            await client.resubmit(oldest)
        await client.remove(newer)
        assert (await client.resubmit(newer)).changed == 1
