"""The clients that wait for jobs, and which of them to tell of a commit.

A wait cannot end before its last unsettled job has changed. So a watch is on that one job, whatever it selects, and a
commit costs a look-up for each event, however many clients wait.
"""

import asyncio
import time
from bisect import bisect_left
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from nats.aio.client import Client

from jobtrail.events import limits
from jobtrail.events.catalog import AttemptEvent, JobsEvent
from jobtrail.events.commit import Entry
from jobtrail.events.errors import Refused
from jobtrail.events.ids import JobId, Span
from jobtrail.events.transport.bus import BUS_ERRORS

MOST = 100_000
MOST_OF_ONE_USER = 10_000
PROGRESS_S = 0.25
"""The least time between two words of progress."""
WORDS_AT_ONCE = 10

_BETWEEN_WORDS_S = 0.01
_LONGEST_PAUSE_S = 0.1


@dataclass(eq=False, slots=True)
class _Watch:
    actor: str
    subject: str
    ends_s: float
    job: JobId | None = None
    """None once its client has been told that the job has changed."""
    progress_of: range | None = None
    """The submissions of whose every change its client wants to hear."""
    has_changed: bool = False


class Watches:
    """Every watch, by the subject on which its client listens. One that is not renewed lapses."""

    def __init__(self, lease_s: float = limits.WATCH_S) -> None:
        self._lease_s = lease_s
        self._all: OrderedDict[str, _Watch] = OrderedDict()
        """In the order in which they lapse."""
        self._counts: Counter[str] = Counter()
        self._on_jobs: dict[int, dict[int, dict[_Watch, None]]] = {}
        """By submission and index, the oldest first."""
        self._on_progress: set[_Watch] = set()
        self._changed: set[int] = set()
        """The submissions that have changed since progress was last told."""
        self._has_changed = asyncio.Event()
        self._owed: dict[str, OrderedDict[_Watch, None]] = {}
        """For each user, the watches whose clients are yet to be told."""
        self._owes = asyncio.Event()
        self._newest_s = 0.0

    def pause_s(self) -> float | None:
        """For how long commits may gather between two folds, or None if nobody waits.

        Short jobs want no pause, and to fold each commit of a busy pool alone would take a core.
        """
        self._drop_lapsed()
        return min((time.monotonic() - self._newest_s) / 10, _LONGEST_PAUSE_S) if self._all else None

    def __contains__(self, subject: str) -> bool:
        return subject in self._all

    def renew(self, subject: str) -> JobId | None:
        """Puts off the lapse of a watch, and gives its job unless its client was told that this has changed."""
        if not (watch := self._all.get(subject)):
            return None
        watch.ends_s = time.monotonic() + self._lease_s
        self._all.move_to_end(subject)
        return watch.job

    def add(self, actor: str, subject: str, job: JobId | None, progress_of: range | None = None) -> None:
        """Takes the place of any watch with this subject. Raises Refused if there is no room."""
        earlier = self._all.get(subject)
        is_owed = earlier in self._owed.get(actor, ())
        if earlier:
            self._drop(earlier)
        if job is None and progress_of is None:
            return
        self._drop_lapsed()
        if self._counts[actor] >= MOST_OF_ONE_USER or len(self._all) >= MOST:
            raise Refused("conflict", f"the projector has no room for a watch beside your {self._counts[actor]:,}")
        self._newest_s = time.monotonic()
        watch = self._all[subject] = _Watch(actor, subject, self._newest_s + self._lease_s, job, progress_of)
        self._counts[actor] += 1
        if job:
            self._on_jobs.setdefault(job.submission, {}).setdefault(job.index, {})[watch] = None
        if progress_of:
            self._on_progress.add(watch)
        if is_owed:
            self._owe_a_word(watch)

    def note(self, entries: Iterable[Entry]) -> None:
        """Notes events that queries can now see."""
        if not self._all:
            return
        for entry in entries:
            if isinstance(event := entry.event, AttemptEvent):
                self._note(Span.of(event.attempt))
            elif isinstance(event, JobsEvent):
                for span in event.jobs:
                    self._note(span)

    def tell(self, subject: str) -> None:
        """Has a client told that its job has changed."""
        if watch := self._all.get(subject):
            watch.has_changed = True
            self._owe_a_word(watch)

    def tell_all(self) -> None:
        for subject in self._all:
            self.tell(subject)

    def take_words(self, open_requests: Callable[[str], int]) -> list[str]:
        """The subjects on which to send a word now. A user gets only a few at a time, as each brings a query."""
        subjects = []
        for actor, owed in list(self._owed.items()):
            for watch in list(islice(owed, max(1, WORDS_AT_ONCE - open_requests(actor)))):
                del owed[watch]
                subjects.append(watch.subject)
                if watch.has_changed and watch.progress_of:
                    self._take_off_job(watch)
                elif watch.has_changed:
                    self._drop(watch)
            if not owed:
                del self._owed[actor]
        return subjects

    async def keep_sending(self, client: Client, open_requests: Callable[[str], int]) -> None:
        """Tells watchers of changes, as best it can.

        A client that misses a word learns of the change when it renews its watch.
        """
        while True:
            await self._owes.wait()
            self._owes.clear()
            for subject in self.take_words(open_requests):
                with suppress(*BUS_ERRORS):
                    await client.publish(subject)
            if self._owed:
                self._owes.set()
                await asyncio.sleep(_BETWEEN_WORDS_S)

    async def keep_telling_progress(self) -> None:
        while True:
            await self._has_changed.wait()
            self._has_changed.clear()
            changed, self._changed = sorted(self._changed), set()
            for watch in self._on_progress:
                assert watch.progress_of
                if bisect_left(changed, watch.progress_of.start) < bisect_left(changed, watch.progress_of.stop):
                    self._owe_a_word(watch)
            await asyncio.sleep(PROGRESS_S)

    def _note(self, span: Span) -> None:
        if self._on_progress:
            self._changed.add(span.submission)
            self._has_changed.set()
        if watched := self._on_jobs.get(span.submission):
            indices = range(span.first, span.last + 1)
            fewer = indices if len(indices) < len(watched) else watched
            for watch in [each for index in fewer if index in indices for each in watched.get(index, ())]:
                self.tell(watch.subject)

    def _owe_a_word(self, watch: _Watch) -> None:
        self._owed.setdefault(watch.actor, OrderedDict())[watch] = None
        self._owes.set()

    def _drop_lapsed(self) -> None:
        now_s = time.monotonic()
        while self._all and (oldest := next(iter(self._all.values()))).ends_s <= now_s:
            self._drop(oldest)

    def _drop(self, watch: _Watch) -> None:
        self._take_off_job(watch)
        self._on_progress.discard(watch)
        if owed := self._owed.get(watch.actor):
            owed.pop(watch, None)
        self._counts[watch.actor] -= 1
        del self._all[watch.subject]

    def _take_off_job(self, watch: _Watch) -> None:
        if job := watch.job:
            watch.job, watched = None, self._on_jobs[job.submission]
            del watched[job.index][watch]
            if not watched[job.index]:
                del watched[job.index]
            if not watched:
                del self._on_jobs[job.submission]
