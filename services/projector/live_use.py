"""What running jobs use now, which the controller hears from their nodes."""

from collections.abc import Iterator

from msgspec.structs import replace
from nats.aio.client import Client

from jobtrail.events.errors import Refused
from jobtrail.events.ids import AttemptId, Span
from jobtrail.events.internal_queries import UseQuery, Uses
from jobtrail.events.queries import JobRun, JobsPage
from jobtrail.events.workers import Use
from jobtrail.projections.pacing import Pace
from jobtrail.projections.pages import JobsPageDraft
from jobtrail.services.runtime import internal_queries

_CONTROLLER_PATIENCE_S = 0.4  # a listing is more use without the figures than late


async def added_to(page: JobsPage, client: Client, actor: str, *, with_steps: bool) -> JobsPage:
    """The page with the figures in it, if the controller gives any. It ends earlier if they need the room."""
    if not (running := [run.jobs for run in page.runs if run.phase == "run"]):
        return page
    try:
        query = UseQuery(running, with_steps)
        answer = await internal_queries.ask_controller(client, actor, query, Uses, _CONTROLLER_PATIENCE_S)
    except Refused:
        return page
    uses, draft, pace = dict(answer.attempts), JobsPageDraft(page.selector), Pace()
    for run in page.runs:
        await pace.step()
        for part in _measured(run, uses) if run.phase == "run" and uses else [run]:
            if not draft.add(part, page.specs[run.spec]):
                return draft.cut_short()
    return draft.page(page.next)


def _measured(run: JobRun, uses: dict[AttemptId, Use]) -> Iterator[JobRun]:
    """A run for each job."""
    for index in range(run.jobs.first, run.jobs.last + 1):
        part = run.part(Span(run.jobs.submission, index, index))
        if use := uses.get(AttemptId(run.jobs.submission, index, run.attempts)):
            part = replace(part, use=use, cpu_us=use.cpu_us, peak_memory_kib=use.peak_memory_kib)
        yield part
