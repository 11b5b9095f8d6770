"""What deciding on a command yields, and the count of which jobs it changed and which it skipped."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from jobtrail.events import limits, sentences
from jobtrail.events.catalog import Event
from jobtrail.events.commands import Outcome, Skipped
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.ids import Span, abbreviated, merged
from jobtrail.events.reasons import SkipCode
from jobtrail.events.spec import Dependency, JobSpec
from jobtrail.events.steps import Steps
from jobtrail.projections.memory.jobs import Queue
from jobtrail.services.core.dependencies import cycles

SPANS_PER_EVENT = 2000  # keeps every event far below the size of a message

DRY_RUN_SAMPLE = 20  # runs of jobs for which a dry run makes events, as none of them is stored
_MOST_NOTES = _MOST_REASONS = 20  # an outcome is stored in one event, and kept in memory for its copies
_SPANS_KEPT = 8  # a few more than are shown


class Skip(NamedTuple):
    """Why a command left jobs alone."""

    obstacle: Literal["already", "conflict", "forbidden"]
    code: SkipCode
    facts: tuple[tuple[str, str | int], ...] = ()

    def of(self, jobs: "JobCount") -> Skipped:
        facts = dict(self.facts)
        return Skipped(sentences.skip(self.code, facts), jobs.count, str(jobs), self.code, facts)


class Decision(Struct):
    """The events that a command leads to, and its reply."""

    events: list[Event]
    """Their actor, their cause and, where they have none, their reason are those of the command."""
    outcome: Outcome
    has_ruled_out_cycles: bool = False
    """If so, it stands only while no other command has changed a dependency."""


class JobCount:
    """A number of jobs, and the first few of them."""

    def __init__(self) -> None:
        self.count = 0
        self._first: list[Span] = []

    def __str__(self) -> str:
        return str(self._first[0]) if len(self._first) == 1 else abbreviated(merged(self._first))

    def add(self, span: Span) -> None:
        self.add_all((span,), span.last - span.first + 1)

    def add_all(self, first: Iterable[Span], count: int) -> None:
        """That many jobs, of which these are the first."""
        self.count += count
        self._first += first
        if len(self._first) > 8 * _SPANS_KEPT:
            self._first = merged(self._first)[:_SPANS_KEPT]


class Tally:
    """The jobs that one command changes and skips, from which its outcome is made."""

    def __init__(self, verb: str) -> None:
        self.changed = JobCount()
        self.notes: list[str] = []
        self.verb = verb
        self.way_out = ""
        """What to add to the refusal, if it comes to one."""
        self._has_ruled_out_cycles = False
        self._spec_bytes = 0
        self._skipped: dict[Skip, JobCount] = {}

    def skip(self, span: Span, skip: Skip) -> None:
        if skip not in self._skipped and len(self._skipped) >= _MOST_REASONS:
            skip = Skip(skip.obstacle, "other")
        (self._skipped.get(skip) or self._skipped.setdefault(skip, JobCount())).add(span)

    def note(self, text: str) -> None:
        if text not in self.notes and len(self.notes) < _MOST_NOTES:
            self.notes.append(text)

    def weigh(self, spec: JobSpec) -> None:
        """Counts a new spec against the limit, as a small command can make many, which the log keeps."""
        self._spec_bytes += len(msgspec.json.encode(spec))
        if self._spec_bytes > limits.SPECS_PER_COMMAND_BYTES:
            raise Invalid(
                f"this would write over {limits.SPECS_PER_COMMAND_BYTES:,} bytes of job descriptions; "
                f"{self.verb} fewer submissions at once"
            )

    def check_no_cycle(self, queue: Queue, waiting: list[Span], after: tuple[Dependency, ...]) -> Steps[None]:
        self._has_ruled_out_cycles = True
        yield from cycles.check(queue, waiting, after)

    def decision(self, events: list[Event], submissions: Iterable[int] = ()) -> Decision:
        return Decision(events, self.outcome(submissions), self._has_ruled_out_cycles)

    def outcome(self, submissions: Iterable[int] = ()) -> Outcome:
        """The reply. Raises Refused if it could do nothing that it asked; what is already so counts as done."""
        skipped = tuple([skip.of(jobs) for skip, jobs in self._skipped.items()])
        obstacles = set() if self.changed.count else {skip.obstacle for skip in self._skipped}
        if "forbidden" in obstacles or obstacles == {"conflict"}:
            causes = "; ".join(f"{skip.jobs}: {skip.reason}" for skip in skipped)
            causes += self.way_out and f"; {self.way_out}"
            codes = tuple(dict.fromkeys(skip.code for skip in skipped))
            raise Refused(
                "forbidden" if "forbidden" in obstacles else "conflict", f"cannot {self.verb} {causes}", codes
            )
        return Outcome(self.changed.count, str(self.changed), skipped, tuple(submissions), tuple(self.notes))


def size(spans: Iterable[Span]) -> int:
    return sum(span.size for span in spans)


def in_batches(spans: Iterable[Span]) -> list[tuple[Span, ...]]:
    """The fewest spans of these jobs, in batches of which each fits one event."""
    fewest = tuple(merged(spans))
    return [fewest[start : start + SPANS_PER_EVENT] for start in range(0, len(fewest), SPANS_PER_EVENT)]
