"""Puts ready jobs into the backlog, at a bounded cost in each round.

To find a job's shape its expressions must be compiled, and one submission can have thousands that all differ. Past an
allowance of work such jobs are only noted, and enter the backlog in the rounds that follow. Jobs with no expression to
read always enter at once.
"""

from collections import deque

from jobtrail.events.ids import Position
from jobtrail.projections.lifecycle import Job
from jobtrail.projections.memory.jobs import Queue, Submission
from jobtrail.ranges import RangeMap
from jobtrail.services.core.scheduler.backlog import Backlog
from jobtrail.services.core.scheduler.needs import Matchmaker
from jobtrail.services.core.scheduler.placement import Shape

_WORK_PER_ROUND = 100_000
_WORK_PER_SHAPE = 100

_Key = tuple[int, Position]
"""A submission, and one of its specs."""


class Indexer:
    def __init__(self, queue: Queue, backlog: Backlog, matchmaker: Matchmaker) -> None:
        self._queue, self._backlog, self._matchmaker = queue, backlog, matchmaker
        self._noted: dict[_Key, RangeMap[bool]] = {}
        """The ready jobs that are not in the backlog."""
        self._lines: dict[str, deque[_Key]] = {}
        """Their keys, by owner. The owners take turns."""
        self._spent = 0

    @property
    def is_behind(self) -> bool:
        return bool(self._noted)

    def add(self, submission: Submission, first: int, last: int, job: Job) -> list[Shape]:
        """Gives the shapes that have gained jobs."""
        if self._spent > _WORK_PER_ROUND and self._matchmaker.evaluates(submission.specs[job.spec_at]):
            if (key := (submission.id, job.spec_at)) not in self._noted:
                self._noted[key] = RangeMap()
                self._lines.setdefault(submission.owner, deque()).append(key)
            self._noted[key].put(first, last, True)
            return []
        return self._index(submission, first, last, job)

    def discard(self, submission: Submission, first: int, last: int, job: Job) -> None:
        if noted := self._noted.get((submission.id, job.spec_at)):
            for start, end, _ in noted.within(first, last):
                self._backlog.discard(submission, first, start - 1, job)
                first = end + 1
                noted.put(start, end, None)
        self._backlog.discard(submission, first, last, job)

    def is_noted(self, submission: Submission, index: int, job: Job) -> bool:
        return bool((noted := self._noted.get((submission.id, job.spec_at))) and noted.get(index))

    def index_now(self, submission: Submission, index: int, job: Job) -> list[Shape]:
        """One noted job, out of turn."""
        self._noted[submission.id, job.spec_at].put(index, index, None)
        return self._index(submission, index, index, job)

    def catch_up(self) -> list[Shape]:
        """Indexes a round's worth of the noted jobs, and renews the allowance."""
        self._spent, shapes = 0, []
        while self._noted and self._spent <= _WORK_PER_ROUND:
            line = self._lines.pop(owner := next(iter(self._lines)))
            if not (noted := self._noted[key := line[0]]):
                del self._noted[line.popleft()]
            if line:
                self._lines[owner] = line
            if not noted:
                continue
            low, high, _ = noted.runs.pop(0)
            submission = self._queue.submissions[key[0]]
            for first, last, job in submission.live.within(low, high):
                shapes += self._index(submission, first, last, job)
                self._spent += _WORK_PER_SHAPE
        self._spent = 0
        return shapes

    def _index(self, submission: Submission, first: int, last: int, job: Job) -> list[Shape]:
        meter = self._matchmaker.meter
        before = meter.spent
        shapes = self._backlog.add(submission, first, last, job)
        self._spent += meter.spent - before + _WORK_PER_SHAPE * (len(shapes) - 1)
        return shapes
