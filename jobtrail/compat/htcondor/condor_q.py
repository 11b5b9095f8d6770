"""`condor_q`."""

import socket
import time
from collections.abc import Iterable

from jobtrail.client.link import Link
from jobtrail.compat.htcondor import analysis, printing, queue_tables, wording
from jobtrail.compat.htcondor.connection import is_admin, with_pool
from jobtrail.compat.htcondor.jobs import Run
from jobtrail.compat.htcondor.options import COMMON, Options
from jobtrail.compat.htcondor.printing import Printer, say
from jobtrail.compat.htcondor.queue_tables import PLAIN, VIEWS, totals
from jobtrail.compat.htcondor.restrictions import Restriction, at_most, selectors_for
from jobtrail.events.errors import Invalid
from jobtrail.events.queries import SubmissionSummary, SummaryPage, SummaryQuery

_OPTIONS = (
    "g|lobal", "all|users", "sub|mitter USER", "con|straint EXPR", "ho|ld", "held", "r|un", "id|le", "lim|it N",
    "ba|tch", "nob|atch", "dag", "tot|als", "cp|utime", "cur|rentrun", "cum|ulative-time", "go|odput", "io", "gr|id",
    "fac|tory", "jobs|et", "autoc|luster", "joba|ds FILE", "userl|og FILE", "unm|atchable", "ex|pert",
    "str|eam-results", "sch|edd-constraint EXPR", *analysis.OPTIONS, *printing.OPTIONS, *COMMON,
)  # fmt: skip
_CODES = {
    "state": ["    JobStatus codes:", *(f"\t{code:2} {' '.join(words)}" for code, words in wording.STATUSES.items())],
    "universe": ["    JobUniverse codes:", *(f"\t{code:2} {name}" for code, name in wording.UNIVERSES.items())],
}


def main(arguments: list[str]) -> int:
    if len(arguments) == 2 and arguments[0].lstrip("-") in ("h", "help") and arguments[1].lower() in _CODES:
        print(*_CODES[arguments[1].lower()], sep="\n")
        return 0
    listing = _Listing(Options(arguments, "condor_q [OPTIONS] [CLUSTER.PROC | CLUSTER | USER]...", _OPTIONS))
    if listing.file and not listing.is_analysis and "unmatchable" not in listing.options:
        listing.print(listing.filed(), f"-- {listing.file[0].title()}: {listing.file[1]}", {}, [])
    else:
        with_pool(listing.ask_and_print)
    return 0


class _Listing:
    def __init__(self, options: Options) -> None:
        if "currentrun" in options and "cumulative-time" in options:
            raise Invalid("give only one of -currentrun and -cumulative-time")
        self.options, self._printer = options, Printer(options)
        self.file = next(((name, path) for name in ("jobads", "userlog") if (path := options.last(name))), None)
        self.is_analysis = analysis.is_asked_for(options)
        self._named = [*options.words, *options.values("submitter")]
        given = (VIEWS.get(f"{each.name}:{each.letters}") or VIEWS.get(each.name) for each in options.given)
        views = list(filter(None, given))
        self._view = views[-1] if views else PLAIN
        self._in_batches = "batch" in options or not (views or "nobatch" in options)
        either = " || ".join(view.condition for view in views if view.condition)
        layout = self._printer.layout
        self._constraints = [
            *options.values("constraint"),
            *filter(None, [either]),
            *(layout.conditions if layout else ()),
        ]

    def filed(self) -> list[Run]:
        from jobtrail.compat.htcondor import filed_jobs  # late, as start-up time counts

        assert self.file
        kind, path = self.file
        runs = filed_jobs.in_log(path) if kind == "userlog" else filed_jobs.in_ads(path, self.options.letters(kind))
        runs = Restriction(self._named, self._constraints).sifted(sorted(runs, key=lambda run: run.span))
        return at_most(runs, self.options.number("limit"))

    async def ask_and_print(self, link: Link) -> None:
        options, user = self.options, link.profile.user
        only_own = not (self._named or self.file or "allusers" in options or await is_admin(link))
        restriction = Restriction([user] if only_own else self._named, self._constraints, self._printer)
        runs = self.filed() if self.file else await restriction.queued(link)
        if "unmatchable" in options:
            runs = await analysis.unmatchable(link, runs, options)
        runs = at_most(runs, options.number("limit"))
        address = link.profile.servers[0].rpartition("/")[2]
        title = f"-- Schedd: {options.last('name') or socket.gethostname()} : <{address}?..."
        if self.is_analysis and not self._printer:
            say(["", "", title])
            await analysis.analyze(link, runs, options)
            return
        others = []
        if self._has_totals:
            everything = await Restriction((), ()).queued(link)
            if only_own:
                others.append(f"Total for {user}: {totals(run for run in everything if run.jobs.owner == user)} ")
            others.append(f"Total for all users: {totals(everything)}")
        needs_summaries = self._in_batches and not (self._printer or self.file or "totals" in options)
        self.print(runs, title, await _summaries(link, runs) if needs_summaries else {}, others)

    @property
    def _has_totals(self) -> bool:
        if self._printer:
            return bool(self._printer.layout and self._printer.layout.has_summary)
        return "totals" in self.options or (self._view.has_totals and "autocluster" not in self.options)

    def print(self, runs: list[Run], title: str, summaries: dict[int, SubmissionSummary], others: list[str]) -> None:
        """`others` are the totals after that of the query."""
        printer = self._printer
        if printer.layout.has_title if printer.layout else not printer:
            say(["", "", f"{title} @ {time.strftime('%m/%d/%y %H:%M:%S')}"])
        has_table = bool(printer) or "totals" not in self.options
        if printer:
            printer.print(ad for run in runs for ad in run.ads())
        elif has_table:
            say(self._table(runs, summaries), printer.width)
        if self._has_totals:
            gap = [""] if has_table else []
            say([*gap, f"Total for query: {totals(runs)} ", *others, ""])

    def _table(self, runs: list[Run], summaries: dict[int, SubmissionSummary]) -> Iterable[str]:
        if "autocluster" in self.options:
            return queue_tables.autoclusters(runs)
        if self._in_batches:
            return queue_tables.batches(runs, summaries)
        return queue_tables.rows(self._view, runs, self.options)


async def _summaries(link: Link, runs: list[Run]) -> dict[int, SubmissionSummary]:
    summaries = {}
    for selector in selectors_for({run.span.submission for run in runs}):
        async for page in link.pages(SummaryQuery(selector), SummaryPage):
            summaries.update({row.submission: row for row in page.rows})
    return summaries
