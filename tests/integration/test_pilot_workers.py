"""Real workers that end, or whose nodes are removed."""

import signal
import time

import psutil
import pytest

from tests.support.pool import LocalPool
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with LocalPool(tmp_path_factory.mktemp("pool")) as pool:
        pool.up("--no-worker")
        (policy := pool.work / "policy.toml").write_text('lease = "2s"\nkill_grace = "1s"\n')
        pool.run("config", "apply", policy)
        yield pool
        pool.run("verify")


@pytest.fixture
def client(site):
    with site.connect_sync() as client:
        yield client
        client.remove(all=True)


def running(site, client, script):
    """A job that has got through the script, and sleeps."""
    marker = site.work / f"began-{time.monotonic_ns()}"
    job = client.submit(["sh", "-c", f"{script}; touch {marker}; sleep 600 & wait"], cwd=site.work)
    wait_until(marker.exists)
    return job.id


def requeues(client, job):
    return [
        (row.details["why"]["code"], row.details.get("blame")) for row in client.history(job) if row.type == "requeued"
    ]


def test_a_pilot_finds_its_allocation_runs_what_fits_and_leaves_nothing(site, client):
    long = client.submit(["true"], time="10h")
    short = client.submit(["sh", "-c", "env > seen"], time="10s", cwd=site.work)
    slurm = {"SLURM_JOB_ID": "48", "SLURM_CPUS_ON_NODE": "1", "SLURM_JOB_END_TIME": str(int(time.time()) + 3600)}
    worker = site.start("worker", "--idle-exit", "2s", env=slurm)
    [node] = wait_until(client.nodes)
    assert client.why(long.id).blockers[0]["code"] == "nodes_end_soon"
    assert (node.name[-3:], node.cpus, node.is_pilot) == ("-48", 1, True)
    assert 3500 < node.ends.timestamp() - time.time() < 3575
    assert worker.wait(30) == 0
    assert [client.show(job.id)[0].state for job in (long, short)] == ["pending", "completed"]
    assert "SLURM" not in (site.work / "seen").read_text()
    assert not client.nodes()
    assert not (site.home / "nodes" / node.name).exists()

    joined, *_, removed = site.rows("history", "--node", node.name)
    assert removed["type"] == "node_removed"
    assert "ENDS" in site.run("node", "list", "--at", joined["position"]).stdout


def test_a_job_that_outlasts_the_lifetime_is_evicted(site, client):
    job = client.submit(["sleep", "600"])
    site.run("worker", "--lifetime", "2s")
    assert (requeues(client, job.id), client.nodes()) == ([("evicted", None)], [])


def test_jobs_that_get_the_allocations_term_before_their_worker_are_requeued(site, client):
    worker = site.start_worker("termed", "--cpus", 2, "--lifetime", "1h")
    jobs = [running(site, client, f"{script}; echo $$ >> shells") for script in (":", "trap 'exit 1' TERM")]
    shells = [psutil.Process(int(pid)) for pid in (site.work / "shells").read_text().split()]
    assert len(shells) == 2
    for shell in shells:
        shell.terminate()
    psutil.wait_procs(shells, 30)
    worker.terminate()
    assert worker.wait(30) == 0
    assert ([requeues(client, job) for job in jobs], client.nodes()) == ([[("evicted", None)]] * 2, [])


def test_a_killed_pilot_is_removed_once_its_lease_is_over(site, client):
    worker = site.start_worker("killed", "--lifetime", "1h")
    job = running(site, client, ":")
    worker.send_signal(signal.SIGKILL)
    wait_until(lambda: not client.nodes())
    assert requeues(client, job) == [("node_lost", None)]


def test_a_removed_nodes_worker_exits_and_stays_out(site, client):
    worker = site.start_worker("sold")
    job = running(site, client, ":")
    assert "Removed 1 node" in site.run("node", "remove", "sold", "--force", "--reason", "for scrap").stdout
    assert worker.wait(30) != 0
    assert (requeues(client, job), client.nodes()) == ([("evicted", None)], [])
    assert site.rows("history", "--node", "sold")[-1]["type"] == "node_removed"
    assert "for scrap" in site.run("worker", "--name", "sold", check=False).stderr
