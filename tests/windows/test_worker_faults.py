"""No job outlives its lease on Windows, whatever becomes of its worker or its shepherd."""

import secrets
import signal

import pytest

from tests.support.processes import kill_each
from tests.support.waiting import wait_until
from tests.windows.wine import FILESYSTEM, PATIENCE_S, on_z, processes_with, python, row_of

pytestmark = pytest.mark.timeout(3 * PATIENCE_S)

STUBBORN = """
import signal, time
signal.signal(signal.SIGINT, signal.SIG_IGN)
print("up", flush=True)
time.sleep(300)
"""


@pytest.fixture(autouse=True)
def _no_worker_is_left(windows):
    yield
    windows.stop_workers()


@pytest.fixture
def short_lease(client):
    client.apply_config({"kill_grace": "1s", "lease": "5s"})
    yield
    client.apply_config({"kill_grace": "1s"})


@pytest.fixture
def running(windows, client, tmp_path):
    """A worker, a job of it that ignores Ctrl-C, and the job's process."""
    worker, mark = windows.start_worker("win", "--filesystem", FILESYSTEM), secrets.token_hex(8)
    job = windows.submit(python(STUBBORN, mark), tmp_path, output="out")
    wait_until(lambda: (tmp_path / "out").exists() and (tmp_path / "out").read_text())
    yield worker, job, mark
    client.remove(job)


def runs_again(client, job):
    return wait_until(lambda: (row := row_of(client, job)).attempts > 1 and row.state == "running")


def test_a_killed_worker_takes_its_job_along_and_the_next_runs_it_again(windows, client, running):
    worker, job, mark = running
    worker.kill()
    wait_until(lambda: not processes_with(mark))
    successor = windows.start_worker("win", "--filesystem", FILESYSTEM)
    assert runs_again(client, job)
    assert windows.stop(successor) == 0
    assert (row_of(client, job).state, processes_with(mark)) == ("pending", [])


def test_the_job_of_a_frozen_worker_ends_with_its_lease(short_lease, client, running):
    worker, job, mark = running
    worker.send_signal(signal.SIGSTOP)
    wait_until(lambda: row_of(client, job).state == "pending")
    assert processes_with(mark) == []
    worker.send_signal(signal.SIGCONT)
    assert runs_again(client, job)


def test_a_killed_shepherd_takes_its_job_along(windows, client, running):
    _, job, mark = running
    [process] = processes_with(mark)
    second = windows.run("worker", "--name", "win", env=windows.as_node("win"), check=False)
    assert "a worker is already running" in second.stderr
    kill_each(windows.shepherds())
    assert runs_again(client, job)
    assert process not in processes_with(mark)


def test_a_pilot_joins_by_a_token_runs_its_hooks_and_leaves_nothing_behind(windows, pool, client, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    (hook := tmp_path / "hook.bat").write_text(f"@echo %JOBTRAIL_HOOK%>> {on_z(tmp_path / 'hooks')}\r\n")
    litter = "import os; os.chdir(os.environ['TEMP']); os.mkdir('a'); open('a/b', 'w').close(); os.chmod('a/b', 0o400)"
    job = windows.submit(python(litter), tmp_path)
    options = "--prolog", on_z(hook), "--epilog", on_z(hook), "--scratch", on_z(scratch), "--idle-exit", "2s"
    pool.run("token", "create", "--expires", "1h", "--output", "token.json")
    pilot = windows.start_worker("pilot", "--token", "token.json", "--filesystem", FILESYSTEM, *options)
    assert pilot.wait(PATIENCE_S) == 0
    assert row_of(client, job).state == "completed"
    assert (tmp_path / "hooks").read_text().split() == ["prolog", "epilog"]
    assert list(scratch.iterdir()) == []
    assert "pilot" not in [node.name for node in client.nodes()]
