"""Reading events, page by page."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from jobtrail.events import limits
from jobtrail.events.catalog import EVENT_TYPES
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import JobId, Position, Span, merged, node_actor, rule_actor
from jobtrail.events.queries import CommandRecord, HistoryCursor, HistoryEntry, HistoryPage, HistoryQuery
from jobtrail.events.selector import Selector
from jobtrail.events.spec import JobSpec
from jobtrail.projections.ranges import RangeMap
from jobtrail.projections.sqlite.database import Database, packed, unpacked
from jobtrail.projections.sqlite.moments import Timeline
from jobtrail.projections.sqlite.selection import Filters, resolved

START = HistoryCursor(0, limits.HIGHEST_INDEX)

_ROWS_PER_PAGE = 2000
_SCANNED_PER_PAGE = 200_000  # a filter that matches little must not hold up other queries
_PAGE_BYTES = 2 * limits.MIB
_NARROW_SPAN = 500
_ENTRY_BYTES = 200
_COLUMNS = "history.*, (SELECT record FROM commands WHERE position = coalesce(cause, history.id))"

_decode_command = msgspec.msgpack.Decoder(CommandRecord).decode
_decode_rest = msgspec.json.Decoder(tuple[str, int | None, dict[str, Any] | None]).decode


async def page(database: Database, actor: str, query: HistoryQuery, now_us: int | None = None) -> HistoryPage:
    """`now_us` is the pool's time, by default that of the last commit."""
    selector = await resolved(database, actor, query.selector)
    if not query.after:
        await _check(database, query)
    first, newest = await _bounds(database, query, now_us or database.tip.time_us)
    after = max(query.after or START, HistoryCursor(first, limits.HIGHEST_INDEX), key=lambda cursor: cursor.row)
    reach = newest
    if not selector.ids and (query.types or query.actor or query.cause or selector):
        sql = f"SELECT id FROM history WHERE id > ? AND id <= ? LIMIT 1 OFFSET {_SCANNED_PER_PAGE}"
        [(reach,)] = await database.rows(sql, [after.row, newest]) or [(newest,)]
    rows = await _rows(database, replace(query, selector=selector), after, reach)
    if len(rows) == _ROWS_PER_PAGE:
        reach = rows[-1][0]
    chosen = await _chosen_jobs(database, selector, rows)

    entries, room = [], _PAGE_BYTES
    for row, *columns in rows:
        entry = _entry(row, *columns)
        size = _ENTRY_BYTES + sum(len(text) for text in columns if isinstance(text, str | bytes))
        if entry.jobs is None:
            entries.append(entry)
            room -= size
        for part in _parts(entry.jobs, chosen, after.index + 1 if row == after.row else 0) if entry.jobs else ():
            entries.append(replace(entry, jobs=part))
            if (room := room - size) <= 0:
                return HistoryPage(selector, entries, HistoryCursor(row, part.last), HistoryCursor(row, part.last))
        if room <= 0:
            reach = row
            break
    end = HistoryCursor(max(reach, after.row), limits.HIGHEST_INDEX)
    return HistoryPage(selector, entries, end, end if reach < newest else None)


async def event_at(database: Database, position: Position) -> HistoryEntry | None:
    rows = await database.rows(f"SELECT {_COLUMNS} FROM history WHERE id = ?", [packed(position)])
    return _entry(*rows[0]) if rows else None


async def spec_at(database: Database, position: Position) -> JobSpec:
    """The one that the submission or the edit at that position gave."""
    [(spec,)] = await database.rows("SELECT spec FROM specs WHERE position = ?", [packed(position)])
    return msgspec.msgpack.decode(spec, type=JobSpec)


async def resubmission_of(database: Database, job: JobId) -> HistoryEntry | None:
    sql = f"""
        SELECT {_COLUMNS} FROM submissions CROSS JOIN history ON history.id = (
            SELECT min(id) FROM (
                SELECT min(id) AS id FROM history INDEXED BY history_of_single_jobs
                WHERE submission = submissions.id AND first = last AND first = :index
                UNION ALL
                SELECT min(id) FROM history INDEXED BY history_of_spans
                WHERE submission = submissions.id AND first < last AND :index BETWEEN first AND last
            )
        ) WHERE resubmits = :submission LIMIT 1"""
    rows = await database.rows(sql, msgspec.structs.asdict(job))
    return _entry(*rows[0]) if rows else None


async def policy_before(database: Database, position: Position) -> HistoryEntry | None:
    """The latest `policy_applied` before it. It is a command's first event, and commands are fewer than events."""
    sql = f"""
        SELECT {_COLUMNS} FROM commands AS sent
        CROSS JOIN history ON history.id = (SELECT min(id) FROM history WHERE id > sent.position)
        WHERE sent.position < :end AND history.id < :end AND type = 'policy_applied'
        ORDER BY sent.position DESC LIMIT 1"""
    rows = await database.rows(sql, {"end": packed(position)})
    return _entry(*rows[0]) if rows else None


async def _check(database: Database, query: HistoryQuery) -> None:
    """An empty history would say that nothing happened, where in truth the question has a slip in it."""
    if query.cause and not await event_at(database, query.cause):
        raise Invalid(f"the log has no position {query.cause}; give one that `jobtrail history` shows")
    if query.actor and "refused" not in query.types:  # a stranger can be refused
        if (node := query.actor.removeprefix(node_actor(""))) != query.actor:
            await resolved(database, "", Selector(nodes=(node,)))
        elif not query.actor.startswith(rule_actor("")):
            await resolved(database, "", Selector(users=(query.actor,)))


async def _bounds(database: Database, query: HistoryQuery, now_us: int) -> tuple[int, int]:
    """Every row that can match is after the first id, and not after the second. Nothing comes before its cause."""
    first, since_us, until_us = packed(query.cause) if query.cause else 0, query.since_us, query.until_us
    if since_us is None and until_us is None:
        [(newest,)] = await database.rows("SELECT coalesce(max(id), 0) FROM history")
        return first, newest
    timeline = await Timeline.read(database, now_us)
    if since_us is not None and until_us is not None and not query.after and timeline.is_later(since_us, until_us):
        raise Invalid("--since is later than --until")
    # A listing that is under way goes on, also when its starting time comes round again.
    if since_us is not None and not (query.after and timeline.was_reached(since_us, query.after.row)):
        first = max(first, await timeline.before(since_us))
    return first, timeline.newest_row if until_us is None else await timeline.through(until_us)


async def _rows(database: Database, query: HistoryQuery, after: HistoryCursor, reach: int) -> list[Any]:
    if unknown := set(query.types) - set(EVENT_TYPES):
        raise Invalid(f"there is no event type {min(unknown)[:80]!r}; the types are {', '.join(EVENT_TYPES)}")
    filters = Filters()
    filters.add("history.id >= ?", after.row + (after.index == limits.HIGHEST_INDEX))
    filters.add("history.id <= ?", reach)
    filters.among("type", query.types)
    filters.add("type NOT IN (?, 'refused')", None if query.types else "command")
    filters.add("cause = ?", query.cause and packed(query.cause))
    filters.add("actor = ?", query.actor)
    filters.among("node", query.selector.nodes)
    filters.among("(SELECT owner FROM submissions WHERE submissions.id = submission)", query.selector.users)
    filters.add("submission > ?", 0 if query.selector.states else None)

    async def read(source: str, span: Span | None = None) -> list[Any]:
        sql = f"""
            SELECT {_COLUMNS}
            FROM history {source} AND {filters} ORDER BY history.id LIMIT {_ROWS_PER_PAGE}"""
        return await database.rows(sql, filters.values | (msgspec.structs.asdict(span) if span else {}))

    if not query.selector.ids:
        return await read("NOT INDEXED WHERE TRUE")
    found: dict[int, Any] = {}
    overlapping = "submission = :submission AND first <= :last AND last >= :first"
    for span in merged(query.selector.spans()):
        if span.size > _NARROW_SPAN:
            rows = await read(f"INDEXED BY history_by_submission WHERE {overlapping}", span)
        else:
            singles = f"first = last AND first >= :first AND {overlapping}"
            rows = await read(f"INDEXED BY history_of_single_jobs WHERE {singles}", span)
            rows += await read(f"INDEXED BY history_of_spans WHERE first < last AND {overlapping}", span)
        found.update((row[0], row) for row in rows)
    return [found[row] for row in sorted(found)[:_ROWS_PER_PAGE]]


async def _chosen_jobs(database: Database, selector: Selector, rows: list[Any]) -> dict[int, RangeMap[bool]] | None:
    """Which of the jobs in these events are selected. None for all."""
    if not selector.ids and not selector.states:
        return None
    spans = merged(selector.spans() or (Span(*row[5:8]) for row in rows))
    if selector.states:
        runs = await database.runs(spans)
        spans = [
            Span(span.submission, first, last)
            for span in spans
            for first, last, job in runs[span.submission].within(span.first, span.last)
            if job.state in selector.states
        ]
    chosen: dict[int, RangeMap[bool]] = {}
    for span in spans:
        chosen.setdefault(span.submission, RangeMap()).put(span.first, span.last, True)
    return chosen


def _parts(span: Span, chosen: dict[int, RangeMap[bool]] | None, lowest: int) -> Iterator[Span]:
    jobs = RangeMap([(span.first, span.last, True)]) if chosen is None else chosen.get(span.submission, RangeMap())
    if lowest <= span.last:
        for first, last, _ in jobs.within(max(span.first, lowest), span.last):
            yield Span(span.submission, first, last)


def _entry(*columns: Any) -> HistoryEntry:
    position, time_us, kind, actor, cause, submission, first, last, node, rest, command = columns
    reason, attempt, details = _decode_rest(rest)
    return HistoryEntry(
        position=unpacked(position),
        time_us=time_us,
        type=kind,
        actor=actor,
        reason=reason,
        cause=cause and unpacked(cause),
        jobs=submission and Span(submission, first, last),
        attempt=attempt,
        node=node,
        command=command and _decode_command(command),
        details=details or {},
    )
