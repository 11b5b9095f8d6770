"""The tables of jobs that qstat prints."""

from collections.abc import Iterable, Iterator
from datetime import datetime

from jobtrail.compat.moab import attributes, times
from jobtrail.compat.moab.command import Arguments
from jobtrail.compat.moab.jobs import Entry, Jobs
from jobtrail.events.spec import MEMORY
from jobtrail.jobfiles.pbs.values import SERVER

UNKNOWN = "--"

_BRIEF = "{:<25} {:<16} {:<15} {:>8} {} {}"
_ALTERNATIVE = "{:<23} {:<11} {:<8} {:<16} {:>6} {:>5} {:>6} {:>9} {:>9} {} {:>9}"
_WITH_DISKS = "{:<23} {:<11} {:<8} {:>5} {:>6} {:>9} {:>9} {} {:>9} {:>5} {:>5} {:>5}"
_NAME_WIDTH = 16
_WORD_BYTES = 8


class Listing:
    def __init__(self, typed: Arguments, *, is_pro: bool) -> None:
        self._typed, self._is_pro = typed, is_pro

    def brief(self, entries: Iterable[Entry]) -> Iterator[str]:
        used = "% done" if "-p" in self._typed else "Time Use"
        yield _BRIEF.format("Job id" if self._is_pro else "Job ID", "Name", "User", used, "S", "Queue")
        yield dashes(25, 16, 15, 8, 1, 5)
        for entry in entries:
            job = entry.jobs
            if "-p" in self._typed:
                used = _percent_done(entry)
            else:
                used = times.hours(int(job.row.cpu_s)) if job.start else "0"
            yield _BRIEF.format(entry.id, self._name(job), job.row.owner, used, self._state(entry), job.queue)

    def alternative(self, entries: Iterable[Entry]) -> Iterator[str]:
        yield from ("", f"{SERVER}:", *self._heading())
        for entry in entries:
            job, row = entry.jobs, entry.jobs.row
            limit = times.hours(row.time_limit_s) if row.time_limit_s else UNKNOWN
            who = entry.id, row.owner, job.queue
            figures = job.node_count, row.cpus, self._memory(job), limit, self._state(entry), self._time(job)
            if "-R" in self._typed:
                line = _WITH_DISKS.format(*who, *figures, *[UNKNOWN] * 3)
            else:
                line = _ALTERNATIVE.format(*who, self._name(job), UNKNOWN, *figures)
            extras = [f"   {extra or UNKNOWN}" for extra in self._extras(job)]
            yield from ["".join((line, *extras))] if "-1" in self._typed else (line, *extras)

    def _heading(self) -> Iterator[str]:
        above = "Req'd", "Req'd", " ", "Est Start" if "-T" in self._typed else "Elap"
        who, figures = ("Job ID", "Username", "Queue"), ("NDS", "TSK", "Memory", "Time", "S", "Time")
        if "-R" in self._typed:
            yield _WITH_DISKS.format(*[""] * 5, *above, *[""] * 3).rstrip()
            yield _WITH_DISKS.format(*who, *figures, "BIG", "FAST", "PFS")
            yield dashes(23, 11, 8, 5, 6, 9, 9, 1, 9, 5, 5, 5)
        else:
            yield _ALTERNATIVE.format(*[""] * 7, *above)
            yield _ALTERNATIVE.format(*who, "Jobname", "SessID", *figures)
            yield dashes(23, 11, 8, 16, 6, 5, 6, 9, 9, 1, 9)

    def _extras(self, job: Jobs) -> Iterator[str | None]:
        if "-n" in self._typed:
            yield attributes.pro_hosts(job) if self._is_pro else attributes.torque_hosts(job)
        if "-s" in self._typed:
            yield attributes.comment(job)

    def _state(self, entry: Entry) -> str:
        return entry.state(is_pro=self._is_pro)

    def _name(self, job: Jobs) -> str:
        """One word, as scripts split the columns at blanks."""
        return "_".join(job.row.name.split())[: None if self._typed.has_any("-w", "-l") else _NAME_WIDTH] or UNKNOWN

    def _memory(self, job: Jobs) -> str:
        if not (mib := job.asked.get(MEMORY)):
            return UNKNOWN
        if "-G" in self._typed:
            return f"{-(-mib // 1024)}gb"
        return f"{-(-mib // _WORD_BYTES)}mw" if "-M" in self._typed else f"{mib}mb"

    def _time(self, job: Jobs) -> str:
        if "-T" in self._typed:
            return _estimate(job.row.expected_start, is_wide="-w" in self._typed)
        return times.hours(job.elapsed_s) if job.start else UNKNOWN


def dashes(*widths: int) -> str:
    return " ".join("-" * width for width in widths)


def _percent_done(entry: Entry) -> str:
    """Of an array's jobs, or of a job's walltime."""
    if entry.at is None:
        return str(100 * entry.states["C"] // entry.states.total())
    limit_s = entry.jobs.row.time_limit_s
    return str(min(100, 100 * entry.jobs.elapsed_s // limit_s)) if limit_s else UNKNOWN


def _estimate(start: datetime | None, *, is_wide: bool) -> str:
    """The farther off, the coarser."""
    if start is None or start < (now := times.now()):
        return UNKNOWN
    start, now = start.astimezone(), now.astimezone()
    if start.date() == now.date():
        narrow, wide = "%H:%M", "Today %H:%M"
    elif (start.date() - now.date()).days < 7:
        narrow, wide = f"{start:%a}"[:2] + " %H", "%a %H:%M"
    elif start.year == now.year:
        narrow, wide = "%b", "%a %b %d %H:%M"
    else:
        narrow, wide = "%Y" if start.year - now.year <= 5 else ">5yrs", "%a %b %d %Y %H:%M"
    return start.strftime(wide if is_wide else narrow)
