"""Launches a job, or tidies up after one, under its owner's Unix account.

A forked child gives up root for good before it touches any path of the job's, so the kernel checks the folder, the
output files and the program against the owner's rights, and the shepherd never holds a uid that the owner can signal.
"""

import gc
import json
import os
import resource
import signal
from collections.abc import Callable
from functools import cache
from typing import NoReturn

from . import launch
from .cgroup import Cgroup
from .messages import Identity

_REPORT_FD = 3
_LONGEST_ERROR = 4096  # characters, so that the pipe holds all that a child says


class Child:
    """A forked process that works for a job. `fd` becomes readable whenever it has something to say."""

    def __init__(
        self, work: Callable[[], None], identity: Identity | None, phase: str, cgroup: Cgroup | None = None
    ) -> None:
        self.phase = phase
        self.failure: tuple[str, str] | None = None
        """The phase in which it first failed, and why."""
        self.spent_cpu_us = 0
        """What it took to get ready, which is not the job's own CPU time."""
        self.is_done = False
        """Whether it has turned into the job, or has exited."""
        self._unread = b""
        altered = _altered_signals()
        self.fd, report = os.pipe()
        try:
            self.pid = os.fork()
            if not self.pid:
                _run(work, identity, cgroup, report, altered)
        except OSError as error:
            os.close(self.fd)
            raise launch.LaunchError(f"the node cannot start a process: {launch.cause_of(error)}") from None
        finally:
            os.close(report)
        os.read(self.fd, 1)  # until then it is in our process group, and a stop would hit us
        os.set_blocking(self.fd, False)

    def listen(self) -> None:
        """Takes in what it has said so far."""
        while not self.is_done:
            try:
                received = os.read(self.fd, 1 << 16)
            except BlockingIOError:
                return
            *lines, self._unread = (self._unread + received).split(b"\n")
            for kind, text in map(json.loads, lines):
                if kind == "phase":
                    self.phase = text
                elif kind == "spent":
                    self.spent_cpu_us = int(text)
                else:
                    self.failure = self.failure or (self.phase, text)
            if not received:
                os.close(self.fd)
                self.is_done = True


def report_phase(phase: str) -> None:
    """In a child: tells the shepherd that it has entered the phase."""
    _report("phase", phase)


def report_spent_cpu() -> None:
    """In a child: tells the shepherd how much CPU time it and its children have taken so far."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    _report("spent", str(round(sum(usage.ru_utime + usage.ru_stime for usage in usages) * 1e6)))


def report_launched() -> None:
    """In a child that goes on without an `exec`: tells the shepherd that it has nothing more to say."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), _REPORT_FD, inheritable=False)


def report_failure(error: Exception) -> None:
    """In a child: tells the shepherd that the phase has gone wrong."""
    _report("failure", (str(error) or type(error).__name__)[:_LONGEST_ERROR])


def _report(kind: str, text: str) -> None:
    os.write(_REPORT_FD, json.dumps([kind, text.encode(errors="replace").decode()]).encode() + b"\n")


@cache
def _altered_signals() -> list[int]:
    alterable = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
    return [number for number in alterable if signal.getsignal(number) != signal.SIG_DFL]


def _run(
    work: Callable[[], None], identity: Identity | None, cgroup: Cgroup | None, report: int, altered_signals: list[int]
) -> NoReturn:
    try:
        gc.freeze()  # or the collector would touch, and so copy, the shepherd's pages
        os.setsid()
        for number in altered_signals:
            signal.signal(number, signal.SIG_DFL)
        # The shepherd's sockets must not stay open in a child that may hang.
        if report != _REPORT_FD:
            os.dup2(report, _REPORT_FD, inheritable=False)
        os.closerange(_REPORT_FD + 1, os.sysconf("SC_OPEN_MAX"))
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.write(_REPORT_FD, b"\0")
        if cgroup:
            cgroup.join()
        if identity:
            _assume(identity)
        work()
    except Exception as error:
        report_failure(error)
    finally:
        os._exit(127)


def _assume(identity: Identity) -> None:
    try:
        os.setgroups(identity.groups)
        os.setgid(identity.gid)
        os.setuid(identity.uid)
    except OSError as error:
        raise launch.LaunchError(f"the worker cannot become uid {identity.uid}: {launch.cause_of(error)}") from None
