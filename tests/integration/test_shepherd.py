"""Real shepherds and real jobs, with the test in the worker's place."""

import os
import shlex
import signal
import socket
import sys
from pathlib import Path

import psutil
import pytest

from jobtrail.events.ids import AttemptId
from jobtrail.services.worker.folder import as_report, claimed
from jobtrail.services.worker.shepherd import linux, messages
from jobtrail.services.worker.shepherd.messages import Adopt, Forget, Identity, Lease, Start, Stop
from jobtrail.services.worker.system import Shepherd
from tests.support.processes import working_in
from tests.support.waiting import wait_until_async

ATTEMPT = AttemptId(1, 0, 1)
PYTHON = f"{shlex.quote(sys.executable)} -I -S"

# A switch to root takes the same path as any other, and can still reach the test's folder.
_SWITCHED = pytest.param(Identity(0, 0, []), marks=pytest.mark.skipif(os.geteuid() != 0, reason="needs root"))
either_launch = pytest.mark.parametrize("bench", [None, _SWITCHED], ids=["spawned", "switched"], indirect=True)


def lease(seconds=600, grace_s=600):
    return Lease(linux.boot_time_s() + seconds, grace_s)


class Bench:
    def __init__(self, folder, work, shepherd, identity):
        self.folder, self.work, self.shepherd, self.identity = folder, work, shepherd, identity
        (self.mark,) = folder.marks()
        self.process = psutil.Process(shepherd._child)

    def order(self, argv, **changes):
        argv = ("sh", "-c", argv) if isinstance(argv, str) else argv
        order = Start((1, 0, 1), argv, str(self.work), {"PATH": "/usr/bin:/bin"}, "out", None, (), self.identity)
        return order._replace(**changes)

    def start(self, argv, grace_s=600, **changes):
        self.shepherd.send(lease(grace_s=grace_s), self.order(argv, **changes))

    async def result(self):
        while not (result := as_report(await self.shepherd.status()).result):
            pass
        return result

    async def run(self, argv, **changes):
        self.start(argv, **changes)
        result = await self.result()
        self.shepherd.send(Forget())
        return result

    async def printed(self, text):
        await wait_until_async(lambda: (self.work / "out").exists() and text in self.output)

    async def exit(self):
        await wait_until_async(lambda: self.process.status() == psutil.STATUS_ZOMBIE)

    @property
    def output(self):
        return (self.work / "out").read_text()

    def job_processes(self):
        """Found by their folder, so that the code under test has no say."""
        return [it.pid for it in working_in(self.work) if it.pid != self.process.pid]


@pytest.fixture
async def bench(tmp_path, request):
    (work := tmp_path.resolve() / "work").mkdir()
    with claimed(tmp_path / ("deeper-than-a-socket-address-" * 5)) as folder:
        shepherd = await Shepherd.spawn(folder)
        yield Bench(folder, work, shepherd, getattr(request, "param", None))
        await shepherd.destroy()
        assert (folder.path / "shepherds.log").read_text() == ""


@either_launch
async def test_one_shepherd_runs_job_after_job_and_tells_how_each_ended(bench):
    results = [await bench.run(script) for script in ("true", "exit 7", "kill -9 $$")]
    assert [(r.ending, r.exit_code, r.signal) for r in results] == [
        ("exited", 0, None),
        ("exited", 7, None),
        ("exited", 137, 9),
    ]


async def test_usage_is_that_of_the_attempt_alone(bench):
    burn = "import time; block = b'x' * (64 << 20)\nwhile time.process_time() < 0.2: pass"
    heavy = await bench.run(f"{PYTHON} -c {shlex.quote(burn)}; true")
    light = await bench.run("true")
    assert heavy.peak_memory_kib > 64 * 1024 > light.peak_memory_kib
    assert heavy.cpu_us >= 200_000 > light.cpu_us
    assert heavy.run_us >= 190_000


@either_launch
async def test_a_job_starts_clean(bench):
    bench.start(("sleep", "600"), environment={"PATH": "/bin", "É": "ü\n="})
    job = psutil.Process((await bench.shepherd.status()).pid)
    await wait_until_async(lambda: job.status() == psutil.STATUS_SLEEPING and job.environ())
    proc = Path(f"/proc/{job.pid}")
    status = dict(line.split(":", 1) for line in (proc / "status").read_text().splitlines())
    out = str(bench.work / "out")
    assert {fd.name: str(fd.readlink()) for fd in (proc / "fd").iterdir()} == {"0": "/dev/null", "1": out, "2": out}
    assert job.environ() == {"PATH": "/bin", "É": "ü\n="}
    assert os.getsid(job.pid) == job.pid
    assert int(status["SigBlk"], 16) == 0
    assert [number for number in signal.valid_signals() if int(status["SigIgn"], 16) >> (number - 1) & 1] == []


async def test_a_shepherd_has_its_own_session_and_takes_no_blocked_signal_from_its_worker(tmp_path):
    with claimed(tmp_path) as folder:
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        try:
            shepherd = await Shepherd.spawn(folder)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
        pid = shepherd._child
        session, status = os.getsid(pid), Path(f"/proc/{pid}/status").read_text()
        await shepherd.destroy()
    assert session == pid
    assert f"SigBlk:\t{0:016}" in status
    assert (folder.path / "shepherds.log").stat().st_mode & 0o777 == 0o600


@either_launch
async def test_a_script_with_no_interpreter_line_is_found_on_a_relative_path(bench):
    (bench.work / "bin").mkdir()
    (bench.work / "bin/greet").write_text('echo "hello $1"')
    (bench.work / "bin/greet").chmod(0o755)
    await bench.run(("greet", "a b"), environment={"PATH": "/nowhere:bin"})
    assert bench.output == "hello a b\n"


@either_launch
async def test_output_files_are_made_joined_truncated_and_appended_to(bench):
    both = "echo out; echo err >&2"
    await bench.run("echo stale")
    await bench.run(both)
    await bench.run(both, appends_to=("out",), error="/dev/stdout")
    await bench.run(both, output="a/b/out", error="c/err")
    assert bench.output == "out\nerr\n" * 2
    assert [(bench.work / name).read_text() for name in ("a/b/out", "c/err")] == ["out\n", "err\n"]


@pytest.mark.parametrize(
    ("argv", "changes", "error"),
    [
        (("pyhton",), {}, "cannot run 'pyhton': no such file on the job's PATH"),
        (("./gone",), {}, "cannot run './gone': no such file or directory"),
        (("./plain",), {}, "cannot run './plain': permission denied"),
        (("plain",), {"environment": {"PATH": "."}}, "cannot run 'plain': './plain' is not executable"),
        (("./dos",), {}, "cannot run './dos': its interpreter does not exist"),
        (("true", "x" * 200_000), {}, "cannot run 'true': argument list too long"),
        (("true", "a\0b"), {}, "cannot run 'true': embedded null byte"),
        (("true",), {"environment": {"PATH": "/bin", "A": "b\0C=d"}}, "cannot run 'true': embedded null byte"),
        (("true",), {"environment": {"PATH": "/bin", "A=B": "c"}}, "cannot run 'true': illegal environment variable"),
        (("true",), {"cwd": "/no/such"}, "cannot enter the working folder '/no/such': no such file or directory"),
        (("true",), {"output": "plain/out"}, "cannot write to 'plain/out': not a directory"),
        (("true",), {"error": "."}, "cannot write to '.': is a directory"),
    ],
)
@either_launch
async def test_a_launch_failure_names_its_cause_and_leaks_nothing(bench, argv, changes, error):
    (bench.work / "plain").touch()
    (bench.work / "dos").write_bytes(b"#!/bin/sh\r\ntrue\r\n")
    (bench.work / "dos").chmod(0o755)
    await bench.run("true")
    fds = bench.process.num_fds()
    result = await bench.run(argv, **changes)
    assert (result.ending, result.exit_code) == ("launch_failed", None)
    assert result.error.startswith(error)
    assert (await bench.run("true")).exit_code == 0
    assert bench.process.num_fds() == fds


@pytest.mark.parametrize("bench", [_SWITCHED], indirect=True)
async def test_a_stop_ends_a_switched_launch_that_hangs_or_has_only_just_begun(bench):
    os.mkfifo(bench.work / "out")
    bench.start("true")
    await wait_until_async(bench.job_processes)
    bench.shepherd.send(Stop("stopped"))
    hung = await bench.result()
    bench.shepherd.send(Forget(), bench.order("true"), Stop("stopped"))
    assert {(result.ending, result.exit_code) for result in (hung, await bench.result())} == {("stopped", None)}
    assert (bench.job_processes(), bench.shepherd.usable) == ([], True)


async def test_a_stop_works_while_the_output_cannot_be_opened(bench):
    os.mkfifo(bench.work / "out")
    bench.start("true")
    await wait_until_async(lambda: bench.process.cwd() == str(bench.work))
    bench.shepherd.send(Stop("stopped"))
    result = await bench.result()
    assert (result.ending, result.exit_code, bench.shepherd.usable) == ("stopped", None, False)


@pytest.mark.parametrize(
    ("script", "grace_s", "exit_code"),
    [
        ("echo ready; sleep 600", 600, 143),
        ("trap 'exit 0' TERM; echo ready; while :; do sleep 0.05; done", 600, 0),
        ("trap '' TERM; echo ready; sleep 600", 0.1, 137),
        ("(until grep -q 'T (stopped)' /proc/$$/status; do :; done; echo ready) & kill -STOP $$", 600, 143),
    ],
)
@either_launch
async def test_a_stopped_job_counts_as_stopped_whatever_its_exit_code(bench, script, grace_s, exit_code):
    bench.start(script, grace_s)
    await bench.printed("ready")
    bench.shepherd.send(Stop("stopped"))
    result = await bench.result()
    assert (result.ending, result.exit_code) == ("stopped", exit_code)


@either_launch
async def test_an_exit_that_came_before_the_stop_is_an_exit(bench):
    bench.start(("sleep", "600"))
    job = psutil.Process((await bench.shepherd.status()).pid)
    bench.process.suspend()
    await wait_until_async(lambda: bench.process.status() == psutil.STATUS_STOPPED)
    job.kill()
    await wait_until_async(lambda: job.status() == psutil.STATUS_ZOMBIE)
    bench.shepherd.send(Stop("stopped"))
    bench.process.resume()
    assert (await bench.result()).ending == "exited"


HOPPER = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
print("ready", flush=True)
give_up = time.time() + 20
while time.time() < give_up:
    if os.fork():
        os._exit(0)
    os.setsid()
print("survived", flush=True)
"""
ESCAPES = {
    "new session": "setsid sh -c 'echo ready; sleep 600' &",
    "double fork": "(env -i setsid sh -c \"trap '' TERM; (echo ready; exec sleep 600) &\" &);",
    "fork loop": "(trap '' TERM; echo ready; for _ in $(seq 200); do setsid sleep 600 & done) &",
    "pid hopper": f"{PYTHON} -c {shlex.quote(HOPPER)} &",
}


@pytest.mark.parametrize("escape", ESCAPES)
@pytest.mark.parametrize("ending", ["stopped", "exited"])
async def test_no_descendant_outlives_the_result(bench, escape, ending):
    bench.start(f"{ESCAPES[escape]} until [ -e go ]; do sleep 0.01; done", grace_s=0.05)
    await bench.printed("ready")
    if ending == "stopped":
        bench.shepherd.send(Stop("stopped"))
    else:
        (bench.work / "go").touch()
    assert (await bench.result()).ending == ending
    assert bench.job_processes() == []
    assert "survived" not in bench.output


async def test_a_detached_descendant_hears_term_before_kill(bench):
    bench.start("""setsid sh -c 'trap "echo saved; exit" TERM; echo ready; while :; do sleep 0.05; done' & wait""")
    await bench.printed("ready")
    bench.shepherd.send(Stop("stopped"))
    await bench.result()
    assert "saved" in bench.output


async def test_a_lease_ends_the_job_with_no_worker_and_the_result_is_left_behind(bench):
    bench.start("trap '' TERM; echo ready; sleep 600")
    await bench.printed("ready")
    bench.shepherd.send(lease(0.1, grace_s=0.05))
    bench.shepherd.disconnect()
    await bench.exit()
    result = bench.folder.kept(ATTEMPT).result
    assert (result.ending, result.signal, bench.job_processes()) == ("lost", 9, [])


async def test_a_job_dies_with_its_shepherd_though_no_worker_is_there(bench):
    await bench.run("true")
    bench.start("trap '' TERM; sleep 600 & echo ready; sleep 600")
    await bench.printed("ready")
    assert as_report(await bench.shepherd.status()).pid
    bench.process.kill()
    await wait_until_async(lambda: not bench.job_processes())


async def test_no_job_starts_on_a_lease_that_has_run_out(bench):
    bench.shepherd.send(lease(-1), bench.order("touch ran"))
    report = as_report(await bench.shepherd.status())
    assert (report.result.ending, report.pid) == ("lost", None)


async def test_a_shepherd_that_is_told_to_exit_ends_its_job_first(bench):
    bench.start("echo ready; sleep 600")
    await bench.printed("ready")
    bench.process.terminate()
    assert (await bench.result()).ending == "lost"
    assert (bench.job_processes(), bench.shepherd.usable) == ([], False)


async def test_an_idle_shepherd_exits_with_its_worker(bench):
    await bench.run("true")
    bench.shepherd.disconnect()
    await bench.exit()
    assert bench.folder.all_kept() == []


@pytest.mark.parametrize("whole", [True, False])
async def test_a_new_worker_learns_the_fate_of_a_start_that_was_in_flight(bench, whole):
    bench.process.suspend()
    order = messages.encode(lease()) + messages.encode(bench.order("sleep 600"))
    with socket.socket(fileno=os.dup(bench.shepherd._writer.get_extra_info("socket").fileno())) as old:
        old.sendall(order if whole else order[:-10])
    bench.shepherd.disconnect()
    new = await Shepherd.connect(bench.folder, bench.mark)
    new.send(Adopt())
    bench.process.resume()
    status = await new.status()
    new.disconnect()
    assert (status and as_report(status).attempt) == (ATTEMPT if whole else None)
