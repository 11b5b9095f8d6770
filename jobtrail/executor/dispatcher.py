"""The work of an executor's thread: to submit batches, remove what was cancelled, and settle futures as jobs end.

It works in rounds. Any step may be taken twice, so a round that an outage cuts short is simply begun again.
"""

import asyncio
import logging
import os
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from jobtrail.client.link import Link
from jobtrail.client.submitting import Submitter
from jobtrail.client.watching import POLL_S, RENEWAL_S
from jobtrail.events import limits, subjects
from jobtrail.events.commands import Remove
from jobtrail.events.errors import Refused, Unreachable
from jobtrail.events.ids import JobId, Span, merged
from jobtrail.events.queries import Explanation, JobRun, JobsPage, JobsQuery, Watching, WatchQuery, WhyQuery
from jobtrail.events.selector import Selector
from jobtrail.events.spec import FINAL_STATES, JOB_STATES, JobSpec, JobState
from jobtrail.executor.failures import job_failed
from jobtrail.executor.folder import Folder
from jobtrail.executor.futures import Batch

_SUBMITS_AT_ONCE = 100
_SUBMITTING_S = 1.0  # in one round, so that results come in during a flood of calls
_NOT_PENDING = tuple(state for state in JOB_STATES if state != "pending")

_log = logging.getLogger(__name__)


class Dispatcher:
    """Any thread may call `add`, `discard`, `close` and `batches`."""

    def __init__(self, link: Link, folder: Folder) -> None:
        self._link, self._submitter, self._folder = link, Submitter(link), folder
        self._loop, self._has_news = asyncio.get_running_loop(), asyncio.Event()
        self._watch = os.urandom(12).hex()
        self._batches: dict[Batch, None] = {}
        """All that have a job that has not ended, oldest first."""
        self._submitted: dict[int, Batch] = {}
        self._unwanted: deque[tuple[Batch, int]] = deque()
        self._is_closing = False
        self._is_cut_off = self._has_shown_notes = False

    def add(self, batch: Batch) -> None:
        self._batches[batch] = None
        self._wake()

    def discard(self, batch: Batch, index: int) -> None:
        """Has a job removed. It is followed to its end all the same, as it may write until then."""
        self._unwanted.append((batch, index))
        self._wake()

    def close(self) -> None:
        """Lets `run` return once every job has ended."""
        self._is_closing = True
        self._wake()

    def batches(self) -> list[Batch]:
        return list(self._batches)

    async def run(self) -> None:
        async def on_word(_: object) -> None:
            self._has_news.set()

        async with self._link.listening(subjects.watch(self._link.profile.user, self._watch), on_word):
            while not self._is_closing or self._batches:
                self._has_news.clear()
                try:
                    patience_s, self._is_cut_off = await self._round(), False
                except (Unreachable, Refused) as error:
                    self._bear(error)
                    patience_s = POLL_S
                if self._batches or not self._is_closing:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._has_news.wait(), patience_s)

    def _bear(self, error: Unreachable | Refused) -> None:
        """Warns of an outage, once, and raises an error that will not pass."""
        if isinstance(error, Refused) and error.code != "full":
            raise error
        self._link.check_open()
        if not self._is_cut_off:
            self._is_cut_off = True
            _log.warning("jobtrail: the executor waits for the pool: %s", error)

    async def _round(self) -> float | None:
        """Gives the time for which the next may wait for news."""
        await self._submit_some()
        await self._remove_unwanted()
        began_s = time.monotonic()
        # The watch comes before the look, so that no change between the two is missed.
        is_watched = await self._renew_watch()
        await self._look()
        if len(self._batches) > len(self._submitted):
            return 0
        if not self._batches:
            return None
        await asyncio.sleep(min(time.monotonic() - began_s, POLL_S))  # the longer looks take, the fewer there are
        return RENEWAL_S if is_watched else POLL_S

    async def _submit_some(self) -> None:
        waiting = (batch for batch in self.batches() if not batch.submission)
        until_s = time.monotonic() + _SUBMITTING_S
        while time.monotonic() < until_s and (some := list(islice(waiting, _SUBMITS_AT_ONCE))):
            for error in await asyncio.gather(*map(self._submit, some), return_exceptions=True):
                if error:
                    raise error

    async def _submit(self, batch: Batch) -> None:
        if not batch.may_be_queued and all(future.cancelled() for future in batch.futures.values()):
            batch.answer(None)
            self._drop(batch)
            return
        batch.may_be_queued = True
        try:
            submission = await self._submitter.submit(batch.draft)  # its key makes a second try harmless
        except Refused as refusal:
            batch.fail(refusal)
            self._drop(batch)
            return
        self._submitted[submission.id] = batch
        batch.answer(submission.id)
        if submission.notes and not self._has_shown_notes:  # all have the same options, and so the same notes
            self._has_shown_notes = True
            _log.warning("jobtrail: %s", "; ".join(submission.notes))

    async def _remove_unwanted(self) -> None:
        taken = [self._unwanted.popleft() for _ in range(len(self._unwanted))]
        taken = [(batch, index) for batch, index in taken if batch in self._batches and index in batch.futures]
        try:
            spans = merged(Span(batch.submission, index, index) for batch, index in taken if batch.submission)
            for selector in _selectors(spans):
                await self._remove(selector)
            taken = [(batch, index) for batch, index in taken if not batch.submission]
        finally:
            self._unwanted.extend(taken)

    async def _remove(self, selector: Selector) -> None:
        try:
            await self._link.send(Remove(selector, reason="its executor no longer waits for it"))
        except Refused as refusal:
            if refusal.code != "conflict":  # which means that they have ended by themselves
                raise

    async def _renew_watch(self) -> bool:
        if not self._submitted:
            return True
        # A watch of progress tells of every submission between its first and its last.
        ends = Selector((str(min(self._submitted)), str(max(self._submitted))))
        try:
            await self._link.ask(WatchQuery(self._watch, ends, progress=True), Watching)
        except Refused:  # the projector is an older one, or has no room
            return False
        return True

    async def _look(self) -> None:
        spans = [span for batch in self._submitted.values() for span in batch.spans()]
        runs = [
            (run, page.specs[run.spec])
            for selector in _selectors(spans, _NOT_PENDING)
            async for page in self._link.pages(JobsQuery(selector), JobsPage)
            for run in page.runs
        ]
        running: defaultdict[int, set[int]] = defaultdict(set)
        for run, _ in runs:
            if run.state in ("running", "stopping"):
                running[run.jobs.submission].update(job.index for job in _jobs(run.jobs))
        for submission, batch in self._submitted.items():
            batch.running = running[submission]
        for run, spec in runs:
            if run.state in FINAL_STATES or _is_stuck(run, spec):
                await self._settle(run, spec)

    async def _settle(self, run: JobRun, spec: JobSpec) -> None:
        batch, why = self._submitted[run.jobs.submission], None
        for job in _jobs(run.jobs):
            if not batch.futures[job.index].done():
                outcome = self._folder.outcome(batch.calls, job) if run.state in ("completed", "failed") else None
                if outcome is None:
                    why = why or await self._link.ask(WhyQuery(str(job)), Explanation)  # a run's jobs are alike
                    outcome = job_failed(job, run, spec, why)
                batch.settle(job.index, outcome)
            if run.state in FINAL_STATES:
                self._folder.clear_job(batch.calls, job)
                batch.forget(job.index)
            else:
                self.discard(batch, job.index)
        if not batch.futures:
            self._drop(batch)

    def _drop(self, batch: Batch) -> None:
        self._folder.clear_calls(batch.calls)
        del self._batches[batch]
        if batch.submission:
            del self._submitted[batch.submission]

    def _wake(self) -> None:
        with suppress(RuntimeError):  # the loop has ended, and so has every job
            self._loop.call_soon_threadsafe(self._has_news.set)


def _is_stuck(run: JobRun, spec: JobSpec) -> bool:
    """Whether the system holds the jobs, and they have no rule to release them."""
    is_held = run.state == "held" and any(hold.kind == "system" for hold in run.holds)
    return is_held and not (spec.rules and spec.rules.periodic_release)


def _jobs(span: Span) -> Iterator[JobId]:
    return (JobId(span.submission, index) for index in range(span.first, span.last + 1))


def _selectors(spans: list[Span], states: tuple[JobState, ...] = ()) -> Iterator[Selector]:
    most = limits.IDS_PER_SELECTOR - len(states)
    for start in range(0, len(spans), most):
        yield Selector(tuple(map(str, spans[start : start + most])), states=states)
