"""A job is held to the memory that it asked for."""

import sys

import pytest

from tests.support.harness import lines
from tests.support.processes import is_alive
from tests.support.waiting import PATIENCE_S

FILL = "block = b'x' * (40 << 20)"
FORK = "os.fork(); os.fork()"


def python(*statements):
    return [sys.executable, "-I", "-S", "-c", "; ".join(["import mmap, os, signal, time", *statements])]


@pytest.fixture(scope="module")
def client(shared_pool):
    with shared_pool.connect_sync() as client:
        client.apply_config({"kill_grace": "1h"})
        yield client
        client.apply_config({})


def test_processes_that_together_outgrow_the_request_are_killed_and_the_job_is_held(client, tmp_path):
    deaf = "signal.signal(signal.SIGTERM, signal.SIG_IGN)"
    argv = python(deaf, FORK, "os.write(1, b'%d\\n' % os.getpid())", FILL, "time.sleep(600)")
    submission = client.submit(argv, memory="100M", cwd=tmp_path, output="pids")
    assert client.wait(submission, timeout=PATIENCE_S).held_by_system == 1

    [job] = client.show(submission)
    assert 100 < job.peak_memory_mib < 200
    assert f"it used {job.peak_memory_mib} MiB of memory, with a request of 100 MiB" in job.reason
    assert "memory-limit" in job.reason
    assert {is_alive(int(pid)) for pid in lines(tmp_path / "pids")} == {False}
    assert client.nodes()[0].memory_control == "watch"


def test_shared_pages_count_once_and_those_of_files_not_at_all(client, tmp_path):
    with (tmp_path / "data").open("wb") as data:
        data.truncate(120 << 20)
    read = "view = mmap.mmap(os.open('data', os.O_RDONLY), 0, prot=mmap.PROT_READ); view[::4096]"
    submission = client.submit(python(FILL, FORK, read, "time.sleep(1.5)"), memory="100M", cwd=tmp_path)
    assert client.wait(submission, timeout=PATIENCE_S).ok


def test_retry_memory_doubles_the_request_up_to_its_most(client, tmp_path):
    fill = "mib = {'1': 40, '2': 70, '3': 0}[os.environ['JOBTRAIL_ATTEMPT']]; block = b'x' * (mib << 20)"
    submission = client.submit(python(fill, "time.sleep(mib)"), memory=32, retry_memory=100, cwd=tmp_path)
    assert client.wait(submission, timeout=PATIENCE_S).ok
    [job] = client.show(submission)
    assert (job.attempts, job.memory_mib, job.retries_used) == (3, 100, 0)
