"""The processes of a rebuild. A bus that is away keeps them waiting for as long as a test needs."""

import multiprocessing
import os
import signal

import anyio
import pytest

from jobtrail.events.commit import Tip
from jobtrail.events.errors import Error, LogDamaged
from jobtrail.events.transport.bus import connected
from jobtrail.events.transport.log import Log
from jobtrail.projections.sqlite import fold
from jobtrail.projections.sqlite.database import Database, join
from jobtrail.services.projector import builder, follower, rebuild
from tests.support.harness import paused
from tests.support.processes import is_alive, processes_where
from tests.support.waiting import wait_until, wait_until_async


@pytest.fixture
async def views(tmp_path):
    database = await Database.create(tmp_path / follower.FILE_NAME)
    yield database
    await database.connection.close()


def builders_of(parent):
    """Their pids, once all have started."""
    found = processes_where(lambda process: process.ppid() == parent and builder.__name__ in process.cmdline())
    return len(found) == len(fold.PARTS) and [process.pid for process in found]


def scratch_beside(views):
    return list(views.path.parent.glob(f"{follower.SCRATCH_PREFIX}*"))


async def test_a_failed_rebuild_says_why_and_leaves_no_file(bus, views):
    async with connected(bus.controller.log) as client, anyio.create_task_group() as tasks:
        await Log(client).append(1, b"not a commit")
        following = follower.Follower(bus.projector.log, client, views, tasks)
        await following.start_rebuild()
    assert "commit 1 is damaged" in following.rebuild.error
    assert scratch_beside(views) == []


async def test_a_killed_builder_ends_the_other_and_the_old_views_stay(bus, views):
    async with connected(bus.projector.log) as client, anyio.create_task_group() as tasks:
        following = follower.Follower(bus.projector.log, client, views, tasks)
        await following.start_rebuild()
        with paused(bus.process.pid):
            killed, other = await wait_until_async(lambda: builders_of(os.getpid()))
            assert scratch_beside(views)
            os.kill(killed, signal.SIGKILL)
            assert "was killed by signal 9" in await wait_until_async(lambda: following.rebuild.error)
            assert not is_alive(other)
    assert (following.database, views.path.exists(), scratch_beside(views)) == (views, True, [])


async def test_a_shutdown_ends_the_builders_and_leaves_no_file(bus, views):
    async with connected(bus.projector.log) as client, anyio.create_task_group() as tasks:
        await follower.Follower(bus.projector.log, client, views, tasks).start_rebuild()
        with paused(bus.process.pid):
            builders = await wait_until_async(lambda: builders_of(os.getpid()))
            tasks.cancel_scope.cancel()
    assert (list(filter(is_alive, builders)), scratch_beside(views)) == ([], [])


async def test_builders_of_another_version_ask_for_a_restart(bus, tmp_path, monkeypatch):
    monkeypatch.setattr(rebuild, "fold_version", lambda: "before the upgrade")
    with pytest.raises(Error, match=r"upgraded .* restart"):
        await rebuild.build(bus.projector.log, tmp_path, 0, print)


def test_builders_do_not_outlive_a_killed_projector(bus, tmp_path):
    bus.kill()
    building = rebuild.build, bus.projector.log, tmp_path, 1, print
    projector = multiprocessing.get_context("spawn").Process(target=anyio.run, args=building)
    projector.start()
    try:
        builders = wait_until(lambda: builders_of(projector.pid))
    finally:
        projector.kill()
        projector.join()
    wait_until(lambda: not any(map(is_alive, builders)))


async def test_parts_from_different_logs_are_not_joined(tmp_path):
    for name in ("one", "other"):
        async with Database.scratch(tmp_path / name) as part:
            await fold.store(part, [], Tip(1, f"hash of {name}", 1))
    with pytest.raises(LogDamaged, match="did not find the same commits"):
        join(tmp_path / "one", [tmp_path / "other"])
