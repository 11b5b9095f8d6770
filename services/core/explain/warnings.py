"""What the scheduler has to say about jobs before they are submitted or edited."""

from itertools import islice

from jobtrail.ads import JobAd
from jobtrail.events.catalog import Edited, Event, Submitted
from jobtrail.events.ids import JobId, Position
from jobtrail.projections import lifecycle
from jobtrail.services.core.explain.explainer import Explainer
from jobtrail.services.core.scheduler.negotiator import Negotiator

_SPECS_JUDGED = 20
_MOST_WARNINGS = 3


def warnings(negotiator: Negotiator, events: list[Event], now_us: int) -> list[str]:
    """Only advice, so it looks at the first few specs alone. Such jobs are accepted, as a node may yet join."""
    specs = list(islice((event for event in events if isinstance(event, Submitted | Edited)), _SPECS_JUDGED))
    if not specs:
        return []
    explainer, found = Explainer(negotiator, now_us), []
    for event in specs:
        first = JobId(event.jobs[0].submission, event.jobs[0].first)
        if (found_job := negotiator.state.queue.job(first)) and found_job[1].node:
            continue
        if isinstance(event, Submitted):
            owner = event.owner
        elif found_job:
            owner = found_job[0].owner
        else:  # it has ended while a dry run was paused
            continue
        ad = JobAd(first, owner, now_us, event.spec, lifecycle.submitted(event.spec, Position(0, 0), now_us))
        if warning := explainer.warning(ad):
            found.append(f"{warning}; `jobtrail why {first}` has more")
        if explainer.is_spent or len(found) == _MOST_WARNINGS:
            break
    return found
