"""usage: python -m tests.benchmarks.query_stalls [JOBS]. How long one user's heavy queries make another's wait.

Each heavy query is asked again and again, twice at once, by a process of its own that does not decode the answers.
On a busy machine, go by `cpu_ms`: the most CPU time that the projector spent during one wait, in ticks of 10 ms.
"""

import asyncio
import json
import multiprocessing
import sys
import tempfile
import time
from contextlib import suppress
from statistics import median

import msgspec
import psutil

import jobtrail
from jobtrail.events import limits, subjects
from jobtrail.events.ids import Position
from jobtrail.events.profile import Profile
from jobtrail.events.queries import EventsQuery, HistoryQuery, JobsQuery, PastQuery, SummaryQuery, UsageQuery
from jobtrail.events.selector import Selector
from jobtrail.events.transport.bus import connected
from tests.benchmarks.history_workloads import ARRAY, write_log
from tests.benchmarks.measure import figure, timed
from tests.support.pool import Bus, LocalPool
from tests.support.waiting import wait_until

SECONDS_EACH = 3
_COSTLY = " + ".join(["ProcId"] * 500) + " < 0"


def heavy_queries(array, ranges, sweep, commits):
    """By name, the queries that are asked in turn."""
    ids = Selector(tuple(f"1.{index}" for index in range(0, ARRAY, 2)) * 2)
    moments = [Position(commits - back, 0) for back in range(6)]
    return {
        "nothing": [],
        "where": [JobsQuery(Selector((str(array),), where="ProcId % 1000000 == 7"))],
        "costly-where": [JobsQuery(Selector((str(array),), where=_COSTLY))],
        "where-in-a-summary": [SummaryQuery(Selector((str(array),), where="ProcId < 0"))],
        "queue": [JobsQuery(Selector(("1",)))],
        "long-reasons": [JobsQuery(Selector((str(ranges),)))],
        "sweep": [JobsQuery(Selector((str(sweep),)))],
        "rare-state": [JobsQuery(Selector(states=("stopping",)))],
        "many-ids": [JobsQuery(ids), HistoryQuery(ids), SummaryQuery(ids)],
        "history": [HistoryQuery(), HistoryQuery(Selector(states=("completed",)))],
        "rare-event": [HistoryQuery(types=("node_lost",))],
        "summary-of-a-node": [SummaryQuery(Selector(nodes=("n0",)))],
        "usage": [UsageQuery(("hour", "user", "group", "node"))],
        "events": [EventsQuery()],
        "at": [PastQuery(moment, JobsQuery(live_only=True)) for moment in moments],
    }


async def _ask_until(profile, queries, begun, stop):
    async def ask(first):
        for turn in range(first, sys.maxsize):
            payload = msgspec.json.encode(queries[turn % len(queries)])
            reply = await client.request(subjects.query(profile.user), payload, timeout=60)
            assert b'"code"' not in reply.data[:40] or b'"busy"' in reply.data[:40], reply.data

    async with connected(profile) as client:
        asking = asyncio.gather(*(ask(first) for first in range(2 if queries else 0)))
        begun.set()
        await asyncio.to_thread(stop.wait)
        asking.cancel()
        with suppress(asyncio.CancelledError):
            await asking
        # This one waits for a turn, so most of what was left behind has ended when it is answered.
        await client.request(subjects.query(profile.user), b'{"type": "policy"}', timeout=60)


def _load(*args):
    asyncio.run(_ask_until(*args))


def _wait_ms(projector, query):
    """By the wall clock, and in the projector's CPU time."""
    cpu_s = sum(projector.cpu_times()[:2])
    return 1000 * timed(query, "1.7"), 1000 * (sum(projector.cpu_times()[:2]) - cpu_s)


def _waits_ms(client, projector, profile, queries):
    processes = multiprocessing.get_context("spawn")
    begun, stop = processes.Event(), processes.Event()
    load = processes.Process(target=_load, args=(profile, queries, begun, stop))
    load.start()
    try:
        assert begun.wait(60)
        waits, end_s = [], time.monotonic() + SECONDS_EACH
        while time.monotonic() < end_s:
            waits += (_wait_ms(projector, small) for small in (client.show, client.history, client.why))
    finally:
        stop.set()
        load.join()
    assert load.exitcode == 0
    return zip(*waits, strict=True)


def query_stalls(jobs=200_000):
    with tempfile.TemporaryDirectory() as folder, LocalPool(folder) as pool:
        with Bus(folder) as bus:
            asyncio.run(write_log(bus, jobs, nodes=10, cpus=25))
        pool.run("up", "--detach", "--no-worker", timeout=600)
        with pool.connect_sync() as client:
            wait_until(lambda: not any(client.status().lag.values()), timeout=900)
            with jobtrail.connect_sync(path := pool.add_user("heavy")) as heavy:
                array = heavy.submit(["true"], count=limits.JOBS_PER_SUBMISSION, hold=True).id
                ranges = heavy.submit(["true"], array="0-19999:2", begin="1d").id
                heavy.hold(ranges, reason="\x01" * limits.REASON_CHARS)
                sweep = heavy.submit(["echo", "{x}"], each=[{"x": "\x01" * 100}] * 10_000, hold=True).id
            client.show("1.7")
            profile = msgspec.json.decode(path.read_bytes(), type=Profile)
            projector = psutil.Process(pool.pids()["projector"])
            for name, queries in heavy_queries(array, ranges, sweep, client.status().position).items():
                waits, cpu = _waits_ms(client, projector, profile, queries)
                details = {"median": round(median(waits), 1), "cpu_ms": round(max(cpu)), "jobs": jobs}
                yield figure(f"longest-wait-beside-{name}", max(waits), "ms", **details)


WORKLOADS = {"query-stalls": query_stalls}

if __name__ == "__main__":
    for line in query_stalls(*map(int, sys.argv[1:])):
        print(json.dumps(line), flush=True)
