"""Whether jobs would come to wait for themselves.

Nothing waits for a new submission yet, so only an edit, or jobs that come back, can close a cycle. The search follows
dependencies from job to blocked job, and to whatever was resubmitted in a job's place.
"""

from collections import defaultdict, deque
from collections.abc import Iterator

from jobtrail.events.errors import Refused
from jobtrail.events.ids import Span, abbreviated
from jobtrail.events.selector import span_of
from jobtrail.events.spec import Dependency
from jobtrail.events.steps import WORK_PER_RUN, Steps
from jobtrail.projections.memory.jobs import Queue, Submission
from jobtrail.ranges import RangeMap

_LINKS_SHOWN = 12


def check(queue: Queue, waiting: list[Span], after: tuple[Dependency, ...]) -> Steps[None]:
    """Raises Refused, naming the cycle, if these jobs of one submission cannot have these dependencies."""
    number = waiting[0].submission
    own = RangeMap([(span.first, span.last, True) for span in waiting])
    extent = Span(number, waiting[0].first, waiting[-1].last)
    search = _Search(queue)
    reached_from: dict[Span, Span | None] = dict.fromkeys(search.awaited(queue.submissions.get(number), extent, after))
    frontier = deque(reached_from)
    while frontier:
        span = frontier.popleft()
        if span.submission == number and own.overlaps(span.first, span.last):
            raise _cycle(span, reached_from)
        for further in search.beyond(span):
            if further and further not in reached_from:
                reached_from[further] = span
                frontier.append(further)
            yield WORK_PER_RUN
        yield WORK_PER_RUN


class _Search:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._namesakes: dict[tuple[str, str], deque[int]] | None = None
        """By owner and name, the live submissions that no singleton has led to yet, oldest first."""
        self._passed: set[int] = set()

    def beyond(self, span: Span) -> Iterator[Span | None]:
        """What must happen before these jobs can end. None marks work that found nothing."""
        successors = self._queue.successors.get(span.submission, RangeMap())
        for first, last, successor in successors.scan(span.first, span.last):
            yield Span(successor, first, last)
        if span.submission in self._queue.continued_by:
            yield Span.whole(self._queue.continued_by[span.submission])
        if not (submission := self._queue.submissions.get(span.submission)):
            return
        if submission.dag:  # any of its steps may come after one that has dependencies
            span = Span.whole(submission.id)
        for first, last, job in submission.live.scan(span.first, span.last):
            yield None
            if job.is_blocked and (spec := submission.specs.get(job.spec_at)):
                yield from self.awaited(submission, Span(submission.id, first, last), spec.after)

    def awaited(self, submission: Submission | None, jobs: Span, after: tuple[Dependency, ...]) -> Iterator[Span]:
        for dependency in after:
            if dependency.kind == "each":
                yield Span(span_of(dependency.jobs).submission, jobs.first, jobs.last)
            elif dependency.kind == "singleton":
                earlier = self._earlier_namesakes(submission) if submission else ()
                yield from (Span.whole(number) for number in earlier)
            elif not dependency.unnamed:
                yield span_of(dependency.jobs)

    def _earlier_namesakes(self, submission: Submission) -> Iterator[int]:
        if self._namesakes is None:
            self._namesakes = defaultdict(deque)
            for each in self._queue.submissions.values():
                self._namesakes[each.owner, each.name].append(each.id)
        line = self._namesakes[submission.owner, submission.name]
        while line and submission.id not in self._passed and line[0] != submission.id:
            self._passed.add(line[0])
            yield line.popleft()


def _cycle(last: Span, reached_from: dict[Span, Span | None]) -> Refused:
    chain: list[Span] = []
    link: Span | None = last
    while link:
        chain.append(link)
        link = reached_from[link]
    names = [_name(span) for span in reversed(chain)]
    waits = abbreviated(names, _LINKS_SHOWN, ", which waits for ")
    return Refused("conflict", f"that would make a cycle: {_name(last)} would wait for {waits}", ("cycle",))


def _name(span: Span) -> str:
    return str(span.submission) if span.is_whole else str(span)
