"""Reservations, drains and the times of jobs, as users meet them on a real pool."""

from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner

import jobtrail
from jobtrail.program import main
from tests.support.pool import LocalPool, wait_until

SIXTEEN = [f"n{number}" for number in range(11, 27)]
BENCH = """
[reservations.bench]
period = "week"
depth = 3
hosts = "n1[1-9],n2[0-6]"
users = ["ana"]
tasks = 16
cpus_per_task = 8
flags = ["IGNIDLEJOBS", "IGNSTATE", "IGNJOBRSV", "IGNRSV"]
"""


@pytest.fixture(scope="module")
def one_node(tmp_path_factory):
    with LocalPool(tmp_path_factory.mktemp("pool")) as pool:
        pool.up("--no-worker").start_worker("n10", "--cpus", 4)
        yield pool


@pytest.fixture
def client(one_node, monkeypatch):
    monkeypatch.setenv("JOBTRAIL_HOME", str(one_node.home))
    monkeypatch.chdir(one_node.work)
    with one_node.connect_sync() as client:
        yield client
        client.remove(all=True)
        for row in client.reservations():
            client.delete_reservation(row.id)
        client.resume("n10")
        wait_until(lambda: not client.queue())


def job(client, submission):
    [row] = client.show(submission)
    return row


def reaches(client, submission, state):
    return wait_until(lambda: (row := job(client, submission)).state == state and row)


@pytest.mark.slow
def test_an_edit_to_a_standing_reservation_lasts(new_pool):
    pool = new_pool
    (pool.work / "pool.toml").write_text(BENCH)
    pool.up("--no-worker", "--config", "pool.toml")
    for name in ("n11", "n25"):
        pool.start_worker(name, "--cpus", 8)
    with pool.connect_sync() as client:
        assert [row.hosts for row in client.reservations()] == [SIXTEEN] * 3
        outsider = client.submit(["sleep", "600"], time="5m", cwd=pool.work)
        assert "bench.1" in job(client, outsider).reason

        pool.run("reservation", "modify", "bench.1", "--hosts", "n25,n26", "--flags=force")
        client.modify_reservation("bench.2", hosts=["n25", "n26"])
        assert reaches(client, outsider, "running").node == "n11"
        client.remove(outsider)

        pool.kill("controller")
        client.rebuild()
        (pool.work / "pool.toml").write_text(BENCH.replace("depth = 3", "depth = 4").replace('"ana"', '"ben"'))
        client.apply_config(pool.work / "pool.toml")
        rows = pool.rows("reservation", "list")
        assert [(row["id"], row["hosts"], row["tasks"], row["overridden"], row["users"]) for row in rows] == [
            ("bench.1", ["n25", "n26"], 2, True, ["ben"]),
            ("bench.2", ["n25", "n26"], 2, True, ["ben"]),
            ("bench.3", SIXTEEN, 16, False, ["ben"]),
            ("bench.4", SIXTEEN, 16, False, ["ben"]),
        ]
        assert (rows[1]["asked"]["hosts"], rows[1]["override"]) == ("n1[1-9],n2[0-6]", {"hosts": "n25,n26"})
        by_node = [
            line for line in pool.run("reservation", "list", "--by-node").stdout.splitlines() if "bench.1" in line
        ]
        assert [line.split()[0] for line in by_node] == ["n25", "n26"]
        assert by_node[0].endswith("hosts n1[1-9],n2[0-6] -> n25,n26")
        assert "bench.2 on n25,n26 from" in pool.run("history", "--type", "reservation_modified").stdout

        client.delete_reservation("bench.3")
        assert [row.id for row in client.reservations("bench")] == ["bench.1", "bench.2", "bench.4"]
        assert [row.state for row in client.reservations("bench.3", all=True)] == ["deleted"]
        assert client.reset_reservation("bench").changed == 3
        assert [(row.hosts, row.overridden) for row in client.reservations()] == [(SIXTEEN, False)] * 4


@pytest.mark.slow
def test_a_job_is_warned_and_then_stopped_at_its_limit(one_node, client):
    script = "trap 'echo warned' USR1; while :; do sleep 0.05; done"
    number = one_node.run("submit", "--time", "3s", "--signal", "USR1@2s", "--", "sh", "-c", script).stdout.strip()
    row = reaches(client, number, "failed")
    assert ("time limit" in row.reason, row.warning) == (True, "USR1@2s")
    assert (one_node.work / row.stdout).read_text().count("warned") == 1
    assert [event.type for event in client.history(number)][-3:] == ["signalled", "stopping", "failed"]
    assert "signal USR1; its time limit of 3s is near" in one_node.run("history", number).stdout


def test_a_forced_drain_evicts_a_job_which_runs_again_after_resume(one_node, client):
    submission = client.submit(["sh", "-c", "[ $JOBTRAIL_ATTEMPT = 2 ] || exec sleep 600"])
    wait_until(lambda: job(client, submission).started)
    assert "may finish" in client.drain("n10").notes[0]
    assert client.nodes()[0].state == "draining"
    one_node.run("node", "drain", "n10", "--force", "--reason", "bad fan")
    assert reaches(client, submission, "pending").reason
    [node] = client.nodes()
    assert (node.state, "bad fan" in node.reason) == ("drained", True)
    assert one_node.run("node", "resume", "n10").stdout == "Resumed 1 node.\n"
    assert reaches(client, submission, "completed").attempts == 2


def test_a_deferred_job_starts_at_its_time(client):
    submission = client.submit(["true"], begin="now+1h")
    row = job(client, submission)
    assert (row.state, "deferred until" in row.reason) == ("pending", True)
    soon = datetime.now(UTC) + timedelta(seconds=0.5)
    client.edit(submission, begin=soon)
    row = reaches(client, submission, "completed")
    assert row.started >= row.begin == soon


def test_a_wide_job_has_an_expected_start_and_a_short_one_goes_first(client):
    running = client.submit(["sleep", "600"], cpus=3, time="1h")
    started = wait_until(lambda: job(client, running).started)
    wide = client.submit(["true"], cpus=4)
    long, short = (client.submit(["true"], time=limit) for limit in ("2h", "5m"))
    reaches(client, short, "completed")
    assert abs(job(client, wide).expected_start - started - timedelta(hours=1)) < timedelta(minutes=1)
    assert (job(client, long).state, job(client, long).expected_start) == ("pending", None)


def test_a_confined_job_waits_for_its_reservation_until_it_is_freed(one_node, client):
    [me] = client.users()
    arguments = "--hosts", "n10", "--users", me.name, "--start", "+1h", "--duration", "2h", "--cpus-per-task", 2
    assert "1 x 2 CPUs" in one_node.run("reservation", "create", "course", *arguments).stdout
    [row] = client.reservations()
    assert (row.state, row.end - row.start, row.places) == ("pending", timedelta(hours=2), {"n10": 1})
    with pytest.raises(jobtrail.Refused, match="conflicts with the reservation course"):
        client.create_reservation("repairs", start="+2h", duration="1h")

    submission = client.submit(["true"], reservation="course", time="1m")
    assert job(client, submission).reservation == "course"
    assert "its reservation course begins at" in job(client, submission).reason
    client.edit(submission, reservation="")
    assert reaches(client, submission, "completed").reservation is None


@pytest.mark.parametrize(
    ("line", "exit_code", "message"),
    [
        ("reservation create r --hosts n1 --duration 1h", 1, "no host n1;"),
        ("reservation create r --hosts= --duration 1h", 1, "not a host list"),
        ("reservation create r --start 2100-01-02 --end 2100-01-01", 1, "before it starts"),
        ("reservation create r --duration 60", 2, "60 has no unit"),
        ("reservation create r --duration 999999999999999w", 1, "between 1970 and 2200"),
        ("reservation create r --duration 1h --end +1h", 2, "not both"),
        ("reservation create r --flags IGNALL", 2, "'IGNALL' is not a flag"),
        ("reservation modify r --users ana", 1, "reservation 'r'"),
        ("reservation modify r", 2, "say what to change"),
        ("node drain n1", 1, "n1"),
        ("submit --reservation r -- true", 1, "reservation 'r'"),
        ("submit --begin soon -- true", 2, "'soon' is not a time"),
        ("submit --time 1h --signal USR3 -- true", 2, "'USR3' is not a signal"),
        ("config apply mars.toml", 1, "no time zone 'Mars/Olympus'"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(one_node, client, line, exit_code, message):
    (one_node.work / "mars.toml").write_text('[reservations.r]\ntimezone = "Mars/Olympus"')
    before = client.history()
    result = CliRunner().invoke(main, line.split())
    assert (result.exit_code, message in result.stderr) == (exit_code, True), result.stderr
    assert client.history() == before
