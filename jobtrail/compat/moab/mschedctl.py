"""`mschedctl`."""

from jobtrail.compat.moab.command import Arguments, BadUsage, moab_command
from jobtrail.events.queries import PolicyAnswer, PolicyQuery
from jobtrail.terminal.output import say
from jobtrail.terminal.session import with_pool


@moab_command("mschedctl -r")
def main(arguments: list[str]) -> int:
    """Every change is followed by a pass, so all that is left to do is to see that the controller answers."""
    typed = Arguments(arguments, "r")
    if "-r" not in typed or typed.others not in ([], ["0"]):
        raise BadUsage("only -r is supported, with no delay")
    with_pool(lambda link: link.ask(PolicyQuery(), PolicyAnswer))
    say("", "scheduling will be resumed immediately")
    return 0
