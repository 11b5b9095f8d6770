"""What the scheduler has to say about jobs before they are submitted or edited."""

from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from msgspec.structs import replace

from jobtrail.ads import JobAd
from jobtrail.events import sentences
from jobtrail.events.blockers import Blocker, Ceiling, NoSuitableNode
from jobtrail.events.catalog import Edited, Event, Submitted
from jobtrail.events.errors import Refused
from jobtrail.events.ids import JobId, Position
from jobtrail.projections import lifecycle
from jobtrail.services.core.explain.explainer import Explainer
from jobtrail.services.core.scheduler.negotiator import Negotiator

_SPECS_JUDGED = 20
_OBJECTIONS_KEPT = 3
_MOST_WARNINGS = 3


class JobWarning(NamedTuple):
    """A blocker that a new job would never get past, as the pool is now."""

    job: JobId
    blocker: Blocker
    mapping: dict[str, Any]
    """The blocker as the reply has it."""

    @property
    def note(self) -> str:
        lead = "it cannot start: " if isinstance(self.blocker, Ceiling) else ""
        return f"{lead}{self.mapping['text']}; `jobtrail why {self.job}` has more"


def warnings(negotiator: Negotiator, events: list[Event], now_us: int) -> list[JobWarning]:
    """Advice on the first few specs of a decision. Such jobs are accepted all the same, as a node may yet join."""
    # A large sweep takes several events with one spec.
    firsts = {id(event.spec): event for event in reversed(events) if isinstance(event, (Submitted, Edited))}
    if not firsts:
        return []
    explainer, found = Explainer(negotiator, now_us), []
    for event in islice(reversed(firsts.values()), _SPECS_JUDGED):
        first = JobId(event.jobs[0].submission, event.jobs[0].first)
        submission, job = negotiator.state.queue.job(first) or (None, None)
        if job and job.node:
            continue
        if isinstance(event, Submitted):
            owner = event.owner
        elif submission:
            owner = submission.owner
        else:  # it has ended while a dry run was paused
            continue
        ad = JobAd(first, owner, now_us, event.spec, lifecycle.submitted(event.spec, Position(0, 0), now_us))
        if blocker := explainer.warning(ad):
            found.append(JobWarning(first, *_shortened(blocker)))
        if explainer.is_spent or len(found) == _MOST_WARNINGS:
            break
    return found


def check_fit(found: list[JobWarning]) -> None:
    for _, blocker, _ in found:
        if isinstance(blocker, NoSuitableNode):
            raise Refused("conflict", sentences.blocker(blocker), (blocker.code,))


@lru_cache(maxsize=16)  # every job of a loop gets the same warning
def _shortened(blocker: Blocker) -> tuple[Blocker, dict[str, Any]]:
    """The blocker and its mapping, with only its first objections. A warning goes into the log; `why` has them all."""
    if isinstance(blocker, NoSuitableNode):
        blocker = replace(blocker, objections=blocker.objections[:_OBJECTIONS_KEPT])
    return blocker, sentences.as_mapping(blocker)
