"""A thread for what may block for ever. It is kept, as starting one is a tenth of what a short job costs us."""

import _thread
from _queue import SimpleQueue
from collections.abc import Callable

_USUAL_S = 0.005


class Errands:
    """Runs them one after another. A shepherd whose errand hangs takes no more jobs."""

    def __init__(self) -> None:
        self._waiting: SimpleQueue[Callable[[], None]] | None = None

    def run(self, errand: Callable[[], None], wake: Callable[[], None]) -> None:
        """Waits a moment for the errand, which is enough for most. One that takes longer calls `wake` at its end."""
        if self._waiting is None:
            self._waiting = SimpleQueue()
            _thread.start_new_thread(_serve, (self._waiting,))
        done, is_late = _thread.allocate_lock(), False

        def run_and_tell() -> None:
            errand()
            done.release()
            if is_late:
                wake()

        done.acquire()
        self._waiting.put(run_and_tell)
        is_late = not done.acquire(timeout=_USUAL_S)


def _serve(waiting: "SimpleQueue[Callable[[], None]]") -> None:
    while True:
        waiting.get()()
