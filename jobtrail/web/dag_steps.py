"""A DAG's steps, from the rows of its jobs: how each stands, and how deep in the DAG it lies."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter

from msgspec import Struct

from jobtrail.events import dags
from jobtrail.events.ids import JobId, Span, merged
from jobtrail.events.queries import JobRun
from jobtrail.events.spec import JobState

_MOST_TELLING_FIRST: tuple[JobState, ...] = ("running", "stopping", "held", "pending", "failed", "removed", "completed")


class Jobs(Struct, frozen=True, gc=False):
    """Consecutive jobs of one step that stand alike."""

    span: Span
    role: dags.Role
    state: JobState
    reason: str

    @property
    def first(self) -> JobId:
        return JobId(self.span.submission, self.span.first)


class Step(Struct, eq=False, gc=False):
    """One step. A DAG may have 100,000, so whatever only a shown step needs is worked out when it is asked for."""

    row: dags.StepRow
    jobs: list[Jobs]
    """Its scripts included."""
    is_final: bool = False
    level: int = 0
    """One more than that of its deepest parent."""

    @property
    def state(self) -> JobState:
        if len(self.jobs) == 1:
            return self.jobs[0].state
        if dags.has_succeeded((each.role, each.state) for each in self.jobs):
            return "completed"
        return min((each.state for each in self.jobs), key=_MOST_TELLING_FIRST.index)

    @property
    def example(self) -> Jobs:
        """The first jobs in the step's state, or else a script."""
        state = self.state
        return min((each for each in self.jobs if each.state == state), key=lambda each: each.role != "job")

    @property
    def spans(self) -> list[Span]:
        return list(merged(each.span for each in self.jobs))

    @property
    def job_states(self) -> Counter[JobState]:
        counts: Counter[JobState] = Counter()
        for each in self.jobs:
            counts[each.state] += each.span.size
        return counts


def add_jobs(steps: dict[str, Step], run: JobRun, terms: dags.StepTerms) -> None:
    """Adds the run's jobs to their steps, which it makes where they are new. Give the runs in order."""
    assert run.sweep
    first = run.jobs.first
    for name, group in groupby(run.sweep.rows, itemgetter(0)):
        rows = list(group)
        jobs = Jobs(Span(run.jobs.submission, first, first + len(rows) - 1), terms.role, run.state, run.reason)
        first += len(rows)
        if step := steps.get(name):
            step.jobs.append(jobs)
            step.is_final |= terms.is_final
        else:
            steps[name] = Step(dags.StepRow.of(rows[0]), [jobs], terms.is_final)


def in_levels(steps: Iterable[Step]) -> list[list[Step]]:
    """The steps, each on the level after its deepest parent's, and the final one last. It sets their `level`."""
    ordinary: list[Step] = []
    final: list[Step] = []
    for step in steps:
        (final if step.is_final else ordinary).append(step)
    unpassed = Counter(barrier for step in ordinary for barrier in step.row.before)
    behind: defaultdict[int, list[Step]] = defaultdict(list)
    closed: Counter[Step] = Counter()
    for step in ordinary:
        for barrier in filter(unpassed.get, step.row.after):
            behind[barrier].append(step)
            closed[step] += 1

    levels, level = [], [step for step in ordinary if not closed[step]]
    while level:
        levels.append(level)
        level = []
        for barrier in (barrier for step in levels[-1] for barrier in step.row.before):
            unpassed[barrier] -= 1
            for child in () if unpassed[barrier] else behind[barrier]:
                closed[child] -= 1
                if not closed[child]:
                    level.append(child)
    levels += [final] if final else []
    for number, level in enumerate(levels):
        for step in level:
            step.level = number
    return levels
