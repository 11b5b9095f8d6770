"""The latest events, newest first.

The pool lists events oldest first. To read them all and keep the last would take as long as the log is, so we step
back through windows of time, which widen while they are sparse and narrow where they are crowded.
"""

from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from jobtrail.events.errors import Invalid
from jobtrail.events.ids import SECOND_US, Position, Span
from jobtrail.events.queries import HistoryEntry, HistoryPage, HistoryQuery
from jobtrail.web.visit import Visit, time_at

_FIRST_WINDOW_US = 60 * SECOND_US
_CROWD = 2000


class Event(NamedTuple):
    """An event with all its jobs, of which the history gives one entry for each span."""

    entry: HistoryEntry
    jobs: list[Span]


async def latest(visit: Visit, query: HistoryQuery, count: int, before: Position | None = None) -> list[Event]:
    """Up to `count` events that had happened by the visit's moment."""
    ends = query.until_us, await time_at(visit.link, before) if before else None
    upper = min([visit.time_us, *(end for end in ends if end is not None)])
    if query.since_us is not None and query.until_us is not None and query.since_us > query.until_us:
        raise Invalid("Since is later than Until")
    floor = max(query.since_us or 0, visit.began_us)
    width = _FIRST_WINDOW_US
    found: list[Event] = []
    while len(found) < count and upper >= floor:
        lower = max(floor, upper - width)
        entries = await _unless_crowded(visit, replace(query, since_us=lower, until_us=upper))
        if entries is None:
            width = (upper - lower) // 8
            continue
        for position, group in groupby(reversed(entries), attrgetter("position")):
            if (before and position >= before) or (isinstance(visit.moment, Position) and position > visit.moment):
                continue
            parts = list(group)
            found.append(Event(parts[0], sorted(part.jobs for part in parts if part.jobs)))
        upper, width = lower - 1, 4 * width + 1
    return found[:count]


async def _unless_crowded(visit: Visit, window: HistoryQuery) -> list[HistoryEntry] | None:
    entries: list[HistoryEntry] = []
    async for page in visit.link.pages(window, HistoryPage):
        entries += page.entries
        # No window is narrow enough to divide one commit.
        if page.next and len(entries) >= _CROWD and entries[-_CROWD].time_us != entries[-1].time_us:
            return None
    return entries
