"""Reading events, page by page."""

from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from typing import Any

import msgspec
from msgspec.structs import replace

from jobtrail.events import limits
from jobtrail.events.catalog import EVENT_TYPES
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import JobId, Position, Span, is_system_actor, node_actor
from jobtrail.events.queries import HistoryCursor, HistoryEntry, HistoryPage, HistoryQuery
from jobtrail.events.selector import Selector
from jobtrail.events.spec import JobSpec
from jobtrail.projections.pacing import Pace
from jobtrail.projections.pages import PageRoom
from jobtrail.projections.sqlite import long_texts
from jobtrail.projections.sqlite.database import Database, packed
from jobtrail.projections.sqlite.history_entries import COLUMNS, SPAN_COLUMNS, StoredEntry
from jobtrail.projections.sqlite.history_jobs import ChosenJobs
from jobtrail.projections.sqlite.moments import ClockStretches
from jobtrail.projections.sqlite.selection import Filters, named_spans, resolved

START = HistoryCursor(0, limits.HIGHEST_INDEX)

_ROWS_PER_PAGE = 2000
_SCANNED_PER_PAGE = 200_000  # so that a filter that matches little is answered in time
_NARROW_SPAN = 500
_MOST_SEARCHES = 16  # of one submission; for more, one pass over its rows is quicker


async def page(database: Database, actor: str, query: HistoryQuery, now_us: int | None = None) -> HistoryPage:
    """One page of the events that the query asks for. `now_us` is the pool's time, by default the last commit's."""
    selector = await resolved(database, actor, query.selector)
    if not query.after:
        await _check(database, query)
    first, newest = await _bounds(database, query, now_us or database.tip.time_us)
    after = max(query.after or START, HistoryCursor(first, limits.HIGHEST_INDEX), key=lambda cursor: cursor.row)
    reach = newest
    if not selector.ids and (query.types or query.actor or query.cause or selector):
        sql = f"SELECT id FROM history WHERE id > ? AND id <= ? LIMIT 1 OFFSET {_SCANNED_PER_PAGE}"
        [(reach,)] = await database.rows(sql, [after.row, newest]) or [(newest,)]
    named = await named_spans(selector)
    rows = await _rows(database, replace(query, selector=selector), named, after, reach)
    if len(rows) == _ROWS_PER_PAGE:
        reach, *_ = rows[-1]
    asked = [Span(*row[SPAN_COLUMNS]) for row in rows] if selector.states else []
    entries, end = await _filled(database, rows, await ChosenJobs.read(database, named, selector.states, asked), after)
    if end:
        return HistoryPage(selector, entries, end, end)
    end = HistoryCursor(max(reach, after.row), limits.HIGHEST_INDEX)
    return HistoryPage(selector, entries, end, end if reach < newest else None)


async def _filled(
    database: Database, rows: list[Any], chosen: ChosenJobs, after: HistoryCursor
) -> tuple[list[HistoryEntry], HistoryCursor | None]:
    """As many entries as a page has room for and, if that is not all, the place of the last."""
    entries: list[HistoryEntry] = []
    room, pace, end = PageRoom(), Pace(), after
    for start in range(0, len(rows), long_texts.ROWS_AT_ONCE):
        some = rows[start : start + long_texts.ROWS_AT_ONCE]
        stored = [StoredEntry.of(row) for row in some]
        text_of = await long_texts.read(database, (key for each in stored for key in each.keys))
        for (row, *_), each in zip(some, stored, strict=True):
            await pace.step()
            entry = each.resolved(text_of)
            if entry.jobs is None:
                if not room.take(entry):
                    return entries, end
                entries.append(entry)
                end = HistoryCursor(row, limits.HIGHEST_INDEX)
                continue
            async for part in chosen.within(entry.jobs, after.index + 1 if row == after.row else 0):
                await pace.step()
                if not room.take(shown := replace(entry, jobs=part)):
                    return entries, end
                entries.append(shown)
                end = HistoryCursor(row, part.last)
    return entries, None


async def event_at(database: Database, position: Position) -> HistoryEntry | None:
    rows = await database.rows(f"SELECT {COLUMNS} FROM history WHERE id = ?", [packed(position)])
    return await _first_entry(database, rows)


async def spec_at(database: Database, position: Position) -> JobSpec:
    """The spec that the submission or the edit at that position gave."""
    [(spec,)] = await database.rows("SELECT spec FROM specs WHERE position = ?", [packed(position)])
    return msgspec.msgpack.decode(spec, type=JobSpec)


async def resubmission_of(database: Database, job: JobId) -> HistoryEntry | None:
    """The event that submitted the job anew, if one did."""
    sql = f"""
        SELECT {COLUMNS} FROM submissions CROSS JOIN history ON history.id = (
            SELECT min(id) FROM (
                SELECT min(id) AS id FROM history INDEXED BY history_of_single_jobs
                WHERE submission = submissions.id AND first = last AND first = :index
                UNION ALL
                SELECT min(id) FROM history INDEXED BY history_of_spans
                WHERE submission = submissions.id AND first < last AND :index BETWEEN first AND last
            )
        ) WHERE resubmits = :submission LIMIT 1"""
    rows = await database.rows(sql, msgspec.structs.asdict(job))
    return await _first_entry(database, rows)


async def policy_before(database: Database, position: Position) -> HistoryEntry | None:
    """The latest `policy_applied` before it. It is a command's first event, and commands are fewer than events."""
    sql = f"""
        SELECT {COLUMNS} FROM commands AS sent
        CROSS JOIN history ON history.id = (SELECT min(id) FROM history WHERE id > sent.position)
        WHERE sent.position < :end AND history.id < :end AND type = 'policy_applied'
        ORDER BY sent.position DESC LIMIT 1"""
    rows = await database.rows(sql, {"end": packed(position)})
    return await _first_entry(database, rows)


async def _check(database: Database, query: HistoryQuery) -> None:
    """Refuses a cause or an actor that does not exist.

    An empty history would say that nothing happened, where in truth the question has a slip in it.
    """
    if query.cause and not await event_at(database, query.cause):
        raise Invalid(f"the log has no position {query.cause}; give one that `jobtrail history` shows")
    if query.actor and "refused" not in query.types:  # a stranger can be refused
        if query.actor.startswith(node_actor("")):
            await resolved(database, "", Selector(nodes=(query.actor.removeprefix(node_actor("")),)))
        elif not is_system_actor(query.actor):
            await resolved(database, "", Selector(users=(query.actor,)))


async def _bounds(database: Database, query: HistoryQuery, now_us: int) -> tuple[int, int]:
    """Two ids: every row that can match is after the first, and not after the second."""
    first = packed(query.cause) if query.cause else 0  # nothing comes before its cause
    since_us, until_us = query.since_us, query.until_us
    if since_us is None and until_us is None:
        [(newest,)] = await database.rows("SELECT coalesce(max(id), 0) FROM history")
        return first, newest
    stretches = await ClockStretches.read(database, now_us)
    if since_us is not None and until_us is not None and not query.after and stretches.is_later(since_us, until_us):
        raise Invalid("--since is later than --until")
    # A listing that is under way goes on, also when its starting time comes round again.
    if since_us is not None and not (query.after and stretches.was_reached(since_us, query.after.row)):
        first = max(first, await stretches.before(since_us))
    return first, stretches.newest_row if until_us is None else await stretches.through(until_us)


async def _rows(
    database: Database, query: HistoryQuery, named: list[Span], after: HistoryCursor, reach: int
) -> list[Any]:
    """Up to a page of the rows that match, from the cursor to the id `reach`."""
    if unknown := set(query.types) - set(EVENT_TYPES):
        raise Invalid(f"there is no event type {min(unknown)[:80]!r}; the types are {', '.join(EVENT_TYPES)}")
    filters = Filters()
    is_row_finished = after.index == limits.HIGHEST_INDEX
    filters.add("history.id >= ?", after.row + 1 if is_row_finished else after.row)
    filters.among("type", query.types)
    filters.add("type NOT IN (?, 'refused')", None if query.types else "command")
    filters.add("cause = ?", packed(query.cause) if query.cause else None)
    filters.add("actor = ?", query.actor)
    filters.among("node", query.selector.nodes)
    filters.among("(SELECT owner FROM submissions WHERE submissions.id = submission)", query.selector.users)
    filters.add("submission > ?", 0 if query.selector.states else None)

    async def read(source: str, span: Span | None = None) -> list[Any]:
        sql = f"""
            SELECT {COLUMNS}
            FROM history {source} AND {filters} AND history.id <= :reach ORDER BY history.id LIMIT {_ROWS_PER_PAGE}"""
        return await database.rows(
            sql, filters.values | {"reach": reach} | (msgspec.structs.asdict(span) if span else {})
        )

    if not query.selector.ids:
        return await read("NOT INDEXED WHERE TRUE")
    found: dict[int, Any] = {}
    overlapping = "submission = :submission AND first <= :last AND last >= :first"
    for span in _search_spans(named):
        if span.size > _NARROW_SPAN:
            rows = await read(f"INDEXED BY history_by_submission WHERE {overlapping}", span)
        else:
            singles = f"first = last AND first >= :first AND {overlapping}"
            rows = await read(f"INDEXED BY history_of_single_jobs WHERE {singles}", span)
            rows += await read(f"INDEXED BY history_of_spans WHERE first < last AND {overlapping}", span)
        found.update((row[0], row) for row in rows)
        if len(found) >= 2 * _ROWS_PER_PAGE:  # later rows can no longer be on the page
            found = {row: found[row] for row in sorted(found)[:_ROWS_PER_PAGE]}
            reach = max(found)
    return [found[row] for row in sorted(found)[:_ROWS_PER_PAGE]]


def _search_spans(named: list[Span]) -> Iterator[Span]:
    """Spans that cover the named ones, each for one search."""
    for number, group in groupby(named, attrgetter("submission")):
        spans = list(group)
        if len(spans) <= _MOST_SEARCHES:
            yield from spans
        else:
            yield Span(number, spans[0].first, spans[-1].last)


async def _first_entry(database: Database, rows: list[Any]) -> HistoryEntry | None:
    if not rows:
        return None
    stored = StoredEntry.of(rows[0])
    return stored.resolved(await long_texts.read(database, stored.keys))
