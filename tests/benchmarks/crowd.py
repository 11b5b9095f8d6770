"""Simulated workers: the real protocol over the real bus, each under its own login, with jobs that only take time.

usage: python -m tests.benchmarks.crowd < PROFILES. It prints a line once all have joined, and runs until it is killed.
"""

import asyncio
import random
import resource
import sys
import time
from contextlib import suppress

import msgspec
import uvloop

from jobtrail.events import subjects
from jobtrail.events.nodes import NodeSpec
from jobtrail.events.profile import Profile
from jobtrail.events.transport.bus import BUS_ERRORS, connected
from jobtrail.events.workers import HEARTBEAT_S, Heartbeat, Incarnation, Join, Orders, Report, Result, WorkerReply

CPUS = 8
JOB_S = 30, 210
"""The shortest and the longest. 16,000 CPUs then end about 130 jobs a second."""

_decode = msgspec.json.Decoder(WorkerReply).decode


async def work(profile, joined):
    name, nudged, ends = profile.user.removeprefix("node:"), asyncio.Event(), {}
    incarnation, chance = Incarnation(name, 1), random.Random(name)

    async def on_nudge(_):
        nudged.set()

    async def ask(request):
        while True:
            with suppress(*BUS_ERRORS):
                reply = await client.request(subjects.worker(name), msgspec.json.encode(request), 2 * HEARTBEAT_S)
                if isinstance(orders := _decode(reply.data), Orders):
                    return orders
                assert orders.is_passing, orders

    await asyncio.sleep(chance.uniform(0, 2 * HEARTBEAT_S))
    async with connected(profile) as client:
        await client.subscribe(subjects.nudge(name), cb=on_nudge)
        await ask(Join(incarnation, NodeSpec({"cpus": CPUS, "memory_mib": 65_536})))
        joined.set_result(None)
        while True:
            nudged.clear()
            now = time.monotonic()
            reports = [Report(job, 1, Result("exited", 0) if end <= now else None) for job, end in ends.items()]
            orders = await ask(Heartbeat(incarnation, tuple(reports)))
            ends = {job: end for job, end in ends.items() if end > now} | dict.fromkeys(orders.stop, now)
            ends |= {assignment.attempt: now + chance.uniform(*JOB_S) for assignment in orders.start}
            if not orders.start:  # else it reports at once that they have started
                with suppress(TimeoutError):
                    async with asyncio.timeout(min([now + HEARTBEAT_S, *ends.values()]) - time.monotonic()):
                        await nudged.wait()


async def main():
    async with asyncio.TaskGroup() as tasks:
        joins = []
        for profile in msgspec.json.decode(sys.stdin.buffer.read(), type=list[Profile]):
            joins.append(asyncio.get_running_loop().create_future())
            tasks.create_task(work(profile, joins[-1]))
        await asyncio.gather(*joins)
        print(flush=True)


if __name__ == "__main__":
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    uvloop.run(main())
