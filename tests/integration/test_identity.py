"""Each right, as a bare NATS client meets it on a real pool; and the commands that give and end rights."""

import asyncio
import base64
import json
import os
import signal
import stat
from contextlib import suppress
from functools import partial

import pytest
from msgspec.structs import replace

import jobtrail
from jobtrail.client import link
from jobtrail.events import limits, subjects
from jobtrail.events.errors import Unreachable
from jobtrail.events.profile import find_profile
from jobtrail.events.transport.bus import LoginRejected, connected
from jobtrail.services.admin.bus import registry
from jobtrail.services.runtime.home import Home
from tests.support.harness import paused, raw_request
from tests.support.live_files import files_holding
from tests.support.pool import LocalPool, assert_denied, wait_until, wait_until_async

SPEC = {"argv": ["true"], "cwd": "/", "output": "/dev/null"}
BEHIND_THE_FRONT = [
    subjects.LOG,
    subjects.blob("ana", "x"),
    subjects.ASK_CONTROLLER,
    subjects.BEACON,
    "$JS.API.INFO",
    f"$JS.API.STREAM.MSG.GET.{subjects.BLOB_STREAM}",
    f"$JS.API.STREAM.DELETE.{subjects.LOG_STREAM}",
    "$SYS.REQ.SERVER.PING",
]
OVERHEARD = [">", subjects.COMMANDS, subjects.QUERIES, subjects.WORKERS, subjects.INBOXES, subjects.LOG, subjects.BLOBS]


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    """With the users ana and ana.b, whose name begins like hers, and the nodes n1 and n2, which have no worker."""
    with LocalPool(tmp_path_factory.mktemp("pool")) as pool:
        pool.up("--no-worker")
        pool.ana, pool.other = pool.add_user("ana"), pool.add_user("ana.b")
        pool.n1, pool.n2 = enrolled(pool, "n1"), enrolled(pool, "n2")
        yield pool


def enrolled(pool, node):
    pool.run("node", "enrol", node, "--out", f"{node}.json")
    return pool.work / f"{node}.json"


def acting_as(profile):
    return {"JOBTRAIL_PROFILE": str(profile)}


async def gets_a_pong(client):
    with suppress(TimeoutError):
        await client.flush(1)
        return client.is_connected


def logins(pool):
    return registry.load(Home(pool.home)).passwords


async def command(path, body):
    profile = find_profile(path)
    async with connected(profile) as client:
        return await raw_request(client, subjects.command(profile.user), body)


async def assert_shut_out(profile):
    with pytest.raises(Unreachable, match="does not accept the credentials"):
        async with connected(profile):
            pass


async def test_a_user_speaks_and_listens_only_as_themselves(pool):
    others = [subjects.command("ana.b"), subjects.query("ana.b"), subjects.worker("ana"), subjects.nudge("n1")]
    inbox = subjects.inbox_prefix("ana.b")
    await assert_denied(
        find_profile(pool.ana), [*others, f"{inbox}.1", *BEHIND_THE_FRONT], [*others, f"{inbox}.>", *OVERHEARD]
    )


async def test_a_node_speaks_and_listens_only_as_itself(pool):
    others = [subjects.worker("n2"), subjects.nudge("n2"), subjects.command("n1"), subjects.query("n1")]
    inbox = subjects.inbox_prefix("node:n2")
    await assert_denied(
        find_profile(pool.n1), [*others, f"{inbox}.1", *BEHIND_THE_FRONT], [*others, f"{inbox}.>", *OVERHEARD]
    )


@pytest.mark.parametrize(
    ("sender", "subject", "body"),
    [
        ("ana", subjects.command("ana"), {"type": "submit", "spec": SPEC, "dry_run": True}),
        ("ana", subjects.query("ana"), {"type": "users"}),
        ("n1", subjects.worker("n1"), {"type": "heartbeat", "incarnation": {"store": "s", "start": 0}}),
    ],
)
async def test_no_answer_can_be_aimed_at_somebody_else(pool, sender, subject, body):
    target = find_profile(pool.other)
    async with connected(target) as listener, connected(find_profile(getattr(pool, sender))) as client:
        inbox = await listener.subscribe(f"{target.inbox_prefix}.aimed")
        await listener.flush()
        await client.publish(subject, json.dumps(body).encode(), reply=inbox.subject)
        assert (await raw_request(client, subject, body))["type"] != "refusal"  # so the first has had its turn
        await listener.flush()
        assert inbox.pending_msgs == 0


async def test_owners_act_on_their_own_jobs_admins_on_all_and_refusals_are_on_record(pool):
    [number] = (await command(pool.ana, {"type": "submit", "spec": SPEC, "hold": True}))["submissions"]
    selector = {"selector": {"ids": [str(number)]}}
    forbidden = [
        *({"type": kind} | selector for kind in ("hold", "release", "remove")),
        {"type": "edit", "change": {"priority": 1}} | selector,
        {"type": "add_user", "user": "ana.b", "admin": True},
        {"type": "revoke_user", "user": "ana"},
        {"type": "apply_policy", "policy": {}},
    ]
    assert {(await command(pool.other, body)).get("code") for body in forbidden} == {"forbidden"}
    assert (await command(pool.profile_path, {"type": "remove"} | selector))["changed"] == 1
    async with pool.connect() as client:
        assert len(await client.history(type="refused", actor="ana.b")) == len(forbidden)


async def test_an_environment_goes_only_to_the_node_that_runs_its_job(pool):
    async def ask(node, body):
        async with connected(find_profile(getattr(pool, node))) as client:
            return await raw_request(client, subjects.worker(node), body)

    incarnation = {"incarnation": {"store": "s", "start": 1}}
    await ask("n1", {"type": "join", "node": {"resources": {"cpus": 1}}} | incarnation)
    idle = await command(pool.ana, {"type": "submit", "spec": SPEC, "env": {"KEY": "idle"}, "hold": True})
    running = await command(pool.ana, {"type": "submit", "spec": SPEC, "env": {"KEY": "running"}})

    async def assigned():
        return (await ask("n1", {"type": "heartbeat"} | incarnation)).get("start")

    [assignment] = await wait_until_async(assigned)
    fetch = {"type": "fetch_blob", "attempt": assignment["attempt"], "name": running["environment"]}
    assert json.loads(base64.b64decode((await ask("n1", fetch))["content"])) == {"KEY": "running"}
    assert (await ask("n2", fetch))["code"] == "forbidden"
    assert (await ask("n1", fetch | {"name": idle["environment"]}))["code"] == "forbidden"
    borrowed = {"type": "submit", "spec": SPEC | {"environment": running["environment"]}}
    assert (await command(pool.other, borrowed))["code"] == "missing_blob"


async def test_a_revoked_password_is_cut_off_and_void_for_good(pool):
    pids, old = pool.pids(), find_profile(pool.add_user("cy"))
    async with connected(old) as client, connected(find_profile(pool.ana)) as bystander:
        pool.run("user", "revoke", "cy")
        await wait_until_async(lambda: client.is_closed)
        await bystander.flush()
        assert bystander.stats["reconnects"] == 0
    await assert_shut_out(old)
    assert {"name": "cy", "admin": False, "unix_user": "cy", "revoked": True} in pool.rows("user", "list")

    new = pool.add_user("cy")
    assert (await command(new, {"type": "submit", "spec": SPEC, "hold": True}))["changed"] == 1
    await assert_shut_out(old)
    assert pool.pids() == pids


async def test_a_password_that_another_admin_revoked_is_not_used_again(pool):
    old = find_profile(pool.add_user("di"))
    await command(pool.profile_path, {"type": "revoke_user", "user": "di"})
    await assert_shut_out(old)
    assert find_profile(pool.add_user("di")) != old
    await assert_shut_out(old)


def test_adding_a_user_again_changes_their_rights_and_keeps_the_rest(pool):
    before = find_profile(pool.add_user("ed", "--unix-user", "edward"))
    path = pool.add_user("ed", "--admin")
    assert (find_profile(path), stat.S_IMODE(path.stat().st_mode)) == (before, 0o600)
    assert {"name": "ed", "admin": True, "unix_user": "edward", "revoked": False} in pool.rows("user", "list")


@pytest.mark.parametrize(
    ("caller", "arguments", "message"),
    [
        ("ana", "user add ana --admin --out new", "only an admin can add a user"),
        ("ana", "user revoke ana.b", "only an admin can revoke a user"),
        ("ana", "node enrol n3 --out new", "only an admin can enrol a node"),
        ("ana", "node revoke n1", "only an admin can revoke a node"),
        ("profile_path", "user add flo --out n1.json", "replace it with --force"),
        ("profile_path", "user add flo --out no/such", "cannot write no/such"),
        ("profile_path", "user add flo --unix-user root --out new", "only an admin's jobs may run as root"),
        ("profile_path", "node revoke n9", "n9"),
    ],
)
def test_a_refusal_leaves_nothing_behind(pool, caller, arguments, message):
    def standing():
        with pool.connect_sync() as client:
            return client.users(), logins(pool), {file: file.read_bytes() for file in pool.work.iterdir()}

    before = standing()
    done = pool.run(*arguments.split(), env=acting_as(getattr(pool, caller)), check=False)
    assert (done.returncode, message in done.stderr) == (1, True), done.stderr
    assert standing() == before


async def test_an_admin_needs_no_home_and_the_history_has_each_act(pool, tmp_path):
    env = acting_as(pool.profile_path) | {"JOBTRAIL_HOME": str(tmp_path)}
    config, files = (pool.home / "bus/nats.conf").read_text(), [tmp_path / "first", tmp_path / "second"]
    for file in files:
        pool.run("user", "add", "hal", "--out", file, env=env)
    for file in files:
        assert (await command(file, {"type": "submit", "spec": SPEC, "dry_run": True}))["type"] != "refusal"
    pool.run("user", "revoke", "hal", env=env)
    for profile in map(find_profile, files):
        await assert_shut_out(profile)
        assert files_holding(pool.home, profile.password) == []
    async with pool.connect() as client:
        rows = await client.history(type=["password_added", "user_revoked"])
    assert [row.details for row in rows[-3:]] == [{"login": "hal"}, {"login": "hal"}, {"user": "hal"}]
    assert (pool.home / "bus/nats.conf").read_text() == config and "ana" not in config


async def test_with_no_controller_the_projector_decides(pool):
    revoked = find_profile(pool.add_user("ivy"))
    pool.run("user", "revoke", "ivy")
    with paused(pool.pids()["controller"]):
        await assert_shut_out(revoked)
        async with connected(find_profile(pool.n1), patience_s=10), jobtrail.connect(pool.ana) as client:
            assert await client.history(type="user_revoked")


async def test_with_no_service_a_login_waits_and_says_why(pool):
    pids = pool.pids()
    silence = pytest.raises(Unreachable, match="no controller or projector is running")
    with paused(pids["controller"]), paused(pids["projector"]), paused(pids["supervisor"]), silence:
        async with connected(find_profile(pool.ana), patience_s=5):
            pass


async def test_a_rejection_that_may_be_the_buss_own_timeout_is_not_final(pool, monkeypatch):
    monkeypatch.setattr(limits, "CALLOUT_S", 0)  # as if the client had been held up for that long
    errors, wrong = [], replace(find_profile(pool.ana), password="wrong")

    async def connect():
        async with connected(wrong, patience_s=None, on_error=errors.append):
            pass

    attempt = asyncio.ensure_future(connect())
    await wait_until_async(lambda: len(errors) >= 2 or attempt.done())
    assert attempt.cancel()
    await asyncio.wait([attempt])


async def test_a_client_waits_past_its_first_contact_for_a_late_verdict(pool, monkeypatch):
    callout_s = iter([0, limits.CALLOUT_S])  # so that each verdict of the first contact counts as a timeout

    def contact(*arguments, **options):
        monkeypatch.setattr(limits, "CALLOUT_S", next(callout_s))
        return connected(*arguments, **options)

    monkeypatch.setattr(link, "connected", contact)
    with pytest.raises(LoginRejected):
        async with link.Link(replace(find_profile(pool.ana), password="wrong"), timeout_s=60).opened():
            pass


@pytest.mark.slow
async def test_open_connections_outlast_a_reload_and_a_restart_of_the_bus_with_no_service(pool):
    pids, errors = pool.pids(), []
    async with connected(find_profile(pool.n1), on_error=errors.append) as client:
        os.kill(pids["bus"], signal.SIGHUP)
        await wait_until_async(lambda: "Reloaded server" in (pool.home / "logs/bus.log").read_text())
        await wait_until_async(partial(gets_a_pong, client))  # a reload may close the connection, and lose a ping
        with paused(pids["controller"]), paused(pids["projector"]):
            pool.kill("bus")  # which blocks the loop, so the client cannot log in before the supervisor is paused too
            with paused(pids["supervisor"]):
                await wait_until_async(lambda: sum(isinstance(error, TimeoutError) for error in errors) >= 3)
        await wait_until_async(lambda: client.is_connected)
    assert not any("authorization" in str(error).lower() for error in errors)


async def test_an_enrolled_worker_needs_no_home_and_exits_when_it_is_revoked(pool, tmp_path):
    profile = enrolled(pool, "far")
    worker = pool.start_worker(
        "far", "--requirements", "false", env=acting_as(profile) | {"JOBTRAIL_HOME": str(tmp_path)}
    )
    pool.run("node", "revoke", "far")
    wait_until(lambda: worker.poll() is not None)
    assert worker.returncode == 3
    assert "has shut out the node far" in worker.log.read_text()
    await assert_shut_out(find_profile(profile))


@pytest.mark.slow
async def test_up_does_not_bring_a_revoked_founder_back(idle_pool):
    founder, heir = find_profile(idle_pool.profile_path), idle_pool.add_user("heir", "--admin")
    idle_pool.run("user", "revoke", founder.user)
    idle_pool.down()
    idle_pool.up("--no-worker")
    await assert_shut_out(find_profile(idle_pool.profile_path))
    async with jobtrail.connect(heir) as client:
        assert {row.name: row.revoked for row in await client.users()} == {founder.user: True, "heir": False}
