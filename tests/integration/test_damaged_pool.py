"""From damage in the bus's store to a working pool again, on the command line."""

import json
import os
import shutil
import signal
import zipfile
from contextlib import closing, suppress

import anyio
import psutil
import pytest

from jobtrail.events import subjects
from jobtrail.events.commit import Tip
from jobtrail.events.errors import Refused
from jobtrail.events.transport.blobs import Blobs
from jobtrail.events.transport.bus import BUS_ERRORS, connected
from jobtrail.services.admin.store import damage, layout, notes, records
from jobtrail.services.core.state_machine import IDS_SKIPPED_BY_RESTORE
from jobtrail.services.runtime import known_head
from jobtrail.services.runtime.known_head import KnownHead
from tests.support.cluster import SERVER_ENV, Cluster
from tests.support.damage import crash, damage_text, flip
from tests.support.harness import controller_profile, dead
from tests.support.pool import JOBTRAIL, LocalPool, wait_until
from tests.support.processes import is_alive

pytestmark = pytest.mark.slow


def submit(pool, *names):
    """Held jobs, each with an environment of its own. Gives their numbers."""
    with pool.connect_sync() as client:
        return [client.submit(["true"], name=f"{it}-job", env={"MARK": f"{it}-env"}, hold=True).id for it in names]


def fails(pool, *args):
    done = pool.run(*args, check=False)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    return done.stdout + done.stderr


def restore_in_place(pool, file):
    pool.down()
    shutil.move(pool.home / "bus/store", pool.work / f"store-{len(list(pool.work.iterdir()))}")
    said = pool.run("restore", file).stdout
    pool.up("--no-worker")
    return said


def test_a_cut_log_halts_every_start_until_what_is_sound_is_restored(idle_pool):
    pool, store = idle_pool, idle_pool.home / "bus/store"
    submit(pool, "first", "second", "third")
    crash(pool)
    damage_text(store, "second-job")
    said = fails(pool, "up", "--detach")
    [copy] = (store / "guard/kept").iterdir()
    assert (str(copy) in said, "backup --salvage" in said, b"third-job" in copy.read_bytes()) == (True, True, True)
    assert pool.processes() == []

    for service in ("controller", "projector"):
        shutil.rmtree(pool.home / service)
    assert str(copy) in fails(pool, "up", "--detach")
    assert str(copy) in pool.run("status", check=False).stderr
    assert str(copy) in fails(pool, "backup", "refused.zip")
    assert [it["check"] for it in json.loads(fails(pool, "verify", "--json"))["findings"]] == ["store"]

    assert "submissions numbered 2 to 3" in pool.run("backup", "--salvage", "salvaged.zip").stdout
    assert "move" in fails(pool, "restore", "salvaged.zip")
    restore_in_place(pool, "salvaged.zip")
    assert [row["name"] for row in pool.rows("queue")] == ["first-job"]
    assert submit(pool, "next") == [4 + IDS_SKIPPED_BY_RESTORE]
    pool.run("verify")


def test_a_cut_as_the_bus_is_restarted_stops_the_services(idle_pool):
    submit(idle_pool, "first", "second")
    with dead(idle_pool, "bus"):
        damage_text(idle_pool.home / "bus/store", "first-job")
    wait_until(lambda: list(idle_pool.pids()) == ["supervisor"])
    assert "guard/kept" in idle_pool.run("status", check=False).stderr
    assert "guard/kept" in fails(idle_pool, "up", "--detach")
    assert idle_pool.rows("backup", "--salvage", "salvaged.zip")[0]["missing_commits"] == 2


def test_reading_a_running_bus_does_not_make_it_cut_a_block_with_no_copy(idle_pool):
    submit(idle_pool, "first", "second")
    wait_until(lambda: len(idle_pool.rows("queue")) == 2)  # or the projector's read may cut the block first
    block = next((idle_pool.home / "bus/store").rglob("JOBTRAIL_LOG/msgs/1.blk"))
    flip(block, list(records.in_order(block.read_bytes()))[-2].start + 2)
    assert "guard/kept" in fails(idle_pool, "verify")
    assert "guard/kept" in fails(idle_pool, "status")
    assert idle_pool.rows("backup", "--salvage", "salvaged.zip")[0]["missing_commits"] == 0


def test_a_sealed_block_that_is_shortened_under_a_running_pool_halts_it(idle_pool):
    store = idle_pool.home / "bus/store"
    with idle_pool.connect_sync() as client:
        while not list(store.rglob("JOBTRAIL_LOG/msgs/2.blk")):
            last = client.submit(["true", "x" * 50_000], hold=True).id
    [block] = wait_until(lambda: [block for block in notes.load(store) if block.is_of_log], timeout=90)
    os.truncate(block.path(store), 2**20)
    wait_until(lambda: list(idle_pool.pids()) == ["supervisor"], timeout=90)
    assert "lost records of the log" in idle_pool.run("status", check=False).stderr
    idle_pool.run("backup", "--salvage", "salvaged.zip")
    restore_in_place(idle_pool, "salvaged.zip")
    assert submit(idle_pool, "next") == [last + 1 + IDS_SKIPPED_BY_RESTORE]


def test_no_id_is_given_again_though_the_lost_commits_held_a_restore(idle_pool, tmp_path):
    submit(idle_pool, "first", "second")
    idle_pool.run("backup", "early.zip")
    given = []
    for _ in range(2):
        restore_in_place(idle_pool, "early.zip")
        given += submit(idle_pool, "later")
    assert given[1] > given[0]

    idle_pool.down()
    damage_text(idle_pool.home / "bus/store", "second-job")
    assert "--salvage" in fails(idle_pool, "backup", "refused.zip")
    with LocalPool(tmp_path) as other:
        other.run("backup", "--salvage", "--store", idle_pool.home / "bus/store", "salvaged.zip")
        other.run("restore", "salvaged.zip")
        assert submit(other.up("--no-worker"), "last") > [max(given)]


def test_a_log_whose_first_commit_is_damaged_still_has_a_way_on(idle_pool):
    submit(idle_pool, "first")
    crash(idle_pool)
    damage_text(idle_pool.home / "bus/store", "writer_started")
    assert idle_pool.rows("backup", "--salvage", "salvaged.zip")[0]["commits"] == 0
    restore_in_place(idle_pool, "salvaged.zip")
    assert submit(idle_pool, "next") == [2 + IDS_SKIPPED_BY_RESTORE]
    idle_pool.run("verify")


def test_a_log_that_lacks_the_controllers_head_is_neither_sound_nor_saved(idle_pool):
    submit(idle_pool, "first")
    idle_pool.down()
    sequence, digest = idle_pool.rows("verify")[0]["head"].split(":")
    with closing(KnownHead(idle_pool.home / "controller")) as head:
        head.note(Tip(noted := int(sequence), digest))
    assert f"The log holds commit {noted}" in idle_pool.run("verify").stdout
    shutil.rmtree(idle_pool.home / "projector")
    block = next((idle_pool.home / "bus/store").rglob("JOBTRAIL_LOG/msgs/1.blk"))
    block.write_bytes(block.read_bytes()[: list(records.in_order(block.read_bytes()))[noted - 1].start])
    for command in (["verify"], ["backup", "refused.zip"]):
        assert f"does not hold commit {noted}" in fails(idle_pool, *command)
    assert f"Missing: commits {noted} to {noted}" in idle_pool.run("backup", "--salvage", "salvaged.zip").stdout


@pytest.mark.parametrize("blob", ["env", "script"])
def test_a_job_whose_blob_is_unreadable_is_named_until_it_is_removed(idle_pool, blob):
    pool = idle_pool
    submit(pool, "first")
    (pool.work / "script.sh").write_text("#!/bin/sh\n#SBATCH --hold\necho second-script\n")
    pool.run("submit", "script.sh", env={"MARK": "second-env"})
    submit(pool, "third")
    pool.down()
    damage_text(pool.home / "bus/store", f"second-{blob}")
    assert "have not ended: 2.0. " in fails(pool, "backup", "refused.zip")
    assert not list(pool.work.glob("*refused*"))
    [finding] = json.loads(fails(pool, "verify", "--json"))["findings"]
    assert (finding["check"], finding["job"]) == ("blobs", "2.0")
    assert pool.rows("backup", "--salvage", "salvaged.zip")[0]["jobs_missing_blobs"] == ["2.0"]

    pool.up("--no-worker").run("remove", 2)
    [saved] = pool.rows("backup", "whole.zip")
    assert (saved["blobs"], saved["blobs_missing_for_resubmit"]) == (3, 1)
    assert "`resubmit` may fail" in pool.run("verify").stdout


@pytest.mark.parametrize("end", [crash, LocalPool.down])
def test_a_damaged_blob_costs_no_other_and_can_be_submitted_again(idle_pool, end):
    pool = idle_pool
    submit(pool, "first", "second", "third")
    end(pool)
    damage_text(pool.home / "bus/store", "second-env")
    [copy] = (pool.up("--no-worker").home / "bus/store/guard/kept").iterdir()
    assert str(copy) in pool.run("status").stderr
    assert "have not ended: 2.0. " in fails(pool, "backup", "refused.zip")
    assert pool.rows("backup", "--salvage", "salvaged.zip")[0]["jobs_missing_blobs"] == ["2.0"]
    submit(pool, "second")
    said = pool.run("verify").stdout
    assert (str(copy) in said, "Run `jobtrail verify`" in said) == (True, False)
    copy.unlink()
    assert pool.rows("status")[0]["warnings"] == []


def test_a_blob_that_is_damaged_under_a_running_bus_is_not_replaced_and_its_deletion_cuts_nothing(idle_pool):
    pool = idle_pool
    submit(pool, "first", "second", "third")
    pool.down()
    pool.up("--no-worker")  # the bus now has no block in memory
    damage_text(pool.home / "bus/store", "first-env")
    with pytest.raises(Refused, match="is damaged"):
        submit(pool, "first")

    async def delete_damaged():
        async with connected(controller_profile(pool).log) as client:
            blobs = Blobs(client, "")
            [damaged] = [it async for it in blobs.stored() if await blobs.is_damaged(*it)]
            await blobs.delete(*damaged)

    anyio.run(delete_damaged)
    assert "have not ended: 1.0." in fails(pool, "verify")
    pool.down()
    submit(pool.up("--no-worker"), "first")
    pool.run("verify")


def test_a_damaged_note_of_the_head_is_warned_of(tmp_path, caplog):
    with closing(KnownHead(tmp_path)) as head:
        head.note(Tip(1, "0" * 64))
    assert caplog.text == ""
    flip(tmp_path / known_head.FILE_NAME, 5)
    assert (known_head.read(tmp_path), "is damaged" in caplog.text) == (Tip(), True)


@pytest.mark.parametrize("end", ["crash", "down"])
def test_a_damaged_spool_is_kept_and_warned_of(idle_pool, end):
    pool = idle_pool
    wait_until(lambda: pool.run("hold", "--spool", 9, check=False).returncode == 0)
    crash(pool, "supervisor", "controller")
    for name in ("first", "second"):
        pool.run("submit", "--spool", "--name", f"{name}-job", "--", "true")
    if end == "down":
        pool.down()
    else:
        crash(pool)
    damage_text(pool.home / "bus/store", "first-job")
    [copy] = (pool.up("--no-worker").home / "bus/store/guard/kept").iterdir()
    assert (str(copy) in pool.run("status").stderr, b"second-job" in copy.read_bytes()) == (True, True)


def test_a_backup_that_lacks_a_blob_is_not_whole_and_is_restored_all_the_same(idle_pool):
    submit(idle_pool, "first", "second")
    idle_pool.run("backup", "whole.zip")
    with zipfile.ZipFile(idle_pool.work / "whole.zip") as whole:
        members = {name: whole.read(name) for name in whole.namelist() if b"second-env" not in whole.read(name)}
    manifest = json.loads(members["manifest.json"])
    assert manifest.keys() == {"format", "head", "blobs"}
    manifest["blobs"] = {subject: it for subject, it in manifest["blobs"].items() if f"blobs/{subject}" in members}
    with zipfile.ZipFile(idle_pool.work / "lacking.zip", "w") as lacking:
        for name, content in (members | {"manifest.json": json.dumps(manifest)}).items():
            lacking.writestr(name, content)
    assert "is not whole" in fails(idle_pool, "restore", "--dry-run", "lacking.zip")
    assert "have not ended: 2.0. " in restore_in_place(idle_pool, "lacking.zip")
    assert len(idle_pool.rows("queue")) == 2


class GuardedCluster(Cluster):
    def start_server(self, number):
        folder = self.home / "servers" / str(number)
        self.servers[number] = self.spawn(f"bus{number}", [*JOBTRAIL, "serve", "bus"], folder, SERVER_ENV)

    def crash_server(self, number):
        """The server dies, and `serve` ends for its unit to restart it."""
        [server] = psutil.Process(self.servers[number].pid).children()
        server.kill()
        assert self.servers[number].wait() == 1

    def close(self):
        for server in self.servers.values():  # KILL would leave its nats-server running
            server.terminate()
            server.wait()
        super().close()


def test_serve_bus_passes_on_signals_and_halts_on_a_cut_log(tmp_path):
    with GuardedCluster(tmp_path, size=1) as cluster:
        cluster.up().serve("controller", "projector")
        serve, folder = cluster.servers[1], cluster.home / "servers/1"
        submit(cluster, "first", "second")
        assert "in use by another" in cluster.run("serve", "bus", cwd=folder, check=False).stderr
        serve.send_signal(signal.SIGHUP)
        wait_until(lambda: "Reloaded server configuration" in serve.log.read_text())
        [server] = psutil.Process(serve.pid).children()
        serve.terminate()
        assert (serve.wait(), is_alive(server.pid)) == (0, False)

        cluster.start_server(1)
        wait_until(lambda: cluster.run("status", check=False).returncode == 0)
        submit(cluster, "third")
        cluster.crash_server(1)
        damage_text(folder / "store", "second-job")
        for _ in range(2):
            done = cluster.run("serve", "bus", cwd=folder, check=False)
            assert (done.returncode, "guard/kept" in done.stderr) == (65, True)
        assert "submissions numbered 2 to 3" in cluster.run("backup", "--salvage", "salvaged.zip").stdout


def test_a_cut_on_one_of_three_servers_is_a_warning(tmp_path):
    with GuardedCluster(tmp_path) as cluster:
        cluster.up().serve("controller", "projector")
        submit(cluster, "first", "second")
        store = cluster.home / "servers/2/store"
        wait_until(lambda: any(b"second-job" in layout.read(path) for path in store.rglob("JOBTRAIL_LOG/msgs/1.blk")))
        cluster.crash_server(2)
        damage_text(store, "first-job")
        cluster.start_server(2)
        wait_until(lambda: "guard/kept" in cluster.servers[2].log.read_text())
        assert cluster.servers[2].poll() is None
        assert cluster.rows("backup", "--salvage", "salvaged.zip")[0]["missing_commits"] == 0


def test_servers_that_forgot_their_streams_on_full_disks_keep_the_log(tmp_path):
    with GuardedCluster(tmp_path) as cluster:
        cluster.up().serve("controller", "projector")
        submit(cluster, "first")
        for number in cluster.servers:
            store = cluster.home / f"servers/{number}/store"
            wait_until(lambda store=store: subjects.SPOOL_STREAM.encode() in layout.read(store / "guard/assignments"))
        for number in cluster.servers:
            cluster.crash_server(number)
            shutil.rmtree(cluster.home / f"servers/{number}/store/jetstream/$SYS/_js_/_meta_")  # as the server does
        for number in cluster.servers:
            cluster.start_server(number)
        wait_until(lambda: cluster.run("status", check=False).returncode == 0, timeout=90)
        submit(cluster, "second")
        assert len(cluster.rows("queue")) == 2


@pytest.mark.parametrize("size", [1, 3])
def test_the_spool_of_an_earlier_release_keeps_its_commands_through_a_start(tmp_path, size):
    with GuardedCluster(tmp_path, size=size) as cluster:
        stores = [cluster.home / f"servers/{number}/store" for number in cluster.up().servers]
        spools = [layout.Stream(store, "SPOOL", subjects.SPOOL_STREAM) for store in stores]

        async def set_first_seq():
            async with connected(controller_profile(cluster).spool) as client:
                with suppress(*BUS_ERRORS):  # until the new stream has a leader
                    info = await client.jsm().stream_info(subjects.SPOOL_STREAM)
                    return await client.jsm().update_stream(info.config, first_seq=1)

        controller, _ = cluster.serve("controller", "projector")  # the second decides logins once the first is gone
        wait_until(lambda: cluster.run("queue", check=False).returncode == 0, timeout=60)
        wait_until(lambda: all(spool.meta_files[0].exists() for spool in spools), timeout=60)
        controller.kill()
        controller.wait()
        wait_until(lambda: anyio.run(set_first_seq), timeout=60)
        cluster.run("submit", "--spool", "--hold", "--name", "spooled-job", "--", "true")
        wait_until(lambda: all(b"spooled-job" in layout.read(it.folder / "msgs/1.blk") for it in spools))
        assert all(b"first_seq" in layout.read(spool.meta_files[0]) for spool in spools)
        for server in cluster.servers.values():
            server.terminate()
            server.wait()
        for number in cluster.servers:
            cluster.start_server(number)
        cluster.serve("controller")
        wait_until(lambda: "spooled-job" in cluster.run("queue", check=False).stdout, timeout=60)
        assert [damage.recorded(spool.store) for spool in spools] == [[]] * size


def test_serve_bus_outside_a_servers_folder_says_where_it_runs(new_pool):
    assert "in a server's folder" in fails(new_pool, "serve", "bus")
