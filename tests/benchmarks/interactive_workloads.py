"""Interactive jobs: the time to run nothing, a keystroke's echo, and a large stream.

For the real Slurm beside ours, set PEERS to the folder of the peers' harness.
"""

import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from statistics import median, quantiles

import psutil

from tests.benchmarks.measure import call, figure, fresh_pool, program, spread
from tests.support.terminal import Terminal

_ROUNDS, _KEYS, _STREAM_MIB = 30, 2000, 1024
_REST_S = 0.3  # so that none pays for the end of another's job
_BETWEEN_KEYS_S = 0.005

# It runs in the harness's sandbox, and times one srun for each line of its input.
_IN_SANDBOX = """
import pathlib, sys, tempfile, time
from peer_slurm import Slurm
slurm = Slurm(pathlib.Path(tempfile.mkdtemp()), [])
slurm.start()
for _ in sys.stdin:
    start = time.perf_counter()
    slurm.cli("srun", "true")
    print(time.perf_counter() - start, flush=True)
slurm.stop()
"""
_ENTER = "import sandbox, sys; sandbox.install(); sys.exit(sandbox.run(['python3', '-c', sys.argv[1]]))"


@contextmanager
def _real_srun():
    """Gives a function that runs `srun true` and gives the seconds, or None."""
    if not (harness := os.environ.get("PEERS")):
        yield None
        return
    argv = [sys.executable, "-B", "-c", _ENTER, _IN_SANDBOX]
    with subprocess.Popen(argv, cwd=harness, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as slurm:

        def run():
            print(file=slurm.stdin, flush=True)
            return float(slurm.stdout.readline())

        yield run


def run_nothing():
    with fresh_pool() as (pool, client), _real_srun() as real:
        pool.run("shims", shims := pool.work / "shims")

        def by_api():
            start = time.perf_counter()
            assert client.run(["true"]).exit_code == 0
            return time.perf_counter() - start

        ways = {
            "jobtrail run -- true": lambda: call(pool, program("jobtrail"), "run", "--", "true"),
            "srun true, the shim": lambda: call(pool, shims / "srun", "true"),
            "srun -l true, the shim": lambda: call(pool, shims / "srun", "-l", "true"),
            "run, API": by_api,
            "Python with our libraries": lambda: call(pool, sys.executable, "-c", "import nats, msgspec, click"),
            **({"srun true, Slurm": real} if real else {}),
        }
        times_ms = {name: [] for name in ways}
        for _ in range(1 + _ROUNDS):
            for name, way in ways.items():
                times_ms[name].append(1000 * way())
                time.sleep(_REST_S)
    for name, (_, *warm) in times_ms.items():
        yield spread(name, warm, "ms", load=_load())


def echo():
    """The program echoes, and not its terminal, as a shell's line editor does."""
    argv = [program("jobtrail"), "run", "--pty", "--", "sh", "-c", "stty raw -echo; echo ready; exec cat"]
    with fresh_pool() as (pool, _), Terminal(argv, cwd=pool.work, env=pool.env) as terminal:
        terminal.expect("ready\n")
        times_ms = []
        for _ in range(_KEYS):
            start = time.perf_counter()
            terminal.type("x")
            terminal.expect("x")
            times_ms.append(1000 * (time.perf_counter() - start))
            time.sleep(_BETWEEN_KEYS_S)
    yield figure("median", median(times_ms), "ms", load=_load())
    yield figure("99th percentile", quantiles(times_ms, n=100)[-1], "ms", load=_load())


def stream():
    size = _STREAM_MIB * 2**20
    source, sink = f"head -c {size} /dev/zero", "wc -c"
    run = f"JOBTRAIL_WARM=0 {program('jobtrail')} run --"  # so that the process that we measure does the work
    for name, line in (("in", f"{source} | {run} {sink}"), ("out", f"{run} {source} </dev/null | {sink}")):
        with fresh_pool() as (pool, _):
            start = time.perf_counter()
            with (
                psutil.Popen(["sh", "-c", line], cwd=pool.work, env=pool.env, stdout=subprocess.PIPE) as shell,
                _peaks_mib(pool, shell) as peaks,
            ):
                assert int(shell.stdout.read()) == size
                seconds = time.perf_counter() - start
        yield figure(f"{name}, rate", _STREAM_MIB / seconds, "MiB/s", load=_load())
        for part in ("client", "bus", "worker", "agent"):
            yield figure(f"{name}, peak memory of the {part}", peaks[part], "MiB")


@contextmanager
def _peaks_mib(pool, shell):
    """The kernel's high-water marks of resident memory, as last seen."""
    peaks, is_over, pids = {}, threading.Event(), pool.pids()
    parts = {name: psutil.Process(pids[name]) for name in ("bus", "worker")}

    def look():
        if "agent" not in parts:
            for process in parts["worker"].children(recursive=True):
                if process.name() in ("head", "wc"):
                    parts["agent"] = process.parent()
                    [parts["client"]] = (child for child in shell.children() if "run" in child.cmdline())
        for name, process in parts.items():
            with open(f"/proc/{process.pid}/status") as status:  # noqa: PTH123
                peaks.update((name, int(line.split()[1]) / 1024) for line in status if line.startswith("VmHWM"))

    def watch():
        while not is_over.wait(0.2):
            with suppress(psutil.Error, OSError):  # it has just ended
                look()

    watching = threading.Thread(target=watch)
    watching.start()
    try:
        yield peaks
    finally:
        is_over.set()
        watching.join()


def _load():
    return round(os.getloadavg()[0], 1)


WORKLOADS = {"run-nothing": run_nothing, "echo": echo, "stream": stream}
