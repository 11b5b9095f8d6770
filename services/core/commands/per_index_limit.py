"""The limit on a submission's jobs whose requirements read their index, which holds over any number of edits."""

from collections import Counter, defaultdict
from functools import partial

from jobtrail.ads import JobAd
from jobtrail.classad.expression import WORK_PER_CHARACTER, parse
from jobtrail.events import limits
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import JobId, Position, Span
from jobtrail.events.spec import JobSpec
from jobtrail.events.steps import WORK_PER_RUN, Steps
from jobtrail.projections import lifecycle
from jobtrail.projections.memory.jobs import Submission
from jobtrail.services.core.commands.decision import size
from jobtrail.services.core.scheduler.matchmaker import Matchmaker

_MOST_LOOKS = 4  # at one run, as a selection looks again at those that change


def reads_index(matchmaker: Matchmaker, owner: str, job: JobId, spec: JobSpec) -> Steps[bool]:
    """Whether its requirements or a node's read what differs from job to job, so that each is placed on its own."""
    if not matchmaker.evaluates(spec):
        return False
    for source in filter(None, (spec.requirements, spec.rank, *spec.attributes.values())):
        parse(source)  # now, with a pause after each
        yield len(source) * WORK_PER_CHARACTER
    ad = JobAd(job, owner, 0, spec, lifecycle.submitted(spec, Position(0, 0), 0))
    matchmaker.needs(ad)
    return ad.read_index


def check_told_apart(jobs: int) -> None:
    """Refuses a submission with too many jobs that must each be placed on their own."""
    if jobs > limits.JOBS_TOLD_APART:
        raise Invalid(
            "the requirements of these jobs, or of a node, read what differs from job to job, such as ProcId; "
            f"a submission can then have {limits.JOBS_TOLD_APART:,} jobs at most"
        )


class PerIndexLimit:
    """Counts, for one edit, the jobs that will read their index after it."""

    def __init__(self, matchmaker: Matchmaker) -> None:
        self._matchmaker = matchmaker
        self._gaining: dict[int, set[Position]] = defaultdict(set)
        """For each submission, the specs that do not read the index, and will."""
        self._before: dict[int, int] = {}
        """For each such submission, how many of its jobs read the index already."""
        self._runs_seen: Counter[int] = Counter()

    def note(self, submission: Submission, spec_at: Position, new: JobSpec) -> Steps[None]:
        """Takes note that the edit turns the spec at `spec_at` into `new`."""
        reads = partial(reads_index, self._matchmaker, submission.owner, JobId(submission.id, 0))
        old = submission.specs.get(spec_at)
        begins_to_read = old and (yield from reads(new)) and not (yield from reads(old))
        if not begins_to_read:
            return
        self._gaining[submission.id].add(spec_at)
        if submission.id in self._before:
            return
        self._before[submission.id] = 0
        reading = set()
        for at, spec in list(submission.specs.items()):
            if (yield from reads(spec)):
                reading.add(at)
            yield WORK_PER_RUN
        if not reading:
            return
        for first, last, job in submission.live.scan(0, limits.HIGHEST_INDEX):
            if job.spec_at in reading:
                self._before[submission.id] += last - first + 1
            yield WORK_PER_RUN

    def check_early(self, submission: Submission, spec_at: Position) -> None:
        """Counts a run that is chosen, so that a vast edit is refused before its search ends."""
        if spec_at in self._gaining.get(submission.id, ()):
            self._runs_seen[submission.id] += 1
            check_told_apart(self._runs_seen[submission.id] // _MOST_LOOKS)

    def check(self, edited: dict[Position, list[Span]]) -> None:
        """Refuses the edit if these jobs, given by their old specs, would take a submission over the limit."""
        for number, gaining in self._gaining.items():
            if more := sum(size(edited.get(spec_at, ())) for spec_at in gaining):
                check_told_apart(self._before[number] + more)
