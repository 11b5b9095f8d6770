import fcntl
import json
import socket
import stat
import sys
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from jobtrail.events import subjects
from jobtrail.events.errors import Error
from jobtrail.events.profile import find_profile
from jobtrail.events.transport.bus import connected
from jobtrail.services.admin.bus import nats_server
from tests.support.damage import crash
from tests.support.pool import LocalPool, assert_denied, wait_until
from tests.support.processes import is_alive, read_each

pytestmark = pytest.mark.slow


def start_sleeper(pool):
    """Job 1.0, running; gives its pid."""
    pool.run("submit", "--", "sh", "-c", "echo $$ > pid.new; mv pid.new pid; exec sleep 600")
    wait_until((pool.work / "pid").exists)
    return int((pool.work / "pid").read_text())


def fake_server(folder, script):
    path = folder / "fake-nats-server"
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return {"JOBTRAIL_NATS_SERVER": str(path)}


def address(pool):
    return find_profile(pool.profile_path).servers[0]


class TestARunningPool:
    def test_status_names_every_part_and_the_position(self, shared_pool):
        [status] = shared_pool.rows("status")
        assert list(status["pids"]) == ["supervisor", "bus", "controller", "projector", "worker"]
        assert all(map(is_alive, status["pids"].values()))
        assert status["position"] > 0
        wait_until(lambda: shared_pool.rows("status")[0]["lag"] == {"queue": 0, "history": 0})
        assert status["troubles"] == []
        assert address(shared_pool) in shared_pool.run("status").stdout

    def test_up_again_changes_nothing(self, shared_pool):
        before = shared_pool.pids()
        assert "run `jobtrail down` first" in shared_pool.run("up", "--detach", "--cpus", 1).stdout
        assert shared_pool.pids() == before

    def test_it_listens_on_loopback_only(self, shared_pool):
        connections = [it for held in read_each(shared_pool.processes(), psutil.Process.net_connections) for it in held]
        assert [it.laddr.ip for it in connections if it.status == psutil.CONN_LISTEN] == ["127.0.0.1"]

    def test_passwords_are_in_private_files_and_on_no_command_line(self, shared_pool):
        passwords = json.loads((shared_pool.home / "bus/registry.json").read_text())["passwords"].values()
        files = [*shared_pool.home.glob("*.json"), *shared_pool.home.glob("*/*")]
        holders = [it for it in files if it.is_file() and any(word.encode() in it.read_bytes() for word in passwords)]
        assert shared_pool.profile_path in holders
        assert {stat.S_IMODE(file.stat().st_mode) for file in holders} == {0o600}
        assert stat.S_IMODE(shared_pool.home.stat().st_mode) == 0o700
        visible = str(read_each(shared_pool.processes(), lambda process: (process.cmdline(), process.environ())))
        assert not any(word in visible for word in passwords)

    def test_a_worker_enrols_itself_with_what_it_offers(self, shared_pool):
        options = ["--cpus", 64, "--memory", "2G", "--gpus", "a100:2", "--resource", "fpga=3", "--attr", "Rack=12"]
        shared_pool.start_worker("n1.example", *options)
        [node] = shared_pool.rows("node", "list", "n1.example")
        assert node["cpus"] == 64
        assert node["resources"]["fpga"] == 3
        assert node["resources"]["gpus"] == 2
        assert node["attributes"]["Rack"] == "12"

    def test_bare_words_become_text_and_the_node_chooses_its_jobs(self, shared_pool):
        given = {"Site": "north-2", "Big": "true", "Twin": "Site", "Spare": "Memory-1", "Who": "TARGET.Owner"}
        options = [f"--attr={key}={value}" for key, value in given.items()]
        worker = shared_pool.start_worker("picky", *options, "--requirements", 'JobBatchName == "welcome"')
        assert worker.log.read_text().count("is taken to be the text") == 1
        with shared_pool.connect_sync() as client:
            assert client.nodes("picky")[0].attributes.items() >= (given | {"Site": '"north-2"'}).items()
            wish = {"requirements": 'Twin == "north-2"', "output": "/dev/null"}
            other, welcome = (client.submit(["true"], name=name, **wish) for name in ("other", "welcome"))
            assert client.wait(welcome, timeout=30).ok
            assert client.show(other)[0].attempts == 0

    def test_a_second_projector_is_refused(self, shared_pool):
        done = shared_pool.run("serve", "projector", check=False)
        assert done.returncode == 1
        assert "projector" in done.stderr
        assert "Traceback" not in done.stderr

    def test_one_services_profile_does_not_run_the_other(self, shared_pool, tmp_path):
        env = {"JOBTRAIL_PROFILE": str(shared_pool.home / "bus/controller.json"), "JOBTRAIL_HOME": str(tmp_path)}
        done = shared_pool.run("serve", "projector", env=env, check=False)
        last_words = json.loads(done.stderr)
        assert (done.returncode, last_words["level"], last_words["service"]) == (2, "critical", "projector")
        assert "not of the projector" in last_words["message"]

    def test_the_dashboard_logs_like_any_service(self, shared_pool):
        web = shared_pool.start("web", "--port", 0)
        port = urlsplit(wait_until(web.log.read_text)).port
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.sendall(b"not HTTP\r\n\r\n")
            line = json.loads(wait_until(lambda: web.log.read_text().splitlines()[1:])[0])
        assert (line["service"], line["level"]) == ("web", "warning")
        assert json.loads(shared_pool.run("web", "--port", port, check=False).stderr)["level"] == "critical"

    @pytest.mark.parametrize("command", [["worker", "--name", "n2"], ["serve", "controller"]])
    def test_a_users_profile_runs_no_service(self, shared_pool, command):
        done = shared_pool.run(*command, env={"JOBTRAIL_PROFILE": str(shared_pool.profile_path)}, check=False)
        assert done.returncode != 0
        assert "unset it" in done.stderr


def test_every_killed_part_comes_back_and_the_job_runs_on(pool):
    job = start_sleeper(pool)
    for part in ("bus", "controller", "projector", "worker"):
        pool.kill(part)
    pool.run("submit", "--wait", "--", "true")
    assert is_alive(job)
    assert [(row["state"], row["attempts"]) for row in pool.rows("queue")] == [("running", 1)]


def test_down_returns_jobs_to_the_queue_and_up_keeps_the_address(pool):
    job, pids, before = start_sleeper(pool), [it.pid for it in pool.processes()], address(pool)
    pool.down()
    assert not any(map(is_alive, [job, *pids]))
    assert pool.run("status", check=False).returncode == 3
    assert "Traceback" not in pool.logs()

    pool.up("--no-worker")
    assert address(pool) == before
    assert [row["state"] for row in pool.rows("queue")] == ["pending"]
    assert pool.rows("node", "list") == []


@pytest.mark.slow
@pytest.mark.parametrize("state", ["up", "drained"])
def test_the_pools_own_node_is_as_it_was_after_a_start_without_it(pool, state):
    if state == "drained":
        pool.run("node", "drain", pool.rows("node", "list")[0]["name"])
    pool.down()
    pool.up("--no-worker").down()
    assert [row["state"] for row in pool.up().rows("node", "list")] == [state]


def test_up_after_a_crash_replaces_the_leftovers_and_adopts_the_job(pool):
    job, old = start_sleeper(pool), pool.pids()
    crash(pool, "supervisor")
    assert "the supervisor is gone" in pool.run("status").stderr

    pool.up("--cpus", 8)
    assert not any(map(is_alive, old.values()))
    assert is_alive(job)
    pool.run("remove", "1")
    wait_until(lambda: not is_alive(job))


@pytest.mark.parametrize("shepherd", ["alive", "killed"])
def test_down_after_a_crash_leaves_no_process(pool, shepherd):
    job, pids = start_sleeper(pool), [it.pid for it in pool.processes()]
    assert psutil.Process(job).ppid() in pids
    crash(pool, "supervisor", "worker")
    assert is_alive(job)
    if shepherd == "killed":
        psutil.Process(job).parent().kill()
    pool.down()
    assert not any(map(is_alive, [job, *pids]))


def test_concurrent_ups_start_one_pool_and_another_home_is_left_alone(new_pool, tmp_path):
    ups = [new_pool.start("up", "--detach", "--no-worker") for _ in range(2)]
    assert [up.wait() for up in ups] == [0, 0]
    wait_until(lambda: len(new_pool.processes()) == 4)  # a part may have a child for a moment
    with LocalPool(tmp_path) as other:
        other.up("--no-worker").down()
    assert len(new_pool.rows("status")[0]["pids"]) == 4


def test_a_taken_port_is_given_up(idle_pool):
    before = address(idle_pool)
    idle_pool.down()
    with socket.create_server(("127.0.0.1", int(before.rpartition(":")[2]))):
        idle_pool.up("--no-worker")
    assert address(idle_pool) != before


def test_up_in_the_foreground_stops_the_pool_on_a_signal(new_pool):
    up = new_pool.start("up", "--no-worker")
    wait_until(lambda: "is up" in up.log.read_text())
    up.terminate()
    assert up.wait() == 0
    assert new_pool.processes() == []


async def test_a_damaged_log_halts_the_services_and_up_says_why(idle_pool):
    logins = json.loads((idle_pool.home / "bus/controller.json").read_text())
    (idle_pool.work / "writer.json").write_text(json.dumps(logins["log"]))
    async with connected(find_profile(idle_pool.work / "writer.json")) as writer:
        await writer.request(subjects.LOG, b"not a commit", 10)
    wait_until(lambda: "has halted" in idle_pool.run("status", check=False).stderr)

    idle_pool.down()
    done = idle_pool.run("up", "--detach", "--no-worker", check=False)
    assert done.returncode == 1
    assert "has halted" in done.stderr
    assert idle_pool.processes() == []


def test_a_bus_that_cannot_start_fails_up_with_its_last_words(new_pool):
    env = fake_server(new_pool.work, '[ "$1" = --version ] && exec echo nats-server: v2.10.0; echo no room; exit 1')
    done = new_pool.run("up", "--detach", env=env, check=False)
    assert done.returncode == 1
    assert "the bus keeps failing: no room" in done.stderr
    assert new_pool.processes() == []


def test_a_server_that_cannot_sync_works_and_says_so(new_pool):
    script = f'[ "$1" = --version ] && exec echo nats-server: v2.9.10; exec "{nats_server.find().path}" "$@"'
    assert "cannot sync" in new_pool.run("up", "-d", "--no-worker", env=fake_server(new_pool.work, script)).stderr
    assert "sync_interval" not in (new_pool.home / "bus/nats.conf").read_text()
    assert new_pool.rows("status")[0]["sync"] is False
    ana = {"JOBTRAIL_PROFILE": str(new_pool.add_user("ana"))}  # by a reload, as it has no callout either
    new_pool.run("user", "revoke", "ana")
    assert "does not accept the credentials" in new_pool.run("queue", env=ana, check=False).stderr


def test_a_store_that_is_in_use_elsewhere_gets_no_second_bus(new_pool):
    (new_pool.home / "bus").mkdir(parents=True)
    with (new_pool.home / "bus/store.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        done = new_pool.run("up", "--detach", check=False)
    assert done.returncode == 1
    assert "in use by a pool on another machine" in done.stderr


def test_with_no_nats_server_the_error_says_how_to_get_one(monkeypatch):
    monkeypatch.delenv("JOBTRAIL_NATS_SERVER", raising=False)
    monkeypatch.setattr("shutil.which", lambda *_, **__: None)
    with pytest.raises(Error, match=r"no nats-server.* -m jobtrail.services.local.nats_server"):
        nats_server.find()


@pytest.mark.parametrize(
    ("command", "env", "code", "message"),
    [
        (["down"], {}, 0, ""),
        (["status"], {}, 3, "jobtrail up"),
        (["serve", "controller"], {}, 3, "jobtrail up"),
        (["worker", "--name", "n1"], {}, 3, "jobtrail up"),
        (["worker", "--name", "../n1"], {}, 2, "not a valid node name"),
        (["worker", "--name", "n1", "--resource", "fpga"], {}, 2, "NAME=N"),
        (["worker", "--name", "n1", "--attr", "=1"], {}, 2, "KEY=VALUE"),
        (["worker", "--name", "n1", "--attr", "Rack=1 + * 2"], {}, 2, "the attribute Rack: "),
        (["worker", "--name", "n1", "--attr", "Rack=1", "--attr", "rack=2"], {}, 2, "given twice"),
        (["worker", "--name", "n1", "--requirements", "Owner =="], {}, 2, "--requirements"),
        (["user", "add", "ana", "--out", "ana.json"], {}, 3, "jobtrail up"),
        (["up", "--cpus", "0"], {}, 2, "--cpus"),
        (["up", "--memory", "lots"], {}, 2, "--memory"),
        (["up", "--cpus", "2", "--no-worker"], {}, 2, "do not go with --no-worker"),
        (["up"], {"JOBTRAIL_NATS_SERVER": "/no/such/server"}, 1, "cannot run the nats-server"),
        (["up"], {"JOBTRAIL_NATS_SERVER": sys.executable}, 1, "is not a nats-server"),
        (["up"], {"JOBTRAIL_HOME": str(Path(__file__) / "home")}, 1, "set JOBTRAIL_HOME elsewhere"),
    ],
)
def test_without_a_pool(new_pool, command, env, code, message):
    done = new_pool.run(*command, env=env, check=False)
    assert done.returncode == code
    assert message in done.stderr
    assert "Traceback" not in done.stderr


async def test_no_service_can_alter_the_log_and_only_the_controller_appends(bus):
    altering = [
        f"$JS.API.STREAM.{operation}.{subjects.LOG_STREAM}"
        for operation in ("CREATE", "UPDATE", "DELETE", "PURGE", "MSG.DELETE")
    ]
    blobs = [subjects.blob("ana", "x"), f"$JS.API.STREAM.MSG.GET.{subjects.BLOB_STREAM}"]
    await assert_denied(bus.controller.log, altering, [])
    await assert_denied(bus.projector.log, [*altering, subjects.LOG, *blobs], [subjects.BLOBS])
    async with connected(bus.controller.log) as controller:
        assert json.loads((await controller.request(subjects.LOG, b"{}", 10)).data)["seq"] == 1


def test_a_policy_is_in_force_before_the_worker_joins_and_reaches_a_running_pool_too(new_pool):
    (file := new_pool.work / "pool.toml").write_text('kill_grace = "1s"')
    with new_pool.up("--config", file).connect_sync() as client:
        assert [row.type for row in client.history(type=["policy_applied", "node_joined"])] == [
            "policy_applied",
            "node_joined",
        ]
        file.write_text("[groups.physics]\nquota = 4")
        new_pool.up("--config", file)
        assert client.config() == {"groups": {"physics": {"quota": 4}}}


@pytest.mark.parametrize(
    ("text", "cause"), [("leese = 5", "did you mean lease"), ("[groups.a]\nshare = 2", "groups.a.share")]
)
def test_a_bad_policy_starts_nothing(new_pool, text, cause):
    (new_pool.work / "pool.toml").write_text(text)
    done = new_pool.run("up", "--detach", "--config", "pool.toml", check=False)
    assert (done.returncode, "pool.toml: " in done.stderr, cause in done.stderr) == (1, True, True)
    assert not new_pool.home.exists()
