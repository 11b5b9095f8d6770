"""Finds and ends the processes of a local pool.

There are no pid files to go stale. Each process starts with a mark in its environment that names its part and its
home, so the process table is the only record, and a stranger that was given an old pid is never mistaken for ours.
"""

import os
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import anyio
import psutil

from jobtrail.events.errors import Refused
from jobtrail.services.runtime.home import Home
from jobtrail.services.worker.system import host
from jobtrail.warm import MARK as WARM_MARK

PARTS = ("supervisor", "bus", "controller", "projector", "worker", "notifier")
"""The parts of a local pool, in the order in which they start."""

RECOVERY = "recovery"
"""The mark of a bus that is started only to recover its store. No client can reach it, so it is not a part."""

_MARK = "JOBTRAIL_PART"
_WORKER_GRACE_S = 20  # by default, its jobs have 10 s between TERM and KILL
_SERVICE_GRACE_S = 5


def environment(home: Home, part: str) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name != "JOBTRAIL_PROFILE"}
    if part in ("bus", RECOVERY):
        inherited = bus_tuning() | inherited
    return inherited | {"JOBTRAIL_HOME": str(home.path), _MARK: f"{part}:{home.path}"}


def bus_tuning() -> dict[str, str]:
    """The environment that keeps the bus to half of the cores.

    With a thread for every core, the bus's idle threads spin on those that the controller and the clients need.
    """
    return {"GOMAXPROCS": str(max(1, host.usable_cpus() // 2))}


def marked(home: Home) -> defaultdict[str, list[psutil.Process]]:
    """Every live process of the pool, by part."""
    found = defaultdict(list)
    for process in _owned(home):
        with suppress(psutil.Error):
            part, _, path = process.environ().get(_MARK, "").partition(":")
            if path == str(home.path):
                found[part].append(process)
    return found


def shepherds(home: Home, node: str | None = None) -> list[psutil.Process]:
    """The shepherds of one node of this home, or of all. They bear no mark, but have its folder as an argument."""
    found = []
    for process in _owned(home):
        with suppress(psutil.Error, ValueError):
            words = process.cmdline()
            program, *arguments = words[words.index("-c") + 1 :]
            nodes = {folder.name for folder in map(Path, arguments) if folder.parent == home.nodes}
            if "shepherd.main" in program and nodes and node in (None, *nodes):
                found.append(process)
    return found


def warm(home: Home) -> list[psutil.Process]:
    """The warm processes of this home's commands, and their children."""
    found = []
    for process in _owned(home):
        with suppress(psutil.Error):
            if (path := process.environ().get(WARM_MARK)) and Path(path).resolve() == home.path.resolve():
                found.append(process)
    return found


def stop_warm(home: Home) -> None:
    """A child that waits for a call leaves with its parent. One that runs a call goes on, as a cold call would."""
    _end(leaders(warm(home)), _SERVICE_GRACE_S)


def leaders(processes: list[psutil.Process]) -> list[psutil.Process]:
    """Those that lead a session."""
    found = []
    for process in processes:
        with suppress(OSError):
            if os.getsid(process.pid) == process.pid:
                found.append(process)
    return found


def running(home: Home) -> dict[str, psutil.Process]:
    """Each part's process. A child bears its parent's mark until it calls exec, so the oldest is the one."""
    found = marked(home)
    return {part: min(found[part], key=psutil.Process.create_time) for part in PARTS if found[part]}


def stop_supervisor(home: Home) -> None:
    """Ends the supervisor, which stops its parts as it goes."""
    _end(marked(home)["supervisor"], 2 * (_WORKER_GRACE_S + _SERVICE_GRACE_S))


def stop_parts(home: Home) -> None:
    """Ends every part. The worker goes first, while there is still a controller to take its jobs back."""
    _end(marked(home)["worker"], _WORKER_GRACE_S)
    for folder in {socket.parent for socket in home.nodes.glob("*/*.socket")}:
        _end_abandoned_jobs(home, folder)
    found = marked(home)
    _end(found["controller"] + found["projector"] + found["notifier"], _SERVICE_GRACE_S)
    _end(found["bus"] + found[RECOVERY], _SERVICE_GRACE_S)


def stop_notifier(home: Home) -> None:
    _end(marked(home)["notifier"], _SERVICE_GRACE_S)


def clear_leftovers(home: Home) -> None:
    """Ends the parts that outlived their supervisor. Running jobs go on, for the next worker to adopt."""
    found = marked(home)
    _kill(found["worker"] + found["controller"] + found["projector"])
    _end(found["notifier"], _SERVICE_GRACE_S)  # a kill could make it repeat a message
    _end(found["bus"] + found[RECOVERY], _SERVICE_GRACE_S)


def _end_abandoned_jobs(home: Home, folder: Path) -> None:
    """Ends what a killed worker left running. The next worker reports those attempts as lost."""
    from jobtrail.services.worker.folder import claimed
    from jobtrail.services.worker.system import clear_away

    with suppress(Refused), claimed(folder) as state:  # refused if somebody's `jobtrail worker` is alive there
        _end(shepherds(home, folder.name), _WORKER_GRACE_S)
        anyio.run(clear_away, state, state.marks())


def _owned(home: Home) -> Iterator[psutil.Process]:
    """The processes of this account and of the home's owner. Anybody else could put our mark on one of their own."""
    owners = {os.getuid()}
    with suppress(OSError):
        owners.add(home.path.stat().st_uid)
    for pid in psutil.pids():
        with suppress(psutil.Error):
            if (process := psutil.Process(pid)).uids().real in owners:
                yield process


def _end(processes: list[psutil.Process], grace_s: float) -> None:
    _signal(processes, signal.SIGTERM)
    _signal(processes, signal.SIGCONT)
    _wait(lambda: not any(map(_is_alive, processes)), grace_s)
    _kill(processes)


def _kill(processes: list[psutil.Process]) -> None:
    _signal(processes, signal.SIGKILL)
    _wait(lambda: not any(map(_is_alive, processes)), _SERVICE_GRACE_S)


def _signal(processes: list[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):  # psutil checks that the pid has not passed to another
            process.send_signal(number)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _wait(condition: Callable[[], bool], patience_s: float) -> None:
    deadline = time.monotonic() + patience_s
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
