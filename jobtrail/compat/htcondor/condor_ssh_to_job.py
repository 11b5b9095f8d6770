"""`condor_ssh_to_job`. It needs no ssh: it is `jobtrail exec`."""

import asyncio
import os

from jobtrail.client import sessions
from jobtrail.client.link import Link
from jobtrail.client.rows import Ending
from jobtrail.compat.htcondor import entering
from jobtrail.compat.htcondor.jobs import ID
from jobtrail.compat.htcondor.options import NAME, Options
from jobtrail.compat.output import complain
from jobtrail.events.commands import Remove
from jobtrail.events.errors import Invalid
from jobtrail.terminal import output
from jobtrail.terminal.console import OwnConsole

_USAGE = "condor_ssh_to_job [OPTIONS] CLUSTER[.PROC] [COMMAND]"
_OPTIONS = (NAME, "a|uto-retry", "r|emove-on-interrupt", "sh|ells LIST", "t", "x")


def main(arguments: list[str]) -> int:
    end = next((at + 1 for at, word in enumerate(arguments) if ID.fullmatch(word)), len(arguments))
    options, command = Options(arguments[:end], _USAGE, _OPTIONS), arguments[end:]
    if len(options.words) != 1:
        raise Invalid(f"give one job, as in: {_USAGE}")
    if command and command[0].startswith("-"):
        raise Invalid(f"{command[0][:80]} is not supported: options go before the job, and there is no ssh")
    job = entering.job_in(options.words[0])
    shell = entering.shell([name for name in (options.last("shells") or "").split(",") if name])
    argv = (*shell, "-c", " ".join(command)) if command else shell  # as ssh joins it
    console = OwnConsole(complain, wants_terminal=os.isatty(0) and ("t" in options or not command))

    async def enter(link: Link) -> Ending:
        try:
            run = await entering.running(link, job, waits="auto-retry" in options)
        except asyncio.CancelledError:
            if "remove-on-interrupt" in options:
                await link.send(Remove(job, reason="condor_ssh_to_job was interrupted"))
            raise
        if not command:
            output.say(f"Welcome to slot1@{run.node}!")
        return await sessions.enter(link, job, console, argv)

    return console.serve(enter)
