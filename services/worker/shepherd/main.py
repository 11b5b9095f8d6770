"""The shepherd's loop. Its standard input is a listening socket, on which its first worker is already waiting.

It serves one worker at a time, and hears all that a dead worker had sent before it accepts the next. So whatever it
tells a new worker is final: no start order can still be on its way.
"""

import os
import select
import signal
import socket
import sys
from contextlib import suppress

from jobtrail.death_signal import DeathSignal

from . import linux, messages
from .execution import Execution
from .messages import Adopt, Deliver, Forget, Lease, Message, Serve, Start, Status, Stop
from .scratch_folders import FOLDERS

_DISMISSALS = frozenset({signal.SIGTERM, signal.SIGINT, signal.SIGHUP})
_KEEP_RETRY_S = 5.0
_SHORT_JOB_S = 0.01
_NOTHING = None, False, 0, None, 0


class Shepherd:
    """Watches over one attempt at a time, for whichever worker is connected."""

    def __init__(self, listener: socket.socket, folder: str) -> None:
        self._listener = listener
        self._folder = folder
        self._worker: socket.socket | None = listener.accept()[0]
        self._unread = b""
        self._lease = messages.NO_LEASE
        self._execution: Execution | None = None
        self._told: tuple[int | None, bool, int, str | None, int] | None = None
        """What the worker knows: the pid, whether there is a result, the signals, the phase and the execs."""
        self._is_adopted = False
        """Whether a new worker has yet to be told who may reach the job."""
        self._dismissed = False
        self._death_signal = DeathSignal()
        self._wakeups, self._waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, *_DISMISSALS):
            signal.signal(number, lambda *_: None)

    def serve(self) -> None:
        """Returns when there is neither a job to watch nor a worker to serve."""
        while True:
            wait_s = None
            if execution := self._execution:
                wait_s = execution.advance(self._lease)
                if (quiet_s := self._quiet_s(execution)) > 0:
                    wait_s = min(wait_s or 0, quiet_s)
                else:
                    self._tell(execution)
                if execution.result is not None and not self._worker:
                    if self._leave_result(execution):
                        return
                    wait_s = _KEEP_RETRY_S
            elif self._dismissed or not self._worker:
                return
            self._wait(wait_s)

    def _wait(self, wait_s: float | None) -> None:
        peer = (self._worker or self._listener).fileno()
        children = self._execution.child_fds if self._execution else []
        ready = select.select([peer, self._wakeups, *children], [], [], wait_s and max(wait_s, 0))[0]
        if self._wakeups in ready and _DISMISSALS.intersection(os.read(self._wakeups, 4096)):
            self._dismissed = True
            if self._execution:
                self._execution.stop("lost", "the job's shepherd was told to exit")
        if peer not in ready:
            return
        if self._worker:
            self._hear(self._worker)
        else:
            self._worker = self._listener.accept()[0]

    def _hear(self, worker: socket.socket) -> None:
        try:
            received = worker.recv(1 << 16)
        except ConnectionError:
            received = b""
        if not received:
            worker.close()
            self._worker, self._unread = None, b""
            return
        *lines, self._unread = (self._unread + received).split(b"\n")
        orders = list(map(messages.decode, lines))
        if any(isinstance(order, Forget) for order in orders):
            FOLDERS.is_busy = any(isinstance(order, Start) for order in orders)
            if not FOLDERS.is_busy:
                FOLDERS.drop_spare()
        for order in orders:
            self._obey(order)

    def _obey(self, order: Message) -> None:
        match order:
            case Lease():
                self._lease = order
                if self._execution and self._execution.measure():
                    self._told = None
            case Start():
                self._execution, self._told = Execution(order, self._wake, self._death_signal), _NOTHING
            case Stop(ending, spares_outputs) if self._execution:
                self._execution.stop(ending, grace_s=float("inf") if spares_outputs else self._lease.kill_grace_s)
            case Deliver() if self._execution:
                self._execution.deliver(order)
            case Serve() if self._execution:
                self._execution.serve(order)
            case Adopt():
                self._told, self._is_adopted = None, True
            case Forget():
                self._execution = None

    def _wake(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._waker, b"\0")

    def _quiet_s(self, execution: Execution) -> float:
        """How long to keep quiet about a start, so that a very short job's start and result share one message."""
        if self._told != _NOTHING or execution.pid is None or execution.result is not None:
            return 0
        return execution.began_s + _SHORT_JOB_S - linux.boot_time_s()

    def _tell(self, execution: Execution) -> None:
        news = (
            execution.pid,
            execution.result is not None,
            execution.signals,
            execution.notable_phase,
            execution.execs,
        )
        if self._worker and news != self._told:
            self._told = news
            with suppress(ConnectionError):  # the worker is dead, but its last orders are still to be read
                self._worker.sendall(messages.encode(self._status(execution)))
            self._is_adopted = False

    def _leave_result(self, execution: Execution) -> bool:
        try:
            messages.keep(self._folder, self._status(execution))
        except OSError as error:
            return isinstance(error, FileNotFoundError)  # with the folder gone, no worker will ever ask
        return True

    def _status(self, execution: Execution) -> Status:
        reusable = not (execution.left_work_undone or self._dismissed)
        return Status(
            execution.order.attempt,
            execution.pid,
            execution.result,
            reusable,
            self._lease,
            execution.signals,
            execution.notable_phase,
            execution.use,
            execution.order.cores,
            execution.order.gpus,
            execution.execs,
            execution.order.access if self._is_adopted else None,
        )


def main(folder: str) -> None:
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))  # what the worker inherited must not reach the jobs
    os.chdir("/")
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1)
    os.dup2(1, 2)  # a job's output may be named /dev/stderr, which must not open our log
    linux.become_subreaper()
    Shepherd(socket.socket(fileno=0), folder).serve()
    FOLDERS.drop_spare()
    os._exit(0)  # at once, as the worker takes the closing of our socket for our death
