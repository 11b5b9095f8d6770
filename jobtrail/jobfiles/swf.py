"""The Standard Workload Format of the Parallel Workloads Archive, cleaned as its published results were."""

import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jobtrail.events import limits
from jobtrail.events.errors import Invalid

_FIELDS = 18
_LONGEST_LINE = 4096
_MOST_JOBS = 5_000_000
_SIZE = re.compile(r";\s*MaxProcs\s*:\s*([0-9]{1,9})\b", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[0-9]{1,12}(?:\.[0-9]*)?")
_NUMBERS = re.compile(rf"(?:{_NUMBER.pattern}(?:\s+|$))+")


class TraceJob(NamedTuple):
    """One job of a trace."""

    submit_s: int
    run_s: int
    estimate_s: int
    cpus: int
    user: int = -1

    @property
    def is_complete(self) -> bool:
        """Whether the trace gives its times and its size. It has -1 for what was not recorded."""
        return self.submit_s >= 0 and min(self.run_s, self.estimate_s, self.cpus) > 0


class Trace(NamedTuple):
    """The jobs that can be replayed, the machine's size, and how many jobs were dropped."""

    cpus: int
    jobs: list[TraceJob]
    """The jobs, in the order of their submission."""
    dropped: int


def read_trace(path: Path, cpus: int | None = None) -> Trace:
    """Reads a trace, by gzip if its name ends in `.gz`. `cpus` replaces the size in the header. Raises Invalid."""
    records: list[tuple[TraceJob, int]] = []
    for number, line in _lines(path):
        if line.startswith(";"):
            if cpus is None and (size := _SIZE.match(line)):
                cpus = int(size[1])
        elif line:
            records.append(_record(line, f"{path}, line {number}"))
            if len(records) > _MOST_JOBS:
                raise Invalid(f"{path} has more than the limit of {_MOST_JOBS:,} jobs")
    if not records:
        raise Invalid(f"{path} has no jobs")
    if not cpus:
        raise Invalid(f"{path} has no `; MaxProcs: N` line; give the machine's size with --cpus")
    jobs = [job for job, widest in records if job.is_complete and widest <= cpus]
    if not jobs:
        raise Invalid(f"{path} has no job with a run time, a requested time, and between 1 and {cpus:,} processors")
    return Trace(cpus, sorted(jobs, key=lambda job: job.submit_s), len(records) - len(jobs))


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    number = 0
    try:
        # Only comments have text, and old ones are in any encoding.
        opener = gzip.open if path.suffix.lower() == ".gz" else open
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            while line := file.readline(_LONGEST_LINE):
                number += 1
                if len(line) == _LONGEST_LINE:
                    raise Invalid(f"{path}, line {number}: it is longer than the limit of {_LONGEST_LINE:,} characters")
                yield number, line.strip()
    except (OSError, EOFError, zlib.error) as error:
        place = f"{path} after line {number}" if number else path
        raise Invalid(f"cannot read {place}: {getattr(error, 'strerror', None) or error}") from None


def _record(line: str, place: str) -> tuple[TraceJob, int]:
    """The job on a line, and the larger of the CPUs that it asked for and used."""
    fields = line.split()
    if len(fields) != _FIELDS:
        raise Invalid(f"{place}: a job has {_FIELDS} fields, and this line has {len(fields)}: {line[:60]!r}")
    if not _NUMBERS.fullmatch(line):
        at = next(at for at, text in enumerate(fields) if not _NUMBER.fullmatch(text))
        raise Invalid(f"{place}: field {at + 1} is {fields[at][:40]!r}, which is not a number")
    submit, run, used, asked, estimate, user = (round(float(fields[at])) for at in (1, 3, 4, 7, 8, 11))
    estimate = min(estimate, limits.TIME_LIMIT_S)
    return TraceJob(submit, min(run, estimate), estimate, asked if asked > 0 else used, user), max(asked, used)
