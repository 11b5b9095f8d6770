"""Reading jobs, page by page."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from jobtrail.events import limits
from jobtrail.events.ids import JobId, Position, Span
from jobtrail.events.queries import JobRun, JobsPage, JobsQuery
from jobtrail.events.spec import JobSpec, Sweep
from jobtrail.projections import priority
from jobtrail.projections.lifecycle import Job
from jobtrail.projections.pacing import Pace
from jobtrail.projections.pages import JobsPageDraft
from jobtrail.projections.reasons import recorded_reason
from jobtrail.projections.sqlite import long_texts
from jobtrail.projections.sqlite.database import Database, decode_job, json_list, packed, unpacked
from jobtrail.projections.sqlite.selection import Filters, named_spans, resolved
from jobtrail.projections.texts import reasons_of, with_reasons

_RUNS_PER_PAGE = 2000
_SWEEP_ROWS_PER_PAGE = 5000
# A `removed` row's own position is the natural one to copy, so it stands for its command.
_COMMAND_OF_REMOVAL = "SELECT cause FROM history WHERE id = ? AND type = 'removed' AND actor NOT LIKE 'rule:%'"

_decode_spec = msgspec.msgpack.Decoder(JobSpec).decode
_decode_texts = msgspec.msgpack.Decoder(tuple[str, ...]).decode


async def page(database: Database, actor: str, query: JobsQuery, now_us: int) -> JobsPage:
    selector = await resolved(database, actor, query.selector)
    rows = await _rows(database, replace(query, selector=selector))
    draft, pace = JobsPageDraft(selector), Pace()
    specs: dict[bytes, JobSpec] = {}

    for start in range(0, len(rows), long_texts.ROWS_AT_ONCE):
        some = rows[start : start + long_texts.ROWS_AT_ONCE]
        stored_specs = await _stored_specs(database, {row[1].spec_at for row in some})
        text_of = await long_texts.read(database, (reason for row in some for reason in reasons_of(row[1])))
        for span, job, owner, submitted_us, throttle, resubmits, has_sweep in some:
            await pace.step()
            if (stored := stored_specs[job.spec_at]) not in specs:
                specs[stored] = _decode_spec(stored)
            sweep = await _sweep(database, span) if has_sweep else None
            shown = replace(span, last=span.first + len(sweep.rows) - 1) if sweep else span
            run = run_of(shown, with_reasons(job, text_of), specs[stored], owner, submitted_us, now_us)
            run = replace(run, sweep=sweep, throttle=throttle, resubmits=resubmits)
            if not draft.add(run, specs[stored]) or shown != span:
                return draft.cut_short()
    return draft.cut_short() if len(rows) >= _RUNS_PER_PAGE else draft.page(None)


def run_of(jobs: Span, job: Job, spec: JobSpec, owner: str, submitted_us: int, now_us: int) -> JobRun:
    return JobRun(
        jobs=jobs,
        state=job.state,
        owner=owner,
        spec=0,
        priority=priority.priority(spec.priority, job, now_us),
        submitted_us=submitted_us,
        reason=recorded_reason(job),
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
    )


async def _rows(database: Database, query: JobsQuery) -> list[tuple[Any, ...]]:
    """Up to a page of runs, cut to the selector and to what follows `after`."""
    selector, after = query.selector, query.after or JobId(0, -1)
    filters = Filters()
    filters.among("state", selector.states)
    filters.on_nodes(selector.nodes)
    filters.among("owner", selector.users)
    filters.add(f"removed_by = coalesce(({_COMMAND_OF_REMOVAL}), ?)", query.cause and packed(query.cause))
    index = "removed_jobs" if query.cause else "live_jobs" if query.live_only else None
    sql = f"""
        SELECT submission, first, last, job, owner, submitted_us, throttle, resubmits, columns IS NOT NULL
        FROM jobs {f"INDEXED BY {index}" if index else ""} CROSS JOIN submissions ON id = submission
        WHERE {filters} {"AND live" if query.live_only else ""}
            AND (submission, last) >= (:submission, :first) AND (submission, last) <= (:end_submission, :end)
        ORDER BY submission, last LIMIT {_RUNS_PER_PAGE}"""

    found: list[tuple[Any, ...]] = []
    for start, end in _stretches(await named_spans(selector), after):
        bounds = {"submission": start.submission, "first": start.index, "end_submission": end.submission}
        [(reach,)] = await database.rows(
            "SELECT coalesce(min(last), ?2) FROM jobs WHERE submission = ?1 AND last >= ?2", [end.submission, end.index]
        )
        rows, pace = await database.rows(sql, filters.values | bounds | {"end": reach}), Pace()
        for number, first, last, job, *rest in rows:
            await pace.step()
            low, high = max(JobId(number, first), start), min(JobId(number, last), end)
            if low <= high:
                found.append((Span(number, low.index, high.index), decode_job(job), *rest))
        if len(found) >= _RUNS_PER_PAGE:
            break
    return found


def _stretches(spans: list[Span], after: JobId) -> Iterator[tuple[JobId, JobId]]:
    """The first and last id of each stretch that is left to read."""
    resume = JobId(after.submission, after.index + 1)
    if not spans and resume <= (end := JobId(limits.HIGHEST_SUBMISSION, 0)):
        yield resume, end
    for span in spans:
        if (end := JobId(span.submission, span.last)) >= resume:
            yield max(JobId(span.submission, span.first), resume), end


async def _stored_specs(database: Database, positions: set[Position]) -> dict[Position, bytes]:
    sql = "SELECT position, spec FROM specs WHERE position IN (SELECT value FROM json_each(?))"
    return {unpacked(at): spec for at, spec in await database.rows(sql, [json_list(map(packed, positions))])}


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
