"""The worker in a whole pool."""

import os

import psutil
import pytest

from tests.support.processes import working_in
from tests.support.waiting import wait_until


def job(client, submission):
    (row,) = client.show(submission.id)
    return row


def text(file):
    return wait_until(lambda: file.exists() and file.read_text().endswith("\n") and file.read_text())


def test_jobs_get_their_environment_and_gpus_of_their_own(idle_pool):
    idle_pool.start_worker("gpu1", "--cpus", 3, "--gpus", 2)
    script = 'echo "$WORD $JOBTRAIL_NODE [$CUDA_VISIBLE_DEVICES]"; exec sleep 600'
    with idle_pool.connect_sync() as client:
        for options in ({"count": 2, "gpus": 1}, {}):
            client.submit(["sh", "-c", script], cwd=idle_pool.work, env={"WORD": "hi"}, output="logs/{id}", **options)
    seen = [text(idle_pool.work / "logs" / name) for name in ("1.0", "1.1", "2.0")]
    assert (sorted(seen[:2]), seen[2]) == (["hi gpu1 [0]\n", "hi gpu1 [1]\n"], "hi gpu1 []\n")


def test_a_job_sees_only_gpus_of_the_model_that_it_asked_for(idle_pool):
    idle_pool.start_worker("gpu1", "--cpus", 2, "--gpus", "t4:1", "--gpus", "a100:2")
    script = 'echo "$CUDA_VISIBLE_DEVICES"; exec sleep 600'
    with idle_pool.connect_sync() as client:
        for gpus in ("a100:2", "a100:1", "t4:1"):
            client.submit(["sh", "-c", script], cwd=idle_pool.work, gpus=gpus, output="{id}")
        assert [text(idle_pool.work / name) for name in ("1.0", "3.0")] == ["1,2\n", "0\n"]
        assert client.show(2)[0].state == "pending"
        client.remove(1)
        assert text(idle_pool.work / "2.0") in ("1\n", "2\n")


def test_both_streams_share_a_file_unless_errors_have_their_own(shared_pool):
    argv, work = ["sh", "-c", "echo out; echo err >&2"], shared_pool.work
    with shared_pool.connect_sync() as client:
        joined = client.submit(argv, cwd=work)
        apart = client.submit(argv, cwd=work, array="7", output="{index}.out", error="errors/{id}")
        assert client.wait([joined, apart]).ok
    files = f"jobtrail-{joined.id}.0.out", "7.out", f"errors/{apart.id}.7"
    assert [(work / name).read_text() for name in files] == ["out\nerr\n", "out\n", "err\n"]


def test_a_cpu_is_reused_only_after_kill_has_ended_a_detached_descendant_that_sat_out_term(idle_pool):
    idle_pool.start_worker("n1", "--cpus", 1)
    (idle_pool.work / "daemon").write_text("trap 'echo TERM >> heard' TERM; echo $$ > pid; while :; do sleep 0.1; done")
    probe = 'if kill -0 "$(cat pid)" 2> /dev/null; then echo alive; else echo gone; fi'
    with idle_pool.connect_sync() as client:
        client.apply_config({"kill_grace": "1s"})
        stubborn = client.submit(["sh", "-c", "setsid sh daemon & wait"], cwd=idle_pool.work)
        daemon = int(text(idle_pool.work / "pid"))
        assert os.getsid(daemon) == daemon
        successor = client.submit(["sh", "-c", probe], cwd=idle_pool.work, output="seen")
        client.remove(stubborn)
        assert client.wait(successor).ok
        assert job(client, stubborn).state == "removed"
    assert [text(idle_pool.work / name) for name in ("heard", "seen")] == ["TERM\n", "gone\n"]


def test_a_missing_executable_is_named_and_the_node_goes_on(shared_pool):
    with shared_pool.connect_sync() as client:
        typo = client.submit(["pyhton"], cwd=shared_pool.work)
        wait_until(lambda: "cannot run 'pyhton': no such file on the job's PATH" in job(client, typo).reason)
        good = client.submit(["true"], cwd=shared_pool.work)
        wait_until(lambda: job(client, good).state == "completed")


def test_a_job_whose_output_is_an_unread_fifo_can_be_removed(shared_pool):
    (folder := shared_pool.work / "fifo").mkdir()
    os.mkfifo(folder / "out")
    worker = psutil.Process(shared_pool.pids()["worker"])
    with shared_pool.connect_sync() as client:
        stuck = client.submit(["true"], cwd=folder, output="out")
        wait_until(lambda: set(working_in(folder)) & set(worker.children()))
        client.remove(stuck.id)
        wait_until(lambda: job(client, stuck).state == "removed")
        wait_until(lambda: client.nodes()[0].cpus_used == 0)


def test_an_evicted_job_runs_again_and_adds_to_its_output(idle_pool):
    worker = idle_pool.start_worker("n1", "--cpus", 1)
    script = 'echo "$JOBTRAIL_ATTEMPT"; [ "$JOBTRAIL_ATTEMPT" = 2 ] || exec sleep 600'
    with idle_pool.connect_sync() as client:
        submission = client.submit(["sh", "-c", script], cwd=idle_pool.work, output="out")
        text(idle_pool.work / "out")
        worker.terminate()
        assert worker.wait() == 0
        assert job(client, submission).state == "pending"
        idle_pool.start_worker("n1", "--cpus", 1)
        wait_until(lambda: job(client, submission).state == "completed")
    assert text(idle_pool.work / "out") == "1\n2\n"


@pytest.mark.slow
def test_a_second_worker_of_one_name_is_refused(idle_pool):
    idle_pool.start_worker("n1")
    second = idle_pool.run("worker", "--name", "n1", check=False)
    assert (second.returncode, "already running" in second.stderr, "Traceback" in second.stderr) == (1, True, False)
