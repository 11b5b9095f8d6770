"""The job that `srun` or `salloc` asks for, and what they say until it starts."""

import os
import shutil
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from jobtrail.client import sessions
from jobtrail.client.link import Link
from jobtrail.client.rows import Ending
from jobtrail.client.submitting import Draft
from jobtrail.compat.output import advise, complain
from jobtrail.compat.slurm import failures
from jobtrail.events.errors import Error, Refused
from jobtrail.events.queries import JobRun
from jobtrail.jobfiles.model import JobFile
from jobtrail.jobfiles.slurm import values
from jobtrail.jobfiles.slurm.job import job_file
from jobtrail.jobfiles.slurm.options import Options
from jobtrail.rendering.text import localised
from jobtrail.streams.caller import Peer
from jobtrail.streams.messages import Launch
from jobtrail.terminal.console import OwnConsole

_UNABLE = "Unable to allocate resources"
_FAILED = "Job submit/allocate failed"


def job_for(options: Options, argv: Sequence[str], name: str) -> JobFile:
    """What sbatch would make of the options, for a command in place of a script."""
    file = job_file("#!/bin/sh\n", name, (), options, Path(name).name)
    spec = replace(file.command.spec, argv=tuple(argv), output=os.devnull, requeue=False)
    if "get-user-env" not in options:
        spec = replace(spec, login=None)
        file.env.pop("SLURM_GET_USER_ENV", None)
    return file._replace(command=replace(file.command, spec=spec, script=None))


def found(argv: Sequence[str], folder: str) -> Sequence[str]:
    """Slurm looks for the program in the working folder too."""
    is_in_folder = "/" not in argv[0] and not shutil.which(argv[0]) and Path(folder, argv[0]).is_file()
    return (f"./{argv[0]}", *argv[1:]) if is_in_folder else argv


class Busy(Error):
    """The job has not started within the time of `--immediate`."""


class Waiting(OwnConsole):
    """Says in Slurm's words that the job waits, and in ours why."""

    def __init__(self, command: str, options: Options, *, wants_terminal: bool = False) -> None:
        super().__init__(self.say, wants_terminal=wants_terminal)
        self.job = 0
        self.has_started = self._has_waited = False
        self._command, self._is_quiet = command, "quiet" in options
        patience_s = options.parsed("immediate", lambda text: values.integer(text or "1"))
        self._deadline_s = time.monotonic() + patience_s if patience_s else float("inf")
        self._is_immediate = patience_s == 1
        for note in options.notes:
            self.note(note)

    def say(self, text: str) -> None:
        if not self._is_quiet:
            complain(f"{self._command}: {localised(text)}")

    def note(self, text: str) -> None:
        if not self._is_quiet:
            advise(f"{self._command}: note: {localised(text)}")

    def error(self, text: object) -> None:
        complain(f"{self._command}: error: {localised(str(text))}")

    def waits(self, run: JobRun) -> None:
        if run.blocker == "no_suitable_node" and not self._has_waited:  # later, a node may only be away
            raise Refused("conflict", run.reason, (run.blocker,))
        if self._is_immediate or time.monotonic() >= self._deadline_s:
            raise Busy(f"{_UNABLE}: Requested nodes are busy ({run.reason})")
        if not self._has_waited:
            self._has_waited = True
            if self._command == "salloc":
                self.say(f"Pending job allocation {self.job}")
            self.say(f"job {self.job} queued and waiting for resources")
        super().waits(run)

    def has_been_allocated(self) -> None:
        self.has_started = True
        if self._has_waited:
            self.say(f"job {self.job} has been allocated resources")

    @asynccontextmanager
    async def attached(self, peer: Peer, launch: Launch) -> AsyncIterator[Launch]:
        self.has_been_allocated()
        async with super().attached(peer, launch) as launch:
            yield launch

    async def run(self, link: Link, draft: Draft, launch: Launch | None = None) -> Ending:
        return await sessions.run(link, sessions.interactive(draft), self, launch, partial(setattr, self, "job"))

    def exit_code(self, serve: Callable[[], int]) -> int:
        """Does the work, and says why if the job did not start."""
        try:
            code = serve()
        except Busy as error:
            self.error(error)
            return failures.chosen_code("SLURM_EXIT_IMMEDIATE")
        except Refused as refusal:
            if self.has_started:
                self.error(refusal)
            else:
                failures.report(self._command, _UNABLE if self._command == "srun" else _FAILED, refusal)
            return failures.exit_code(refusal)
        except Error as error:
            self.error(error)
            return failures.exit_code(error)
        if self.job and not self.has_started:
            self.say(f"Job allocation {self.job} has been revoked")
        return code
