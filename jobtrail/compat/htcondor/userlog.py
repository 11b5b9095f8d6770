"""Jobs' `log` files, which are written from the history with the user's own rights.

The command that submits writes the first events itself, as a reader takes a log with no jobs for one whose jobs are
done. One detached follower for each user and pool writes the rest. It leaves when its jobs have ended or the pool has
gone, and any of HTCondor's commands starts it again where it stopped.
"""

import fcntl
import os
import subprocess
from collections.abc import Callable, Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from msgspec import Struct, field

from jobtrail import interpreter
from jobtrail.ads import parsed
from jobtrail.client.link import Link
from jobtrail.compat.htcondor import logformat, wording
from jobtrail.compat.htcondor.jobs import log_path
from jobtrail.compat.htcondor.logformat import Event
from jobtrail.compat.htcondor.plain_ads import value_of
from jobtrail.compat.htcondor.store import Store
from jobtrail.events.errors import Error
from jobtrail.events.ids import Position, Span
from jobtrail.events.queries import HistoryCursor, HistoryEntry, HistoryQuery, JobsQuery
from jobtrail.events.selector import Selector
from jobtrail.events.spec import JobSpec
from jobtrail.ranges import RangeMap

LOGS = "logs"
_THE_DAG = -1  # in place of a job's index
_ENDS = (logformat.TERMINATED, logformat.ABORTED)


class FollowedDag(Struct):
    """As under DAGMan, a job enters its log when its turn comes, and the DAG itself is one job in a log of its own."""

    log: str | None = None
    has_begun: bool = False
    has_ended: bool = False
    entered: RangeMap[bool] = field(default_factory=RangeMap)


class Followed(Struct):
    """One submission."""

    written: tuple[Position, int] = (Position(0, 0), 0)
    """Its last event that is in the logs, and that event's last index."""
    unended: int = 0
    running: dict[int, list[Event]] = field(default_factory=dict)
    """With the holds, releases and removals that met each attempt. HTCondor logs them once the attempt has ended."""
    dag: FollowedDag | None = None

    @property
    def has_ended(self) -> bool:
        return self.dag.has_ended if self.dag else not self.unended

    def events(self, entry: HistoryEntry) -> Iterator[tuple[int, Event]]:
        """With the index of their job."""
        assert entry.jobs
        if (entry.position, entry.jobs.last) <= self.written:
            return
        first = max(entry.jobs.first, self.written[1] + 1 if entry.position == self.written[0] else 0)
        self.written = entry.position, entry.jobs.last
        event = logformat.event_of(entry)
        if self.dag:
            yield from self._of_dag(self.dag, entry, range(first, entry.jobs.last + 1), event)
            return
        for index in range(first, entry.jobs.last + 1):
            for due in self._due(entry.type, index, [event] if event else []):
                self.unended += (due.code == logformat.SUBMIT) - (due.code in _ENDS)
                yield index, due

    def _of_dag(
        self, dag: FollowedDag, entry: HistoryEntry, indices: range, event: Event | None
    ) -> Iterator[tuple[int, Event]]:
        if event and entry.type == "submitted" and not dag.has_begun:
            dag.has_begun = True
            yield _THE_DAG, event
        elif event and entry.type == "dag_ended" and not dag.has_ended:
            dag.has_ended = True
            yield _THE_DAG, event
        elif entry.type == "unblocked":
            dag.entered.put(indices[0], indices[-1], True)
            event = logformat.submit_event(entry)
            yield from ((index, event) for index in indices)
        elif entry.type not in ("submitted", "reopened", "dag_ended"):
            for first, last, _ in dag.entered.within(indices[0], indices[-1]):
                for index in range(first, last + 1):
                    for due in self._due(entry.type, index, [event] if event else []):
                        if due.code in _ENDS:
                            dag.entered.put(index, index, None)
                        yield index, due

    def _due(self, kind: str, index: int, events: list[Event]) -> list[Event]:
        if kind == "matched":
            self.running[index] = []
        elif kind in ("requeued", "stopped"):
            return events + self.running.pop(index)
        elif kind in ("completed", "failed"):
            del self.running[index]
        elif kind != "started" and index in self.running:
            self.running[index] += events
            return []
        return events


class Logs(Struct):
    cursor: HistoryCursor | None = None
    """Every event up to here is written. A submission that was added later is further on."""
    followed: dict[int, Followed] = field(default_factory=dict)


class Writer:
    def __init__(self, link: Link, complain: Callable[[str], None]) -> None:
        self._link, self._complain = link, complain
        self._paths: dict[int, RangeMap[str]] = {}

    async def learn(self, submission: int) -> list[tuple[Span, JobSpec]]:
        runs = await self._link.runs(JobsQuery(Selector((str(submission),))))
        paths = self._paths[submission] = RangeMap()
        for run, spec in runs:
            span, path = run.jobs, log_of(spec)
            if spec.step and path and "{" in path:
                for index in range(span.first, span.last + 1):
                    paths.put(index, index, log_path(path, submission, index, run.parameters(index)))
            else:
                paths.put(span.first, span.last, path)
        return [(run.jobs, spec) for run, spec in runs]

    async def write(self, logs: Logs, entries: list[HistoryEntry]) -> None:
        numbers = {entry.jobs.submission for entry in entries if entry.jobs} & logs.followed.keys()
        for number in numbers - self._paths.keys():
            await self.learn(number)
        for path, texts in groupby(self._texts(logs, entries), itemgetter(0)):
            try:
                with Path(path).open("a", encoding="utf-8") as file:
                    file.writelines(text for _, text in texts)
            except OSError as error:
                self._complain(f"cannot write the log {path}: {error.strerror}")

    def forget_ended(self, logs: Logs) -> None:
        logs.followed = {number: each for number, each in logs.followed.items() if not each.has_ended}
        self._paths = {number: paths for number, paths in self._paths.items() if number in logs.followed}

    def _texts(self, logs: Logs, entries: list[HistoryEntry]) -> Iterator[tuple[str, str]]:
        for entry in entries:
            if entry.jobs and (followed := logs.followed.get(number := entry.jobs.submission)):
                for index, event in followed.events(entry):
                    if index == _THE_DAG:
                        if followed.dag and followed.dag.log:
                            yield followed.dag.log, event.text(number, 0, entry.time_us)
                    elif path := self._paths[number].get(index):
                        yield log_path(path, number, index), event.text(number, index, entry.time_us)


def attribute(spec: JobSpec, name: str) -> str | None:
    return next((source for own, source in spec.attributes.items() if own.lower() == name.lower()), None)


def log_of(spec: JobSpec) -> str | None:
    """With its placeholders."""
    path = value_of(parsed(attribute(spec, "UserLog") or "undefined", "UserLog"), {})
    return str(Path(spec.cwd, path)) if isinstance(path, str) and path else None


def needs_following(spec: JobSpec) -> bool:
    return any(attribute(spec, name) for name in ("UserLog", "LeaveJobInQueue"))


async def begin(link: Link, submission: int, dag_log: str | None = None) -> None:
    """Starts a new submission's logs and `leave_in_queue`. A failure is only a warning, as the jobs are queued."""
    try:
        store, writer = Store(link.profile), Writer(link, wording.warn)
        runs = await writer.learn(submission)
        if kept := [span for span, spec in runs if attribute(spec, "LeaveJobInQueue")]:
            with store.changing_kept() as jobs:
                jobs.add(kept)
        if dag_log or any(log_of(spec) for _, spec in runs):
            dag = FollowedDag(dag_log) if any(spec.step for _, spec in runs) else None
            await _catch_up(link, store, writer, submission, Followed(dag=dag))
            resume(store)
    except (Error, OSError) as error:
        wording.warn(f"the jobs are submitted, but their log and leave_in_queue may have no effect: {error}")


async def _catch_up(link: Link, store: Store, writer: Writer, submission: int, followed: Followed) -> None:
    with store.locked():  # all along, so that the follower's cursor cannot pass the point that this reaches
        logs = store.load(LOGS, Logs)
        is_first = not logs.followed
        logs.followed.setdefault(submission, followed)
        async for page in link.history(HistoryQuery(Selector((str(submission),)), logformat.TYPES), follow=False):
            await writer.write(logs, page.entries)
            logs.cursor = page.end if is_first else logs.cursor
        writer.forget_ended(logs)
        store.save(LOGS, logs)


def resume(store: Store) -> None:
    """Starts the follower, if there is work for one and none runs."""
    if not store.load(LOGS, Logs).followed:
        return
    with store.locked(), (store.folder / "follower.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        follower = [*interpreter.command(), "-m", f"{__package__}.follower", str(lock.fileno()), str(store.folder)]
        with (store.folder / "follower.log").open("a") as log:
            subprocess.run(
                ["/bin/sh", "-c", '"$@" &', "sh", *follower],
                env=interpreter.made_safe(os.environ),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,
                check=True,
            )
