"""The end of a process group with the process that watches over it."""

import fcntl
import os
import signal


class DeathSignal:
    """Has the kernel kill a process group when this process dies, even of SIGKILL.

    The closing of a pipe's end signals the owner of the other end. Only we hold the two, and either may close first.
    """

    def __init__(self) -> None:
        self._ends = os.pipe()
        for end in self._ends:
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)

    def send_to(self, group: int) -> None:
        """In place of the last. The kernel keeps the group itself, so a later one of the same number is safe."""
        for end in self._ends:
            fcntl.fcntl(end, fcntl.F_SETOWN, -group)

    def close(self) -> None:
        """Without a signal."""
        self.send_to(0)
        for end in self._ends:
            os.close(end)
