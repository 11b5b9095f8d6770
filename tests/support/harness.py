"""What the tests of faults share: ways to disturb a pool, to keep it busy, and to look at its log."""

import asyncio
import fcntl
import itertools
import json
import os
import signal
from collections import Counter
from contextlib import asynccontextmanager, contextmanager

import psutil

from jobtrail.events.commit import Chain
from jobtrail.events.transport.bus import connected
from jobtrail.events.transport.log import Log
from jobtrail.services.admin.bus import registry
from jobtrail.services.runtime.home import Home
from tests.support.processes import is_alive
from tests.support.waiting import PATIENCE_S, wait_until, wait_until_async


def lines(file):
    return file.read_text().splitlines() if file.exists() else []


@contextmanager
def paused(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@contextmanager
def dead(pool, *parts):
    """SIGKILL these parts, and keep the supervisor from starting them again until the block ends."""
    pids = pool.pids()
    with paused(pids["supervisor"]):
        for part in parts:
            os.kill(pids[part], signal.SIGKILL)
        wait_until(lambda: not any(is_alive(pids[part]) for part in parts))
        yield


@contextmanager
def closed_gate(path):
    """`flock -s PATH true` sleeps until the block ends, or calls the function that it is given."""
    with path.open("w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        yield gate.close


def controller_profile(pool):
    return registry.load(Home(pool.home)).service_profile("controller")


async def read_all(log, chain=None):
    return [entry async for batch in log.read(chain or Chain(), await log.tail()) for entry in batch]


async def logged_events(pool):
    """The whole log, with its hash chain checked."""
    async with connected(controller_profile(pool).log) as client:
        return [entry.event for entry in await read_all(Log(client))]


async def raw_request(client, subject, body):
    payload = body if isinstance(body, bytes) else json.dumps(body).encode()
    return json.loads((await client.request(subject, payload, PATIENCE_S)).data)


class Traffic:
    """Several users' worth of commands at once: each job is submitted on hold, then released or removed."""

    def __init__(self, client, folder):
        self._client, self._folder = client, folder
        self._names = (f"{folder.name}-{number}" for number in itertools.count())
        self._flowing = False
        self._fates = {}
        """For each acknowledged job: its name, and the state in which it must end."""

    @asynccontextmanager
    async def flowing(self):
        self._flowing = True
        async with asyncio.TaskGroup() as tasks:
            for fate in ("completed", "completed", "completed", "removed"):
                tasks.create_task(self._send(fate))
            await self.goes_on()
            yield
            await self.goes_on()
            self._flowing = False

    async def goes_on(self):
        target = len(self._fates) + 20
        await wait_until_async(lambda: len(self._fates) >= target)

    async def check(self):
        """Every acknowledged command took effect once, by the views and by the jobs' own processes."""
        await self._client.wait(list(self._fates), timeout=PATIENCE_S)
        jobs = [job for job in await self._client.show(all=True) if job.cwd == str(self._folder)]
        assert {job.id: (job.name, job.state) for job in jobs} == self._fates
        completed = [job for job, (_, fate) in self._fates.items() if fate == "completed"]
        assert Counter(lines(self._folder / "ran")) == Counter(completed)

        rows = await self._client.history(list(self._fates), type=["submitted", "released", "removed", "completed"])
        steps = {"completed": ("submitted", "released", "completed"), "removed": ("submitted", "removed")}
        expected = [(job, step) for job, (_, fate) in self._fates.items() for step in steps[fate]]
        assert Counter((row.job, row.type) for row in rows) == Counter(expected)

    async def _send(self, fate):
        argv = ["sh", "-c", "echo $JOBTRAIL_JOB_ID >> ran"]
        follow_up = self._client.release if fate == "completed" else self._client.remove
        while self._flowing:
            name = next(self._names)
            submission = await self._client.submit(argv, name=name, cwd=self._folder, output="/dev/null", hold=True)
            assert f"{submission.id}.0" not in self._fates
            self._fates[f"{submission.id}.0"] = name, fate
            assert (await follow_up(submission)).changed == 1
            await self._client.show(submission)  # so that queries are in flight as well
