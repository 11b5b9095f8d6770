"""Logins and the spool while no controller and no projector runs."""

import asyncio
import json

import pytest

import jobtrail
from jobtrail.events.profile import find_profile
from jobtrail.events.transport.bus import LoginRejected, LoginUndecided, connected
from jobtrail.services.admin.bus import guard_logins, registry
from jobtrail.services.admin.store import layout
from jobtrail.services.runtime.home import Home
from tests.released.guarded_cluster import GuardedCluster, stop
from tests.support.harness import paused
from tests.support.waiting import wait_until, wait_until_async

pytestmark = pytest.mark.slow


def log_in(profile, patience_s=30):
    async def connect():
        async with connected(find_profile(profile), patience_s=patience_s) as client:
            assert client.is_connected

    asyncio.run(connect())


def restart_under_guard(cluster):
    cluster.upgrade_server(1)
    log_in(cluster.home / "bus/probe.json")  # which the server decides by itself


def test_a_servers_guard_lets_users_spool_and_keeps_the_revoked_out(tmp_path):
    with GuardedCluster(tmp_path, size=1) as cluster:
        cluster.up()
        with pytest.raises(LoginUndecided, match="no controller or projector is running"):  # a plain nats-server
            log_in(cluster.profile_path, patience_s=7)

        restart_under_guard(cluster)
        services = cluster.serve("controller", "projector")
        ana, ben = cluster.add_user("ana"), cluster.add_user("ben")
        copy = layout.guard_folder(cluster.home / "servers/1/store") / guard_logins.COPY_FILE
        wait_until(lambda: copy.exists() and "ben" in json.loads(copy.read_bytes())["logins"]["digests"])
        before_the_trim = copy.read_bytes()
        cluster.run("user", "revoke", "ben")
        cluster.run("archive", "--before", "0s")
        cy = cluster.add_user("cy")
        wait_until(lambda: "cy" in json.loads(copy.read_bytes())["logins"]["digests"])
        before_the_revocation = copy.read_bytes()
        cluster.run("user", "revoke", "cy")
        for service in services:
            stop(service)

        def restart_with(content):
            stop(cluster.servers[1])
            copy.write_bytes(content)
            restart_under_guard(cluster)

        # The archive is on the head machine, where a server's guard cannot read it.
        archive = (cluster.home / "archive").rename(tmp_path / "elsewhere")
        restart_with(before_the_trim)  # which still admits ben

        def has_the_guard_declined():
            with pytest.raises(LoginUndecided):
                log_in(ben, patience_s=8)
            return "cannot decide a login" in cluster.servers[1].log.read_text()

        wait_until(has_the_guard_declined)  # it may not have been listening yet

        restart_with(before_the_revocation)
        for revoked in (ben, cy):
            with pytest.raises(LoginRejected):
                log_in(revoked)
        cluster.run("submit", "--spool", "--hold", "--", "true", env={"JOBTRAIL_PROFILE": str(ana)})

        archive.rename(cluster.home / "archive")
        cluster.serve("controller", "projector")
        with jobtrail.connect_sync(ana) as client:
            assert [job.owner for job in wait_until(client.queue)] == ["ana"]


async def test_a_guard_renews_its_copy_as_soon_as_the_bus_is_trimmed_past_it(new_pool, tmp_path, monkeypatch):
    monkeypatch.setattr(guard_logins, "_COPY_PERIOD_S", 3600)
    pool = new_pool.up("--no-worker")
    projector = registry.load(Home(pool.home)).service_profile("projector")
    copy = layout.guard_folder(tmp_path) / guard_logins.COPY_FILE
    profile = guard_logins.GuardProfile(projector.log, projector.issuer_seed)
    guard = asyncio.create_task(guard_logins.keep_standing_by(profile, tmp_path))
    try:
        await wait_until_async(copy.exists)
        await asyncio.to_thread(pool.add_user, "ana")
        await asyncio.to_thread(pool.run, "archive", "--before", "0s")
        await wait_until_async(lambda: "ana" in json.loads(copy.read_bytes())["logins"]["digests"])
    finally:
        guard.cancel()
        await asyncio.wait([guard])


def test_a_local_pools_supervisor_lets_its_owner_spool(idle_pool):
    pids = idle_pool.pids()
    with paused(pids["controller"]), paused(pids["projector"]):
        idle_pool.run("submit", "--spool", "--hold", "--name", "spooled", "--", "true")
    assert wait_until(lambda: idle_pool.rows("queue"))[0]["name"] == "spooled"
