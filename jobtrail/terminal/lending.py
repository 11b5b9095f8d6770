"""This program's terminal, lent to a task that has one of its own."""

import asyncio
import os
import signal
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from jobtrail.streams.caller import Peer
from jobtrail.streams.messages import Kind, Launch, Message

_USUAL_SIZE = 24, 80


def with_terminal(launch: Launch) -> Launch:
    return launch._replace(terminal=_size(), variables=launch.variables | {"TERM": os.environ.get("TERM", "dumb")})


def _size() -> tuple[int, int]:
    """Rows and columns."""
    for fd in (0, 1, 2):
        with suppress(OSError):
            columns, rows = os.get_terminal_size(fd)
            if rows and columns:
                return rows, columns
    return _USUAL_SIZE


@contextmanager
def lent_terminal(peer: Peer) -> Iterator[None]:
    """Every key goes to the task's terminal as it is typed, Ctrl-C too, and so does the window's size."""
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGWINCH, lambda: peer.send(Message.of(Kind.RESIZE, _size())))
    modes = termios.tcgetattr(0) if os.isatty(0) else None
    if modes:
        tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        loop.remove_signal_handler(signal.SIGWINCH)
        if modes:
            with suppress(termios.error):  # the terminal has gone
                termios.tcsetattr(0, termios.TCSADRAIN, modes)
