"""The processes of one step."""

import os
import signal
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from jobtrail.compat.output import complain

_FORWARDED = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
_HEARD = {signal.SIGCHLD, *_FORWARDED}
_CHUNK_BYTES = 65_536


class Task(NamedTuple):
    environment: Mapping[str, str]
    input: int
    output: int
    error: int


def run(argv: Sequence[str], tasks: Sequence[Task], *, label: bool, all_or_none: bool) -> int:
    """The highest exit code. With `all_or_none`, the first task that fails ends the others."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _HEARD)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, the kernel keeps no exit codes
    ranks: dict[int, int] = {}
    copiers: list[threading.Thread] = []
    listeners: list[int] = []
    shares_input = sum(task.input == 0 for task in tasks) > 1
    for rank, task in enumerate(tasks):
        streams = [task.input, task.output, task.error]
        if shares_input:
            streams[0], feed = os.pipe()
            listeners.append(feed)
        for number in (1, 2) if label else ():
            source, sink = os.pipe()
            copiers.append(_in_background(_label, source, streams[number], f"{rank:{len(str(len(tasks) - 1))}}: "))
            streams[number] = sink
        try:
            ranks[_spawn(argv, task.environment, streams)] = rank
        except OSError as error:
            complain(f"srun: error: execve(): {argv[0]}: {error.strerror}")
            _signal(ranks, signal.SIGKILL)
            return error.errno or 1
        for own in set(streams) - {task.input, task.output, task.error}:
            os.close(own)
    if shares_input:
        _in_background(_broadcast, listeners)
    code = _supervise(ranks, all_or_none)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _FORWARDED)
    for copier in copiers:
        copier.join()
    return code


def _spawn(argv: Sequence[str], environment: Mapping[str, str], streams: list[int]) -> int:
    actions = [(os.POSIX_SPAWN_DUP2, stream, number) for number, stream in enumerate(streams) if stream != number]
    defaults = (*_FORWARDED, signal.SIGPIPE, signal.SIGXFSZ)
    program = f"./{argv[0]}" if "/" not in argv[0] and _is_only_here(argv[0]) else argv[0]
    return os.posix_spawnp(program, list(argv), environment, file_actions=actions, setsigmask=(), setsigdef=defaults)


def _is_only_here(name: str) -> bool:
    """Slurm looks in the working folder too."""
    return not any(os.access(f"{folder}/{name}", os.X_OK) for folder in os.get_exec_path())


def _supervise(ranks: dict[int, int], all_or_none: bool) -> int:
    highest = 0
    while ranks:
        heard = signal.sigwaitinfo(_HEARD)
        if heard.si_signo != signal.SIGCHLD and not _reached_everybody(heard):
            _signal(ranks, heard.si_signo)
        for pid in list(ranks):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if not ended:
                continue
            rank, code = ranks.pop(pid), os.waitstatus_to_exitcode(status)
            highest = max(highest, code if code >= 0 else 128 - code)
            if code:
                how = f"Exited with exit code {code}" if code > 0 else signal.strsignal(-code)
                complain(f"srun: error: {os.environ.get('JOBTRAIL_NODE')}: task {rank}: {how}")
            if code and all_or_none:
                _signal(ranks, signal.SIGKILL)
                return highest
    return highest


def _reached_everybody(heard: signal.struct_siginfo) -> bool:
    """The node stops a job from outside its session, with a TERM for each process. A second would hurry the tasks."""
    with suppress(ProcessLookupError):
        return heard.si_signo == signal.SIGTERM and os.getsid(heard.si_pid) != os.getsid(0)
    return False


def _signal(ranks: dict[int, int], number: int) -> None:
    for pid in ranks:
        os.kill(pid, number)


def _in_background(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def _label(source: int, sink: int, label: str) -> None:
    with suppress(BrokenPipeError), os.fdopen(source, "rb") as lines:
        for line in lines:
            os.write(sink, label.encode() + line.removesuffix(b"\n") + b"\n")


def _broadcast(listeners: list[int]) -> None:
    with suppress(OSError):
        while chunk := os.read(0, _CHUNK_BYTES):
            for listener in listeners:
                with suppress(BrokenPipeError):
                    os.write(listener, chunk)
    for listener in listeners:
        os.close(listener)
