"""From a start order to a process: first what may block for ever, then the spawn."""

# pathlib would cost every shepherd memory.
# ruff: noqa: PTH103, PTH113, PTH116, PTH118, PTH120

import errno
import os
import resource
from collections.abc import Callable
from typing import NamedTuple

from jobtrail import libc_spawn

from .messages import Staging, Start
from .scratch_folders import FOLDERS

_PRIVATE = 0o600
_BY_THE_UMASK = 0o666
_OF_OTHERS = 0o077
_LONGEST_SOURCE_BYTES = 32 << 20


class LaunchError(Exception):
    """The job's program could not be started. The text is for the job's owner."""


class Prepared(NamedTuple):
    """The path of the job's program, and its open stdin, stdout and stderr."""

    executable: str
    streams: tuple[int, int, int]

    def close(self) -> None:
        for fd in set(self.streams):
            os.close(fd)


def prepare(order: Start, enter_phase: Callable[[str], None]) -> Prepared:
    """Enters the job's folder and opens its files. A FIFO or a hung mount can keep this from ever returning."""
    try:
        os.chdir(order.cwd)
    except OSError as error:
        raise LaunchError(f"cannot enter the working folder {_quoted(order.cwd)}: {cause_of(error)}") from None
    if order.source:
        _check_unchanged(*order.source)
    program = order.argv[0] if order.staging else _find(order, order.argv[0])
    if order.umask is not None:
        os.umask(order.umask)
    streams: list[int] = []
    try:
        streams.append(_open_input(order.input or os.devnull))
        streams.append(_open_output(order, order.output))
        is_joined = order.error is None or order.error in (order.output, "/dev/stdout")
        streams.append(streams[1] if is_joined else _open_output(order, order.error or ""))
        if order.umask is not None:
            os.umask(order.umask & _OF_OTHERS)  # under 177, it could not run its script nor enter its folder
        if order.staging:
            from .staging import set_up  # late, as shutil would cost every shepherd memory

            program = _find(order, set_up(Staging(*order.staging), program, enter_phase))
        elif order.scratch:
            _make_scratch(order.scratch)
        if order.umask is not None:
            os.umask(order.umask)
    except Exception:
        for fd in set(streams):
            os.close(fd)
        raise
    return Prepared(program, (streams[0], streams[1], streams[2]))


def spawn(order: Start, prepared: Prepared) -> int:
    def execute(path: str, *argv: str) -> int:
        return libc_spawn.spawn(path, argv, order.environment, prepared.streams)

    bind_to(order.cores)  # we stay there, so the cost of watching the job falls on its own cores
    return _started(execute, order, prepared)


def bind_to(cores: tuple[int, ...]) -> None:
    try:
        if cores:
            os.sched_setaffinity(0, cores)
    except OSError as error:
        raise LaunchError(f"the node cannot bind the job to its cores: {cause_of(error)}") from None


def become(order: Start, prepared: Prepared) -> None:
    """As `spawn`, but in place of this process, which alone can take the job's limits without harm."""
    for number, fd in enumerate(prepared.streams):
        os.dup2(fd, number)
    for number, limit in order.soft_limits:
        resource.setrlimit(number, (limit, resource.getrlimit(number)[1]))
    _started(lambda path, *argv: os.execve(path, argv, order.environment), order, prepared)


def _started(execute: Callable[..., int], order: Start, prepared: Prepared) -> int:
    try:
        if order.container:
            return execute(order.container[0], *order.container, prepared.executable, *order.argv[1:])
        try:
            return execute(prepared.executable, *order.argv)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            return execute("/bin/sh", "sh", "--", prepared.executable, *order.argv[1:])  # a script with no #! line
    except FileNotFoundError:
        cause = "its interpreter does not exist; check its #! line, also for a Windows line ending"
    except (OSError, ValueError) as error:
        cause = cause_of(error)
    raise LaunchError(f"cannot run {_quoted(order.argv[0])}: {cause}")


def _find(order: Start, command: str) -> str:
    if order.container:  # it has files and a PATH of its own
        return command
    if "/" in command:
        try:
            os.stat(command)
        except OSError as error:
            raise LaunchError(f"cannot run {_quoted(command)}: {cause_of(error)}") from None
        return command
    cause = "no such file on the job's PATH"
    for folder in order.environment["PATH"].split(os.pathsep):
        if os.path.isfile(candidate := os.path.join(folder or ".", command)):
            if os.access(candidate, os.X_OK):
                return candidate
            cause = f"{_quoted(candidate)} is not executable"
    raise LaunchError(f"cannot run {_quoted(command)}: {cause}")


def _check_unchanged(path: str, sha256: str) -> None:
    import hashlib  # late, as it would cost every shepherd memory

    try:
        with open(path, "rb") as file:  # noqa: PTH123
            has_changed = hashlib.sha256(file.read(_LONGEST_SOURCE_BYTES)).hexdigest() != sha256
    except OSError:  # the job needs nothing of it any more
        return
    if has_changed:
        raise LaunchError(
            f"its submit file {_quoted(path)} has changed since the DAG was submitted; "
            "submit the DAG again, which goes on from here with the file as it is now"
        )


def _make_scratch(folder: str) -> None:
    try:
        FOLDERS.make(folder)
    except OSError as error:
        raise LaunchError(f"cannot make its scratch folder {folder}: {cause_of(error)}") from None


def _open_input(path: str) -> int:
    try:
        return os.open(path, os.O_RDONLY | os.O_NOCTTY)
    except OSError as error:
        raise LaunchError(f"cannot read {_quoted(path)}: {cause_of(error)}") from None


def _open_output(order: Start, path: str) -> int:
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY | (0 if path in order.appends_to else os.O_TRUNC)
    mode = _PRIVATE if order.umask is None else _BY_THE_UMASK
    try:
        try:
            return os.open(path, flags, mode)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            return os.open(path, flags, mode)
    except OSError as error:
        raise LaunchError(f"cannot write to {_quoted(path)}: {cause_of(error)}") from None


def cause_of(error: Exception) -> str:
    return os.strerror(error.errno).lower() if isinstance(error, OSError) and error.errno else str(error)


def _quoted(path: str) -> str:
    return repr(path if len(path) <= 300 else path[:300] + "…")
