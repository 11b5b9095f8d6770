"""A pool on a small file system of its own, which takes root to mount."""

import asyncio
import json
import subprocess
from contextlib import suppress

import pytest

from jobtrail.events import subjects
from jobtrail.events.errors import Refused
from jobtrail.events.transport.bus import connected
from jobtrail.events.transport.jetstream import stored_message
from jobtrail.events.transport.log import Log
from jobtrail.services.admin.verify.checks import verify
from tests.support.damage import crash, damage_text
from tests.support.live_files import files_holding
from tests.support.pool import Bus, LocalPool, wait_until, wait_until_async

pytestmark = pytest.mark.slow


class Disk:
    def __init__(self, path):
        self.path = path

    def fill(self):
        with (self.path / "filler").open("ab", buffering=0) as filler, suppress(OSError):
            while True:
                filler.write(bytes(2**16))

    def free(self):
        (self.path / "filler").unlink()


@pytest.fixture
def disk(tmp_path):
    (path := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", path], capture_output=True).returncode:
        pytest.skip("cannot mount a file system")
    yield Disk(path)
    subprocess.run(["umount", "--lazy", path], check=True)


def test_commands_are_refused_until_there_is_room_and_nothing_is_damaged(disk, tmp_path):
    with LocalPool(disk.path) as pool, pool.up("--cpus", 2).connect_sync() as client:
        gate = tmp_path / "gate"
        script = f"until test -e {gate}; do sleep 0.02; done"
        running = client.submit(["sh", "-c", script], count=200, cwd=tmp_path, output="/dev/null")
        wait_until(lambda: client.queue(state="running"))
        disk.fill()
        refused = pool.run("submit", "--name", "refused", "--", "true", check=False)
        assert (refused.returncode, "is full" in refused.stderr) == (1, True)
        assert "is full" in pool.run("status", check=False).stderr
        assert "disk is full" in pool.run("submit", "--spool", "--name", "refused", "--", "true", check=False).stderr
        assert "verify needs" in pool.run("verify", check=False).stderr

        gate.touch()  # results now fill what was left of the log's last page
        pool.kill("projector")
        pool.kill("bus")
        disk.free()
        assert client.wait(running).ok
        assert client.wait(client.submit(["true"], cwd=tmp_path)).ok
        assert "refused" not in {row.name for row in client.summary(all=True)}
        pool.run("verify")


@pytest.mark.parametrize("is_damaged", [False, True])
def test_with_no_room_for_a_copy_only_a_store_that_will_not_be_cut_is_started(disk, is_damaged):
    with LocalPool(disk.path) as pool:
        with pool.up("--no-worker").connect_sync() as client:
            for number in range(40):
                client.submit(["true"], env={"MARK": f"number {number}.", "FILL": "x" * 100_000})
        crash(pool)
        (room := disk.path / "room").write_bytes(bytes(3 * 2**20))
        disk.fill()
        room.unlink()
        if is_damaged:
            damage_text(pool.home / "bus/store", "number 3.")
            refused = pool.run("up", "--detach", "--no-worker", check=False)
            assert (refused.returncode, "make room" in refused.stderr) == (1, True), refused.stderr
            disk.free()
        assert len(pool.up("--no-worker").rows("queue")) == 40
        assert files_holding(pool.home, "number 39.")


@pytest.fixture
def small_bus(disk):
    with Bus(disk.path) as bus:
        yield bus


async def test_a_commit_waits_for_room_and_the_log_says_why(disk, small_bus):
    async with connected(small_bus.controller.log) as client:
        log = Log(client)
        await log.append(1, b"first")
        disk.fill()
        appending = asyncio.ensure_future(log.append(2, large := bytes(2**16)))
        assert "the bus's disk is full" in await wait_until_async(lambda: _refusal(log))
        disk.free()
        await appending
        log.check_writable()
        assert await stored_message(client, subjects.LOG_STREAM, sequence=2) == large


async def test_commits_that_the_bus_counted_and_never_stored_are_not_taken_for_a_loss(disk, small_bus, tmp_path):
    """nats-server 2.10 counts a write that fails if it is the first of a block."""

    async def findings():
        files = tmp_path / "views", tmp_path / "snapshot"
        return (await verify(small_bus.projector.log, *files, None, lambda *_: None)).findings

    async with connected(small_bus.controller.log) as client:
        disk.fill()
        await client.request(subjects.LOG, b"first", 10)
        disk.free()
        if not await Log(client).tail():
            pytest.skip("this nats-server counts only what it has stored")
    [finding] = await findings()
    assert "first restart it" in finding.cause


async def test_a_bus_that_miscounts_gets_no_commit_until_it_is_restarted(disk, small_bus):
    async with connected(small_bus.controller.log) as client:
        log = Log(client)
        disk.fill()
        appending = asyncio.ensure_future(log.append(1, b"first"))
        await wait_until_async(lambda: _refusal(log))
        is_miscounting = await Log(client).tail()
        disk.free()
        if is_miscounting:
            await wait_until_async(lambda: _refusal(log, "make room and restart it"))
            assert await Log(client).tail() == 1
            small_bus.kill()
            small_bus.start()
        await appending
        assert await stored_message(client, subjects.LOG_STREAM, sequence=1) == b"first"


async def _refusal(log, containing=""):
    try:
        log.check_writable()
    except Refused as error:
        return containing in str(error) and str(error)


def test_views_that_found_no_room_say_so_and_catch_up(disk, new_pool):
    new_pool.home.mkdir()
    (new_pool.home / "projector").symlink_to(disk.path)
    with new_pool.up("--no-worker").connect_sync() as client:
        disk.fill()
        submitted = [client.submit(["true"], name=str(number)).id for number in range(50)]
        with pytest.raises(Refused, match=r"views in .* cannot be written"):
            client.queue()
        disk.free()
        assert len(client.queue()) == len(submitted)
    new_pool.run("verify")
    lines = [json.loads(line) for line in (new_pool.home / "logs/projector.log").read_text().splitlines()]
    assert [(line["service"], line["level"]) for line in lines if "cannot" in line["message"]] == [
        ("projector", "warning")
    ]


def test_a_rebuild_that_finds_no_room_says_so_and_the_old_views_answer(disk, new_pool):
    new_pool.home.mkdir()
    (new_pool.home / "projector").symlink_to(disk.path)
    with new_pool.up("--no-worker").connect_sync() as client:
        client.submit(["true"])
        before = client.queue()
        disk.fill()
        failed = new_pool.run("rebuild", check=False)
        assert (failed.returncode, "disk is full" in failed.stderr) == (1, True), failed.stderr
        assert client.queue() == before
        disk.free()
        new_pool.run("rebuild")
        assert client.queue() == before
    new_pool.run("verify")
