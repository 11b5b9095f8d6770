"""`condor_ssh_to_job`. It needs no ssh: it is `jobtrail exec`."""

import asyncio
import os
import re

from jobtrail.client import sessions
from jobtrail.client.link import Link
from jobtrail.client.rows import Ending
from jobtrail.compat.htcondor import entering
from jobtrail.compat.htcondor.jobs import ID
from jobtrail.compat.htcondor.options import COMMON, Options
from jobtrail.compat.output import complain
from jobtrail.events.commands import Remove
from jobtrail.events.errors import Invalid
from jobtrail.terminal import output
from jobtrail.terminal.console import OwnConsole

_USAGE = "condor_ssh_to_job [OPTIONS] CLUSTER[.PROC] [COMMAND]"
_OPTIONS = (
    "a|uto-retry",
    "r|emove-on-interrupt",
    "sh|ells LIST",
    "ssh COMMAND",
    "k|eygen-options TEXT",
    "t",
    "x",
    *COMMON,
)
_JOB = re.compile(rf"(?P<job>{ID.pattern})(?:\.(?P<node>[0-9]{{1,9}}))?")


def main(arguments: list[str]) -> int:
    end = next((at + 1 for at, word in enumerate(arguments) if _JOB.fullmatch(word)), len(arguments))
    options, command = Options(arguments[:end], _USAGE, _OPTIONS), arguments[end:]
    if len(options.words) != 1:
        raise Invalid(f"give one job, as in: {_USAGE}")
    if command and command[0].startswith("-"):
        raise Invalid(f"{command[0][:80]} is not supported: options go before the job, and there is no ssh")
    if (options.last("ssh") or "ssh") != "ssh":
        raise Invalid("-ssh is not supported, as there is no ssh; to copy files, use `rsync -e condor_ssh_to_job`")
    named = _JOB.fullmatch(options.words[0])
    if named and int(named["node"] or 0):
        raise Invalid("only a job's node 0 can be entered")
    job = entering.job_in(named["job"] if named else options.words[0])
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
