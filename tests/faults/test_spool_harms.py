"""An acknowledged spooled command gets its outcome, whatever has happened to the spool or to its leaders."""

import os
import shutil
import signal

import pytest

from jobtrail.events import subjects
from jobtrail.events.catalog import SpoolOpened
from jobtrail.events.commit import Chain, Draft
from jobtrail.events.transport.bus import connected
from jobtrail.events.transport.log import Log
from jobtrail.services.controller.spool import MOST_TRIES
from tests.support.damage import crash, damage_text
from tests.support.harness import controller_profile, dead, read_all
from tests.support.waiting import wait_until, wait_until_async

pytestmark = pytest.mark.slow


def spool(pool, name):
    pool.run("submit", "--spool", "--name", name, "--", "true")


def names(pool):
    return [row["name"] for row in pool.rows("queue")]


def wait_for_jobs(pool, *expected):
    wait_until(lambda: len(names(pool)) >= len(expected))
    assert names(pool) == list(expected)


def spool_and_restart_the_bus(pool, name):
    """No controller sees it before the restart."""
    os.kill(controller := pool.pids()["controller"], signal.SIGSTOP)
    try:
        spool(pool, name)
        pool.kill("bus")
    finally:
        os.kill(controller, signal.SIGKILL)


def delete_the_spool(pool):
    with dead(pool, "controller", "bus"):
        [folder] = (pool.home / "bus" / "store").glob(f"jetstream/*/streams/{subjects.SPOOL_STREAM}")
        shutil.rmtree(folder)


def test_the_first_command_outlasts_a_restart_of_the_bus_in_a_new_pool_and_in_a_restored_one(idle_pool, tmp_path):
    pool = idle_pool
    spool_and_restart_the_bus(pool, "first")
    wait_for_jobs(pool, "first")

    pool.run("backup", saved := tmp_path / "backup")
    pool.down()
    pool.home.rename(tmp_path / "old-home")
    pool.run("restore", saved)
    spool_and_restart_the_bus(pool.up("--no-worker"), "second")
    wait_for_jobs(pool, "first", "second")


def test_a_new_spool_is_read_from_its_start(idle_pool):
    for name in "ab":
        spool(idle_pool, name)
    wait_for_jobs(idle_pool, "a", "b")
    delete_the_spool(idle_pool)
    wait_until(lambda: len(idle_pool.rows("history", "--type", "spool_opened")) == 2)
    spool(idle_pool, "c")
    wait_for_jobs(idle_pool, "a", "b", "c")


def test_a_spool_that_has_begun_again_unnoticed_is_read_from_its_start(idle_pool):
    pool = idle_pool
    for name in "ab":
        spool(pool, name)
    wait_for_jobs(pool, "a", "b")
    os.kill(controller := pool.pids()["controller"], signal.SIGSTOP)
    with dead(pool, "bus"):
        for file in (pool.home / "bus" / "store").glob(f"jetstream/*/streams/{subjects.SPOOL_STREAM}/msgs/*"):
            file.unlink()
    wait_until(lambda: pool.run("submit", "--spool", "--name", "c", "--", "true", check=False).returncode == 0)
    for name in "de":
        spool(pool, name)
    os.kill(controller, signal.SIGKILL)
    wait_for_jobs(pool, *"abcde")


def test_an_unreadable_command_between_others_has_an_outcome(idle_pool):
    pool = idle_pool
    spool(pool, "a")
    wait_for_jobs(pool, "a")
    os.kill(pool.pids()["controller"], signal.SIGSTOP)
    for name in ("b", "damaged-job", "d"):
        spool(pool, name)
    crash(pool, "supervisor", "controller")
    pool.down()
    damage_text(pool.home / "bus" / "store", "damaged-job")
    wait_for_jobs(pool.up("--no-worker"), "a", "b", "d")
    assert [row["details"]["spool"] for row in pool.rows("history", "--type", "refused")] == [3]


async def test_the_spool_of_an_earlier_release_is_mended(idle_pool):
    pool = idle_pool
    async with connected(controller_profile(pool).spool) as client:
        manager = client.jsm()

        async def configuration():
            return (await manager.stream_info(subjects.SPOOL_STREAM)).config

        spool(pool, "a")
        wait_for_jobs(pool, "a")
        with dead(pool, "controller"):
            await manager.update_stream((await configuration()).evolve(first_seq=2))
            assert (await configuration()).first_seq == 2

        async def is_mended():
            return not (await configuration()).first_seq

        await wait_until_async(is_mended)
    spool_and_restart_the_bus(pool, "b")
    wait_for_jobs(pool, "a", "b")


async def test_a_command_at_which_leaders_keep_ending_is_set_aside(idle_pool):
    pool = idle_pool
    spool(pool, "before")
    wait_for_jobs(pool, "before")
    with dead(pool, "controller"):
        spool(pool, "fatal")
        spool(pool, "after")
        async with connected(controller_profile(pool).log) as client:
            await read_all(log := Log(client), chain := Chain())
            draft = Draft("a-dead-leader", chain.tip, chain.tip.time_us)
            for _ in range(MOST_TRIES):  # all that such a leader leaves
                draft.add(SpoolOpened(2, actor="rule:controller"))
            for tip, stored in draft.sealed():
                await log.append(tip.sequence, stored)
    wait_for_jobs(pool, "before", "after")
    [refused] = pool.rows("history", "--type", "refused")
    assert "set aside, as 2 controllers ended" in refused["reason"]
    assert '"name":"fatal"' in (pool.home / "controller" / "set-aside-2.json").read_text()
