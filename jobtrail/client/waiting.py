"""The wait for jobs to settle: to be final, or held by the system."""

import asyncio
from collections.abc import Callable
from math import inf

from msgspec.structs import replace

from jobtrail.client.link import Link
from jobtrail.client.rows import Tally
from jobtrail.client.watching import Watch
from jobtrail.events.queries import SubmissionSummary, SummaryPage, SummaryQuery
from jobtrail.events.selector import Selector

_LAST_LOOK_S = 1.0  # how long past its timeout a wait gives a query that is under way


async def wait(
    link: Link, selector: Selector, timeout_s: float | None, progress: Callable[[Tally], object] | None
) -> Tally:
    """Gives the settled jobs' tally, once it has fetched the outputs that no courier has. Raises TimeoutError."""
    clock = asyncio.get_running_loop().time
    deadline_s = inf if timeout_s is None else clock() + timeout_s
    watch = Watch(link, progress=progress is not None)
    async with asyncio.timeout(None if timeout_s is None else timeout_s + _LAST_LOOK_S), watch.opened():
        while True:
            pages = [page async for page in link.pages(SummaryQuery(selector), SummaryPage)]
            selector = pages[0].selector  # in which `last` and `where` have become ids
            summaries = [row for page in pages for row in page.rows]
            tally = Tally.of(summaries)
            if progress:
                progress(tally)
            if tally.settled >= tally.jobs and not any(map(_awaits_verdict, summaries)):
                break
            if (left_s := deadline_s - clock()) <= 0:
                raise TimeoutError(f"{tally.jobs - tally.settled:,} of {tally.jobs:,} jobs have not ended")
            await watch.news(selector, left_s)
    if not any(summary.may_need_fetch for summary in summaries):
        return tally
    from jobtrail.client.fetching import fetch_the_rest  # late, as start-up time counts

    return replace(tally, unfetched=await fetch_the_rest(link, selector))


def _awaits_verdict(summary: SubmissionSummary) -> bool:
    """Whether it is a DAG whose jobs have all ended a moment ago, so that a step may yet be retried."""
    return bool(summary.dag and summary.dag.exit_code is None and not summary.held_by_system)
