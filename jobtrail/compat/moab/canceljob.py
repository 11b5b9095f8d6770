"""`canceljob`."""

from functools import partial

from jobtrail.client.link import Link
from jobtrail.compat.moab.command import BadUsage, MoabArguments, moab_command
from jobtrail.compat.moab.expressions import ALL, Conditions, Target, for_each
from jobtrail.events.commands import Remove
from jobtrail.events.selector import Selector
from jobtrail.terminal.connection import with_pool
from jobtrail.terminal.output import say


@moab_command("canceljob JOB... | PATTERN | ALL")
def main(arguments: list[str]) -> int:
    typed = MoabArguments(arguments, "")
    if not typed.others:
        raise BadUsage("no job is named")
    return with_pool(partial(_cancel, typed))


async def _cancel(typed: MoabArguments, link: Link) -> int:
    async def cancel(target: Target) -> None:
        await link.send(Remove(target.selector, reason=typed.reason))
        say("", f"job '{target.name}' cancelled")

    if len(named := [word for word in typed.others if word.upper() != ALL]) < len(typed.others):
        outcome = await link.send(Remove(Selector(all=True), reason=typed.reason))
        say("", f"{outcome.changed} of your jobs cancelled")
    return await for_each(link, named, Conditions([]), Selector(users=(link.profile.user,)), cancel)
