"""Runs a job to each kind of ending, and prints for each its row and its history. For the release's client."""

import os
import signal
import sys
import time
from pathlib import Path

import msgspec

import jobtrail

HOG = [sys.executable, "-c", "import time; held = b'x' * 300_000_000; time.sleep(300)"]
# Its first attempt tells its shepherd's pid and waits to be stopped. The next one succeeds.
ONCE = ["sh", "-c", '[ "$JOBTRAIL_ATTEMPT" = 1 ] || exit 0; echo $PPID > $JOBTRAIL_JOB_ID.pid; exec sleep 300']


def until(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def shepherd_of(job):
    path = Path(f"{job.id}.0.pid")
    return int(until(lambda: path.exists() and path.read_text()))


with jobtrail.connect_sync() as pool:
    jobs = {
        "completed": pool.submit(["sh", "-c", 'test "$WORD" = right'], env={"WORD": "right"}),
        "failed": (failed := pool.submit(["sh", "-c", "exit 3"])),
        "signalled": pool.submit(["sh", "-c", "kill -KILL $$"]),
        "out of retries": pool.submit(["false"], retries=1),
        "time limit": pool.submit(["sleep", "300"], time="1s"),
        "warned": pool.submit(["sleep", "300"], time="1h", signal="USR1@3599s"),
        "out of memory": pool.submit(HOG, memory="50M"),
        "not launched": pool.submit(["/no/such/program"]),
        "dependency failed": pool.submit(["true"], after=f"ok:{failed.id}"),
        "held by its rule": pool.submit(["sh", "-c", "exit 4"], on_exit_hold="ExitCode == 4"),
        "removed by its rule": pool.submit(["true"], hold=True, periodic_remove="true"),
    }
    stopped = {name: pool.submit(ONCE) for name in ("removed", "held", "requeued", "lost")}
    shepherds = {name: shepherd_of(job) for name, job in stopped.items()}
    pool.remove(stopped["removed"], reason="not needed")
    pool.hold(stopped["held"], reason="a moment")
    until(lambda: pool.show(stopped["held"])[0].state == "held")
    pool.release(stopped["held"])
    pool.requeue(stopped["requeued"])
    os.kill(shepherds["lost"], signal.SIGKILL)

    jobs |= stopped
    pool.wait(list(jobs.values()), timeout=60)
    told = {
        name: {"row": pool.show(job)[0], "history": pool.history(job), "why": pool.why(job)}
        for name, job in jobs.items()
    }
    print(msgspec.json.encode(told).decode())
