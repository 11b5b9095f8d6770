"""How much goes into one answer. It is counted in the bytes that are sent, as one character can take six."""

from collections.abc import Sequence
from itertools import count

import msgspec
from msgspec.structs import replace

from jobtrail.events import limits
from jobtrail.events.ids import JobId
from jobtrail.events.queries import JobRun, JobsPage
from jobtrail.events.selector import Selector
from jobtrail.events.spec import JobSpec

PAGE_BYTES = 2 * limits.MIB
"""Of a page's items. The rest of a message is for the selector, which a page repeats."""

_encode = msgspec.json.Encoder().encode


def sent_bytes(item: object) -> int:
    """The item's size in a message, as one of a list."""
    return len(_encode(item)) + 1


class PageRoom:
    """The room that is left in a page. The first item is always taken, so that paging moves on."""

    def __init__(self, room_bytes: int = PAGE_BYTES) -> None:
        self._room_bytes = room_bytes
        self._is_empty = True

    def take(self, item: object, more_bytes: int = 0) -> bool:
        """Whether the item goes into the page, with what it brings along."""
        size = len(_encode(item)) + 1 + more_bytes
        if size > self._room_bytes and not self._is_empty:
            return False
        self._room_bytes -= size
        self._is_empty = False
        return True

    def take_all(self, *lists: Sequence[object]) -> bool:
        """Whether all their items go into the page. If not, it takes none, not even a first."""
        size = sum(len(_encode(items)) - 1 for items in lists if items)
        if fits := self.has_room(size):
            self._room_bytes -= size
            self._is_empty = False
        return fits

    def has_room(self, size: int) -> bool:
        return size <= self._room_bytes


class JobsPageDraft:
    """A page of jobs that is being filled, in the order of their ids. It has only the specs that its runs use."""

    def __init__(self, selector: Selector) -> None:
        self.runs: list[JobRun] = []
        self._selector = selector
        self._specs: list[JobSpec] = []
        self._numbers: dict[int, int] = {}
        """By the identity of each spec, as to compare large ones would take long."""
        self._room = PageRoom()

    def add(self, run: JobRun, spec: JobSpec) -> bool:
        """Adds a run, or returns False if the page is full. It may have taken a sweep's first jobs even so."""
        number = self._numbers.get(id(spec), len(self._specs))
        is_new = number == len(self._specs)
        spec_bytes = sent_bytes(spec) if is_new else 0
        if run.spec != number:
            run = replace(run, spec=number)
        part = self._fitting(run, spec_bytes) if run.sweep else run
        if not self._room.take(part, spec_bytes):
            return False
        if is_new:
            self._numbers[id(spec)] = number
            self._specs.append(spec)
        self.runs.append(part)
        return part is run

    def add_all(self, runs: list[JobRun], specs: list[JobSpec]) -> bool:
        """As `add` for each run, and several times as fast.

        The runs' `spec` is an index into `specs`, which is in the order of first use by all the runs of the page.
        """
        if not runs:
            return True
        new = specs[len(self._specs) : max([run.spec for run in runs]) + 1]
        if not self._room.take_all(runs, new):
            return all(self.add(run, specs[run.spec]) for run in runs)
        self._numbers.update(zip(map(id, new), count(len(self._specs))))
        self._specs += new
        self.runs += runs
        return True

    def page(self, following: JobId | None) -> JobsPage:
        return JobsPage(self._selector, self._specs, self.runs, following)

    def cut_short(self) -> JobsPage:
        """The page, such that the next begins after the last job that it took."""
        last = self.runs[-1].jobs
        return self.page(JobId(last.submission, last.last))

    def _fitting(self, run: JobRun, spec_bytes: int) -> JobRun:
        """The first jobs of a sweep's run, as many as there is room for and at least one."""
        assert run.sweep
        size = spec_bytes + sent_bytes(replace(run, sweep=replace(run.sweep, rows=[])))
        for taken, row in enumerate(run.sweep.rows):
            size += sent_bytes(row)
            if taken and not self._room.has_room(size):
                return run.part(replace(run.jobs, last=run.jobs.first + taken - 1))
        return run
