"""Takes one DAG forward.

Every job of a DAG enters the queue blocked. A step is looked at when one of its jobs changes or its last barrier opens,
and what follows depends on its jobs' states alone: the next of them get their turn, or the step is retried, or it is
settled. A step that succeeds counts towards its barriers, and one that fails dooms all that come after it. So a job's
end costs as much as its step has barriers, and a new controller finds its place by looking at each step once.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from heapq import heappop, heappush

from jobtrail.events import dags, limits
from jobtrail.events.catalog import DagEnded, Event, Released, Removed, Reopened, Unblocked
from jobtrail.events.dags import Role
from jobtrail.events.ids import JobId, Position, Span, system_actor
from jobtrail.events.reasons import DagStuck
from jobtrail.events.steps import WORK_PER_RUN, Steps
from jobtrail.projections.lifecycle import NODES_REMEMBERED, Job
from jobtrail.projections.memory.jobs import Submission
from jobtrail.services.core.commands.decision import in_batches
from jobtrail.services.core.dags.graph import Graph, Step
from jobtrail.services.core.holds import system_hold
from jobtrail.services.core.watcher import EventSteps

DAG_ACTOR = system_actor("dag")

_WORK_PER_STEP, _WORK_PER_NEWS = 3 * WORK_PER_RUN, 5
_STEPS_AT_ONCE = 100
_WORK_AT_ONCE = _STEPS_AT_ONCE * _WORK_PER_STEP
_STATUS_OK, _STATUS_FAILED, _STATUS_ABORTED = 0, 2, 3  # DAGMan's numbers

_Values = tuple[tuple[str, str], ...]


class Progress:
    def __init__(self, submission: Submission) -> None:
        assert submission.dag
        self.submission, self.graph = submission, Graph()
        self._dag = submission.dag
        self._reading = self._read_graph()
        self._changed: list[range] = []
        self._to_look_at: deque[Step] = deque()
        self._queued: set[Step] = set()
        self._news: deque[tuple[Iterator[Step], str | None]] = deque()
        """Steps that have yet to hear that one of their barriers has opened, or why they can never run."""

        self._unpassed: dict[int, int] = {}
        """For each barrier, how many of the steps before it have yet to succeed. A broken one is left out."""
        self._unsettled: dict[Step, int] = {}
        """For each step that is not settled, how many barriers it still waits for."""
        self._doomed: dict[Step, str] = {}
        """Why each can never run."""
        self._failed = self._succeeded = 0
        self._abort: Step | None = None
        self._has_final_succeeded = False

        self._slots: defaultdict[str, set[Step]] = defaultdict(set)
        self._slot_lines: defaultdict[str, list[tuple[int, int, str]]] = defaultdict(list)
        """For each category, the steps that count against its limit, and a heap of those that wait to."""
        self._moving: set[Step] = set()
        self._stalled: dict[Step, int] = {}
        """Steps whose turn has come: those that can go on, and with a job's index those that the system holds."""
        self._may_have_held = True
        """Whether its waiting jobs may have the hold of a stuck DAG."""

        self._turns: defaultdict[_Values, list[Span]] = defaultdict(list)
        self._removals: defaultdict[str, list[Span]] = defaultdict(list)
        self._retries: list[Reopened] = []
        self._placeholders: dict[Position, frozenset[str]] = {}

    def note_change(self, first: int, last: int) -> None:
        self._changed.append(range(first, last + 1))

    def read_graph(self) -> Steps[None]:
        """Whoever needs the graph goes on with the one reading of it."""
        for work in self._reading:  # noqa: UP028 (`yield from` would close it with a caller that gives up)
            yield work

    def step_of(self, index: int) -> Step | None:
        """A job's step. None for a job that had succeeded before its DAG was reopened."""
        rows = self.submission.rows or {}
        return self.graph.steps[rows[index][0]] if index in rows else None

    def advance(self) -> EventSteps:
        """Looks at the steps that may have changed, until none is left."""
        yield from self.read_graph()
        while True:
            if self._changed:
                for index in self._changed.pop():
                    if step := self.step_of(index):
                        self._look_later(step)
                    yield 3
            elif self._news or self._to_look_at or self._fill_slots() or self._open_final():
                work = self._look_at_some()
                yield from self._decided()
                yield work
            else:
                break
        yield from self._at_rest()

    def _read_graph(self) -> Steps[None]:
        graph, rows = self.graph, self.submission.rows or {}
        runs = list(self._dag.terms.runs)
        yield from graph.add_all((at, rows[at], terms) for first, last, terms in runs for at in range(first, last + 1))
        self._unpassed = {barrier: len(steps) for barrier, steps in graph.before.items()}
        for step in graph.steps.values():
            self._unsettled[step] = 1 if step is graph.final else graph.barriers_ahead(step)
            self._look_later(step)
            if step.terms.category_most and any(not job.is_blocked for *_, job in self._live(step.indices["job"])):
                self._slots[step.terms.category].add(step)
            yield WORK_PER_RUN // 2 + len(step.row.after)

    def _look_at_some(self) -> int:
        """Gives its work. It looks at no step twice, as what it decides is not yet in the state."""
        work, seen = 0, set()
        while work < _WORK_AT_ONCE:
            if self._news:
                self._pass_on_news()
                work += _WORK_PER_NEWS
            elif self._to_look_at and self._to_look_at[0] not in seen:
                seen.add(step := self._to_look_at.popleft())
                self._queued.remove(step)
                self._look_at(step)
                work += _WORK_PER_STEP
            else:
                break
        return work

    def _pass_on_news(self) -> None:
        steps, why_never = self._news[0]
        if (step := next(steps, None)) is None:
            self._news.popleft()
        elif step not in self._unsettled:
            return
        elif why_never:
            self._doomed.setdefault(step, why_never)
            self._look_later(step)
        else:
            self._unsettled[step] -= 1
            if not self._unsettled[step]:
                self._look_later(step)

    def _look_later(self, step: Step) -> None:
        if step in self._unsettled and step not in self._queued:
            self._queued.add(step)
            self._to_look_at.append(step)

    def _look_at(self, step: Step) -> None:
        if step not in self._unsettled:
            return
        self._moving.discard(step)
        self._stalled.pop(step, None)
        if reason := self._doomed.pop(step, None):
            self._settle(step, reason)
            return
        failure = None
        for role, indices in step.stages:
            if self.submission.live.overlaps(indices[0], indices[-1]):
                self._give_turn(step, role, indices)
                return
            if role == "job":
                self._free_slot(step)
            failure = self._failure(indices)
            if failure and (role == "pre" or failure.state == "removed"):
                break
        self._conclude(step, failure)

    def _give_turn(self, step: Step, role: Role, indices: range) -> None:
        """Unblocks the step's next jobs if they may go, and notes whether it can go on."""
        first, _, job = next(self._live(indices))
        spec = self.submission.specs[job.spec_at]
        has_dependencies = spec.after or any(hold.why == "dependency_failed" for hold in job.holds)
        if job.is_blocked and not has_dependencies:  # else it is for those to let it go
            if self._unsettled[step]:
                return
            category = step.terms.category
            if role == "job" and step.terms.category_most and step not in self._slots[category]:
                heappush(self._slot_lines[category], (-spec.priority, first, step.name))
                return
            for first, last, job in self._live(indices):
                if job.is_blocked:
                    self._turns[self._values(step, job)].append(Span(self.submission.id, first, last))
        if all(_is_stalled(job) for *_, job in self._live(indices)):
            self._stalled[step] = first
        else:
            self._moving.add(step)

    def _fill_slots(self) -> bool:
        """Gives some of the categories' free slots to the steps that go first. Returns whether there were any."""
        for category, line in list(self._slot_lines.items()):
            slots = self._slots[category]
            while line and len(slots) < ((step := self.graph.steps[line[0][-1]]).terms.category_most or 0):
                heappop(line)
                if self._unsettled.get(step) == 0 and self._waits_for_slot(step):
                    slots.add(step)
                    self._look_later(step)
                if len(self._to_look_at) == _STEPS_AT_ONCE:
                    return True
            if not line:
                del self._slot_lines[category]
        return bool(self._to_look_at)

    def _waits_for_slot(self, step: Step) -> bool:
        """An entry of a line may be out of date."""
        role, indices = next(((role, each) for role, each in step.stages if any(self._live(each))), (None, range(0)))
        return role == "job" and any(job.is_blocked for *_, job in self._live(indices))

    def _free_slot(self, step: Step) -> None:
        if step.terms.category_most:
            self._slots[step.terms.category].discard(step)

    def _open_final(self) -> bool:
        """Returns whether the final step's turn has just come."""
        final = self.graph.final
        if not (final and self._unsettled.get(final)) or len(self._unsettled) > 1 or self.submission.running:
            return False
        self._unsettled[final] = 0
        self._look_later(final)
        return True

    def _conclude(self, step: Step, failure: Job | None) -> None:
        """Decides what becomes of a step whose deciding job has ended."""
        terms, exit_code = step.terms, _exit_code(failure)
        if failure and failure.state == "removed":
            self._settle(step, f"the step {step.name} was removed")
            return
        if exit_code == terms.abort_on and not (self._abort or terms.is_final):
            self._abort = step
            others = (other for other in self.graph.steps.values() if other is not self.graph.final)
            self._news.append((others, f"the step {step.name} exited with {exit_code}, which aborts the DAG"))
        elif failure and exit_code != terms.unless_exit and self._dag.retries.get(step.name, 0) < terms.retries:
            self._retry(step, exit_code)
            return
        self._failed += bool(failure)
        self._settle(step, f"the step {step.name} failed" if failure else None)

    def _retry(self, step: Step, exit_code: int) -> None:
        submission, retry = self.submission, self._dag.retries.get(step.name, 0) + 1
        reason = f"the step {step.name} ended with {exit_code}; retry {retry} of {step.terms.retries}"
        alike: defaultdict[tuple[Position, int], list[Span]] = defaultdict(list)
        failed_on: dict[str, None] = {}
        for _, indices in step.stages:
            for first, last, job in self._dag.ended.within(indices[0], indices[-1]):
                alike[job.spec_at, job.attempts].append(Span(submission.id, first, last))
                if job.node and job.state == "failed":
                    failed_on |= dict.fromkeys((*job.failed_on, job.node))
        self._retries += (
            Reopened(
                jobs,
                submission.owner,
                submission.specs[spec_at],
                attempts=attempts,
                step_retry=retry,
                failed_on=tuple(failed_on)[-NODES_REMEMBERED:],
                actor=DAG_ACTOR,
                reason=reason,
                cause=submission.cause,
            )
            for (spec_at, attempts), spans in alike.items()
            for jobs in in_batches(spans)
        )

    def _settle(self, step: Step, why_not: str | None) -> None:
        """Notes that a step is over.

        `why_not` is None if it has succeeded, and else why neither the rest of it nor what follows it will run.
        """
        del self._unsettled[step]
        self._free_slot(step)
        if why_not is None:
            self._succeeded += 1
            self._has_final_succeeded |= step is self.graph.final
            for barrier in filter(self._unpassed.__contains__, step.row.before):
                self._unpassed[barrier] -= 1
                if not self._unpassed[barrier]:
                    self._news.append((iter(self.graph.after.get(barrier, ())), None))
            return
        for _, indices in step.stages:
            runs = (run for run in self._live(indices) if run[-1].stop != "removal")
            self._removals[why_not] += (Span(self.submission.id, first, last) for first, last, _ in runs)
        for barrier in step.row.before:
            if self._unpassed.pop(barrier, None):
                self._news.append((iter(self.graph.after.get(barrier, ())), why_not))

    def _decided(self) -> list[Event]:
        """The events for the steps that were just looked at."""
        cause, events = self.submission.cause, list[Event](self._retries)
        for reason, spans in self._removals.items():
            events += (Removed(jobs, actor=DAG_ACTOR, reason=reason, cause=cause) for jobs in in_batches(spans))
        for values, spans in self._turns.items():
            events += (
                Unblocked(jobs, values=dict(values), actor=DAG_ACTOR, reason="its turn has come", cause=cause)
                for jobs in in_batches(spans)
            )
        self._retries, self._removals, self._turns = [], defaultdict(list), defaultdict(list)
        return events

    def _at_rest(self) -> Iterator[Event]:
        """Ends the DAG, or holds all of it if only a person can get it going, so that a wait for it ends."""
        submission = self.submission
        if not submission.live:
            yield self._end()
        elif self._stalled and not self._moving:
            self._may_have_held = True
            step, index = next(iter(self._stalled.items()))
            why = DagStuck(step.name, str(JobId(submission.id, index)))
            runs = (run for run in submission.live.runs if run[-1].is_blocked and not _system_holder(run[-1]))
            for jobs in in_batches(Span(submission.id, first, last) for first, last, _ in runs):
                yield system_hold(jobs, why, DAG_ACTOR, submission.cause)
        elif self._may_have_held:
            self._may_have_held = False
            runs = (run for run in submission.live.runs if _system_holder(run[-1]) == DAG_ACTOR)
            for jobs in in_batches(Span(submission.id, first, last) for first, last, _ in runs):
                yield Released(jobs, ("system",), actor=DAG_ACTOR, reason="its DAG can go on", cause=submission.cause)

    def _end(self) -> DagEnded:
        not_run = len(self.graph.steps) - self._succeeded - self._failed
        counts = Counter({"succeeded": self._succeeded, "failed": self._failed, "did not run to their end": not_run})
        reason = "of its steps, " + ", ".join(f"{count:,} {fate}" for fate, count in (+counts).items())
        if self.graph.final:
            exit_code = 0 if self._has_final_succeeded else 1
        elif self._abort:
            exit_code, reason = self._abort.terms.abort_with, f"{self._abort.name} aborted it; {reason}"
        else:
            exit_code = 1 if self._failed or not_run else 0
        jobs = Span(self.submission.id, 0, min(self.submission.size - 1, limits.HIGHEST_INDEX))
        return DagEnded((jobs,), exit_code, actor=DAG_ACTOR, reason=reason, cause=self.submission.cause)

    def _values(self, step: Step, job: Job) -> _Values:
        """The values of the late placeholders that the job has."""
        if (wanted := self._placeholders.get(job.spec_at)) is None:
            wanted = self._placeholders[job.spec_at] = self.submission.specs[job.spec_at].late_placeholders
        if not wanted:
            return ()
        jobs = step.indices["job"]
        values = {
            dags.RETRY: self._dag.retries.get(step.name, 0),
            dags.RETURN: _exit_code(self._failure(jobs)),
            dags.JOB_ID: JobId(self.submission.id, jobs[0]),
            dags.STATUS: self._status(),
            dags.FAILED: self._failed,
        }
        return tuple((name, str(value)) for name, value in values.items() if name in wanted)

    def _status(self) -> int:
        if self._abort:
            return _STATUS_ABORTED if self._abort.terms.abort_with else _STATUS_OK
        return _STATUS_OK if self._succeeded + len(self._unsettled) == len(self.graph.steps) else _STATUS_FAILED

    def _live(self, indices: range) -> Iterator[tuple[int, int, Job]]:
        return self.submission.live.scan(indices[0], indices[-1])

    def _failure(self, indices: range) -> Job | None:
        """The first of these jobs that has ended without completing."""
        return next(
            (job for *_, job in self._dag.ended.scan(indices[0], indices[-1]) if job.state != "completed"), None
        )


def _exit_code(failure: Job | None) -> int:
    if not failure:
        return 0
    return -failure.signal if failure.signal else failure.exit_code or 1


def _system_holder(job: Job) -> str | None:
    return hold.actor if (hold := job.hold_of("system")) else None


def _is_stalled(job: Job) -> bool:
    return _system_holder(job) not in (None, DAG_ACTOR)
