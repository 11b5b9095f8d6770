"""Looks at other processes, any of which may end between being found and being read."""

from contextlib import suppress
from pathlib import Path

import psutil


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def processes_where(condition):
    """The machine's processes that meet it, without those that end or cannot be read while it is asked."""
    found = []
    for pid in psutil.pids():  # `process_iter` keeps its objects, which then stand for a pid's earlier holder
        with suppress(psutil.Error, OSError):
            if condition(process := psutil.Process(pid)):
                found.append(process)
    return found


def with_last_argument_in(folder):
    """The processes whose last argument is this folder, or a path in it."""
    return processes_where(lambda process: any(Path(word).is_relative_to(folder) for word in process.cmdline()[-1:]))


def working_in(folder):
    return processes_where(lambda process: Path(f"/proc/{process.pid}/cwd").readlink() == folder)


def read_each(processes, read):
    """What `read` gives for each of these that has not ended."""
    values = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            values.append(read(process))
    return values


def kill_each(processes):
    read_each(processes, psutil.Process.kill)
