"""Launches a job, or tidies up after one, under its owner's Unix account.

A forked child gives up root for good before it touches any path of the job's, so the kernel checks the folder, the
output files and the program against the owner's rights, and the shepherd never holds a uid that the owner can signal.
"""

import os
import signal
from collections.abc import Callable
from functools import cache
from typing import NoReturn

from . import launch
from .messages import Identity

_REPORT_FD = 3


class Child:
    """`fd` becomes readable when the child has turned into the job, has done its work, or has failed."""

    def __init__(self, work: Callable[[], None], identity: Identity | None) -> None:
        altered = _altered_signals()
        self.fd, report = os.pipe()
        try:
            self.pid = os.fork()
            if not self.pid:
                _run(work, identity, report, altered)
        except OSError as error:
            os.close(self.fd)
            raise launch.LaunchError(f"the node cannot start a process: {launch.cause_of(error)}") from None
        finally:
            os.close(report)
        os.read(self.fd, 1)  # until then it is in our process group, and a stop would hit us
        os.set_blocking(self.fd, False)

    def failure(self) -> str | None:
        """None while it is still preparing. Then, once: why it failed, or nothing."""
        try:
            text = os.read(self.fd, 1 << 16)
        except BlockingIOError:
            return None
        os.close(self.fd)
        return text.decode(errors="replace")


@cache
def _altered_signals() -> list[int]:
    alterable = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
    return [number for number in alterable if signal.getsignal(number) != signal.SIG_DFL]


def _run(work: Callable[[], None], identity: Identity | None, report: int, altered_signals: list[int]) -> NoReturn:
    try:
        os.setsid()
        for number in altered_signals:
            signal.signal(number, signal.SIG_DFL)
        # The shepherd's sockets must not stay open in a child that may hang.
        if report != _REPORT_FD:
            report = os.dup2(report, _REPORT_FD, inheritable=False)
        os.closerange(_REPORT_FD + 1, os.sysconf("SC_OPEN_MAX"))
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.write(report, b"\0")
        if identity:
            _assume(identity)
        work()
    except Exception as error:
        os.write(report, (str(error) or type(error).__name__).encode(errors="replace"))
    finally:
        os._exit(127)


def _assume(identity: Identity) -> None:
    try:
        os.setgroups(identity.groups)
        os.setgid(identity.gid)
        os.setuid(identity.uid)
    except OSError as error:
        raise launch.LaunchError(f"the worker cannot become uid {identity.uid}: {launch.cause_of(error)}") from None
