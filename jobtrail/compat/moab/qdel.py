"""`qdel`."""

from collections.abc import Iterable
from functools import partial

from jobtrail.client.link import Link
from jobtrail.compat.moab.changing import change_each
from jobtrail.compat.moab.command import Arguments, pbs_command
from jobtrail.compat.output import advise
from jobtrail.events.commands import Remove
from jobtrail.events.errors import Refused
from jobtrail.events.selector import Selector


@pbs_command(
    "qdel [-a] [-b SECONDS] [-m MESSAGE] [-p] [-t INDICES] [-W DELAY | -W force] [-x] JOB... | all\n       qdel -c"
)
def main(arguments: list[str]) -> int:
    """The pool ends a job whether or not its node answers, so every deletion is forced, and none waits."""
    typed = Arguments(arguments, "ab:cm:pt:W:x")
    if "-c" in typed and not typed.others:  # no job is ever left unreported
        return 0
    if any(text.isdecimal() for text in typed.every("-W")):
        advise("qdel: note: -W has no effect: the delay before SIGKILL is the policy's kill_grace")
    return change_each("qdel", typed.others, typed.get("-t"), partial(_remove, typed))


async def _remove(typed: Arguments, link: Link, selector: Selector) -> Iterable[str]:
    try:
        return (await link.send(Remove(selector, reason=typed.get("-m") or ""))).notes
    except Refused as refusal:
        if refusal.code != "conflict" or not typed.has_any("-x", "-p"):
            raise
        return ["the job has ended, and the pool's log keeps its history"]
