import gzip
import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from jobtrail.cli.simulating.of_history import _arrivals
from jobtrail.events.ids import SECOND_US, Span
from jobtrail.events.nodes import NodeSpec
from jobtrail.events.policy import Policy
from jobtrail.events.queries import JobRun
from jobtrail.program import main
from jobtrail.services.simulator.simulation import Simulation
from tests.support.rig import START_US, wide

TRACES = Path(__file__).parents[3] / "shared" / "traces"


def record(number, submit_s, run_s, cpus, estimate_s):
    return f"{number} {submit_s} -1 {run_s} {cpus} -1 -1 {cpus} {estimate_s} -1 1 1 1 -1 -1 -1 -1 -1\n"


# Job 3 fits in before job 2 can start. Job 4 has no run time, and job 5 is wider than the machine.
TRACE = "; MaxProcs: 4\n" + "".join(
    record(*job)
    for job in [(1, 0, 100, 2, 100), (2, 10, 50, 4, 60), (3, 20, 40, 2, 80), (4, 20, 0, 1, 9), (5, 20, 9, 5, 9)]
)


def simulate(*arguments):
    return CliRunner().invoke(main, ["simulate", *map(str, arguments), "--json"])


@pytest.mark.parametrize(("policy", "waits_s", "end_s"), [("easy", 90, 150), ("fcfs", 90 + 130, 190)])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.swf", TRACE.encode()),
        ("t.swf.gz", gzip.compress(("\ufeff" + TRACE.replace("\n", "\r\n").rstrip()).encode(), mtime=0)),
    ],
    ids=["plain", "gzip from Windows"],
)
@pytest.mark.parametrize("nodes", [(), ("--node-cpus", 1), ("--node-cpus", 3)], ids=["machine", "1 each", "3 and 1"])
def test_a_small_trace(tmp_path, name, content, policy, nodes, waits_s, end_s):
    (tmp_path / name).write_bytes(content)
    result = simulate(tmp_path / name, "--policy", policy, *nodes)
    row = json.loads(result.stdout)
    assert (row["jobs"], row["mean_wait_s"]) == (3, round(waits_s / 3, 2))
    assert row["utilisation"] == round(480 / (4 * end_s), 4)
    assert "left out 2 jobs" in result.stderr


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.swf", TRACE + "6 30 -1\n", "t.swf, line 7: a job has 18 fields"),
        ("t.swf", TRACE.replace(" 50 ", " 5O "), "t.swf, line 3: field 4 is '5O'"),
        ("t.swf", TRACE.partition("\n")[2], "--cpus"),
        ("t.swf.gz", TRACE, "Not a gzipped file"),
    ],
)
def test_a_damaged_trace_is_refused_by_line(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    result = simulate(tmp_path / name)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_too_many_nodes_are_refused(tmp_path):
    (tmp_path / "t.swf").write_text(TRACE)
    result = simulate(tmp_path / "t.swf", "--cpus", 10_001, "--node-cpus", 1)
    assert result.exit_code == 2 and "at most 10,000 nodes" in result.stderr


def test_wide_and_interactive_jobs_of_a_history_keep_their_nodes_until_they_end_or_run_out_of_time():
    def ran(number, seconds):
        times = {"submitted_us": START_US + number, "started_us": START_US, "ended_us": START_US + seconds * SECOND_US}
        return JobRun(jobs=Span(number, 0, 0), state="completed", owner="ana", spec=0, priority=0, **times)

    history = [
        (ran(1, 100), wide(2, session="s" * 16, requeue=False)),
        (ran(2, 100), wide(2, time_limit_s=30)),
        (ran(3, 100), wide(tasks=2)),
    ]
    arrivals = [arrival for arrival, _ in _arrivals(history, Policy())]
    Simulation(Policy(), dict.fromkeys(("n1", "n2"), NodeSpec({"cpus": 1})), {"ana": ()}, START_US).run(arrivals)
    assert [(each.starts_us[0] - START_US) // SECOND_US for each in arrivals] == [0, 100, 130]


@pytest.mark.shared
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("name", "nodes", "jobs", "published"),
    [
        ("KTH-SP2.swf.gz", (), 28_481, 92.577),
        ("KTH-SP2.swf.gz", ("--node-cpus", 1), 28_481, 92.577),
        ("CTC-SP2-1996-3.1-cln.swf.gz", (), 77_199, 49.571),
    ],
)
def test_easy_agrees_with_the_published_slowdown(name, nodes, jobs, published):
    row = json.loads(simulate(TRACES / name, *nodes).stdout)
    assert (row["jobs"], row["mean_bounded_slowdown"]) == (jobs, pytest.approx(published, rel=0.03))


@pytest.mark.shared
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("name", "easy"),
    [("KTH-SP2.swf.gz", (92.688, 6834, 262_194)), ("CTC-SP2-1996-3.1-cln.swf.gz", (48.837, 13_943, 303_954))],
)
def test_the_learnt_order_halves_easys_slowdown_and_starves_nobody(name, easy):
    row, (slowdown, mean_wait_s, max_wait_s) = json.loads(simulate(TRACES / name, "--policy", "learnt").stdout), easy
    assert row["mean_bounded_slowdown"] <= slowdown / 2
    assert row["mean_wait_s"] <= mean_wait_s
    assert row["max_wait_s"] <= 2 * max_wait_s


def test_a_pools_own_jobs_are_replayed_under_another_policy(pool):
    with pool.connect_sync() as client:
        client.wait(client.submit(["sleep", "0.2"], count=4, group="a", output="/dev/null"))
        client.wait(client.submit(["true"], output="/dev/null"))
        runs_s = [(job.ended - job.started).total_seconds() for job in client.show(1)]
    (pool.work / "tried.toml").write_text("require_group = true\n[groups.a]\nquota = 1\naccept_surplus = false\n")

    user, group = pool.rows("simulate", "--from-history", "--config", "tried.toml")
    assert (user["jobs"], user["not_run"]) == (5, 1)
    assert (group["name"], group["real_max_wait_s"]) == ("a", 0)
    assert group["max_wait_s"] == pytest.approx(sum(runs_s[:3]), abs=0.01)
    assert pool.rows("priority", "--groups") == []
