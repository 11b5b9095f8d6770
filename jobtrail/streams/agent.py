"""The agent: a process of the job's owner, inside the job, that serves one session."""

import _signal  # type: ignore[import-not-found]
import os
import resource
import select
import signal
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from jobtrail.streams.channel import RESET, Channel
from jobtrail.streams.file_reader import FileReader
from jobtrail.streams.messages import Exit, Hello, Kind, Message, launch_in
from jobtrail.streams.tasks import Tasks
from jobtrail.streams.wire import Wire

_RECONNECT_S = 0.1
_SILENCE_IN_A_STOP_S = 5.0
_GRACE_WITHOUT_CALLER_S = 3.0
# A signal for all of a job's processes reaches its tasks by itself, and must not end their streams.
_SURVIVED = signal.valid_signals() - {
    signal.SIGKILL, signal.SIGSTOP, signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGTSTP
}  # fmt: skip


class Terms(NamedTuple):
    """What an agent is to do, whatever its caller says."""

    environment: Mapping[str, str]
    argv: Sequence[str] = ()
    """Empty for a step, whose caller is a part of the job and gives the command."""
    reads: str | None = None
    """A file to send, in place of a command."""
    wrapper: Sequence[str] = ()
    """What goes before the command, such as a container's runtime."""
    patience_s: float = float("inf")
    """How long its caller may be silent."""
    is_callers_child: bool = False


def serve(wire: Wire, terms: Terms) -> Exit:
    """Returns how the last task ended, once the caller has all of the output or is gone."""
    return _Agent(wire, terms).run()


class _Agent:
    def __init__(self, wire: Wire, terms: Terms) -> None:
        self._wire, self._terms = wire, terms
        self._channel = Channel(wire.send, time.monotonic)
        self._work: Tasks | FileReader | None = None
        self._is_stopping = False
        self._own_signals: set[int] = set()
        """Those that we have had, and that the caller has yet to pass on."""
        self._kill_at_s: float | None = None
        """Set once the caller is gone."""
        self._wakeups, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        for number in _SURVIVED:
            _signal.signal(number, lambda *_: None)  # `signal` would take ten times as long over its enums
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def run(self) -> Exit:
        terms, channel = self._terms, self._channel
        self._wire.mend()
        is_step = not (terms.argv or terms.reads)
        hello = Hello(dict(terms.environment) if is_step else {}, sorted(os.sched_getaffinity(0)), os.uname()[1])
        channel.send(Message.of(Kind.HELLO, hello))
        while True:
            self._turn()
            work, is_abandoned = self._work, self._kill_at_s is not None
            if not work and (is_abandoned or self._is_stopping):
                return Exit(-signal.SIGHUP)
            if work and work.is_done and (channel.is_delivered or is_abandoned):
                return work.last_exit

    def _turn(self) -> None:
        ready = self._wait()
        self._wire.flush()
        if self._wire.fileno in ready:
            for _, packet in self._wire.receive():
                self._channel.receive(packet)
        if not self._wire.mend():
            self._channel.receive(RESET)
        signals = b""
        with suppress(BlockingIOError):  # after the wire, so that we know of a signal before the caller's word of it
            signals = os.read(self._wakeups, 4096)
        self._own_signals.update(signals)
        if signal.SIGTERM in signals:
            self._is_stopping = True
            if self._work:
                self._work.hang_up()
        if self._work:
            self._work.advance(ready, child_exited=signal.SIGCHLD in signals)
        while message := self._channel.take(bulk_too=self._work is not None and self._work.wants_input):
            if self._work and message.kind in (Kind.SIGNAL, Kind.SIGNAL_IF_MISSED):
                if message.kind == Kind.SIGNAL or message.value not in self._own_signals:
                    self._work.signal(message.value)
                self._own_signals.discard(message.value)
            elif self._work:
                self._work.obey(message)
            elif message.kind == Kind.LAUNCH and not self._is_stopping:
                self._work = self._begin(message)
        self._mind_the_caller()

    def _wait(self) -> set[int]:
        poll, wire = select.poll(), self._wire
        poll.register(self._wakeups, select.POLLIN)
        waits_s = [self._channel.advance(), self._work.watch(poll) if self._work else None]
        if wire.fileno is None or self._kill_at_s:
            waits_s.append(_RECONNECT_S)
        if wire.fileno is not None:
            poll.register(wire.fileno, select.POLLIN | (select.POLLOUT if wire.is_behind else 0))
        return {fd for fd, _ in poll.poll(1000 * min(wait_s for wait_s in waits_s if wait_s is not None))}

    def _begin(self, message: Message) -> Tasks | FileReader:
        terms, launch = self._terms, launch_in(message)
        if terms.reads:
            return FileReader(self._channel, terms.reads, follows=launch.follows, last_bytes=launch.last_bytes)
        argv = (*terms.wrapper, *(terms.argv or launch.argv))
        return Tasks(self._channel, launch, argv, terms.environment, apart=not terms.is_callers_child)

    def _mind_the_caller(self) -> None:
        """Tasks do not outlive their caller."""
        is_users = self._terms.argv or self._terms.reads
        patience_s = _SILENCE_IN_A_STOP_S if self._is_stopping and is_users else self._terms.patience_s
        is_gone = self._channel.is_reset or self._channel.silent_s > patience_s
        if is_gone and self._kill_at_s is None:
            self._kill_at_s = time.monotonic() + _GRACE_WITHOUT_CALLER_S
            if self._work:
                for kind in (Kind.OUTPUT, Kind.ERROR):
                    self._work.obey(Message.of(Kind.CLOSE, kind))
                self._work.signal(signal.SIGTERM)
        elif self._work and self._kill_at_s is not None and time.monotonic() >= self._kill_at_s:
            self._work.signal(signal.SIGKILL)


def exit_as(ending: Exit) -> None:
    """Ends this process as a task ended."""
    if ending.code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):  # nobody can handle KILL
            signal.signal(-ending.code, signal.SIG_DFL)
        os.kill(os.getpid(), -ending.code)
    os._exit(ending.shell_code)
