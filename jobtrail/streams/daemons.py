"""What an agent does for an MPI's daemon, which may detach, and may share its host with that of another node."""

import ctypes
import os
import shutil
from contextlib import suppress
from pathlib import Path

from jobtrail.mpi.pmix import segment_folder
from jobtrail.mpi.variables import SEGMENTS

_PR_SET_CHILD_SUBREAPER = 36


class Daemon:
    """From its making on, this process inherits whatever its children leave running."""

    def __init__(self, node: str) -> None:
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        self.variables = {"PMIX_HOSTNAME": node}  # Open MPI's launcher crashes on two daemons with one host's name
        if folder := segment_folder():
            with suppress(OSError):
                Path(folder).mkdir(0o700)
                self.variables[SEGMENTS] = folder

    def has_ended(self) -> bool:
        """Whether nothing is left of it. Call it only once the tasks themselves have been reaped."""
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            if SEGMENTS in self.variables:
                shutil.rmtree(self.variables[SEGMENTS], ignore_errors=True)
            return True
        return False

    def signal_orphans(self, number: int) -> None:
        for listing in Path("/proc/self/task").glob("*/children"):
            for pid in listing.read_text().split():
                with suppress(OSError):
                    os.kill(int(pid), number)
