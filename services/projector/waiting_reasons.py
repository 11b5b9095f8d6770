"""What pending jobs wait for, which only the controller knows."""

from itertools import repeat

from msgspec.structs import astuple, replace
from nats.aio.client import Client

from jobtrail.events import sentences
from jobtrail.events.blockers import Unknown
from jobtrail.events.errors import Refused
from jobtrail.events.ids import JobId, Span
from jobtrail.events.internal_queries import Blockers, BlockersQuery
from jobtrail.events.queries import JobRun, JobsPage
from jobtrail.projections.pacing import Pace
from jobtrail.projections.pages import JobsPageDraft
from jobtrail.services.runtime import internal_queries

CONTROLLER_PATIENCE_S = 0.8  # under the time after which a client asks again

_RUNS_AT_ONCE = 100
_UNKNOWN = sentences.as_mapping(Unknown("no_controller"))


async def added_to(page: JobsPage, client: Client, actor: str) -> JobsPage:
    """The page with the reasons in it. It ends earlier if they need the room."""
    # The controller may be ahead of us, and a run's last job is the last to start.
    pending = [JobId(run.jobs.submission, run.jobs.last) for run in page.runs if run.state == "pending"]
    if not pending:
        return page
    found = await blockers(client, actor, BlockersQuery(pending, main_only=True))
    answers = zip(found.lines, found.blockers or repeat([]), found.estimates_s or repeat(None), strict=False)
    draft, pace = JobsPageDraft(page.selector), Pace()
    for start in range(0, len(page.runs), _RUNS_AT_ONCE):
        await pace.step()
        parts: list[JobRun] = []
        for run in page.runs[start : start + _RUNS_AT_ONCE]:
            if run.state != "pending":
                parts.append(run)
                continue
            if (answer := next(answers, None)) is None:
                draft.add_all(parts, page.specs)
                return draft.cut_short()
            lines, main, estimate_s = answer
            reason = "; ".join(filter(None, [*lines, run.reason]))
            run = replace(run, reason=reason, blocker=main[0]["code"] if main else None, estimate_s=estimate_s)
            parts += _with_expected_start(run, *found.plan) if found.plan else [run]
        if not draft.add_all(parts, page.specs):
            return draft.cut_short()
    return draft.page(page.next)


async def blockers(client: Client, actor: str, query: BlockersQuery) -> Blockers:
    """What the jobs wait for. It covers only the first of them, if all are too much for one message."""
    while True:
        try:
            return await internal_queries.ask_controller(client, actor, query, Blockers, CONTROLLER_PATIENCE_S)
        except Refused as refusal:
            if refusal.code != "invalid" or len(query.jobs) == 1:
                return Blockers([[_UNKNOWN["text"]]] * len(query.jobs), blockers=[[_UNKNOWN]] * len(query.jobs))
            query = replace(query, jobs=query.jobs[: max(1, len(query.jobs) // 8)])


def _with_expected_start(run: JobRun, job: JobId, start_us: int) -> list[JobRun]:
    number, first, last = astuple(run.jobs)
    if job.submission != number or not first <= job.index <= last:
        return [run]
    spans = Span(number, first, job.index - 1), Span.of(job), Span(number, job.index + 1, last)
    before, planned, after = (run.part(span) for span in spans)
    return [part for part in (before, replace(planned, expected_us=start_us), after) if part.jobs.size]
