"""What a step notes of itself, for its node to report with the end of its job's attempt."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from jobtrail import hosts
from jobtrail.step_records import STEP_RECORDS
from jobtrail.streams.messages import Exit

_UNKNOWN = -1


class Record:
    """It is written when it is made, so that a step which dies with its job is known too."""

    def __init__(self, number: int, name: str, nodes_of_ranks: Sequence[str], cpus: int) -> None:
        self._number, self._began_us, self._began_s = number, time.time_ns() // 1000, time.monotonic()
        plain_name = "".join(each if each.isprintable() else "?" for each in name[:256])
        self._rest = len(nodes_of_ranks), cpus, plain_name, hosts.shown(list(dict.fromkeys(nodes_of_ranks)))
        self._write(_UNKNOWN, _UNKNOWN, _UNKNOWN)

    def end(self, endings: Sequence[Exit]) -> None:
        worst = max(endings, key=lambda ending: ending.shell_code)
        run_us = round((time.monotonic() - self._began_s) * 1e6)
        self._write(run_us, worst.shell_code, -worst.code if worst.code < 0 else _UNKNOWN)

    def _write(self, run_us: int, exit_code: int, signal: int) -> None:
        fields = self._number, self._began_us, run_us, exit_code, signal, *self._rest
        if scratch := os.environ.get("JOBTRAIL_SCRATCH"):
            with suppress(OSError), Path(scratch, STEP_RECORDS).open("a", encoding="utf-8") as file:  # a full disk
                file.write("\t".join(map(str, fields)) + "\n")
