"""`qsub -I` and `msub -I`."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from jobtrail.client import sessions
from jobtrail.client.link import Link
from jobtrail.client.rows import Ending
from jobtrail.client.submitting import Draft
from jobtrail.compat.output import advise, complain
from jobtrail.rendering.text import localised
from jobtrail.streams.caller import Peer
from jobtrail.streams.messages import Launch
from jobtrail.terminal.console import OwnConsole
from jobtrail.terminal.output import say


def run(draft: Draft, notes: Sequence[str], note_prefix: str) -> int:
    """Gives the command's exit code."""
    draft, console = sessions.interactive(draft), _Console(note_prefix)
    advise(*(note_prefix + note for note in notes))

    async def work(link: Link) -> Ending:
        ending = await sessions.run(link, draft, console, on_submit=console.on_submit)
        console.tell = complain  # what follows is why the job was stopped, which is no advice
        say("", f"qsub: job {console.job} completed")
        return ending

    return console.serve(work)


class _Console(OwnConsole):
    """Moab hands an interactive job to PBS, so the words are always qsub's."""

    def __init__(self, note_prefix: str) -> None:
        super().__init__(lambda text: self.tell(note_prefix + localised(text)), wants_terminal=os.isatty(0))
        self.tell = advise
        self.job = 0

    def on_submit(self, number: int) -> None:
        self.job = number
        say(f"qsub: waiting for job {number} to start")

    @asynccontextmanager
    async def attached(self, peer: Peer, launch: Launch) -> AsyncIterator[Launch]:
        say(f"qsub: job {self.job} ready", "")
        async with super().attached(peer, launch) as launch:
            yield launch
