"""A submission that has asked for notices, and which notices its events lead to.

Whatever its size, it begins once and ends once. Its jobs' wishes are pooled: each is met by news of the whole.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple, Self

from msgspec import Struct, field
from msgspec.structs import replace

from jobtrail import hosts
from jobtrail.events.catalog import (
    AttemptEvent,
    Completed,
    DagEnded,
    Edited,
    Failed,
    Held,
    JobsEvent,
    Matched,
    Released,
    Removed,
    Reopened,
    Requeued,
    Started,
    Submitted,
)
from jobtrail.events.dags import StepRow
from jobtrail.events.ids import Span
from jobtrail.events.reasons import DagStuck, NotStarted
from jobtrail.events.spec import HoldKind, JobSpec, Occasion
from jobtrail.events.wording import done_by, format_time, with_detail
from jobtrail.projections.lifecycle import spans_of
from jobtrail.ranges import RangeMap
from jobtrail.services.notifier.notices import Kind, Notice, clipped

SENTENCES_SHOWN = 5

_SENTENCES_KEPT = 20  # of each ending; more than are shown, as a job that is reopened takes its own away
_NAME_CHARS = 60

Ending = Literal["failed", "removed", "completed"]
_ENDINGS: tuple[Ending, ...] = ("failed", "removed", "completed")
_ENDING_OF: dict[type, Ending] = {Failed: "failed", Removed: "removed", Completed: "completed"}


class Wish(Struct, frozen=True, array_like=True):
    """What a job has asked to have told, and to whom."""

    occasions: tuple[Occasion, ...]
    mailboxes: tuple[str, ...]

    @classmethod
    def of(cls, spec: JobSpec) -> Self:
        return cls(spec.notify, spec.notify_to)


class News(NamedTuple):
    """A notice, and the wishes that it meets."""

    notice: Notice
    owner: str
    wishes: list[Wish]


class _Live(Struct, frozen=True, omit_defaults=True):
    """What is kept of a job that has not ended."""

    holds: tuple[HoldKind, ...] = ()
    nodes: str = ""
    """Those of its attempt, if that has several."""


class _Mishap(Struct, frozen=True, array_like=True):
    """Jobs that did not complete, or are held."""

    jobs: Span
    state: Ending | Literal["held"]
    sentence: str


class Submission(Struct):
    """All that is kept of a submission until its last notice."""

    id: int
    owner: str
    name: str
    is_dag: bool = False
    is_part: bool = False
    """Whether it is known only from an edit or a requeue, which may have left some of its jobs out."""
    wishes: RangeMap[Wish] = field(default_factory=RangeMap)
    live: RangeMap[_Live] = field(default_factory=RangeMap)
    ended: RangeMap[Ending] = field(default_factory=RangeMap)
    mishaps: list[_Mishap] = field(default_factory=list)
    """The first few."""
    removed_by_others: bool = False
    hold: _Mishap | None = None
    """The latest that was not the owner's."""
    told: set[Literal["begin", "requeue", "hold", "stuck"]] = field(default_factory=set)
    is_over: bool = False
    steps: dict[int, str] = field(default_factory=dict)
    """In a DAG, the name of each job's step."""

    def apply(self, event: JobsEvent | AttemptEvent, spans: list[Span], time_us: int) -> Iterator[News]:
        """The news that an event brings. `spans` are those of the event's jobs that are this submission's."""
        match event:
            case Submitted():
                self._add(event, spans)
            case Edited() if changes_wishes(event):
                self._edit(event, spans)
            case Matched():
                nodes = hosts.shown([share.node for share in event.allocations]) if event.allocations[1:] else ""
                self._change(spans, lambda _: _Live(nodes=clipped(nodes)))
            case Held():
                self._hold(event, spans)
            case Released():
                self._release(event, spans)
            case Started() if "begin" not in self.told:
                self.told.add("begin")
                began = f"{event.attempt.job} began on {self._nodes(event)} at {format_time(time_us)}"
                yield from self._news(("begin",), "began", "has begun", began)
            case Requeued():
                yield from self._requeued(event)
            case Completed() | Failed() | Removed():
                self._end(event, spans)
                if not (self.live or self.is_dag):
                    yield from self._last_notice(time_us, None)
            case DagEnded():
                yield from self._last_notice(time_us, event.exit_code)

    def settle(self) -> Iterator[News]:
        """Tells of holds. That is left until a commit's end, as its later events may let other jobs go on."""
        if not self.hold or self.is_over:
            return
        job = self.live.get(self.hold.jobs.first)
        sentences = [self.hold.sentence] if job and job.holds else []
        advice = f"`jobtrail why {self.id}` says more, and how it can go on"
        if "stuck" not in self.told and self._is_stuck():
            self.told |= {"stuck", "hold"}
            details = *sentences, *self._counts(), advice
            # Whoever has asked for its end would wait for ever.
            yield from self._news(("end", "fail", "hold"), "held", "is held, and cannot go on", *details)
        elif "hold" not in self.told and sentences:
            self.told.add("hold")
            what = "is held" if self._is_single else "has held jobs"
            yield from self._news(("hold",), "held", what, *sentences, advice)

    @property
    def _is_single(self) -> bool:
        runs = self.wishes.runs
        return len(runs) == 1 and runs[0][0] == runs[0][1] and not self.is_part

    def _add(self, event: Submitted, spans: list[Span]) -> None:
        for span in spans:
            self.wishes.put(span.first, span.last, Wish.of(event.spec))
            self.live.put(span.first, span.last, _Live())
            self.ended.put(span.first, span.last, None)
        if event.dag and event.sweep:
            indices = (index for span in spans for index in range(span.first, span.last + 1))
            self.steps.update(zip(indices, (StepRow.of(row).name for row in event.sweep.rows), strict=True))
        if isinstance(event, Reopened):
            self.mishaps = [each for each in self.mishaps if not self.live.overlaps(each.jobs.first, each.jobs.last)]

    def _edit(self, event: Edited, spans: list[Span]) -> None:
        """Jobs that have ended cannot be edited, so they follow the others."""
        for first, last, _ in self.ended.runs:
            self.wishes.put(first, last, Wish.of(event.spec))
        for span in spans:
            self.wishes.put(span.first, span.last, Wish.of(event.spec))
            known = self.live.within(span.first, span.last)
            for first, last, job in [(span.first, span.last, _Live()), *known]:
                self.live.put(first, last, job)

    def _hold(self, event: Held, spans: list[Span]) -> None:
        self._change(spans, lambda job: replace(job, holds=tuple(sorted({*job.holds, event.kind}))))
        is_owners = event.actor == self.owner and event.kind != "system"
        if not (is_owners or isinstance(event.why, DagStuck)):  # which only follows from another hold
            jobs, verb = spans[0], "is" if spans[0].size == 1 else "are"
            sentence = f"{self._named(jobs)} {verb} {done_by('held', event.actor, event.reason)}"
            self.hold = _Mishap(jobs, "held", clipped(sentence))

    def _release(self, event: Released, spans: list[Span]) -> None:
        self._change(
            spans, lambda job: replace(job, holds=tuple(kind for kind in job.holds if kind not in event.kinds))
        )
        if event.new_budget:  # a rule may release and hold for ever, but a person has seen to it
            self.told -= {"hold", "stuck"}
            if any("system" in job.holds for _, _, job in self.live.runs):
                self.told.add("hold")  # those that are left are no news
            else:
                self.hold = None

    def _requeued(self, event: Requeued) -> Iterator[News]:
        job = self.live.get(event.attempt.index)
        if not job or job.holds or isinstance(event.why, NotStarted) or "requeue" in self.told:
            return
        sentence = with_detail(f"{event.attempt.job} went back to the queue", event.reason)
        if self._is_single:
            yield from self._news(("requeue",), "requeued", "was requeued", sentence)
        else:
            self.told.add("requeue")
            yield from self._news(("requeue",), "requeued", "has a requeued job", sentence, "only the first is told")

    def _end(self, event: Completed | Failed | Removed, spans: list[Span]) -> None:
        ending = _ENDING_OF[type(event)]
        for span in spans:
            for first, last, _ in self.live.within(span.first, span.last):
                if ending != "completed" and sum(each.state == ending for each in self.mishaps) < _SENTENCES_KEPT:
                    jobs = Span(self.id, first, last)
                    self.mishaps.append(_Mishap(jobs, ending, clipped(self._sentence(event, jobs))))
                self.live.put(first, last, None)
                self.ended.put(first, last, ending)
        self.removed_by_others |= ending == "removed" and event.actor != self.owner

    def _sentence(self, event: Completed | Failed | Removed, jobs: Span) -> str:
        """The one with which `why` begins."""
        if isinstance(event, Removed):
            verb = "was" if jobs.size == 1 else "were"
            return f"{self._named(jobs)} {verb} {done_by('removed', event.actor, event.reason)}"
        return with_detail(f"{self._named(jobs)} {event.type} on {self._nodes(event)}", event.reason)

    def _last_notice(self, time_us: int, dag_exit_code: int | None) -> Iterator[News]:
        self.is_over = True
        counts = self._endings()
        ending: Ending = next((each for each in _ENDINGS if counts[each]), "completed")
        if dag_exit_code == 0:
            ending = "completed"
        elif dag_exit_code and (ending != "removed" or self.removed_by_others):
            ending = "failed"
        has_failed = ending == "failed" or (ending == "removed" and self.removed_by_others)

        outcome: str = "was removed" if ending == "removed" else ending
        if self.is_dag:
            outcome += f", with exit code {dag_exit_code}" if ending == "failed" else ""
        elif not self._is_single:
            outcome = f"has ended: {_listed(counts)}"
        shown = sorted(self.mishaps, key=lambda each: _ENDINGS.index(each.state))[:SENTENCES_SHOWN]
        details = [*(self._counts() if self.is_dag else ()), *(each.sentence for each in shown)]
        if others := counts["failed"] + counts["removed"] - sum(each.jobs.size for each in shown):
            details.append(f"and {others:,} more that did not complete")
        details.append(f"it ended at {format_time(time_us)}; `jobtrail why {self.id}` says more")
        yield from self._news(("end", "fail") if has_failed else ("end",), ending, outcome, *details)

    def _is_stuck(self) -> bool:
        """Whether the pool has held jobs, and no other can run until a person acts."""
        runs = self.live.runs
        return all(job.holds for _, _, job in runs) and any("system" in job.holds for _, _, job in runs)

    def _endings(self) -> Counter[str]:
        counts = Counter[str](dict.fromkeys(_ENDINGS, 0))
        for first, last, ending in self.ended.runs:
            counts[ending] += last - first + 1
        return counts

    def _counts(self) -> list[str]:
        """The line that says how its jobs stand, if it has several."""
        counts = self._endings()
        for first, last, job in self.live.runs:
            counts["held" if job.holds else "waiting"] += last - first + 1
        return [] if self._is_single else [f"its jobs: {_listed(counts)}"]

    def _named(self, jobs: Span) -> str:
        step = self.steps.get(jobs.first)
        return f"{jobs} (step {step})" if step and step == self.steps.get(jobs.last) else str(jobs)

    def _nodes(self, event: AttemptEvent) -> str:
        job = self.live.get(event.attempt.index)
        return job.nodes if job and job.nodes else event.node

    def _change(self, spans: list[Span], changed: Callable[[_Live], _Live]) -> None:
        for span in spans:
            for first, last, job in self.live.within(span.first, span.last):
                self.live.put(first, last, changed(job))

    def _news(self, occasions: tuple[Occasion, ...], kind: Kind, what: str, *details: str) -> Iterator[News]:
        wishes = dict.fromkeys(wish for _, _, wish in self.wishes.runs)
        if met := [wish for wish in wishes if not set(occasions).isdisjoint(wish.occasions)]:
            noun = "DAG" if self.is_dag else "job" if self._is_single else "submission"
            noun = f"a part of {noun}" if self.is_part and not self.is_dag else noun
            name = self.name and f" ({clipped(self.name, _NAME_CHARS)})"
            headline = f"{noun} {self.id}{name} of {self.owner} {what}"
            yield News(Notice(kind, headline, tuple(map(clipped, details))), self.owner, met)


def changes_wishes(event: Edited) -> bool:
    return "notify" in event.fields or "notify_to" in event.fields


def by_submission(event: JobsEvent | AttemptEvent) -> dict[int, list[Span]]:
    found: dict[int, list[Span]] = {}
    for span in spans_of(event):
        found.setdefault(span.submission, []).append(span)
    return found


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
