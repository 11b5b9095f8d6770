"""The log's own events, for other programs' projections."""

from collections.abc import Iterator

import anyio
from msgspec.structs import replace
from nats.aio.client import Client

from jobtrail.events.catalog import CommandRefused, PolicyApplied
from jobtrail.events.commit import Entry
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import Position
from jobtrail.events.queries import EventsPage, EventsQuery
from jobtrail.events.transport.log import Log
from jobtrail.projections.pacing import Pace
from jobtrail.projections.pages import Budget
from jobtrail.projections.sqlite.database import Database, json_list, unpacked

_COMMITS_PER_PAGE = 256
_TYPES_SINCE_FORMAT_2 = ("clock_set", "spool_opened")


async def newest(database: Database, query: EventsQuery) -> Position | None:
    """Of the last event that the asker would get. Whoever is there already is answered without reading the log."""
    sql = "SELECT id FROM history WHERE type NOT IN (SELECT value FROM json_each(?)) ORDER BY id DESC LIMIT 1"
    rows = await database.rows(sql, [json_list(_TYPES_SINCE_FORMAT_2 if query.format < 2 else ())])
    return unpacked(rows[0][0]) if rows else None


async def page(client: Client, query: EventsQuery) -> EventsPage:
    log, after = Log(client), query.after or Position(1, -1)
    tail = await log.tail()
    if not 1 <= after.sequence <= tail:
        raise Invalid(f"the log has no position {after}: it runs from 1:0 to commit {tail}")
    chain = await log.chain_before(after.sequence)
    found: list[Entry] = []
    budget, pace = Budget(), Pace()
    try:
        while not found and chain.tip.sequence < tail:
            async for entries in log.read(chain, min(tail, chain.tip.sequence + _COMMITS_PER_PAGE)):
                for entry in _readable((entry for entry in entries if entry.position > after), query.format):
                    await pace.step()
                    if not budget.take(entry):
                        return EventsPage(found, more=True)
                    found.append(entry)
    finally:
        with anyio.CancelScope(shield=True):
            await log.close()
    return EventsPage(found, more=chain.tip.sequence < tail)


def _readable(entries: Iterator[Entry], format: int) -> Iterator[Entry]:
    """Readers of format 1 refuse a type or a field that they do not know."""
    if format >= 2:
        return entries
    return (_in_format_1(entry) for entry in entries if entry.event.type not in _TYPES_SINCE_FORMAT_2)


def _in_format_1(entry: Entry) -> Entry:
    """A field that has its default is not sent."""
    match event := entry.event:
        case CommandRefused():
            return replace(entry, event=replace(event, id=None, digest=""))
        case PolicyApplied(policy=policy):
            users = {name: replace(user, max_stored_mib=None) for name, user in policy.users.items()}
            defaults = replace(policy.user_defaults, max_stored_mib=None)
            policy = replace(policy, users=users, user_defaults=defaults, max_time_s=None)
            fields = tuple(name for name in event.fields if name != "max_time_s")
            return replace(entry, event=replace(event, policy=policy, fields=fields))
    return entry
