"""Counting each submission's jobs by state."""

from collections import defaultdict
from itertools import groupby
from operator import itemgetter
from typing import Any

from jobtrail.events import limits
from jobtrail.events.ids import Span
from jobtrail.events.queries import SubmissionSummary, SummaryPage, SummaryQuery
from jobtrail.events.spec import JOB_STATES, JobState
from jobtrail.projections.pacing import Pace
from jobtrail.projections.pages import Budget
from jobtrail.projections.sqlite import long_texts
from jobtrail.projections.sqlite.database import RUNS_IN_SPANS, SPANS, Database, json_list
from jobtrail.projections.sqlite.selection import Filters, named_spans, resolved

SUBMISSIONS_PER_PAGE = 500
FAILURES_SHOWN = 5

_FROM_TALLIES = "SELECT tallies.*, NULL AS node FROM spans CROSS JOIN tallies USING (submission)"
_FROM_JOBS = f"""
    SELECT jobs.submission, state, failure, exit_code, node,
        min(jobs.last, spans.last) - max(jobs.first, spans.first) + 1 AS count
    FROM {RUNS_IN_SPANS}"""


async def page(database: Database, actor: str, query: SummaryQuery) -> SummaryPage:
    selector = await resolved(database, actor, query.selector)
    named = await named_spans(selector)
    numbers = await _submissions(database, named, query)
    whole, on_page = [Span(number, 0, limits.HIGHEST_INDEX) for number in numbers], set(numbers)
    spans = [span for span in named if span.submission in on_page] or whole

    filters = Filters()
    filters.among("state", selector.states)
    filters.among("node", selector.nodes)
    filters.among("owner", selector.users)
    counted = f"WITH {SPANS}, counted AS ({_FROM_TALLIES if spans == whole and not selector.nodes else _FROM_JOBS})"
    chosen = f"FROM counted CROSS JOIN submissions ON id = submission WHERE {filters}"
    values = filters.values | {"spans": json_list(spans)}
    sql = f"""
        {counted} SELECT submission, owner, name, state, sum(count), max(exit_code), sum(count * (failure != ''))
        {chosen} GROUP BY submission, state ORDER BY submission"""
    counts = await database.rows(sql, values)
    failures = await _commonest_failures(database, counted, chosen, values) if any(row[-1] for row in counts) else {}

    rows: list[SubmissionSummary] = []
    budget, pace = Budget(), Pace()
    for (number, owner, name), groups in groupby(counts, itemgetter(0, 1, 2)):
        await pace.step()
        states: dict[JobState, int] = dict.fromkeys(JOB_STATES, 0)
        held_by_system, highest = 0, -1
        for *_, state, count, exit_code, with_failure in groups:
            states[state] = count
            highest = max(highest, exit_code)
            if state == "held":
                held_by_system = with_failure
        stored = failures.get(number, {})
        text_of = await long_texts.read(database, stored)
        commonest = {text_of(failure): count for failure, count in stored.items()}
        row = SubmissionSummary(
            number, owner, name, states, commonest, held_by_system, None if highest < 0 else highest
        )
        if not budget.take(row):
            return SummaryPage(selector, rows, rows[-1].submission)
        rows.append(row)
    return SummaryPage(selector, rows, numbers[-1] if len(numbers) == SUBMISSIONS_PER_PAGE else None)


async def _commonest_failures(
    database: Database, counted: str, chosen: str, values: dict[str, Any]
) -> dict[int, dict[str, int]]:
    """For each submission, as they are stored. SQLite ranks them, as each job may have failed in its own words."""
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
    if named:
        filters.add("submission IN (SELECT value FROM json_each(?))", json_list({span.submission for span in named}))
    source = "tallies INDEXED BY live_tallies WHERE live AND" if query.live_only else "tallies WHERE"
    sql = f"SELECT DISTINCT submission FROM {source} {filters} ORDER BY submission LIMIT {SUBMISSIONS_PER_PAGE}"
    return [number for (number,) in await database.rows(sql, filters.values)]
