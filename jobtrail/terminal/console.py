"""This program's own standard streams, terminal and signals, lent to a command that runs in a job."""

import asyncio
import signal
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager
from functools import partial

from jobtrail.client.link import Link
from jobtrail.client.rows import Ending
from jobtrail.client.sessions import Console
from jobtrail.events.errors import Invalid
from jobtrail.streams.caller import Peer, reader_of, writer_to
from jobtrail.streams.messages import Kind, Launch, Message
from jobtrail.terminal.connection import with_pool

if sys.platform == "win32":
    ENDING_SIGNALS = PASSED_ON = (signal.SIGINT,)
else:
    from jobtrail.terminal.lending import lent_terminal, with_terminal

    ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
    PASSED_ON = (*ENDING_SIGNALS, signal.SIGUSR1, signal.SIGUSR2)

_INSISTING_S: dict[int, float] = {signal.SIGINT: 1.0, signal.SIGTERM: 86_400.0}
"""The time within which a second signal ends the session."""
_SAME_SIGNAL_S: dict[int, float] = {signal.SIGINT: 0.05, signal.SIGTERM: 0.5}
"""The time within which it is taken for a copy of the first: `timeout` and systemd signal a process and its group."""


class OwnConsole(Console):
    """Until the command runs, a signal ends the wait. Then it is passed on, unless the sender insists."""

    def __init__(self, note: Callable[[str], None], *, wants_terminal: bool = False) -> None:
        if wants_terminal and sys.platform == "win32":
            raise Invalid("--pty needs a terminal of Linux; on Windows, give a command and leave it out")
        super().__init__(reader_of(0), writer_to(1), writer_to(2))
        self._note, self._wants_terminal = note, wants_terminal
        self._peer: Peer | None = None
        self._heard_s: dict[int, float] = {}
        """When each signal last came."""
        self._ended_by: int | None = None

    def note(self, text: str) -> None:
        self._note(text)

    def serve(self, work: Callable[[Link], Awaitable[Ending]]) -> int:
        """Connects to the pool and does the work. Gives the exit code for this program."""

        async def minding_signals(link: Link) -> int:
            task = asyncio.ensure_future(work(link))
            try:
                _hear_signals(partial(self._on_signal, task=task))
                ending = await task
            except asyncio.CancelledError:
                if self._ended_by is None:
                    raise
                return 128 + self._ended_by
            if ending.reason:
                self.note(ending.reason)
            return ending.exit_code

        return with_pool(minding_signals)

    @asynccontextmanager
    async def attached(self, peer: Peer, launch: Launch) -> AsyncIterator[Launch]:
        with ExitStack() as stack:
            if self._wants_terminal:
                stack.enter_context(lent_terminal(peer))
                launch = with_terminal(launch)
            self._peer = peer
            try:
                yield launch
            finally:
                self._peer = None

    def _on_signal(self, number: int, task: "asyncio.Future[Ending]") -> None:
        now_s = time.monotonic()
        since_s = now_s - self._heard_s.get(number, float("-inf"))
        if since_s < _SAME_SIGNAL_S.get(number, 0):
            return
        is_second = since_s < _INSISTING_S.get(number, 0)
        self._heard_s[number] = now_s
        if self._peer and not is_second:
            self._peer.send(Message.of(Kind.SIGNAL, number))
            if self._wants_terminal and number == signal.SIGTERM:  # which an interactive shell ignores
                self._peer.send(Message.of(Kind.SIGNAL, signal.SIGHUP))
        elif number in ENDING_SIGNALS:
            self._ended_by = number
            task.cancel()


def _hear_signals(hear: Callable[[int], None]) -> None:
    """Has the loop call `hear` for each signal that is passed on. One that comes after the loop's end is dropped."""
    loop = asyncio.get_running_loop()

    def handle(number: int, _: object) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(hear, number)

    # Once the loop has one handler of its own, any signal wakes it. Each costs a call 0.2 ms, and Windows has none.
    if sys.platform != "win32":
        loop.add_signal_handler(signal.SIGURG, lambda: None)
    for number in PASSED_ON:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, handle)
