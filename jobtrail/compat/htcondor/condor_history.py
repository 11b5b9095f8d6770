"""`condor_history`."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice, takewhile
from pathlib import Path

from jobtrail.compat.htcondor import printing, wording
from jobtrail.compat.htcondor.connection import with_pool
from jobtrail.compat.htcondor.jobs import COMPLETED, ID, LETTERS, CondorAd, Run
from jobtrail.compat.htcondor.options import COMMON, Options
from jobtrail.compat.htcondor.plain_ads import Constraint
from jobtrail.compat.htcondor.printing import Printer, say
from jobtrail.compat.htcondor.restrictions import Restriction, as_expression
from jobtrail.events.errors import Invalid
from jobtrail.terminal import output

_OPTIONS = (
    "con|straint EXPR", "lim|it N", "m|atch N", "since ID-OR-EXPR", "completedsince UNIXTIME", "sc|anlimit N",
    "back|wards", "forw|ards", "fi|le FILE", "se|arch FILE", "u|serlog FILE", "e|pochs", "sta|rtd", "loc|al",
    "dir|ectory", *printing.OPTIONS, *COMMON,
)  # fmt: skip
_HEADING = " ID     OWNER          SUBMITTED   RUN_TIME     ST COMPLETED   CMD            "
_ROTATED = re.compile(r"\.[0-9]{8}T[0-9]{6}")


def main(arguments: list[str]) -> int:
    options = Options(arguments, "condor_history [OPTIONS] [CLUSTER.PROC | CLUSTER | USER]...", _OPTIONS)
    printer, most, scanned = Printer(options), options.number("limit", "match"), options.number("scanlimit")
    constraints = [
        *options.values("constraint"),
        *map("CompletionDate > ({})".format, options.values("completedsince")),
    ]
    since = options.last("since") or "false"
    stop = Constraint([as_expression(since) if ID.fullmatch(since) else since])
    if options.letters("epochs"):
        raise Invalid(f"-epochs:{options.letters('epochs')} is not supported: nothing is deleted from the history")

    # What ends a scan may be a job that is not asked for, and an attempt differs from its job.
    sifts_late = any(name in options for name in ("since", "scanlimit", "epochs", "startd"))
    asked = Restriction(options.words, constraints, printer)
    scope = asked.loosened(keeps_names="since" not in options and scanned is None) if sifts_late else asked
    ads = _in_order(_runs(options, scope), is_newest_first="forwards" not in options)
    if sifts_late:
        ads = filter(asked.admits, takewhile(lambda ad: not stop.admits(ad), islice(ads, scanned or None)))
    ads = islice(ads, most)
    first = list(islice(ads, 1))
    if printer.form == "json" and not first:  # where the other listings print nothing
        output.say("[", "]")
    elif printer:
        printer.print(chain(first, ads))
    else:
        say(chain([_HEADING], map(_row, chain(first, ads))), printer.width)
    return 0


def _runs(options: Options, scope: Restriction) -> list[Run]:
    """Oldest first."""
    if any(name in options for name in ("file", "search", "userlog")):
        return scope.sifted(_filed(options))
    if "epochs" in options or "startd" in options:
        from jobtrail.compat.htcondor import epochs  # late, as start-up time counts

        return with_pool(partial(epochs.of, scope))
    return sorted(with_pool(scope.ended), key=lambda run: (run.jobs.ended_us, run.span))


def _filed(options: Options) -> list[Run]:
    from jobtrail.compat.htcondor import filed_jobs  # late, as start-up time counts

    paths = [*options.values("file"), *(path for newest in options.values("search") for path in _with_older(newest))]
    logged = [run for path in options.values("userlog") for run in filed_jobs.in_log(path)[::-1]]
    return [*(run for path in paths for run in filed_jobs.in_ads(path)), *logged]


def _with_older(newest: str) -> list[str]:
    path = Path(newest)
    older = (each for each in path.parent.glob("*") if _ROTATED.fullmatch(each.name.removeprefix(path.name)))
    return [*sorted(map(str, older)), newest]


def _in_order(runs: list[Run], *, is_newest_first: bool) -> Iterator[CondorAd]:
    step = -1 if is_newest_first else 1
    return (run.ad(index) for run in runs[::step] for index in range(run.span.first, run.span.last + 1)[::step])


def _row(ad: CondorAd) -> str:
    run = ad.run
    ended = wording.date(run.jobs.entered_us) if run.status == COMPLETED else ""
    ran = wording.duration(run.run_s) if run.run_s else ""
    job, command = f"{ad.number:4}.{ad.index}", " ".join(ad.filled.argv)
    times = f"{wording.date(ad.submitted_us)} {ran:>12}"
    return f"{job:7} {ad.owner:14} {times} {LETTERS[run.status]}  {ended:11} {command:15}"
