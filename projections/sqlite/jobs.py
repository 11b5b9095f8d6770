"""Reading jobs, page by page."""

from collections.abc import Iterator
from itertools import chain

import msgspec
from msgspec.structs import replace

from jobtrail.events import limits
from jobtrail.events.ids import JobId, Position, Span
from jobtrail.events.queries import JobRun, JobsPage, JobsQuery
from jobtrail.events.selector import Selector
from jobtrail.events.spec import JobSpec, Sweep
from jobtrail.projections import priority
from jobtrail.projections.lifecycle import Job
from jobtrail.projections.pacing import Pace
from jobtrail.projections.pages import JobsPageDraft
from jobtrail.projections.reasons import recorded_reason
from jobtrail.projections.sqlite import long_texts
from jobtrail.projections.sqlite.database import Database, Row, decode_job, json_list, packed
from jobtrail.projections.sqlite.selection import Filters, named_spans, resolved
from jobtrail.projections.texts import is_key, reasons_of, with_reasons

_RUNS_PER_PAGE = 2000
_RUNS_AT_ONCE = 500  # each hand-over to SQLite's thread costs as much as a dozen runs
_SWEEP_ROWS_PER_PAGE = 5000
_SHORT_REASON_CHARS = 500
_SMALL_SPEC_BYTES = 4 * limits.KIB
_COLUMNS = "submission, first, last, job, owner, submitted_us, throttle, resubmits, columns IS NOT NULL"
_REACH = "SELECT coalesce(min(last), :end) FROM jobs WHERE submission = :end_submission AND last >= :end"
"""The last index of the run in which a stretch ends."""
# A `removed` row's own position is the natural one to copy, so it stands for its command.
_COMMAND_OF_REMOVAL = "SELECT cause FROM history WHERE id = ? AND type = 'removed' AND actor NOT LIKE 'rule:%'"
_SMALL_SPECS = f"""
    SELECT position, iif(length(spec) <= {_SMALL_SPEC_BYTES}, spec, NULL) FROM specs
    WHERE position IN (SELECT value FROM json_each(?))"""

_decode_spec = msgspec.msgpack.Decoder(JobSpec).decode
_decode_texts = msgspec.msgpack.Decoder(tuple[str, ...]).decode


async def page(database: Database, actor: str, query: JobsQuery, now_us: int) -> JobsPage:
    selector = await resolved(database, actor, query.selector)
    return await _page_of(database, selector, await _rows(database, replace(query, selector=selector)), now_us)


async def reopened_since(database: Database, query: JobsQuery, position: Position, now_us: int) -> JobsPage:
    """Jobs as they ended before they were reopened after that position. Of the filters, only ids and users count."""
    selector, filters = query.selector, Filters()
    filters.among("owner", selector.users)
    filters.add("? BETWEEN since AND until - 1", packed(position))
    sql = f"""
        SELECT {_COLUMNS} FROM earlier_jobs CROSS JOIN submissions ON id = submission
        WHERE {filters} AND (submission, last) >= (:submission, :first)
            AND submission <= :end_submission AND (submission, first) <= (:end_submission, :end)
        ORDER BY submission, last LIMIT {_RUNS_PER_PAGE}"""
    found: list[Row] = []
    for start, end in _stretches(await named_spans(selector), query.after or JobId(0, -1)):
        bounds = {"submission": start.submission, "first": start.index, "end_submission": end.submission}
        found += _within(await database.rows(sql, filters.values | bounds | {"end": end.index}), start, end)
        if len(found) >= _RUNS_PER_PAGE:
            break
    return await _page_of(database, selector, found, now_us)


async def _page_of(database: Database, selector: Selector, rows: list[Row], now_us: int) -> JobsPage:
    draft, pace = JobsPageDraft(selector), Pace()
    specs: list[JobSpec] = []
    numbers: dict[bytes, int] = {}

    for start in range(0, len(rows), _RUNS_AT_ONCE):
        await pace.step()
        some = rows[start : start + _RUNS_AT_ONCE]
        jobs = await _jobs(database, [row[3] for row in some])
        positions = [packed(job.spec_at) for job in jobs]
        stored_specs = dict(await database.rows(_SMALL_SPECS, [json_list(positions)]))
        runs = []
        for row, job, position in zip(some, jobs, positions, strict=True):
            submission, first, last, _, owner, submitted_us, throttle, resubmits, has_sweep = row
            if (stored := stored_specs[position]) is None:
                [(stored,)] = await database.rows("SELECT spec FROM specs WHERE position = ?", [position])
                stored_specs[position] = stored
            if (number := numbers.setdefault(stored, len(specs))) == len(specs):
                specs.append(_decode_spec(stored))
            run = run_of(Span(submission, first, last), job, specs[number], owner, submitted_us, now_us, number)
            if throttle is not None or resubmits is not None:
                run = replace(run, throttle=throttle, resubmits=resubmits)
            if has_sweep:
                sweep = await _sweep(database, run.jobs)
                run = replace(run, jobs=Span(submission, first, first + len(sweep.rows) - 1), sweep=sweep)
            runs.append(run)
            has_long_texts = len(stored) > _SMALL_SPEC_BYTES or len(run.reason) > _SHORT_REASON_CHARS
            if has_sweep or run.shares or has_long_texts:  # a few of these may fill the page
                if not draft.add_all(runs, specs) or run.jobs.last < last:
                    return draft.cut_short()
                runs = []
                await pace.step()
        if not draft.add_all(runs, specs):
            return draft.cut_short()
    return draft.cut_short() if len(rows) >= _RUNS_PER_PAGE else draft.page(None)


def run_of(
    jobs: Span, job: Job, spec: JobSpec, owner: str, submitted_us: int, now_us: int, spec_number: int = 0
) -> JobRun:
    return JobRun(
        jobs,
        job.state,
        owner,
        spec_number,
        priority.priority(spec.priority, job, now_us),
        submitted_us,
        recorded_reason(job),
        holds=job.holds,
        attempts=job.attempts,
        node=job.node,
        exit_code=job.exit_code,
        signal=job.signal,
        started_us=job.started_us,
        ended_us=job.ended_us,
        age_us=job.age_us(now_us),
        waited_us=job.wait_us(now_us),
        failures=job.failures,
        entered_us=job.entered_us,
        cpu_us=job.cpu_us,
        peak_memory_kib=job.peak_memory_kib,
        ending=job.ending,
        phase=job.phase,
        stop=job.stop,
        run_us=job.run_us,
        shares=job.shares if len(job.shares) > 1 else (),
        values=dict(job.values),
    )


async def _rows(database: Database, query: JobsQuery) -> list[Row]:
    """Up to a page of runs, cut to the selector and to what follows `after`."""
    selector, after = query.selector, query.after or JobId(0, -1)
    filters = Filters.of_jobs(selector)
    filters.add(f"removed_by = coalesce(({_COMMAND_OF_REMOVAL}), ?)", query.cause and packed(query.cause))
    index = "removed_jobs" if query.cause else "live_jobs" if query.live_only else None
    sql = f"""
        SELECT {_COLUMNS}
        FROM jobs {f"INDEXED BY {index}" if index else ""} CROSS JOIN submissions ON id = submission
        WHERE {filters} {"AND live" if query.live_only else ""}
            AND (submission, last) >= (:submission, :first) AND (submission, last) <= (:end_submission, ({_REACH}))
        ORDER BY submission, last LIMIT {_RUNS_PER_PAGE}"""

    found: list[Row] = []
    for start, end in _stretches(await named_spans(selector), after):
        bounds = {"submission": start.submission, "first": start.index, "end_submission": end.submission}
        rows = await database.rows(sql, filters.values | bounds | {"end": end.index})
        # Only the first and the last can reach beyond the stretch.
        rows[:1] = _within(rows[:1], start, end)
        rows[-1:] = _within(rows[-1:], start, end)
        found += rows
        if len(found) >= _RUNS_PER_PAGE:
            break
    return found


def _within(rows: list[Row], start: JobId, end: JobId) -> Iterator[Row]:
    for number, first, last, *rest in rows:
        low, high = max(JobId(number, first), start), min(JobId(number, last), end)
        if low <= high:
            yield number, low.index, high.index, *rest


def _stretches(spans: list[Span], after: JobId) -> Iterator[tuple[JobId, JobId]]:
    """The first and last id of each stretch that is left to read."""
    resume = JobId(after.submission, after.index + 1)
    if not spans and resume <= (end := JobId(limits.HIGHEST_SUBMISSION, 0)):
        yield resume, end
    for span in spans:
        if (end := JobId(span.submission, span.last)) >= resume:
            yield max(JobId(span.submission, span.first), resume), end


async def _jobs(database: Database, stored: list[bytes]) -> list[Job]:
    """The stored jobs, decoded, with their reasons in full."""
    jobs = list(map(decode_job, stored))
    reasons = set(chain.from_iterable(map(reasons_of, jobs)))
    if not any(map(is_key, reasons)):
        return jobs
    text_of = await long_texts.read(database, reasons)
    return [with_reasons(job, text_of) for job in jobs]


async def _sweep(database: Database, span: Span) -> Sweep:
    """The parameters of the span's first jobs, up to a page of them."""
    sql = f"""
        SELECT columns FROM submissions WHERE id = ?1
        UNION ALL SELECT row FROM parameters WHERE submission = ?1 AND job BETWEEN ?2 AND ?3
        LIMIT {1 + _SWEEP_ROWS_PER_PAGE}"""
    texts, pace = [], Pace()
    for (stored,) in await database.rows(sql, [span.submission, span.first, span.last]):
        await pace.step()
        texts.append(_decode_texts(stored))
    return Sweep(texts[0], texts[1:])
