"""SQLite files and snapshots are caches: whatever befalls them, the answers stay the same."""

import asyncio
import sqlite3
from contextlib import closing

import anyio
import pytest
from msgspec.structs import replace

from jobtrail.services.projector import follower
from jobtrail.services.runtime import snapshots
from tests.support.harness import controller_profile, dead
from tests.support.waiting import PATIENCE_S, wait_until


@pytest.fixture(scope="module")
def pool(shared_pool):
    """With jobs in every lasting state, and every kind of command in its past."""
    with shared_pool.connect_sync() as client:

        def submit(*argv, **options):
            return client.submit(argv, cwd=shared_pool.work, output="/dev/null", **options).id

        mixed = submit("sh", "-c", "exit {code}", each=[{"code": code} for code in (0, 3, 0, 4)], name="sweep")
        client.wait(mixed, timeout=PATIENCE_S)
        client.wait(client.resubmit(mixed, priority=2).submissions[0], timeout=PATIENCE_S)
        client.wait(submit("no-such-program"), timeout=PATIENCE_S)

        wide = submit("true", array="0-600:2%5", cpus=64, key="wide")
        client.hold(f"{wide}.10-99", reason="later")
        client.release(f"{wide}.20-29")
        client.edit(f"{wide}.50-149", priority=7, memory="1G")
        client.remove(f"{wide}.90-109", reason="not needed")

        sleepers = submit("sleep", "600", count=3)
        client.requeue(f"{sleepers}.0")
        client.remove(f"{sleepers}.1")
        wait_until(lambda: [job.attempts for job in client.queue(sleepers) if job.started] == [2, 1])
        wait_until(lambda: [job.state for job in client.show(sleepers)] == ["running", "removed", "running"])
        assert len({job.state for job in client.show(all=True)}) == 6
    return shared_pool


def without_use(jobs):
    """What running jobs use is not from the log, and comes with any heartbeat."""
    unmeasured = dict.fromkeys(("use", "cpu_s", "peak_memory_mib", "cpu_efficiency", "memory_efficiency"))
    return [replace(job, **unmeasured) if job.state == "running" else job for job in jobs]


def answers(pool):
    with pool.connect_sync() as client:
        nodes = client.nodes()  # first, as it waits for the controller, which gives the reasons of waiting jobs
        jobs = without_use(client.show(all=True))
        one_of_each = {job.state: job.id for job in jobs}
        return {
            "nodes": nodes,
            "show": jobs,
            "queue": without_use(client.queue()),
            "history": client.history(),
            "summary": client.summary(list({job.id.partition(".")[0] for job in jobs})),
            "why": [client.why(job) for job in one_of_each.values()],
        }


@pytest.fixture
def before(pool):
    anyio.run(snapshots.make, "latest", controller_profile(pool).log, pool.home / "controller")
    assert snapshot(pool).exists()
    return answers(pool)


def snapshot(pool):
    return pool.home / "controller" / snapshots.FILE_NAME


def views(pool):
    return pool.home / "projector" / follower.FILE_NAME


def doctor(pool, sql):
    with closing(sqlite3.connect(views(pool), timeout=PATIENCE_S)) as database, database:
        database.execute(sql)


def delete_views(pool):
    for file in list(views(pool).parent.glob("*.sqlite*")):
        file.unlink()


def delete_caches(pool):
    snapshot(pool).unlink()
    delete_views(pool)


def assert_same(pool, before):
    after = answers(pool)
    assert {row.type for row in after["history"][len(before["history"]) :]} <= {"writer_started"}
    assert after | {"history": after["history"][: len(before["history"])]} == before


@pytest.mark.slow
def test_deleting_the_caches_under_running_services_then_rebuild(pool, before):
    delete_caches(pool)
    pool.run("rebuild")
    assert views(pool).exists()
    assert answers(pool) == before


@pytest.mark.slow
def test_services_start_without_their_caches(pool, before):
    with dead(pool, "controller", "projector"):
        delete_caches(pool)
    assert_same(pool, before)


def test_services_start_from_their_caches(pool, before):
    with dead(pool, "controller", "projector"):
        pass
    assert_same(pool, before)


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda content: b"not what it was" * 1000, id="overwritten"),
        pytest.param(lambda content: content[: len(content) // 2], id="cut short"),
        pytest.param(lambda content: content[: len(content) // 2].ljust(len(content), b"\xff"), id="half garbled"),
    ],
)
def test_damaged_caches_are_replaced_unasked(pool, before, damage):
    with dead(pool, "controller", "projector"):
        with closing(sqlite3.connect(views(pool))) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        for file in (views(pool), snapshot(pool)):
            file.write_bytes(damage(file.read_bytes()))
    assert_same(pool, before)


@pytest.mark.parametrize("change", ["hash = 'another'", "sequence = sequence + 1000", "time_us = 'noon'"])
@pytest.mark.slow
def test_a_damaged_checkpoint_is_not_blamed_on_the_log(pool, before, change):
    with dead(pool, "projector"):
        doctor(pool, f"UPDATE checkpoint SET {change}")
    assert answers(pool) == before


@pytest.mark.parametrize(
    "change", ["submission = submission + 1000", "job = (SELECT job FROM jobs WHERE state = 'running')"]
)
@pytest.mark.slow
def test_rows_that_trip_the_fold_are_rebuilt_unasked(pool, change):
    with pool.connect_sync() as client:
        held, projector = client.submit(["true"], hold=True, output="/dev/null"), pool.pids()["projector"]
        client.queue(held)
        doctor(pool, f"UPDATE jobs SET {change} WHERE submission = {held.id}")
        client.release(held)
        assert client.wait(held, timeout=PATIENCE_S).ok
    assert pool.pids()["projector"] == projector


def test_rebuild_corrects_views_that_are_readable_but_wrong(pool, before):
    doctor(pool, "DELETE FROM jobs WHERE submission = 1")
    assert answers(pool) != before
    pool.run("rebuild")
    assert answers(pool) == before


async def test_commands_and_queries_go_on_through_rebuilds(pool):
    async def rebuild():
        for _ in range(3):
            await client.rebuild()

    async with pool.connect() as client:
        rebuilding, submitted = asyncio.create_task(rebuild()), []
        while not rebuilding.done():
            submitted.append(await client.submit(["true"], hold=True))
            assert len(await client.queue(submitted)) == len(submitted)
        await rebuilding
        assert len(await client.history(submitted, type="submitted")) == len(submitted)


@pytest.mark.slow
def test_what_a_killed_rebuild_left_is_cleared_away(pool, before):
    scratch = views(pool).with_name(f"{follower.SCRATCH_PREFIX}1234")
    with dead(pool, "projector"):
        scratch.mkdir()
        (scratch / "history.sqlite").write_bytes(b"half of it")
    assert answers(pool) == before
    assert not scratch.exists()


@pytest.mark.slow
def test_a_long_log_without_views_is_rebuilt_before_the_first_answer(pool):
    with pool.connect_sync() as client:
        while client.status().position < follower.LONG_LOG_COMMITS:
            client.submit(["true"], hold=True)
        before = answers(pool)
        with dead(pool, "projector"):
            delete_views(pool)
        assert answers(pool) == before
        assert client.status().rebuild.done >= follower.LONG_LOG_COMMITS
    pool.run("verify")
