"""All that the worker and its shepherds need from Linux in particular."""

# pathlib would cost every shepherd memory.
# ruff: noqa: PTH110, PTH123, PTH208

import ctypes
import os
import resource
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_RLIMIT_LOCKS = 10
_MFD_CLOEXEC = 1
_CPU_TIMES = slice(11, 15)  # utime, stime, cutime and cstime, among the fields that follow a process's name


class Process(NamedTuple):
    """A process, as /proc shows it."""

    pid: int
    parent: int
    group: int
    zombie: bool


def boot_time_s() -> float:
    """The clock of leases. It never jumps, is the same in every process, and runs on while the machine sleeps."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0))


def short_path(folder_fd: int, name: str) -> str:
    """A path to a file in an open folder that fits a socket's address, however deep the folder is."""
    return f"/proc/self/fd/{folder_fd}/{name}"


def become_subreaper() -> None:
    """Orphans among our descendants become our children, so having no child means having no descendant."""
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))):
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def memory_file() -> int:
    """The descriptor of a new file that has no name. conda-forge's Python lacks `os.memfd_create`."""
    fd: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"output", _MFD_CLOEXEC)
    if fd < 0:
        raise OSError(ctypes.get_errno(), "cannot make a file in memory")
    return fd


def die_with_parent() -> None:
    """Call it after any change of user, which undoes it."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, *map(ctypes.c_ulong, (signal.SIGKILL, 0, 0, 0)))


def set_mark(pid: int, mark: int) -> None:
    """Brands a process and all its future descendants with a number, which identifies them once it is dead.

    The number is the limit on file locks, which Linux does not enforce. It is inherited through fork, exec, setsid
    and a cleared environment, needs no privilege, and unlike a pid it never passes to a stranger.
    """
    resource.prlimit(pid, _RLIMIT_LOCKS, (mark, resource.getrlimit(_RLIMIT_LOCKS)[1]))


def marked(marks: Iterable[int]) -> Iterator[Process]:
    """The processes that bear one of the marks, and their descendants."""
    words = {b"%d" % mark for mark in marks}
    return _families(lambda process: not words.isdisjoint(_read(f"/proc/{process.pid}/limits").split()))


def descendants() -> Iterator[Process]:
    me = os.getpid()
    return _families(lambda process: process.parent == me)


def descendant_pids() -> list[int]:
    """At a cost that does not grow with the machine's other processes, but it may miss one that is changing parents."""
    if not os.path.exists("/proc/thread-self/children"):
        return [process.pid for process in descendants()]
    pids = [os.getpid()]
    for pid in pids:
        with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                pids += map(int, _read(f"/proc/{pid}/task/{thread}/children").split())
    return list(set(pids[1:]))


def cpu_us(pids: Iterable[int]) -> int:
    """Their CPU time, with that of the children which they have reaped."""
    stats = (_read(f"/proc/{pid}/stat").rpartition(b")")[2].split() for pid in pids)
    ticks = sum(int(field) for fields in stats for field in fields[_CPU_TIMES])
    return ticks * 1_000_000 // os.sysconf("SC_CLK_TCK")


def exists(pid: int) -> bool:
    return os.path.exists(f"/proc/{pid}")


def counters(path: str) -> dict[bytes, int]:
    """From lines like `Pss: 12 kB` or `oom 1`."""
    lines = map(bytes.split, _read(path).splitlines())
    return {words[0].rstrip(b":"): int(words[1]) for words in lines if len(words) > 1 and words[1].isdigit()}


def signal_group(group: int, signal: int) -> None:
    """No fork can slip past a signal to a group, as it can past signals to the group's members."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal)


def _families(is_founder: Callable[[Process], bool]) -> Iterator[Process]:
    """Yields lazily and the newest first, so that a caller catches even a process that keeps forking to a new pid."""
    members: dict[int, Process | None] = {0: None}

    def member(pid: int) -> Process | None:
        line: list[Process] = []
        while pid not in members:
            process = _process(pid)
            members[pid] = process if process and is_founder(process) else None
            if process and not members[pid]:
                line.append(process)
                pid = process.parent
        if members[pid]:
            members.update((process.pid, process) for process in line)
        return members[line[0].pid if line else pid]

    pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    newest = int(_read("/proc/loadavg").rpartition(b" ")[2] or 0)
    pids.sort(key=lambda pid: (pid > newest, -pid))  # pids wrap around
    return filter(None, map(member, pids))


def _process(pid: int) -> Process | None:
    if not (stat := _read(f"/proc/{pid}/stat")):
        return None
    state, parent, group, _ = stat.rpartition(b")")[2].split(maxsplit=3)
    # A process that is being reaped shows no group, and a signal to group 0 would go to our own.
    return Process(pid, int(parent), int(group), state == b"Z") if int(group) > 0 else None


def _read(path: str) -> bytes:
    """Empty if the process is gone, or hidden from us."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""


def steps() -> Iterator[int]:
    """The tasks that `srun` has started: each bears its parent's pid, which its own children inherit to no effect."""
    for process in descendants():
        with suppress(OSError), open(f"/proc/{process.pid}/environ", "rb") as file:
            if b"JOBTRAIL_STEP=%d" % process.parent in file.read().split(b"\0"):
                yield process.pid


def step_of(pid: int) -> int | None:
    """The number of the step that the process is a part of. Both variables are inherited from its task."""
    variables = b"\0" + _read(f"/proc/{pid}/environ")
    number = variables.partition(b"\0SLURM_STEPID=")[2][:10].partition(b"\0")[0]
    return int(number) if number.isdigit() and b"\0JOBTRAIL_STEP=" in variables else None


def of_step(number: int) -> Iterator[Process]:
    """The processes of one step, with those of their descendants that have dropped its variables."""
    ours = {process.pid for process in descendants()}
    return _families(lambda process: process.pid in ours and step_of(process.pid) == number)
