"""The attempts that have ended, each as a job of its own: what HTCondor calls epochs."""

from collections import defaultdict

from msgspec.structs import replace

from jobtrail.client.link import Link
from jobtrail.compat.htcondor.jobs import Run
from jobtrail.compat.htcondor.restrictions import Restriction, selectors_for
from jobtrail.events.ids import Span
from jobtrail.events.queries import HistoryEntry, HistoryQuery
from jobtrail.events.spec import FINAL_STATES, JobState

_STATES_AFTER: dict[str, JobState] = {
    "completed": "completed", "failed": "failed", "requeued": "pending", "stopped": "pending",
}  # fmt: skip


async def of(restriction: Restriction, link: Link) -> list[Run]:
    """Oldest first."""
    live = [run for run in await restriction.queued(link) if run.jobs.state not in FINAL_STATES]
    clusters: dict[int, list[Run]] = defaultdict(list)
    for run in (*live, *await restriction.ended(link)):
        clusters[run.span.submission].append(run)
    jobs = {
        Span(number, index, index): run
        for number, runs in clusters.items()
        for run in runs
        if run.jobs.attempts
        for index in range(run.span.first, run.span.last + 1)
    }
    started: dict[Span, int] = {}
    attempts = []
    for selector in selectors_for(clusters):
        async for page in link.history(HistoryQuery(selector, ("started", *_STATES_AFTER)), follow=False):
            for entry in page.entries:
                if entry.jobs in jobs and entry.type == "started":
                    started[entry.jobs] = entry.time_us
                elif entry.jobs in started:
                    attempts.append(_attempt(jobs[entry.jobs], started.pop(entry.jobs), entry))
    return sorted(attempts, key=lambda run: run.jobs.entered_us)


def _attempt(run: Run, started_us: int, end: HistoryEntry) -> Run:
    assert end.jobs
    run, facts = run.part(end.jobs.first, end.jobs.last), end.details
    job = replace(
        run.jobs,
        state=_STATES_AFTER[end.type],
        holds=(),
        stop=None,
        use=None,
        attempts=end.attempt or 0,
        node=end.node,
        exit_code=facts.get("exit_code"),
        signal=facts.get("signal"),
        cpu_us=facts.get("cpu_us", 0),
        peak_memory_kib=facts.get("peak_memory_kib", 0),
        started_us=started_us,
        ended_us=end.time_us,
        entered_us=end.time_us,
        age_us=0,
        waited_us=0,
    )
    return run._replace(jobs=job)
