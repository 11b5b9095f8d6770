"""A pool of ours that is shaped like the peers', with its shims."""

import pwd
import time
from contextlib import contextmanager
from os import geteuid

import anyio

from jobtrail.events.catalog import Restored
from jobtrail.events.commit import Draft, Tip
from jobtrail.events.transport.bus import connected
from jobtrail.events.transport.log import Log
from tests.peers.player import FIRST_ID
from tests.support.pool import Bus, LocalPool

_POLICY = """\
[partitions.main]
hosts = "localhost"
default = true

[partitions.parked]
hosts = "localhost"
"""


@contextmanager
def lookalike(folder):
    """Gives the environment in which a shell uses it. Short calls go through a warm process."""
    with Bus(folder) as bus:
        anyio.run(_skip_ids, bus)
    with LocalPool(folder) as pool:
        (pool.work / "policy.toml").write_text(_POLICY)
        pool.up("--no-worker", "--config", "policy.toml")
        profile = pool.add_user("bench", "--admin", "--unix-user", pwd.getpwuid(geteuid()).pw_name)
        pool.start_worker("localhost", "--cpus", 8, "--memory", "1G")
        pool.run("shims", shims := folder / "shims")
        env = pool.env | {"PATH": f"{shims}:{pool.env['PATH']}", "JOBTRAIL_PROFILE": str(profile)}
        yield env | {"JOBTRAIL_WARM": "600", "USER": "bench", "LOGNAME": "bench"}


async def _skip_ids(bus):
    """As a restore does."""
    draft = Draft("lookalike", Tip(), time.time_ns() // 1000)
    draft.add(Restored(FIRST_ID))
    async with connected(bus.controller.log) as client:
        for tip, stored in draft.sealed():
            await Log(client).append(tip.sequence, stored)
