"""`condor_submit -interactive`: a shell in place of the file's executable, in one job with its requests and files."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from msgspec.structs import replace

from jobtrail.client import sessions
from jobtrail.client.files import draft_file
from jobtrail.client.link import Link
from jobtrail.client.rows import Ending
from jobtrail.compat.htcondor import entering, userlog
from jobtrail.compat.output import complain
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import JobId
from jobtrail.events.selector import Selector
from jobtrail.jobfiles.model import JobFile
from jobtrail.rendering.text import localised
from jobtrail.streams.caller import Peer
from jobtrail.streams.messages import Launch
from jobtrail.terminal import output
from jobtrail.terminal.console import OwnConsole

APPENDED = (
    "executable = /bin/sh", "transfer_executable = false", "arguments =", "shell =", "max_retries =", "retry_until =",
    "success_exit_code =", "on_exit_hold =", "on_exit_remove =", "+InteractiveJob = true",
)  # fmt: skip
"""The lines that go before the queue statement."""


def run(file: JobFile) -> int:
    """Gives the shell's exit code."""
    draft, console = sessions.interactive(draft_file(_first_job(file))), _Console()

    async def work(link: Link) -> Ending:
        logging: list[asyncio.Task[None]] = []

        def on_submit(number: int) -> None:
            output.say("Submitting job(s).", f"1 job(s) submitted to cluster {number}.", "Waiting for job to start...")
            console.job = link, Selector((f"{number}.0",))
            if userlog.needs_following(draft.command.spec):
                logging.append(asyncio.create_task(userlog.begin(link, number)))

        try:
            return await sessions.run(link, draft, console, on_submit=on_submit)
        finally:
            await asyncio.gather(*logging)

    return console.serve(work)


def _first_job(file: JobFile) -> JobFile:
    spec = replace(file.command.spec, argv=(), input=None, output=os.devnull, error=None)
    if spec.spread:
        raise Invalid("-interactive does not go with the parallel universe")
    spec, other = (spec.filled(JobId(number, 0), {}) for number in (1, 2))
    if spec != other:
        raise Invalid("with -interactive, $(Cluster) cannot be in initialdir, environment or the files to transfer")
    spec = replace(spec, argv=entering.shell(), templated=False, retries=0, retry_memory_mib=None)
    return file._replace(command=replace(file.command, spec=spec, count=None, parts=(), throttle=None))


class _Console(OwnConsole):
    job: tuple[Link, Selector]

    def __init__(self) -> None:
        super().__init__(lambda text: complain(localised(text)), wants_terminal=os.isatty(0))

    @asynccontextmanager
    async def attached(self, peer: Peer, launch: Launch) -> AsyncIterator[Launch]:
        output.say(f"Welcome to slot1@{(await entering.running(*self.job, waits=False)).node}!")
        async with super().attached(peer, launch) as launch:
            yield launch
