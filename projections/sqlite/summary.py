"""The summaries of the present, summed in SQL. A whole submission is read from its tallies, whatever its size."""

from collections import defaultdict
from itertools import groupby
from operator import itemgetter
from typing import Any

from jobtrail.events.ids import Span
from jobtrail.events.queries import DagSummary, SummaryPage, SummaryQuery
from jobtrail.projections.pacing import Pace
from jobtrail.projections.sqlite import long_texts
from jobtrail.projections.sqlite.database import RUNS_IN_SPANS, SPANS, Database, json_list
from jobtrail.projections.sqlite.selection import Filters, named_spans, resolved
from jobtrail.projections.summaries import (
    FAILURES_SHOWN,
    SUBMISSIONS_PER_PAGE,
    SummaryDraft,
    SummaryPageDraft,
    takes_whole,
)

_FROM_TALLIES = "SELECT tallies.*, NULL AS node FROM spans CROSS JOIN tallies USING (submission)"
_FROM_JOBS = f"""
    SELECT jobs.submission, state, failure, exit_code, node, other_nodes,
        min(jobs.last, spans.last) - max(jobs.first, spans.first) + 1 AS count
    FROM {RUNS_IN_SPANS}"""


async def page(database: Database, actor: str, query: SummaryQuery) -> SummaryPage:
    selector = await resolved(database, actor, query.selector)
    named = await named_spans(selector)
    numbers = await _submissions(database, named, query)
    whole, on_page = [Span.whole(number) for number in numbers], set(numbers)
    spans = [span for span in named if span.submission in on_page] or whole

    filters = Filters.of_jobs(selector)
    counted = f"WITH {SPANS}, counted AS ({_FROM_TALLIES if spans == whole and not selector.nodes else _FROM_JOBS})"
    chosen = f"FROM counted CROSS JOIN submissions ON id = submission WHERE {filters}"
    values = filters.values | {"spans": json_list(spans)}
    sql = f"""
        {counted} SELECT submission, owner, name, state, sum(count), max(exit_code), failure != '' AS have_failure
        {chosen} GROUP BY submission, state, have_failure ORDER BY submission"""
    counts = await database.rows(sql, values)
    failures = await _commonest_failures(database, counted, chosen, values) if any(row[-1] for row in counts) else {}

    dags = await _dags(database, list(filter(takes_whole(selector), numbers)))

    summaries, pace = SummaryPageDraft(selector), Pace()
    for (number, owner, name), groups in groupby(counts, itemgetter(0, 1, 2)):
        await pace.step()
        draft = SummaryDraft(number, owner)
        for *_, state, jobs, exit_code, have_failure in groups:
            draft.count(state, jobs, exit_code, have_failure=have_failure)
        draft.dag = dags.get(number)
        draft.failures.update(failures.get(number, {}))
        if not summaries.add(draft.summary(name, await long_texts.read(database, draft.failures))):
            return summaries.cut_short()
    return summaries.page(numbers)


async def names(database: Database, numbers: list[int]) -> dict[int, str]:
    """The name that each submission was made with. An edit renames only its jobs."""
    sql = "SELECT id, name FROM submissions WHERE id IN (SELECT value FROM json_each(?))"
    return dict(await database.rows(sql, [json_list(numbers)]))


async def _dags(database: Database, numbers: list[int]) -> dict[int, DagSummary]:
    sql = """
        SELECT submission, path, continues, exit_code, (
            SELECT submission FROM dags AS later WHERE later.path = dags.path AND later.continues = dags.submission
        ) FROM dags WHERE submission IN (SELECT value FROM json_each(?))"""
    return {number: DagSummary(*rest) for number, *rest in await database.rows(sql, [json_list(numbers)])}


async def _commonest_failures(
    database: Database, counted: str, chosen: str, values: dict[str, Any]
) -> dict[int, dict[str, int]]:
    """The failures that each summary will show.

    SQLite picks them, as each job may have failed in its own words.
    """
    sql = f"""
        {counted} SELECT submission, failure, total FROM (
            SELECT submission, failure, sum(count) AS total,
                row_number() OVER (PARTITION BY submission ORDER BY sum(count) DESC, failure) AS place
            {chosen} AND failure != '' GROUP BY submission, failure
        ) WHERE place <= {FAILURES_SHOWN} ORDER BY submission, place"""
    found: dict[int, dict[str, int]] = defaultdict(dict)
    for number, failure, count in await database.rows(sql, values):
        found[number][failure] = count
    return found


async def _submissions(database: Database, named: list[Span], query: SummaryQuery) -> list[int]:
    filters = Filters()
    filters.add("submission > ?", query.after)
    filters.add("submission IN (SELECT submission FROM dags WHERE path = ?)", query.dag)
    if named:
        filters.add("submission IN (SELECT value FROM json_each(?))", json_list({span.submission for span in named}))
    source = "tallies INDEXED BY live_tallies WHERE live AND" if query.live_only else "tallies WHERE"
    sql = f"SELECT DISTINCT submission FROM {source} {filters} ORDER BY submission LIMIT {SUBMISSIONS_PER_PAGE}"
    return [number for (number,) in await database.rows(sql, filters.values)]
