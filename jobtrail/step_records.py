"""Reads what the steps of a job have noted of themselves in its scratch folder. The job can write anything there."""

import os
import stat
from contextlib import suppress

STEP_RECORDS = ".jobtrail-step-records"
"""The file to which each step adds a line when it begins, and another when it ends."""

_MOST_STEPS = 200  # the last ones, so that a result stays small
_MOST_BYTES = 64 * 1024
_NUMBERS = ("number", "began_us", "run_us", "exit_code", "signal", "tasks", "cpus")
_TEXTS = ("name", "nodes")


def read(scratch: str, uid: int) -> list[dict[str, object]]:
    """The fields of a `StepRecord` for each. A step's later line replaces its earlier one."""
    try:
        fd = os.open(f"{scratch}/{STEP_RECORDS}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError:
        return []
    try:
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode) or status.st_uid != uid:
            return []
        start = max(0, status.st_size - _MOST_BYTES)
        lines = os.pread(fd, _MOST_BYTES, start).decode(errors="replace").split("\n")
    except OSError:
        return []
    finally:
        os.close(fd)
    steps: dict[int, dict[str, object]] = {}
    for line in lines[1:] if start else lines:
        with suppress(ValueError):
            *digits, name, nodes = line.split("\t")
            numbers = dict(zip(_NUMBERS, map(int, digits), strict=True))
            if all(-1 <= number < 2**62 for number in numbers.values()):
                known = {field: number for field, number in numbers.items() if number >= 0}
                steps[numbers["number"]] = known | dict(zip(_TEXTS, (name[:256], nodes[:1024]), strict=True))
    return [steps[number] for number in sorted(steps)[-_MOST_STEPS:]]
