"""`qstat`, in Torque's layouts."""

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from itertools import groupby

from jobtrail.client.link import Link
from jobtrail.compat.moab import jobs, pbs_listings, times
from jobtrail.compat.moab.command import UNKNOWN_QUEUE, Arguments, pbs_command, pbs_refusal
from jobtrail.compat.moab.jobs import Jobs
from jobtrail.compat.moab.pbs_listings import Entry
from jobtrail.compat.output import complain, say_all
from jobtrail.events.dialects import PBS_USUAL_QUEUE
from jobtrail.events.errors import Refused
from jobtrail.events.queries import PolicyAnswer, PolicyQuery
from jobtrail.events.selector import Selector
from jobtrail.events.spec import JOB_STATES
from jobtrail.terminal.session import with_pool

# Scripts loop until qstat no longer knows a job, so one that has ended is shown only for as long as Torque keeps it.
_KEPT = timedelta(minutes=5)
_BUSIEST_FIRST = "REQWHC"


@pbs_command("qstat [-a | -f | -q | -Q] [-n] [-1] [-r | -i] [-t] [-x] [-u USERS] [JOB | QUEUE]...")
def main(arguments: list[str]) -> int:
    return with_pool(partial(_report, Arguments(arguments, "afqQn1ritJxu:")))


async def _report(typed: Arguments, link: Link) -> int:
    asked_queues = [word.partition("@")[0] for word in typed.others if not word[:1].isdecimal()]
    asked_jobs = [word for word in typed.others if word[:1].isdecimal()]
    code, found = 0, list[Jobs]()
    for job in asked_jobs:
        try:
            found += await _named(link, job, at_any_age="-x" in typed)
        except Refused as refusal:
            code = pbs_refusal("qstat", job, refusal)
    everything = []
    if asked_queues or not asked_jobs:
        everything = await jobs.find(link, Selector(states=JOB_STATES if "-x" in typed else ()))
        found += (each for each in everything if not asked_queues or each.queue in asked_queues)

    summary = next((flag for flag in ("-q", "-Q") if flag in typed), None)
    if asked_queues or summary:
        policy = (await link.ask(PolicyQuery(), PolicyAnswer)).policy
        defined = policy.partitions
        queues = sorted({*(defined or [PBS_USUAL_QUEUE]), *(each.queue for each in everything)})
        for queue in asked_queues:
            if queue not in queues:
                complain(f"qstat: Unknown queue destination {queue[:80]}")
                code = UNKNOWN_QUEUE
        if summary:
            typed.allow(beside=summary)
            counts = {queue: _counts(found, queue) for queue in queues if not asked_queues or queue in asked_queues}
            limits_s = dict.fromkeys(queues, policy.max_time_s)
            limits_s |= {queue: each.max_time_s for queue, each in defined.items() if each.max_time_s}
            say_all(pbs_listings.queues(counts) if summary == "-Q" else pbs_listings.queue_limits(counts, limits_s))
            return code
    if found := _filtered(found, typed):
        say_all(_listing(_entries(found, expanded="-t" in typed or "-J" in typed), typed))
    return code


async def _named(link: Link, job: str, *, at_any_age: bool) -> list[Jobs]:
    found = await jobs.named(link, job)
    if not at_any_age and all(each.row.ended and times.now() - each.row.ended > _KEPT for each in found):
        raise Refused("not_found", "it ended long ago")
    return found


def _filtered(found: list[Jobs], typed: Arguments) -> list[Jobs]:
    users = {user.partition("@")[0] for text in typed.every("-u") for user in text.split(",")}
    states = "RE" * ("-r" in typed) + "QHW" * ("-i" in typed) or _BUSIEST_FIRST
    found = [each for each in found if each.is_array or "-J" not in typed]
    return [each for each in found if each.pbs_state in states and (not users or each.row.owner in users)]


def _entries(found: list[Jobs], *, expanded: bool) -> Iterator[Entry]:
    """An array is one entry, in the state of its busiest job, unless it is expanded or one job of it was named."""
    for _, group in groupby(found, lambda each: each.run.jobs.submission):
        runs = list(group)
        if expanded or not runs[0].is_array or all(each.is_named_alone for each in runs):
            yield from (Entry(each, index) for each in runs for index in each.indices)
        else:
            yield Entry(min(runs, key=lambda each: _BUSIEST_FIRST.index(each.pbs_state)), None)


def _listing(entries: Iterator[Entry], typed: Arguments) -> Iterator[str]:
    if "-f" in typed:
        return pbs_listings.full(entries)
    if any(flag in typed for flag in ("-a", "-n", "-r", "-i", "-u")):
        return pbs_listings.alternative(entries, with_nodes="-n" in typed, on_one_line="-1" in typed)
    return pbs_listings.brief(entries)


def _counts(found: list[Jobs], queue: str) -> Counter[str]:
    return sum((Counter({each.pbs_state: len(each.indices)}) for each in found if each.queue == queue), Counter())
