"""`sprio`. Fair share orders the users, and priority orders each user's jobs, so the two are not added."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from jobtrail.client.link import Link
from jobtrail.compat.output import complain, say_all
from jobtrail.compat.slurm import facts, filters, jobs
from jobtrail.compat.slurm.columns import Field, Layout, Ranked, constant, constants, sort
from jobtrail.compat.slurm.command import split
from jobtrail.compat.slurm.facts import NULL
from jobtrail.compat.slurm.jobs import Job
from jobtrail.compat.slurm.reporting import Report
from jobtrail.events.queries import PriorityQuery, Standings
from jobtrail.jobfiles.slurm.environment import CLUSTER
from jobtrail.jobfiles.slurm.flags import Flags
from jobtrail.terminal.connection import with_pool
from jobtrail.terminal.output import say

_FLAGS = Flags("""
    M|clusters|cluster= federation o|format= j|jobs? local l|long me h|noheader n|norm p|partition= sibling S|sort=
    u|user|users= v|verbose w|weights help|usage V|version
""")
_VARIABLES = {"SPRIO_FORMAT": "format"}
# The first whose options are all given.
_FORMATS = {
    "norm long": "%.15i %9r %.8u %.8o %10y %10a %10b %10f %10j %10p %10n %10q %20t",
    "norm user": "%.15i %9r %.8u %10y %10a %10f",
    "norm": "%.15i %9r %10y %10a %10f",
    "long": "%.15i %9r %.8u %.8o %.10Y %.10S %.10A %.10B %.10F %.10J %.10P %.10n %.10Q %.11N %.20T",
    "user": "%.15i %9r %.8u %.10Y %.10S %.10A %.10F",
    "": "%.15i %9r %.10Y %.10S %.10A %.10F",
}
# What a job's priority is the sum of.
_WEIGHTS = {"i": "Weights", "S": 1, "A": 1, "a": 1} | dict.fromkeys("BbFfJjPpQq", 0)


class _Row(NamedTuple):
    job: Job
    share: float
    qos_priority: int


def _age(row: _Row) -> int:
    return row.job.priority - row.job.spec.priority


def _normalised(term: Callable[[_Row], int], digits: int = 7) -> Callable[[_Row], Ranked]:
    return lambda row: Ranked(term(row), f"{facts.normalised(term(row)):.{digits}f}")


_FIELDS: list[Field[_Row]] = [
    Field("i", "JOBID", lambda row: row.job.id),
    Field("r", "PARTITION", lambda row: row.job.partition),
    Field("u", "USER", lambda row: row.job.run.owner),
    Field("o", "ACCOUNT", lambda row: row.job.spec.group or NULL),
    Field("n", "QOSNAME", lambda row: row.job.spec.qos or NULL),
    Field("Y", "PRIORITY", lambda row: Ranked(row.job.priority, str(row.job.priority))),
    Field("y", "PRIORITY", _normalised(lambda row: row.job.priority, 14)),
    Field("S", "SITE", lambda row: max(0, row.job.spec.priority)),
    Field("A", "AGE", _age),
    Field("a", "AGE", _normalised(_age)),
    Field("F f", "FAIRSHARE", lambda row: f"{row.share:.7f}"),
    Field("Q", "QOS", lambda row: row.qos_priority),
    Field("q", "QOS", _normalised(lambda row: row.qos_priority)),
    Field("N", "NICE", lambda row: facts.nice(row.job)),
    constant("c", "CLUSTER", CLUSTER),
    constant("T t", "TRES", ""),
    *constants(0, "B=ASSOC J=JOBSIZE P=PARTITION"),
    *constants("0.0000000", "b=ASSOC j=JOBSIZE p=PARTITION"),
]


def main(arguments: list[str]) -> int:
    typed = Report("sprio", _FLAGS, arguments, _VARIABLES)
    if "jobs" not in typed:
        typed.refuse_others()
    usual = next(text for options, text in _FORMATS.items() if all(option in typed for option in options.split()))
    if "weights" in typed:
        weights = [constant(each.spellings, each.heading, _WEIGHTS.get(each.spellings[0], "")) for each in _FIELDS]
        say_all(Layout(weights, typed.get("format") or usual).lines([None], header="noheader" not in typed))
        return 0
    layout = typed.layout(_FIELDS, usual, "sprio: error: Invalid job format specification")
    rows = with_pool(partial(_rows, typed))
    if not rows and "jobs" in typed:
        say("Unable to find jobs matching user/id(s) specified")
        return 0
    sort(rows, _FIELDS, typed.get("sort") or "")
    say_all(layout.lines(rows, header="noheader" not in typed))
    return 0


async def _rows(typed: Report, link: Link) -> list[_Row]:
    selector = filters.selector_of(typed, link, split([*typed.listed("jobs"), *typed.others]))
    found, unknown = await filters.find(link, selector, live_only=True)
    complain(*(f"sprio: error: Invalid user: {name[:80]}" for name in unknown.users))
    shares = {(row.user, row.group): row.share for row in (await link.ask(PriorityQuery(), Standings)).users}
    qos = (await link.policy()).qos
    return [
        _Row(
            job,
            shares.get((job.run.owner, job.spec.group), shares.get((job.run.owner, None), 0.0)),
            qos[job.spec.qos].priority if job.spec.qos in qos else 0,
        )
        for job in jobs.folded(filter(_is_in_line, found or []))
    ]


def _is_in_line(job: Job) -> bool:
    return job.run.state == "pending" and facts.eligible_us(job) is not None and job.reason != "BeginTime"
