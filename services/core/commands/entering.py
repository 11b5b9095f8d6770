"""The events by which jobs enter the queue, each small enough for one message."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from jobtrail.events import limits
from jobtrail.events.catalog import Event, Held, Submitted
from jobtrail.events.commit import PART_BYTES
from jobtrail.events.ids import Span
from jobtrail.events.queries import JobRun
from jobtrail.events.spec import JobSpec, Sweep
from jobtrail.projections.memory.jobs import Queue
from jobtrail.services.core.commands.decision import SPANS_PER_EVENT, in_batches


def entering(model: Submitted, spans: list[Span], hold: bool) -> list[Event]:
    """The events that put these jobs in the queue.

    `model` has all but the jobs. Its sweep has a row for each of them.
    """
    events: list[Event]
    batches = in_batches(spans)
    if model.sweep:
        events = [replace(model, jobs=jobs, sweep=sweep) for jobs, sweep in _sweep_parts(spans, model.sweep)]
    else:
        events = [replace(model, jobs=jobs) for jobs in batches]
    return events + [Held(jobs, "user") for jobs in batches] if hold else events


class TaskIds:
    """Gives each new array ids of its own for its jobs, as Slurm's commands and scripts expect."""

    def __init__(self, queue: Queue) -> None:
        self._next = queue.next_task_id

    def take(self, first: int, last: int) -> int | None:
        """The offset for an array of these indices. None if they are too far apart."""
        if (count := last - first + 1) > limits.MOST_TASK_IDS:
            return None
        start = self._next if self._next + count <= limits.TASK_IDS.stop else limits.TASK_IDS.start
        self._next = start + count
        return start - first


def with_offset(spec: JobSpec, offset: int | None) -> JobSpec:
    return spec if spec.task_id_offset == offset else replace(spec, task_id_offset=offset)


def sweep_of(runs: list[JobRun]) -> Sweep | None:
    """The rows of these runs of one submission, which are in order."""
    first = runs[0].sweep
    return first and Sweep(first.columns, [row for run in runs if run.sweep for row in run.sweep.rows])


def _sweep_parts(spans: list[Span], sweep: Sweep) -> Iterator[tuple[tuple[Span, ...], Sweep]]:
    rows = iter(sweep.rows)
    jobs: list[Span] = []
    part: list[tuple[str, ...]] = []
    room = PART_BYTES
    for span in spans:
        first = span.first
        for index, row in zip(range(first, span.last + 1), rows, strict=False):
            part.append(row)
            room -= len(msgspec.json.encode(row))
            if room <= 0 or len(jobs) == SPANS_PER_EVENT:
                yield (*jobs, Span(span.submission, first, index)), Sweep(sweep.columns, part)
                jobs, part, room, first = [], [], PART_BYTES, index + 1
        if first <= span.last:
            jobs.append(Span(span.submission, first, span.last))
    if jobs:
        yield tuple(jobs), Sweep(sweep.columns, part)
