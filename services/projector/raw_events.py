"""The log's own events, for other programs' projections."""

import anyio
from nats.aio.client import Client

from jobtrail.events.catalog import EVENT_TYPES
from jobtrail.events.commit import Entry
from jobtrail.events.errors import Invalid
from jobtrail.events.formats.protocol import knows_event
from jobtrail.events.ids import Position
from jobtrail.events.queries import EventsPage, EventsQuery
from jobtrail.events.transport.log import Log
from jobtrail.projections.pacing import Pace
from jobtrail.projections.pages import PAGE_BYTES, PageRoom
from jobtrail.projections.sqlite.database import Database, json_list, unpacked

_COMMITS_PER_PAGE = 256
_PRUNED_PAGE_BYTES = PAGE_BYTES // 4  # a page is pruned for an older client with no pause, which holds up others


async def newest(database: Database, protocol: int) -> Position | None:
    """The position of the last event that the asker would get. Whoever is there needs no read of the log."""
    sql = "SELECT id FROM history WHERE type NOT IN (SELECT value FROM json_each(?)) ORDER BY id DESC LIMIT 1"
    rows = await database.rows(sql, [json_list(_unknown_types(protocol))])
    return unpacked(rows[0][0]) if rows else None


async def page(client: Client, query: EventsQuery, protocol: int, until: Position | None = None) -> EventsPage:
    """A page of the log's own events.

    `until` is the last event that the views have. Of a later one, they cannot say who may see it.
    """
    log, after, unknown = Log(client), query.after or Position(1, -1), _unknown_types(protocol)
    tail = await log.tail()
    if not 1 <= after.sequence <= tail:
        raise Invalid(f"the log has no position {after}: it runs from 1:0 to commit {tail}")
    chain = await log.chain_before(after.sequence)
    found: list[Entry] = []
    room, pace = PageRoom(_PRUNED_PAGE_BYTES if protocol == 1 else PAGE_BYTES), Pace()
    try:
        while not found and chain.tip.sequence < tail:
            async for entries in log.read(chain, min(tail, chain.tip.sequence + _COMMITS_PER_PAGE)):
                for entry in (each for each in entries if each.position > after and each.event.type not in unknown):
                    if until and entry.position > until:
                        return EventsPage(found, more=False, end=found[-1].position if found else None)
                    await pace.step()
                    if not room.take(entry):
                        return EventsPage(found, more=True, end=found[-1].position)
                    found.append(entry)
    finally:
        with anyio.CancelScope(shield=True):
            await log.close()
    return EventsPage(found, more=chain.tip.sequence < tail, end=found[-1].position if found else None)


def _unknown_types(protocol: int) -> set[str]:
    """The events to pass over. Left to be pruned, they could empty a page, and its reader would never get past it."""
    return {name for name in EVENT_TYPES if not knows_event(protocol, name)}
