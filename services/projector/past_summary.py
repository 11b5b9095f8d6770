"""The summaries of a past moment, summed from the runs of jobs as they were."""

from collections.abc import AsyncIterator, Awaitable, Callable
from heapq import nsmallest

from msgspec.structs import replace

from jobtrail.events import limits
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import JobId
from jobtrail.events.queries import DagSummary, JobRun, JobsPage, JobsQuery, SummaryPage, SummaryQuery
from jobtrail.projections.memory.jobs import Queue
from jobtrail.projections.pacing import Pace
from jobtrail.projections.summaries import SUBMISSIONS_PER_PAGE, SummaryDraft, SummaryPageDraft, takes_whole
from jobtrail.projections.tallies import tally_key
from jobtrail.projections.texts import Keys
from jobtrail.services.projector.past import PastState

_ReadJobs = Callable[[JobsQuery], Awaitable[JobsPage]]
_ReadNames = Callable[[list[int]], Awaitable[dict[int, str]]]


async def page(read: _ReadJobs, read_names: _ReadNames, then: PastState, query: SummaryQuery) -> SummaryPage:
    """A page of summaries as they were then.

    `read` gives the jobs of then, and `read_names` the names that submissions were made with.
    """
    if query.dag is not None:
        raise Invalid("a summary of the past takes no `dag`")
    live, selector, after = then.core.state.queue.submissions, query.selector, query.after or 0
    asked, numbers = JobsQuery(selector, after=JobId(after, limits.HIGHEST_INDEX)), []
    if query.live_only and not selector.ids:  # which spares a walk over all that had ended
        if not (numbers := nsmallest(SUBMISSIONS_PER_PAGE, (number for number in live if number > after))):
            return SummaryPage(selector, [])
        asked = JobsQuery(replace(selector, ids=tuple(map(str, numbers))))

    drafts: dict[int, SummaryDraft] = {}
    keys = Keys()
    async for run in _runs(read, asked):
        number = run.jobs.submission
        if query.live_only and number not in live:
            continue
        if number not in drafts:
            if len(drafts) == SUBMISSIONS_PER_PAGE:
                break
            drafts[number] = SummaryDraft(number, run.owner)
        _, state, failure, exit_code = tally_key(run, run.reason)
        drafts[number].count(state, run.jobs.size, exit_code, have_failure=bool(failure))
        drafts[number].since_succeeded += run.jobs.size * run.has_since_succeeded
        if failure:
            drafts[number].failures[keys.short(failure)] += run.jobs.size

    names, texts = await read_names(list(drafts)), keys.texts()
    summaries, pace = SummaryPageDraft(selector), Pace()
    is_whole = takes_whole(selector)
    for number, draft in drafts.items():
        await pace.step()
        draft.dag = _dag(then.core.state.queue, number) if is_whole(number) else None
        if not summaries.add(draft.summary(names[number], lambda short: texts.get(short, short))):
            return summaries.cut_short()
    return summaries.page(numbers or list(drafts))


def _dag(queue: Queue, number: int) -> DagSummary | None:
    if not (dag := queue.dag(number)):
        return None
    ended = queue.ended_dags.get(number)
    return DagSummary(dag.path, dag.continues, ended.exit_code if ended else None, queue.continued_by.get(number))


async def _runs(read: _ReadJobs, query: JobsQuery) -> AsyncIterator[JobRun]:
    while True:
        jobs, pace = await read(query), Pace()
        for run in jobs.runs:
            await pace.step()
            yield run
        if not jobs.next:
            return
        query = JobsQuery(jobs.selector, after=jobs.next)
