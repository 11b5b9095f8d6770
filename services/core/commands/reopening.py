"""Ended jobs go back into the queue under their own ids: for a requeue, and for a DAG that is resubmitted."""

from collections import Counter, defaultdict
from itertools import groupby
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from jobtrail.events import sentences, spec_changes
from jobtrail.events.catalog import Event, Reopened
from jobtrail.events.dags import Dag, Role, has_succeeded
from jobtrail.events.errors import Refused
from jobtrail.events.ids import JobId, Span, merged
from jobtrail.events.queries import JobRun
from jobtrail.events.spec import FINAL_STATES, UNSUCCESSFUL_STATES, JobSpec, SpecChange
from jobtrail.events.steps import WORK_PER_RUN, Steps
from jobtrail.projections.memory.state import PoolState
from jobtrail.ranges import RangeMap
from jobtrail.services.core.commands.admission import admitted, check_room_in_queue
from jobtrail.services.core.commands.decision import Skip, Tally, size
from jobtrail.services.core.commands.ended_jobs import Lookup, Originals, not_replaced
from jobtrail.services.core.commands.entering import entering, sweep_of
from jobtrail.services.core.commands.per_index_limit import check_told_apart, reads_index
from jobtrail.services.core.dependencies import conditions
from jobtrail.services.core.scheduler.matchmaker import Matchmaker

_NO_CHANGE = SpecChange()


class _Variant(NamedTuple):
    """Jobs that get one spec."""

    submission: int
    old_spec: bytes
    is_changed: bool


class Reopening:
    """The jobs that one command reopens. They are added with pauses, and `events` has none."""

    def __init__(self, state: PoolState, matchmaker: Matchmaker, actor: str, lookup: Lookup, tally: Tally) -> None:
        self._state, self._matchmaker, self._actor = state, matchmaker, actor
        self._lookup, self._tally = lookup, tally
        self._specs: dict[_Variant, JobSpec] = {}
        self._runs: defaultdict[tuple[_Variant, int], list[JobRun]] = defaultdict(list)
        """By their variant and their number of attempts."""
        self._encodings: dict[int, bytes] = {}  # by the identity of a spec, which many runs share
        self._told_apart: set[int] = set()
        self._unsuccessful_in_dags: dict[int, int] = {}
        """How many failed or removed jobs each had at the lookup."""

    @property
    def submissions(self) -> list[int]:
        return list(dict.fromkeys(variant.submission for variant, _ in self._runs))

    def add(self, run: JobRun, old: JobSpec, change: SpecChange = _NO_CHANGE) -> Steps[None]:
        number = run.jobs.submission
        encoded = self._encodings.get(id(old)) or self._encodings.setdefault(id(old), msgspec.json.encode(old))
        variant = _Variant(number, encoded, change is not _NO_CHANGE)
        if variant not in self._specs:
            spec = yield from admitted(self._state, run.owner, spec_changes.changed(old, change), self._tally)
            if conditions.would_leave_its_order(old, spec):
                raise Refused("conflict", sentences.skip("dag_order", {}), ("dag_order",))
            if spec.after != old.after:
                spec = yield from conditions.pinned(self._state.queue, run.owner, spec)
            if (yield from reads_index(self._matchmaker, run.owner, JobId(number, 0), spec)):
                self._told_apart.add(number)
            self._tally.weigh(spec)
            self._specs[variant] = spec
        if after := self._specs[variant].after:
            yield from self._tally.check_no_cycle(self._state.queue, [run.jobs], after)
        self._runs[variant, run.attempts].append(run)
        yield WORK_PER_RUN

    def add_dag(self, selected: Originals, change: SpecChange) -> Steps[None]:
        """Adds each step of one DAG that has ended without success, and its final one. Only `selected` are changed."""
        number = selected[0][0].jobs.submission
        jobs = [(run, spec) for run, spec in self._lookup.dag_jobs if run.jobs.submission == number]
        unsuccessful = yield from _unsuccessful_steps(number, jobs)
        self._unsuccessful_in_dags[number] = size(run.jobs for run, _ in jobs if run.state in UNSUCCESSFUL_STATES)
        is_selected = RangeMap([(run.jobs.first, run.jobs.last, True) for run, _ in selected])

        def treatment(job: tuple[int, tuple[str, ...]]) -> tuple[bool, bool | None]:
            """Whether the job with this index and row is reopened, and whether it is changed."""
            index, row = job
            return row[0] in unsuccessful, is_selected.get(index)

        for run, spec in jobs:
            assert run.sweep
            rows = zip(range(run.jobs.first, run.jobs.last + 1), run.sweep.rows, strict=True)
            for (is_taken, is_changed), alike in groupby(rows, treatment):
                indices = [index for index, _ in alike]
                part = run.part(Span(number, indices[0], indices[-1]))
                if is_taken:
                    yield from self.add(part, spec, change if is_changed else _NO_CHANGE)
                elif is_changed and not unsuccessful:
                    self._tally.skip(part.jobs, Skip("conflict", "no_failed_step"))
                yield len(indices)

    def events(self, hold: bool) -> list[Event]:
        queue, events = self._state.queue, list[Event]()
        by_owner, by_submission = Counter[str](), Counter[int]()
        for number in self.submissions:
            self._lookup.check_current(queue, number)
        dags = {number: self._checked_dag(number, ended) for number, ended in self._unsuccessful_in_dags.items()}
        for (variant, attempts), added in self._runs.items():
            runs = [part for run in added for part in not_replaced(self._state, self._actor, run, self._tally)]
            if not runs:
                continue
            number, first, spans = variant.submission, runs[0], merged(run.jobs for run in runs)
            spec, dag = self._specs[variant], dags.get(number)
            model = Reopened((), first.owner, spec, sweep_of(runs), first.throttle, dag=dag)
            events += entering(replace(model, attempts=attempts, submitted_us=first.submitted_us), spans, hold)
            self._tally.changed.add_all(spans, size(spans))
            by_owner[first.owner] += size(spans)
            by_submission[number] += size(spans)
        for owner, count in by_owner.items():
            check_room_in_queue(self._state, owner, count)
        for number in self._told_apart:
            check_told_apart(by_submission[number])
        return events

    def _checked_dag(self, number: int, unsuccessful_then: int) -> Dag:
        """The DAG to reopen.

        Raises Refused if a later submission has taken its place, or it has lost more jobs since the lookup.
        """
        queue = self._state.queue
        ended = list(queue.ended(Span.whole(number)))
        if size(span for span, _, state in ended if state != "completed") != unsuccessful_then:
            raise Refused("busy", f"more steps of {number} have just failed or been removed; try once more")
        dag, (_, owner, _) = queue.dag(number), ended[0]
        assert dag
        if (latest := queue.latest_dags[owner, dag.path]) != number:
            raise Refused("conflict", f"the DAG of {number} has since been submitted again, as {latest}")
        return dag


def _unsuccessful_steps(number: int, jobs: Originals) -> Steps[set[str]]:
    """The names of the steps that have ended without success. If there are any, the final one is among them."""
    steps: defaultdict[str, list[tuple[Role, str]]] = defaultdict(list)
    final = None
    for run, spec in jobs:
        assert run.sweep
        assert spec.step
        for name, *_ in run.sweep.rows:
            steps[name].append((spec.step.role, run.state))
            final = name if spec.step.is_final else final
        yield 2 * run.jobs.size
    ended, unsuccessful = set(), set()
    for name, states in steps.items():
        if all(state in FINAL_STATES for _, state in states):
            ended.add(name)
            if not has_succeeded(states):
                unsuccessful.add(name)
        yield 5 * len(states)
    if not unsuccessful or final is None:
        return unsuccessful
    if final not in ended and len(ended) == len(steps) - 1:
        raise Refused("conflict", f"the final step of {number} is under way; resubmit once that has ended")
    return unsuccessful | ({final} & ended)
