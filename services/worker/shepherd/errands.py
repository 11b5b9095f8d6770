"""A thread for what may block for ever. It is kept, as starting one is a tenth of what a short job costs us."""

import _thread
from _queue import SimpleQueue
from collections.abc import Callable


class Errands:
    """Runs them one after another. A shepherd whose errand hangs takes no more jobs."""

    def __init__(self) -> None:
        self._waiting: SimpleQueue[Callable[[], None]] | None = None

    def run(self, errand: Callable[[], None]) -> None:
        if self._waiting is None:
            self._waiting = SimpleQueue()
            _thread.start_new_thread(_serve, (self._waiting,))
        self._waiting.put(errand)


def _serve(waiting: "SimpleQueue[Callable[[], None]]") -> None:
    while True:
        waiting.get()()
