"""The large queue, where every job is a submission of its own: the dearest way to have 100,000.

With PEERS set to the folder of the peers' harness, each figure is followed by that of the peer to beat, and the ratio.
"""

import asyncio
import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from tests.benchmarks.measure import PARKED, call, figure, fresh_pool, queued, rate, resident_mib, spread, timed
from tests.benchmarks.pool_workloads import BULK, JOBTRAIL, REST_S, after_a_kill

PEER_TO_BEAT = {
    "rss": ("hyperqueue", "memory"),
    "list": ("slurm", "query"),
    "recovered": ("slurm", "restart"),
    "bulk-hold": ("htcondor", "hold-release-bulk"),
}


def memory(pool, _):
    yield figure("rss", resident_mib(pool.pids()["controller"]), "MiB", jobs=BULK)


def listing(pool, _):
    pool.run("shims", shims := pool.work / "shims")
    ways = {"list-json": (JOBTRAIL, "queue", "--json"), "squeue": (shims / "squeue",), "list": (JOBTRAIL, "queue")}
    for name, argv in ways.items():
        yield spread(name, [call(pool, *argv) for _ in range(3)], "s", jobs=BULK)
    assert len(pool.run("queue").stdout.splitlines()) > BULK


def restart(pool, _):
    return after_a_kill(pool)


def hold(pool, client):
    for verb, state in (("release", "pending"), ("hold", "held")):
        seconds = call(pool, JOBTRAIL, verb, "--all")
        assert queued(client, state=state) >= BULK
        yield figure(f"bulk-{verb}", seconds, "s", jobs=BULK)


PARTS = {"memory": memory, "list": listing, "restart": restart, "hold": hold}


def separate(parts):
    async def submit_all():
        async with pool.connect() as commands:
            return await rate(lambda n: commands.submit(["/bin/true", n], hold=True, **PARKED), BULK, in_flight=256)

    with fresh_pool() as (pool, client):
        yield figure("materialised", BULK / asyncio.run(submit_all()) + timed(client.show, BULK), "s", jobs=BULK)
        time.sleep(REST_S)
        for part in parts:
            for ours in list(part(pool, client)):
                yield ours
                yield from beside_its_peer(ours)


def beside_its_peer(ours):
    name = ours["figure"]
    if not (harness := os.environ.get("PEERS")) or name not in PEER_TO_BEAT:
        return
    argv = sys.executable, Path(harness, "peers.py"), *PEER_TO_BEAT[name]
    lines = subprocess.run(argv, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    [theirs] = (each for each in map(json.loads, lines) if each.get("figure") == name)
    yield theirs
    yield figure(f"{name}-to-{theirs['peer']}", ours["value"] / theirs["value"], "times")


WORKLOADS = {"separate": partial(separate, PARTS.values())} | {
    f"separate-{name}": partial(separate, [part]) for name, part in PARTS.items()
}
REPEATS = WORKLOADS.keys() - {"separate"}
"""Each is a part of `separate`, and runs only if it is named."""
