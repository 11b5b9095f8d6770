"""`canceljob`."""

from functools import partial

from jobtrail.client.link import Link
from jobtrail.client.pool import Pool
from jobtrail.compat.moab.changing import ids_of
from jobtrail.compat.moab.command import Arguments, BadUsage, moab_command, moab_refusal
from jobtrail.events.errors import Refused
from jobtrail.terminal.output import say
from jobtrail.terminal.session import with_pool


@moab_command("canceljob JOB... | ALL")
def main(arguments: list[str]) -> int:
    if not (named := Arguments(arguments, "").others):
        raise BadUsage("no job is named")
    return with_pool(partial(_cancel, named))


async def _cancel(named: list[str], link: Link) -> int:
    code = 0
    for job in named:
        try:
            ids = ids_of(job)
            outcome = await Pool(link).remove(ids, all=not ids)
        except Refused as refusal:
            code = moab_refusal(job, refusal)
        else:
            say("", f"job '{job}' cancelled" if ids else f"{outcome.changed} of your jobs cancelled")
    return code
