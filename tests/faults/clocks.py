"""A wall clock for one process and its children, which libfaketime steps by the offset in a file."""

import subprocess
import sys
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from tests.faults.part import Stuck

LAG_S = 1
"""A process sees a step within this time, as it reads the file once a second and not at every look at the clock."""


class Clock:
    def __init__(self, file):
        self._file, self._offset_s = file, 0
        self.env = {
            "LD_PRELOAD": _library(),
            "FAKETIME_TIMESTAMP_FILE": str(file),
            "FAKETIME_CACHE_DURATION": "0",  # until the second is over
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",  # with it, a thread spins while it waits for the GIL
            "NO_FAKE_STAT": "1",  # or Python takes its bytecode for stale
        }
        self._step(0)

    @contextmanager
    def stepped(self, seconds):
        """Steps that overlap add up."""
        self._step(seconds)
        yield
        self._step(-seconds)

    def prove(self):
        """Raises Stuck unless a step moves a process's wall clock alone. A preload that fails only warns."""
        argv = [sys.executable, "-c", "import time; print(time.time(), time.clock_gettime(time.CLOCK_BOOTTIME))"]
        with self.stepped(day_s := 86_400):
            wall_s, boot_s = map(float, subprocess.check_output(argv, env=self.env).split())
        moved = round((wall_s - time.time()) / day_s), round((boot_s - time.clock_gettime(time.CLOCK_BOOTTIME)) / day_s)
        if moved != (1, 0):
            raise Stuck("a step of one day moved the wall clock by {} days, and the boot clock by {}".format(*moved))

    def _step(self, seconds):
        self._offset_s += seconds
        (draft := self._file.with_suffix(".next")).write_text(f"{self._offset_s:+d}\n")
        draft.replace(self._file)  # a process exits if it reads half a file


@cache
def _library():
    for pattern in ("lib/*/faketime", "lib*/faketime", "local/lib/faketime"):
        for path in Path("/usr").glob(f"{pattern}/libfaketimeMT.so.1"):
            return str(path)
    raise Stuck("clock steps need libfaketime; install the package of that name")
