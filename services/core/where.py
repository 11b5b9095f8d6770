"""`--where`: the jobs for which an expression is true."""

from collections.abc import Iterator

from jobtrail.ads import JobAd, parsed
from jobtrail.classad.expression import Expression, Meter, is_true, parse
from jobtrail.events.ids import SECOND_US, Span
from jobtrail.events.steps import Steps

_MOST_WORK = 1_000_000
_JOBS_PER_STEP = 8


class TooCostly(Exception):
    """The allowance of work ran out. Every job before `index` has been judged."""

    def __init__(self, index: int) -> None:
        self.index = index


class Where:
    """The expression of one request, with a bound on the work that the request may spend on it."""

    def __init__(self, source: str, now_us: int) -> None:
        self._expression = parsed(source, "--where")
        self._meter = Meter(now_us // SECOND_US)
        self._parsed: dict[str, Expression] = {}

    def select(self, run: Span, ad: JobAd) -> Iterator[Span]:
        """The spans of the run for which the expression is true. Raises TooCostly.

        One evaluation serves the whole run, unless it reads something that differs from job to job.
        """
        ad.parse, first = self._parse, None
        for index in range(run.first, run.last + 1):
            is_exhausted = self._meter.spent > _MOST_WORK
            if is_exhausted:
                chosen = False
            else:
                ad.index = index
                chosen = is_true(self._expression.evaluate(ad, None, self._meter))
            if chosen and first is None:
                first = index
            elif not chosen and first is not None:
                yield Span(run.submission, first, index - 1)
                first = None
            if is_exhausted:
                raise TooCostly(index)
            if not ad.read_index:
                break
        if first is not None:
            yield Span(run.submission, first, run.last)

    def select_in_steps(self, run: Span, ad: JobAd) -> Steps[list[Span]]:
        """As `select`, with a pause after every few jobs."""
        found: list[Span] = []
        for first in range(run.first, run.last + 1, _JOBS_PER_STEP):
            before = self._meter.spent
            part = Span(run.submission, first, min(first + _JOBS_PER_STEP - 1, run.last))
            spans = list(self.select(part, ad))
            if not ad.read_index:
                found = [run] if spans else []
            elif found and spans and found[-1].last + 1 == spans[0].first:
                found[-1:] = [Span(run.submission, found[-1].first, spans[0].last), *spans[1:]]
            else:
                found += spans
            yield self._meter.spent - before
            if not ad.read_index:
                break
        return found

    def _parse(self, source: str) -> Expression:
        """Parses an attribute of a job, and charges for it: a long one costs far more to read than to evaluate."""
        if source not in self._parsed:
            self._parsed[source] = parse(source)
            self._meter.spent += len(source) * (1 + min(len(source) // 32, 50))
        return self._parsed[source]
