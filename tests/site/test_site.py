"""Logins at a site. The tests share it, and those that harm it come last."""

import shutil
import signal
from contextlib import AsyncExitStack

import psutil
import pytest
from msgspec.structs import replace

from jobtrail.events import subjects
from jobtrail.events.profile import SITE_FILE, find_profile
from jobtrail.events.transport.bus import LoginRejected, connected
from jobtrail.services.admin.local import processes
from tests.support.pool import waiting_child
from tests.support.processes import processes_where
from tests.support.waiting import wait_until, wait_until_async


def refusal(site, account):
    done = site.typed_by(account, "jobtrail queue")
    assert done.returncode != 0 and "Traceback" not in done.stderr
    return done.stderr


async def assert_out_on_every_server(profile):
    for server in profile.servers:
        with pytest.raises(LoginRejected):
            async with connected(replace(profile, servers=(server,))):
                pass


def test_a_unix_user_submits_with_no_set_up_and_the_job_makes_calls_of_its_own(site):
    script = "id -un; sbatch --hold --job-name inner --wrap true"
    done = site.typed_by("ana", f"sbatch --wait --export=NONE --output said --wrap '{script}' && cat said")
    assert done.stdout == "Submitted batch job 1\nana\nSubmitted batch job 2\n", done.stderr
    with site.connect_sync() as client:
        assert [(job.name, job.owner) for job in client.queue()] == [("inner", "ana")]
        assert client.history(type="user_added")[-1].reason == "logged in by MUNGE"
    assert site.typed_by("ana", "jobtrail status").returncode == 0


def warm_processes(home):
    found = processes_where(lambda it: it.environ().get("HOME") == str(home) and processes.WARM_MARK in it.environ())
    return processes.leaders(found)


@pytest.mark.parametrize("is_warm", [False, True], ids=["cold", "warm"])
def test_srun_and_condor_submit_log_in_by_munge(site, is_warm):
    home = site.folder / "homes/ana"
    settings = {"JOBTRAIL_WARM": "60", "XDG_RUNTIME_DIR": str(home)} if is_warm else {}
    (home / "job.sub").write_text("executable = /usr/bin/id\narguments = -un\noutput = who\nlog = job.log\nqueue\n")

    def said(line):
        waiting = wait_until(lambda: [*filter(None, map(waiting_child, warm_processes(home)))]) if is_warm else []
        done = site.typed_by("ana", line, **settings)
        assert done.returncode == 0, done.stderr
        assert psutil.wait_procs(waiting, 10)[1] == []  # so a fork has run the call
        return done.stdout

    try:
        assert site.typed_by("ana", "squeue", **settings).returncode == 0  # which leaves the warm process
        assert said("srun id -un </dev/null") == "ana\n"
        assert said("srun -n2 id -un </dev/null") == "ana\nana\n"
        assert "1 job(s) submitted" in said("condor_submit job.sub")
        assert site.typed_by("ana", "condor_wait job.log >/dev/null && cat who && rm who job.log").stdout == "ana\n"
        assert said("squeue --noheader --format %u,%j") == "ana,inner\n"
        assert site.typed_by("ana", "sbatch --wait --output said --wrap 'srun id -un' && cat said").stdout.endswith(
            "\nana\n"
        )
    finally:
        for process in warm_processes(home):
            process.terminate()


def test_whom_the_policy_does_not_admit_is_told_so(site):
    assert "does not admit the Unix account guest" in refusal(site, "guest")


async def test_a_credential_is_only_for_its_own_account(site):
    as_ana = replace(find_profile(SITE_FILE), user="ana", inbox_prefix=subjects.inbox_prefix("ana"))
    with pytest.raises(LoginRejected, match="cannot verify"):
        async with connected(as_ana):
            pass


def test_a_munged_that_is_down_is_named(site):
    with site.without_munged("others"):
        assert "is munged running on this machine?" in refusal(site, "ana")
    with site.without_munged("head"):
        assert "its controller's machine needs a running munged" in refusal(site, "ana")


def test_a_revoked_user_stays_out_though_the_policy_admits_the_account(site):
    assert site.typed_by("bo", "squeue").returncode == 0
    site.run("user", "revoke", "bo")
    assert "does not admit the Unix account bo" in refusal(site, "bo")


async def test_a_connection_outlasts_a_reload_and_ends_with_its_place_in_the_policy(site):
    def admit(*members):
        (policy := site.work / "policy.toml").write_text(f"munge_users = {list(members)}\n")
        site.run("config", "apply", policy)

    admit("@research", "root")
    async with connected(find_profile(SITE_FILE)) as client:
        for server in site.servers.values():
            server.send_signal(signal.SIGHUP)
        await wait_until_async(lambda: client.stats["reconnects"] and client.is_connected)
        admit("@research")
        await wait_until_async(lambda: client.is_closed)


async def test_a_revoked_node_stays_out(site):
    node, elsewhere = find_profile(site.home / "enrolled/n1.json"), site.folder / "another-admin"
    admin = shutil.copy(site.profile_path, site.work / "admin.json")
    async with AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(connected(replace(node, servers=(it,)))) for it in node.servers]
        site.run("node", "revoke", "n1", env={"JOBTRAIL_HOME": str(elsewhere), "JOBTRAIL_PROFILE": str(admin)})
        await wait_until_async(lambda: all(client.is_closed for client in clients))
    assert site.worker.wait(30) != 0
    await assert_out_on_every_server(node)

    # Deployed again with the same nodes, the folder gives n1 a new password, and a controller takes over with that.
    site.run("node", "revoke", "n1")  # so that the folder forgets the old one
    site.deploy("--node", "n1")
    for server in site.servers.values():
        server.send_signal(signal.SIGHUP)
    site.controller.kill()
    site.controller = site.start_part("successor", "bus/controller.json", "serve", "controller")
    async with site.connect() as client:

        async def has_taken_over():
            return len(await client.history(type="writer_started")) > 1

        await wait_until_async(has_taken_over)
        assert [row.node for row in await client.history(type="node_revoked")] == ["n1"]
    anew = find_profile(site.home / "enrolled/n1.json")
    assert anew != node
    for profile in (node, anew):
        await assert_out_on_every_server(profile)
    assert site.start_node().wait(30) != 0


def test_with_no_controller_users_still_ask_and_spool(site):
    site.controller.kill()
    done = site.typed_by("ana", "jobtrail submit --spool --hold --name spooled -- true && squeue --format %j")
    assert "inner" in done.stdout, done.stderr
    site.start_part("successor", "bus/controller.json", "serve", "controller")
    with site.connect_sync() as client:
        wait_until(lambda: "spooled" in (job.name for job in client.queue()), 60)
    site.run("verify")
