"""Adds to failed and removed jobs what has become of those that were resubmitted in their place."""

from collections.abc import Awaitable, Callable, Iterator

from msgspec.structs import replace

from jobtrail.events.ids import JobId, Span
from jobtrail.events.queries import JobRun, JobsPage, JobsQuery, SubmissionSummary, SummaryPage
from jobtrail.events.selector import span_of
from jobtrail.events.spec import UNSUCCESSFUL_STATES
from jobtrail.projections.memory.jobs import Queue
from jobtrail.projections.pacing import Pace
from jobtrail.projections.pages import JobsPageDraft
from jobtrail.projections.sqlite import successors
from jobtrail.projections.sqlite.database import Database
from jobtrail.projections.sqlite.successors import Replacements


async def added_to(page: JobsPage, database: Database, then: Queue | None = None) -> JobsPage:
    """The page, with the jobs that took the place of its unsuccessful ones.

    As things stand now or, given the queue of a past moment, as they stood then.
    """
    extents: dict[int, Span] = {}
    for run in page.runs:
        if run.state in UNSUCCESSFUL_STATES:
            extents[run.jobs.submission] = replace(extents.get(run.jobs.submission, run.jobs), last=run.jobs.last)
    if not (extents and (numbers := await successors.resubmitted(database, set(extents)))):
        return page
    if then:
        found = {number: _as_they_were(then, extents[number]) for number in numbers}
    else:
        found = {number: await successors.replacements(database, extents[number]) for number in numbers}
    draft, pace = JobsPageDraft(page.selector), Pace()
    for run in page.runs:
        replacements = found.get(run.jobs.submission) if run.state in UNSUCCESSFUL_STATES else None
        for part in _split(run, replacements) if replacements else [run]:
            await pace.step()
            if not draft.add(part, page.specs[run.spec]):
                return draft.cut_short()
    return draft.page(page.next)


async def counted_in(
    page: SummaryPage, database: Database, read: Callable[[JobsQuery], Awaitable[JobsPage]]
) -> SummaryPage:
    """The summaries with their `since_succeeded`. `read` gives pages that went through `added_to`."""
    unsuccessful = {row.submission for row in page.rows if any(map(row.states.get, UNSUCCESSFUL_STATES))}
    if not (unsuccessful and (numbers := await successors.resubmitted(database, unsuccessful))):
        return page
    states = tuple(state for state in UNSUCCESSFUL_STATES if state in (page.selector.states or UNSUCCESSFUL_STATES))
    named: dict[int, list[str]] = {}
    for text in page.selector.ids:
        named.setdefault(span_of(text).submission, []).append(text)

    async def counted(row: SubmissionSummary) -> SubmissionSummary:
        selector = replace(page.selector, ids=tuple(named.get(row.submission, [str(row.submission)])), states=states)
        count, after = 0, JobId(0, 0)
        while True:
            jobs = await read(JobsQuery(selector, after=after))
            count += sum(run.jobs.size for run in jobs.runs if run.has_since_succeeded)
            if not jobs.next:
                return replace(row, since_succeeded=count)
            after = jobs.next

    return replace(page, rows=[await counted(row) if row.submission in numbers else row for row in page.rows])


def _as_they_were(queue: Queue, span: Span) -> Replacements:
    found, spans = Replacements(), [span]
    while spans:
        span = spans.pop()
        later = queue.successors.get(span.submission)
        for first, last, number in later.within(span.first, span.last) if later else ():
            spans.append(successor := Span(number, first, last))
            found.put(first, last, (number, False))
            for ended, _, state in queue.ended(successor):
                found.put(ended.first, ended.last, (number, state == "completed"))
    return found


def _split(run: JobRun, replacements: Replacements) -> Iterator[JobRun]:
    number, index = run.jobs.submission, run.jobs.first
    for first, last, (successor, has_completed) in replacements.within(index, run.jobs.last):
        if index < first:
            yield run.part(Span(number, index, first - 1))
        yield replace(run.part(Span(number, first, last)), resubmitted_as=successor, has_since_succeeded=has_completed)
        index = last + 1
    if index <= run.jobs.last:
        yield run.part(Span(number, index, run.jobs.last))
