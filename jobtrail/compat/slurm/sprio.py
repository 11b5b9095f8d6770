"""`sprio`. Fair share orders the users, and priority orders each user's jobs, so the two are not added."""

from functools import partial
from typing import NamedTuple

from jobtrail.client.link import Link
from jobtrail.compat.output import say_all
from jobtrail.compat.slurm import filters, jobs
from jobtrail.compat.slurm.columns import Field, Layout, sort
from jobtrail.compat.slurm.command import Arguments, split
from jobtrail.compat.slurm.facts import NULL
from jobtrail.compat.slurm.jobs import Job
from jobtrail.events.queries import PriorityQuery, Standings
from jobtrail.jobfiles.slurm.flags import Flags
from jobtrail.terminal.output import say
from jobtrail.terminal.session import with_pool

_FLAGS = Flags(
    "M|clusters|cluster= o|format= h|noheader j|jobs? l|long me p|partition= S|sort= u|user= help|usage V|version",
    {"priority here is no weighted sum; see `jobtrail priority`": "n|norm w|weights"},
)
_FORMAT = "%.15i %9r %.10Y %.10S %.10A %.10F %.11N"
_LONG_FORMAT = "%.15i %9r %.8u %.8o %.10Y %.10S %.10A %.10F %.11N"


class _Row(NamedTuple):
    job: Job
    share: float


_FIELDS: list[Field[_Row]] = [
    Field("i", "JOBID", lambda row: row.job.id),
    Field("r", "PARTITION", lambda row: row.job.partition),
    Field("u", "USER", lambda row: row.job.run.owner),
    Field("o", "ACCOUNT", lambda row: row.job.spec.group or NULL),
    Field("Y y", "PRIORITY", lambda row: row.job.priority),
    Field("S", "SITE", lambda row: max(0, row.job.spec.priority)),
    Field("A a", "AGE", lambda row: row.job.priority - row.job.spec.priority),
    Field("F f", "FAIRSHARE", lambda row: f"{row.share:.7f}"),
    Field("N", "NICE", lambda row: max(0, -row.job.spec.priority)),
]


def main(arguments: list[str]) -> int:
    typed = Arguments("sprio", _FLAGS, arguments)
    if "jobs" not in typed:
        typed.refuse_others()
    layout = Layout(_FIELDS, typed.get("format") or (_LONG_FORMAT if "long" in typed else _FORMAT))
    rows = with_pool(partial(_rows, typed))
    if not rows and "jobs" in typed:
        say("Unable to find jobs matching user/id(s) specified")
        return 1
    sort(rows, _FIELDS, typed.get("sort") or "")
    say_all(layout.lines(rows, header="noheader" not in typed))
    return 0


async def _rows(typed: Arguments, link: Link) -> list[_Row]:
    selector = filters.selector_of(typed, link, split([*typed.listed("jobs"), *typed.others]))
    found = await jobs.find_known(link, selector, live_only=True) or []
    shares = {(row.user, row.group): row.share for row in (await link.ask(PriorityQuery(), Standings)).users}
    waiting = jobs.folded(job for job in found if job.run.state == "pending")
    return [
        _Row(job, shares.get((job.run.owner, job.spec.group), shares.get((job.run.owner, None), 0.0)))
        for job in waiting
    ]
