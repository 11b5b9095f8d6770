"""Which of an event's jobs a selector of the history means."""

from collections.abc import AsyncIterator
from typing import Self

from jobtrail.events.ids import Span, merged
from jobtrail.events.spec import JobState
from jobtrail.projections.pacing import Pace
from jobtrail.projections.sqlite.database import RUNS_IN_SPANS, SPANS, Database, json_list
from jobtrail.ranges import RangeMap

_SHORT_SPAN = 4
_RUNS_AT_ONCE = 2000

_RUNS_IN_STATES = f"""
    WITH {SPANS} SELECT jobs.submission, max(jobs.first, spans.first), min(jobs.last, spans.last) FROM {RUNS_IN_SPANS}
    WHERE state IN (SELECT value FROM json_each(:states))"""

_Jobs = dict[int, RangeMap[bool]]


class ChosenJobs:
    """The jobs that have one of the ids, if there are any, and are now in one of the states, if there are any.

    The states of short spans, which nearly all events have, are read with one statement. A long span may hold any
    number of runs, so those are read only as the page takes them.
    """

    def __init__(self, database: Database, named: _Jobs, states: tuple[JobState, ...]) -> None:
        self._database, self._named, self._states = database, named, json_list(set(states))
        self._has_states = bool(states)
        self._of_short_spans: _Jobs = {}

    @classmethod
    async def read(cls, database: Database, named: list[Span], states: tuple[JobState, ...], asked: list[Span]) -> Self:
        """Makes one, and reads the states of the short spans. `asked` are those for which `within` will be called."""
        chosen = cls(database, await _by_submission(named), states)
        if states and (short := merged(span for span in asked if span.size <= _SHORT_SPAN)):
            runs = await database.rows(_RUNS_IN_STATES, {"spans": json_list(short), "states": chosen._states})
            chosen._of_short_spans = await _by_submission([Span(*run) for run in runs])
        return chosen

    async def within(self, span: Span, lowest: int) -> AsyncIterator[Span]:
        """The chosen jobs of the span from the index `lowest` on, as the fewest spans."""
        if lowest > span.last:
            return
        rest = Span(span.submission, max(span.first, lowest), span.last)
        for part in _overlap(self._named, rest) if self._named else [rest]:
            if not self._has_states:
                yield part
            elif span.size <= _SHORT_SPAN:
                for found in _overlap(self._of_short_spans, part):
                    yield found
            else:
                async for found in self._in_states(part):
                    yield found

    async def _in_states(self, span: Span) -> AsyncIterator[Span]:
        sql = f"{_RUNS_IN_STATES} LIMIT {_RUNS_AT_ONCE}"  # of one span, they come in order
        found: list[Span] = []
        while span.size:
            runs = await self._database.rows(sql, {"spans": json_list([span]), "states": self._states})
            found = merged([*found, *(Span(*run) for run in runs)])
            if len(runs) < _RUNS_AT_ONCE:
                break
            for whole in found[:-1]:  # the last may go on
                yield whole
            found, span = found[-1:], Span(span.submission, found[-1].last + 1, span.last)
        for whole in found:
            yield whole


async def _by_submission(spans: list[Span]) -> _Jobs:
    jobs: _Jobs = {}
    pace = Pace()
    for span in spans:
        await pace.step()
        jobs.setdefault(span.submission, RangeMap()).put(span.first, span.last, True)
    return jobs


def _overlap(jobs: _Jobs, span: Span) -> list[Span]:
    runs = jobs[span.submission].within(span.first, span.last) if span.submission in jobs else []
    return [Span(span.submission, first, last) for first, last, _ in runs]
