"""Silence, of a worker or of the pool around it."""

import time
from contextlib import nullcontext

import pytest

from tests.support.harness import closed_gate, lines, paused
from tests.support.processes import is_alive
from tests.support.waiting import PATIENCE_S, wait_until

pytestmark = pytest.mark.slow

SHORT_LEASE = {"lease": "2s", "kill_grace": "1s"}
PAST_THE_SHORT_LEASE_S = 5

STUBBORN = """
if [ -e pids ]; then
    for pid in $(cat pids); do grep -s '^State:.[^Z]' /proc/$pid/status; done > survivors
    exit 0
fi
trap '' TERM
setsid sleep 600 &
echo $$ $! > pids
wait
"""


def start_stubborn_job(client, folder):
    """Its first attempt ignores TERM and detaches a child. The next notes which of the two still live."""
    submission = client.submit(["sh", "-c", STUBBORN], cwd=folder)
    return submission, list(map(int, wait_until(lambda: lines(folder / "pids"))[0].split()))


def start_gated_job(client, folder, gate):
    submission = client.submit(["sh", "-c", f"echo $$ >> {gate}.pids; exec flock -s {gate} true"], cwd=folder)
    return submission, int(wait_until(lambda: lines(folder / f"{gate}.pids"))[0])


@pytest.mark.parametrize("fate", ["frozen", "killed"])
def test_a_silent_workers_job_is_gone_before_it_runs_elsewhere(idle_pool, tmp_path, fate):
    with idle_pool.connect_sync() as client:
        client.apply_config(SHORT_LEASE)  # first, as the controller would wait out a longer lease that a worker held
        worker = idle_pool.start_worker("n1")
        idle_pool.start_worker("n2")
        submission, _ = start_stubborn_job(client, tmp_path)
        if fate == "killed":
            worker.kill()
        with paused(worker.pid) if fate == "frozen" else nullcontext():
            assert client.wait(submission, timeout=PATIENCE_S).ok
            assert [node.state for node in client.nodes()] == ["lost", "up"]
        [job] = client.show(submission)
        assert (job.node, job.retries_used, (tmp_path / "survivors").read_text()) == ("n2", 0, "")
        if fate == "frozen":
            wait_until(lambda: client.nodes("n1")[0].state == "up")


def test_a_short_outage_costs_no_job_and_a_result_from_it_is_delivered(pool, tmp_path):
    def complaints():
        return (pool.home / "logs/worker.log").read_text().count("jobs run on while their lease lasts")

    with pool.connect_sync() as client, closed_gate(tmp_path / "long") as open_long:
        client.apply_config({"lease": "30s"})
        bystander, _ = start_gated_job(client, tmp_path, "long")
        for part in ("controller", "bus"):
            with closed_gate(tmp_path / part) as open_gate:
                submission, pid = start_gated_job(client, tmp_path, part)
                before = complaints()
                with paused(pool.pids()[part]):
                    open_gate()
                    wait_until(lambda pid=pid, before=before: not is_alive(pid) and complaints() > before)
            assert client.wait(submission, timeout=PATIENCE_S).ok
        open_long()
        assert client.wait(bystander, timeout=PATIENCE_S).ok
        assert [job.attempts for job in client.show(all=True)] == [1, 1, 1]


@pytest.mark.parametrize("part", ["controller", "bus"])
def test_a_long_outage_is_not_held_against_the_workers(pool, tmp_path, part):
    with pool.connect_sync() as client, closed_gate(tmp_path / "gate") as open_gate:
        client.apply_config(SHORT_LEASE)
        finisher, _ = start_gated_job(client, tmp_path, "gate")
        stubborn, pids = start_stubborn_job(client, tmp_path)
        with paused(pool.pids()[part]):
            back_s = time.monotonic() + PAST_THE_SHORT_LEASE_S
            open_gate()
            wait_until(lambda: not any(map(is_alive, pids)) and time.monotonic() > back_s)
        assert client.wait([finisher, stubborn], timeout=PATIENCE_S).ok
        assert [job.attempts for job in client.show(all=True)] == [1, 2]
        assert client.history(type="node_lost") == []
