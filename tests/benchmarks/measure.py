import asyncio
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import psutil

from tests.support.pool import LocalPool

PARKED = {"cpus": 9, "output": "/dev/null"}
"""For a job that is accepted, and can never start on a node of 8 CPUs."""


def figure(name, value, unit, **details):
    return {"figure": name, "value": float(f"{value:.4g}"), "unit": unit, **details}


def timed(action, *args, **keywords):
    start = time.perf_counter()
    action(*args, **keywords)
    return time.perf_counter() - start


def in_turns(base, other, turns):
    """Each of `other`'s figures, over the mean of those of `base` just before and after it."""
    before = base()
    ratios = []
    for _ in range(turns):
        value, after = other(), base()
        ratios.append(2 * value / (before + after))
        before = after
    return ratios


def resident_mib(pid):
    return psutil.Process(pid).memory_info().rss / 2**20


@contextmanager
def fresh_pool(*options):
    """A pool whose bus syncs each write, and a client. Its one node has 8 CPUs unless the options say otherwise."""
    with tempfile.TemporaryDirectory() as folder, LocalPool(folder) as pool:
        pool.up(*options or ("--cpus", 8))
        assert pool.rows("status")[0]["sync"]
        pool.env["JOBTRAIL_WARM"] = "3600"  # so that every call of `jobtrail` is a warm one
        pool.warm_up(program("jobtrail"), "queue")
        with pool.connect_sync() as client:
            yield pool, client


def program(name):
    """As installed beside this Python."""
    return str(Path(sys.executable).with_name(name))


def call(pool, *argv):
    """One new process, from spawn to exit. Gives the seconds."""
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    return timed(subprocess.run, list(map(str, argv)), env=pool.env, cwd=pool.work, check=True, **quiet)


def queued(client, **filters):
    return sum(row.jobs for row in client.summary(**filters))


def run_true(client, jobs):
    """Gives the seconds."""
    seconds = timed(lambda: client.wait(client.submit(["/bin/true"], count=jobs, output="/dev/null")))
    assert client.summary("last")[0].states == {"completed": jobs}
    return seconds


async def rate(action, calls, in_flight=1):
    """`action` is given the numbers below `calls`."""
    numbers = iter(range(calls))

    async def caller():
        for number in numbers:
            await action(number)

    start = time.perf_counter()
    await asyncio.gather(*(caller() for _ in range(in_flight)))
    return calls / (time.perf_counter() - start)


def spread(name, values, unit, **details):
    return figure(
        name, median(values), unit, min=float(f"{min(values):.4g}"), max=float(f"{max(values):.4g}"), **details
    )
