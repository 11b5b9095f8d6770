"""The start of one task: by a spawn if it needs nothing changed, and otherwise in a fork of its agent."""

import errno
import fcntl
import os
import resource
import signal
import termios
import warnings  # noqa: F401 (`execvpe` imports it, by when the job's owner may be unable to read it)
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, NoReturn

from jobtrail import libc_spawn
from jobtrail.streams.messages import Launch

PMI_FD = 3


class NotStarted(Exception):
    """A task's program could not be started."""

    def __init__(self, number: int, what: str) -> None:
        super().__init__(f"{what}: {os.strerror(number)}")
        self.errno = number


class Process(NamedTuple):
    """All that a task starts with, beside the terms of its launch."""

    argv: Sequence[str]
    environment: Mapping[str, str]
    descriptors: Sequence[int]
    """Those that it gets, from 0."""
    cores: Sequence[int]
    has_session: bool
    has_terminal: bool


def spawn(process: Process, launch: Launch) -> int:
    """Gives the pid. Raises NotStarted."""
    is_plain = not (process.has_terminal or process.cores or launch.soft_limits or launch.cwd)
    are_apart = min(process.descriptors) >= len(process.descriptors)  # from the numbers that they are to get
    if is_plain and are_apart and process.has_session and (path := _found(process)):
        with suppress(OSError, ValueError):  # a fork can tell what is wrong, and run a script with no #! line
            return libc_spawn.spawn(path, process.argv, process.environment, process.descriptors)
    return _fork(process, launch)


def _found(process: Process) -> str | None:
    """The path of the program, if it is named by one or is on the PATH and can be run."""
    if "/" in (name := process.argv[0]):
        return name
    paths = (f"{folder or '.'}/{name}" for folder in os.get_exec_path(process.environment))
    return next((path for path in paths if os.access(path, os.X_OK) and os.path.isfile(path)), None)  # noqa: PTH113


def _fork(process: Process, launch: Launch) -> int:
    failure, report = os.pipe()
    with open(failure, "rb") as reported:  # noqa: PTH123
        try:
            if not (pid := os.fork()):
                _become(process, launch, report)
        except OSError as error:
            raise NotStarted(error.errno or errno.EAGAIN, "cannot start a process") from None
        finally:
            os.close(report)
        if said := reported.read():
            os.waitpid(pid, 0)
            number, _, what = os.fsdecode(said).partition(" ")
            raise NotStarted(int(number), what)
    return pid


def _become(process: Process, launch: Launch, report: int) -> NoReturn:
    what = "cannot prepare its process"
    try:
        # Out of the way first, as any of these may have a number that another is to get.
        report, *sources = (fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, PMI_FD + 1) for fd in (report, *process.descriptors))
        for number, source in enumerate(sources):
            os.dup2(source, number)
        if process.has_session:
            os.setsid()
        if process.has_terminal:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        _take_limits(process, launch)
        if launch.cwd:
            what = f"cannot enter {launch.cwd}"
            os.chdir(launch.cwd)
        what = process.argv[0]
        _execute(_found(process) or what, process.argv, process.environment)
    except (OSError, ValueError) as error:
        os.write(report, os.fsencode(f"{getattr(error, 'errno', None) or errno.EINVAL} {what}"))
    finally:
        os._exit(127)


def _take_limits(process: Process, launch: Launch) -> None:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
        signal.signal(number, signal.SIG_DFL)
    if process.cores:
        os.sched_setaffinity(0, process.cores)
    for kind, limit in launch.soft_limits:
        _, hard = resource.getrlimit(kind)
        is_allowed = hard == resource.RLIM_INFINITY or 0 <= limit <= hard
        resource.setrlimit(kind, (limit if is_allowed else hard, hard))


def _execute(program: str, argv: Sequence[str], environment: Mapping[str, str]) -> None:
    try:
        os.execvpe(program, list(argv), environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        os.execve("/bin/sh", ["sh", "-c", '"$@"', "sh", *argv], environment)  # a script with no #! line
