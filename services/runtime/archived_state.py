"""The archive's checkpoint: the pool's state after its last segment, so that no start has to replay the archive.

A snapshot is void after any change to the folds. This, like the projector's checkpoints, has a format instead. A
recorded one in the tests shows when a change needs the next.
"""

from contextlib import suppress

from jobtrail.events.errors import LogDamaged
from jobtrail.events.transport.archive import Archive, drafted
from jobtrail.events.transport.log import Log
from jobtrail.services.runtime.replica import Replica

FORMAT = "checkpoint 2"
FILE_NAME = "state.checkpoint"


def load(archive: Archive) -> Replica:
    """An empty state if it is missing, damaged or of another format."""
    return Replica.load(archive.folder / FILE_NAME, FORMAT)


def save(archive: Archive, replica: Replica) -> None:
    with drafted(archive.folder / FILE_NAME) as draft:
        replica.save(draft, FORMAT)


async def unless_later(replica: Replica, log: Log) -> Replica:
    """The archive's state, if the replica would have to read commits that the bus no longer has."""
    if replica.chain.tip.sequence < await log.trimmed():
        archived = load(log.archive)
        with suppress(LogDamaged):  # the replay then names what is wrong
            if archived.chain.tip.sequence > replica.chain.tip.sequence:
                await log.check(archived.chain.tip)
                return archived
    return replica
