"""What qdel, qhold and qrls share: each id is tried, and the last failure is the exit code."""

from collections.abc import Awaitable, Callable

from jobtrail.client.link import Link
from jobtrail.client.pool import Pool
from jobtrail.compat.moab.command import Arguments, BadUsage, pbs_refusal
from jobtrail.compat.output import complain
from jobtrail.events.commands import Outcome
from jobtrail.events.errors import Refused
from jobtrail.jobfiles.pbs.values import job_id
from jobtrail.jobfiles.slurm.values import choice
from jobtrail.terminal.session import with_pool

Change = Callable[[Pool, list[str] | None], Awaitable[Outcome]]
"""None stands for all the caller's jobs."""


def change_each(command: str, typed: Arguments, change: Change) -> int:
    async def work(link: Link) -> int:
        code = 0
        for job in typed.others:
            try:
                outcome = await change(Pool(link), ids_of(job, typed.get("-t")))
            except Refused as refusal:
                code = pbs_refusal(command, job, refusal)
            else:
                complain(*(f"{command}: note: {note}" for note in outcome.notes))
        return code

    if not typed.others:
        raise BadUsage("no job is named")
    return with_pool(work)


def ids_of(job: str, indices: str | None = None) -> list[str] | None:
    if job.lower() == "all" and indices is None:
        return None
    return [job_id(job)] if indices is None else [f"{job_id(job)}.{span}" for span in indices.split(",")]


def hold_kind(typed: Arguments) -> str | None:
    """`u` is the owner's hold. PBS's other two kinds are an admin's."""
    letters = typed.get("-h")
    return (
        None if letters is None else max((choice(letter, "u", "o", "s") for letter in letters or "?"), key="uos".find)
    )
