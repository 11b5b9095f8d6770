"""Staged files: a large one beside the bare bus's object store, and a small one that many jobs share."""

import asyncio
import os
import random
import time
from contextlib import suppress
from pathlib import Path

import nats
import psutil

from jobtrail.events.limits import MIB
from tests.benchmarks.bare_bus import bare_bus
from tests.benchmarks.measure import figure, fresh_pool, timed
from tests.support.waiting import wait_until

_LARGE_MIB, _SHARED_MIB, _SHARING_JOBS = 1024, 1, 2000
_FAR = "far", "--cpus", 8, "--filesystem", "far"


def stage_large():
    """From the submit's start until the job has the file, against a put and a get."""
    with fresh_pool("--no-worker") as (pool, client):
        _fill(file := pool.work / "large", _LARGE_MIB)
        with bare_bus() as address:
            bare_s = asyncio.run(_put_and_get(address, file))
        parts = {"worker": pool.start_worker(*_FAR).pid}
        began_s = time.perf_counter()
        submit = pool.start("submit", "--wait", "--stage-in", "large", "--", "true", env={"JOBTRAIL_WARM": "0"})
        parts["client"], parts["controller"], peaks_mib = submit.pid, pool.pids()["controller"], {}
        parts["file server"] = wait_until(lambda: _child_named(parts["controller"], "jobtrail.services.file_server"))
        while submit.poll() is None:
            peaks_mib |= {name: mib for name, pid in parts.items() if (mib := _peak_mib(pid))}
            time.sleep(0.05)
        staged_s = time.perf_counter() - began_s
        assert client.show(1)[0].state == "completed"
    yield figure("staged", _LARGE_MIB / staged_s, "MiB/s", bare=round(_LARGE_MIB / bare_s), ratio=bare_s / staged_s)
    yield from (figure(f"memory of the {name}", mib, "MiB") for name, mib in peaks_mib.items())


def stage_shared():
    """Each job reads the file, and returns its log."""
    with fresh_pool("--no-worker") as (pool, client):
        _fill(pool.work / "shared", _SHARED_MIB)
        worker = pool.start_worker(*_FAR)
        options = {"cwd": pool.work, "stage_in": "shared", "count": _SHARING_JOBS}
        seconds = timed(lambda: client.wait(client.submit(["wc", "-c", "shared"], **options)))
        assert [log.read_text() for log in pool.work.glob("*.out")] == [f"{_SHARED_MIB * MIB} shared\n"] * _SHARING_JOBS
        yield figure("rate", _SHARING_JOBS / seconds, "jobs/s")
        yield figure("memory of the worker", _peak_mib(worker.pid), "MiB")


def _fill(file, size_mib):
    chance = random.Random(1)
    with file.open("wb") as stream:
        for _ in range(size_mib):
            stream.write(chance.randbytes(MIB))
    os.sync()


async def _put_and_get(address, file):
    async with await nats.connect(address) as bus:
        store = await bus.jetstream(timeout=60).create_object_store("files")
        began_s = time.perf_counter()
        with file.open("rb") as source, file.with_suffix(".copy").open("wb") as copy:
            await store.put("large", source)
            await store.get("large", copy)
        return time.perf_counter() - began_s


def _child_named(pid, module):
    return next((child.pid for child in psutil.Process(pid).children() if module in child.cmdline()), None)


def _peak_mib(pid):
    with suppress(OSError):  # it has just ended
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        return next((int(line.split()[1]) / 1024 for line in lines if line.startswith("VmHWM")), None)
    return None


WORKLOADS = {"stage-large": stage_large, "stage-shared": stage_shared}
