"""Has the servers of a replicated bus drop what their Raft logs hold.

Each write to a replicated stream is also in that stream's Raft log, on every server. NATS has no request that compacts
such a log. A server does so by itself once the log has passed 8 MiB, at most every 10 s, and then deletes the files
that lie wholly before that point. So this fills each log with purges that match no message: a Raft log records each
with its long filter, and the stream stays as it is.
"""

import asyncio
from collections.abc import Mapping

from nats.aio.client import Client

from jobtrail.events import limits
from jobtrail.events.errors import Unreachable
from jobtrail.events.transport.bus import BUS_ERRORS

_FILE_BYTES = 4 * limits.MIB  # of a Raft log
_COMPACTED_AT_BYTES = 8 * limits.MIB
_BETWEEN_COMPACTIONS_S = 10
_FILTER = "no-such-subject-" * 2**14  # 256 KiB, which holds up an append only briefly
_TIMEOUT_S = 30
_SILENT_S = 3


async def absent_servers(client: Client, stream: str) -> list[str]:
    """The names of those that have a copy of the stream, and that its leader does not hear."""
    try:
        cluster = (await client.jsm(timeout=_TIMEOUT_S).stream_info(stream)).cluster
    except BUS_ERRORS as error:
        raise Unreachable(f"the bus does not say which of its servers are up ({error}); run this again") from None
    peers = (cluster.replicas if cluster else None) or []
    # `active` is 0 for one that this leader has never heard, and a server that was killed is not marked offline.
    return sorted(str(peer.name) for peer in peers if peer.offline or not 0 < (peer.active or 0) <= _SILENT_S * 10**9)


async def compact(purgers: Mapping[str, Client]) -> None:
    """`purgers` has, for each stream, a connection that may purge it."""
    try:
        for stream, client in purgers.items():
            # The first part ends the file that is being written, and the second makes a compaction due after that.
            for _ in range((_FILE_BYTES + _COMPACTED_AT_BYTES + limits.MIB) // len(_FILTER)):
                await _purge_nothing(client, stream)
        # A compaction that was due too soon after another is made at the next write.
        await asyncio.sleep(_BETWEEN_COMPACTIONS_S + 1)
        for stream, client in purgers.items():
            await _purge_nothing(client, stream)
            await _purge_nothing(client, stream)  # which the leader answers only after that compaction
    except BUS_ERRORS as error:
        raise Unreachable(
            f"the bus's servers have not compacted their Raft logs ({str(error) or 'no answer'}); run this again"
        ) from None


async def _purge_nothing(client: Client, stream: str) -> None:
    await client.jsm(timeout=_TIMEOUT_S).purge_stream(stream, subject=_FILTER)
