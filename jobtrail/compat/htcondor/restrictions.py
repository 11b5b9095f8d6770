"""Which jobs a command means by its ids, owners and constraints, and the queries that find them."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, islice

from msgspec.structs import replace

from jobtrail.classad.expression import is_true
from jobtrail.client.link import Link
from jobtrail.compat.htcondor import wording
from jobtrail.compat.htcondor.jobs import ID, CondorAd, Past, Run
from jobtrail.compat.htcondor.plain_ads import Constraint, value_of
from jobtrail.compat.htcondor.printing import Printer
from jobtrail.compat.htcondor.store import JobSet, Store
from jobtrail.events import limits
from jobtrail.events.errors import Refused
from jobtrail.events.ids import Span
from jobtrail.events.queries import HistoryQuery, JobsQuery
from jobtrail.events.selector import Selector, span_of
from jobtrail.events.spec import FINAL_STATES
from jobtrail.ranges import RangeMap

_FROM_HISTORY = {"held": "lastholdreason", "released": "releasereason", "removed": "removereason"}


class Restriction:
    """Jobs that have one of the ids or owners, if there are any, and meet every constraint."""

    def __init__(self, words: Sequence[str], constraints: Sequence[str], printer: Printer | None = None) -> None:
        ids = [word for word in words if ID.fullmatch(word)]
        owners = [word for word in words if not ID.fullmatch(word)]
        self._spans, self._users = list(map(span_of, ids)), owners
        self._sifts_names = bool(ids and owners)  # a selector would take the jobs that are among both
        self.ids, self.owners = ([], []) if self._sifts_names else (ids, owners)
        self._constraint = Constraint(constraints)
        read = [*self._constraint.expressions, *(printer.expressions if printer else ())]
        self._needs_past = bool(printer and printer.form) or any(
            each.opaque or each.references & set(_FROM_HISTORY.values()) for each in read
        )

    def loosened(self, *, keeps_names: bool) -> "Restriction":
        """Without its constraints, for a caller that applies `admits` itself."""
        looser = copy.copy(self) if keeps_names else Restriction((), ())
        looser._constraint, looser._needs_past = Constraint(()), self._needs_past
        return looser

    def admits(self, ad: CondorAd) -> bool:
        return self._is_named(ad) and self._constraint.admits(ad)

    def sifted(self, runs: list[Run]) -> list[Run]:
        """Of jobs that are not from the pool."""
        return [part for run in runs for part in _admitted(run, self.admits)]

    def _is_named(self, ad: CondorAd) -> bool:
        if not (self._spans or self._users) or ad.owner in self._users:
            return True
        return any(span.submission == ad.number and span.first <= ad.index <= span.last for span in self._spans)

    async def queued(self, link: Link) -> list[Run]:
        """The jobs that have not ended, and those that have and that `leave_in_queue` keeps."""
        runs = await self._fetch(link, JobsQuery(live_only=True), self.ids)
        store = Store(link.profile)
        if kept := store.kept().among(map(span_of, self.ids) if self.ids else None):
            # A job that has ended between the two queries is in both answers, and the later one counts.
            ended = await self._fetch(link, JobsQuery(Selector(states=tuple(FINAL_STATES))), list(map(str, kept)))
            left = list(filter(_is_left_in_queue, ended))
            runs = [*_without(runs, ended), *left]
            if len(left) < len(ended):
                with store.changing_kept() as jobs:
                    jobs.discard(run.span for run in _without(ended, left))
        return await self._sifted(link, sorted(runs, key=lambda run: run.span))

    async def ended(self, link: Link) -> list[Run]:
        query = JobsQuery(Selector(states=tuple(FINAL_STATES)))
        return await self._sifted(link, await self._fetch(link, query, self.ids))

    async def _fetch(self, link: Link, query: JobsQuery, ids: Sequence[str]) -> list[Run]:
        """The pool refuses an id or a user that it does not know, where HTCondor lists nothing for it."""
        if len(ids) < limits.IDS_PER_SELECTOR // 2:
            users = tuple(self.owners) if len(self.owners) == 1 else ()
            query = replace(query, selector=replace(query.selector, ids=tuple(ids), users=users))
            try:
                runs = [Run(run, spec, {}) for run, spec in await link.runs(query)]
                return [run for run in runs if not self.owners or run.jobs.owner in self.owners]
            except Refused as refusal:
                if refusal.code != "not_found":
                    raise
        if len(ids) < 2:
            return []
        first, second = [await self._fetch(link, query, half) for half in (ids[: len(ids) // 2], ids[len(ids) // 2 :])]
        return [*_without(first, second), *second]

    async def _sifted(self, link: Link, runs: list[Run]) -> list[Run]:
        if self._needs_past:
            past = await _past(link, {run.span.submission for run in runs})
            runs = [run._replace(past=past) for run in runs]
        admits = self.admits if self._sifts_names else self._constraint.admits
        return [part for run in runs for part in _admitted(run, admits)]


def _admitted(run: Run, admits: Callable[[CondorAd], bool]) -> Iterator[Run]:
    first = run.ad()
    is_first_admitted = admits(first)
    if not first.read_index:  # so the verdict is the same for all
        if is_first_admitted:
            yield run
        return
    for is_admitted, stretch in groupby(range(run.span.first, run.span.last + 1), lambda index: admits(run.ad(index))):
        if is_admitted:
            admitted = list(stretch)
            yield run.part(admitted[0], admitted[-1])


def at_most(runs: list[Run], count: int | None) -> list[Run]:
    if count is None:
        return runs
    first_ones = []
    for run in runs:
        if count > 0:
            first_ones.append(run.part(run.span.first, min(run.span.last, run.span.first + count - 1)))
        count -= run.span.size
    return first_ones


def selectors_for(ids: Iterable[int | str | Span]) -> Iterator[Selector]:
    """As many as it takes to name them all."""
    texts = map(str, ids)
    while some := tuple(islice(texts, limits.IDS_PER_SELECTOR)):
        yield Selector(some)


def as_expression(text: str) -> str:
    """The constraint that selects a cluster like `12`, or a job like `12.3`."""
    cluster, _, proc = text.partition(".")
    return f"ClusterId == {int(cluster)}" + (f" && ProcId == {int(proc)}" if proc else "")


def _is_left_in_queue(run: Run) -> bool:
    ad = run.ad()
    return is_true(value_of(ad.get("leavejobinqueue"), ad))


def _without(runs: list[Run], others: list[Run]) -> Iterator[Run]:
    left = JobSet()
    left.add(run.span for run in runs)
    left.discard(run.span for run in others)
    return (run.part(span.first, span.last) for run in runs for span in left.among([run.span]))


async def _past(link: Link, submissions: set[int]) -> Past:
    past: Past = defaultdict(RangeMap)
    for selector in selectors_for(submissions):
        async for page in link.history(HistoryQuery(selector, tuple(_FROM_HISTORY)), follow=False):
            for entry in page.entries:
                assert entry.jobs
                reason = wording.reason(entry.actor, entry.reason, entry.type)
                past[_FROM_HISTORY[entry.type], entry.jobs.submission].put(entry.jobs.first, entry.jobs.last, reason)
    return past
