"""A controller's life: follow the log while another leads, lead when none does, and begin again when replaced."""

import gc
import logging
import socket
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import anyio
from nats.aio.client import Client

from jobtrail.events.errors import Invalid
from jobtrail.events.profile import ServiceProfile
from jobtrail.events.transport.bus import connected
from jobtrail.events.transport.jetstream import TIMEOUT_S
from jobtrail.events.transport.log import Fenced, Log
from jobtrail.services.controller import garbage_collection
from jobtrail.services.controller.folder import ControllerFolder
from jobtrail.services.controller.leader import Leader
from jobtrail.services.controller.rounds import CommandKey, RoundFailed
from jobtrail.services.runtime import archived_state, beacon, known_head, presence, snapshots
from jobtrail.services.runtime.bus_failover import stay_with_the_majority
from jobtrail.services.runtime.replica import Replica

_BEACON_PERIOD_S = 0.25
_BEACON_PATIENCE_S = (2.0, 0.5)

_log = logging.getLogger(__name__)


async def serve(profile: ServiceProfile, folder: Path) -> None:
    garbage_collection.tune()
    if not profile.spool:
        raise Invalid("this is the projector's profile, and a controller needs its own")
    with closing(ControllerFolder(folder)) as own:
        async with (
            connected(profile.log) as back,
            connected(profile.front) as front,
            connected(profile.spool) as spooled,
            anyio.create_task_group() as tasks,
        ):
            tasks.start_soon(stay_with_the_majority, back, front, spooled)
            tasks.start_soon(own.keep_synced)
            tasks.start_soon(presence.Announcer(back, "controller", folder).run)
            await _follow_and_lead(profile, front, back, spooled, own)


async def _follow_and_lead(
    profile: ServiceProfile, front: Client, back: Client, spooled: Client, own: ControllerFolder
) -> None:
    suspects: set[CommandKey] = set()
    replica = None
    try:
        while True:
            leader = replica = None
            gc.collect()
            replica = await archived_state.unless_later(own.load_snapshot(), Log(back))
            await stand_by(back, replica, own)
            # The fence is the election: of several that try, one's append gets through.
            try:
                leader = Leader(profile, front, back, spooled, replica, own, suspects)
                await leader.run(partial(snapshots.make, "latest", profile.log, own.path))
            except* Fenced:
                _log.warning("another controller has written to the log; following it")
            except* RoundFailed as failures:
                suspects.update(*(each.suspects for each in failures.exceptions if isinstance(each, RoundFailed)))
    finally:
        # A pool that is brought down starts again on its machine's clock, unless that is known to disagree.
        is_down = replica and all(node.lost is not None for node in replica.state.nodes.values())
        if is_down and not own.clock.skew_us():
            own.forget_clock()


async def stand_by(back: Client, replica: Replica, own: ControllerFolder) -> None:
    """Follows the log until the beacon has gone unanswered twice in a row, while the log was within reach.

    Otherwise it may be we who were paused or cut off, and a healthy leader would be deposed on our return.
    """
    log, leading, misses, name = Log(back), None, 0, f"standby on {socket.gethostname()}"
    await log.check(replica.chain.tip)
    await log.check(known_head.read(own.path))
    await replica.catch_up(log)
    while misses < len(_BEACON_PATIENCE_S):
        if leading:
            await anyio.sleep(_BEACON_PERIOD_S)
        writer = await beacon.leader(back, _BEACON_PATIENCE_S[misses], own.clock, name)
        if writer and writer != leading:
            leading = writer
            _log.info("standing by while %s leads", writer, extra={"writer": writer})
        was_connected, began_s = back.is_connected, time.monotonic()
        tail = await log.tail()
        in_touch = was_connected and time.monotonic() - began_s < TIMEOUT_S
        misses = misses + 1 if in_touch and not writer else 0
        async for entries in log.read(replica.chain, tail):
            replica.apply(entries)
        own.head.note(replica.chain.tip)
        own.follow_erasures(replica.state)
    await log.close()
