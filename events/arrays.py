"""Which jobs a submit command makes."""

import re
from collections.abc import Iterator, Sequence

from jobtrail.events import limits
from jobtrail.events.commands import Part, Submit
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import Span, merged
from jobtrail.events.spec import JobSpec, Sweep
from jobtrail.events.steps import WORK_PER_RUN, Steps, finished

_ITEM = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18})(?::([0-9]{1,18}))?)?")
_VALUES_AT_ONCE = 5000


def jobs_of(command: Submit, submission: int) -> tuple[list[Span], int | None]:
    """The command's jobs under the given number, and how many of them may run at once. Raises Invalid."""
    return finished(jobs_in_steps(command, submission))


def jobs_in_steps(command: Submit, submission: int) -> Steps[tuple[list[Span], int | None]]:
    ways = command.count, command.array, command.sweep
    if ways == (None, None, None) and command.throttle is None and not command.parts:
        return [Span(submission, 0, 0)], None
    if sum(way is not None for way in ways) > 1:
        raise Invalid("a count, an array and a sweep each say how many jobs to make; give only one")
    counts = (1 if command.count is None else command.count, *(part.count for part in command.parts))
    if command.parts and (command.array is not None or min(counts) < 1):
        raise Invalid("parts go only with a count or a sweep, and each has at least one job")
    if any((part.array is None) != (command.sweep is None) for part in command.parts):
        raise Invalid("each part of a sweep names its rows by an array, and no other part has one")
    if len(command.parts) > limits.PARTS:
        raise Invalid(f"a submission has at most {limits.PARTS:,} differing kinds of job; split it")
    throttle = command.throttle
    if command.array is not None:
        indices, percent, at_once = command.array.partition("%")
        spans = yield from _array(indices, submission)
        if percent:
            if throttle is not None or not re.fullmatch("[0-9]{1,18}", at_once):
                raise Invalid("give one throttle, as a number: 1-40%2 runs two jobs at once")
            throttle = int(at_once)
    else:
        spans = [Span(submission, 0, (len(command.sweep.rows) if command.sweep else sum(counts)) - 1)]
    if not 1 <= (total := sum(span.size for span in spans)) <= limits.JOBS_PER_SUBMISSION:
        raise Invalid(f"a submission has between 1 and {limits.JOBS_PER_SUBMISSION:,} jobs, not {total:,}")
    check_throttle(throttle)
    if command.sweep:
        yield from _check_sweep(command.sweep)
        widest = yield from _widest(command.sweep)
        for spec in (command.spec, *(part.spec for part in command.parts)):
            spec.check_filling(command.sweep.columns, [widest])
            yield WORK_PER_RUN + len(widest)
    return spans, throttle


def check_throttle(throttle: int | None) -> None:
    if throttle is not None and not 1 <= throttle <= limits.JOBS_PER_SUBMISSION:
        raise Invalid(f"a throttle must be between 1 and {limits.JOBS_PER_SUBMISSION:,}, not {throttle}")


def parts_of(command: Submit, spans: list[Span]) -> Steps[list[tuple[Part, list[Span]]]]:
    """Each spec of the command, its own first, with those of the command's jobs that have it. Raises Invalid."""
    own, number = Part(command.spec, command.count or 1, command.hold), spans[0].submission
    if not command.parts:
        return [(own, spans)]
    parts: list[tuple[Part, list[Span]]] = []
    if not command.sweep:
        first = 0
        for part in (own, *command.parts):
            parts.append((part, [Span(number, first, first + part.count - 1)]))
            first += part.count
        return parts

    taken: list[Span] = []
    for part in command.parts:
        parts.append((part, jobs := (yield from _array(part.array or "", number))))
        taken += jobs
        if len(taken) > limits.RANGES_PER_SUBMISSION:
            raise Invalid(f"a sweep's rows fall into over {limits.RANGES_PER_SUBMISSION:,} stretches; sort them")
    rest, first = [], 0
    for span in (*sorted(taken), Span(number, len(command.sweep.rows), 0)):
        if span.first < first:
            raise Invalid("two parts of a sweep have the same row, or one has a row that the sweep lacks")
        if span.first > first:
            rest.append(Span(number, first, span.first - 1))
        first = span.last + 1
        yield 3
    return [(own, rest), *parts] if rest else parts


def check_filling(spec: JobSpec, sweep: Sweep) -> Steps[None]:
    """`JobSpec.check_filling`, with pauses."""
    spec.check_filling(sweep.columns, [(yield from _widest(sweep))])


def _widest(sweep: Sweep) -> Steps[tuple[str, ...]]:
    """The longest value of each column."""
    widest = ("",) * len(sweep.columns)
    for _, rows in _batches(sweep):
        widest = tuple(max(map(str.encode, values), key=len).decode() for values in zip(widest, *rows, strict=True))
        yield len(rows) * len(widest)
    return widest


def _batches(sweep: Sweep) -> Iterator[tuple[int, Sequence[tuple[str, ...]]]]:
    """The rows, so many at a time as may be gone through with no pause. Each batch follows its first row's number."""
    size = max(1, _VALUES_AT_ONCE // len(sweep.columns))
    return ((start + 1, sweep.rows[start : start + size]) for start in range(0, len(sweep.rows), size))


def _array(text: str, submission: int) -> Steps[list[Span]]:
    spans: list[Span] = []
    for item in text.split(",", limits.RANGES_PER_SUBMISSION):
        if len(spans) == limits.RANGES_PER_SUBMISSION:
            raise _too_scattered()
        if not (match := _ITEM.fullmatch(item.strip())):
            raise Invalid(f"{item[:80]!r} is not an array range; write 1-40, 0,6,16-32, 0-15:4 or 1-40%2")
        first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        if last < first or step < 1:
            raise Invalid(f"the array range {item} ends before it starts, or has a step of 0")
        if last > limits.HIGHEST_INDEX:
            raise Invalid(f"the array index {last:,} is past the limit of {limits.HIGHEST_INDEX:,}")
        indices = range(first, last + 1, step)
        if step == 1:
            spans.append(Span(submission, first, last))
        elif len(spans) + len(indices) > limits.RANGES_PER_SUBMISSION:
            raise _too_scattered()
        else:
            spans += (Span(submission, index, index) for index in indices)
        yield WORK_PER_RUN
    return merged(spans)


def _too_scattered() -> Invalid:
    return Invalid(
        f"an array has at most {limits.RANGES_PER_SUBMISSION:,} separate ranges, and a step makes one for each "
        "job; use consecutive indices and scale them in the job"
    )


def _check_sweep(sweep: Sweep) -> Steps[None]:
    names = sweep.columns
    if not names or len(set(names)) < len(names) or sum(map(len, names)) > limits.SWEEP_ROW_BYTES:
        raise Invalid("a sweep needs at least one column, and short, distinct column names")
    for first, rows in _batches(sweep):
        for number, row in enumerate(rows, first):
            if len(row) != len(names):
                raise Invalid(f"row {number} of the sweep has {len(row)} values for {len(names)} columns")
            text = "".join(row)
            if "\0" in text or len(text.encode()) > limits.SWEEP_ROW_BYTES:
                raise Invalid(f"row {number} of the sweep has a NUL, or more than {limits.SWEEP_ROW_BYTES:,} bytes")
        yield len(rows) * len(names)
