"""The future of a job, and the batch of them that is one submission."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from pathlib import Path
from typing import Any, TypeVar

from jobtrail.client.submitting import Draft
from jobtrail.events.ids import Span
from jobtrail.ranges import RangeMap

T = TypeVar("T")

_log = logging.getLogger(__name__)


class JobFuture(Future[T]):
    """The future of a call that is a job. Unlike a thread or a process, it can be cancelled while it runs."""

    def __init__(self, batch: "Batch | None" = None, index: int = 0) -> None:
        super().__init__()
        self._batch, self._index = batch, index

    @property
    def job_id(self) -> str | None:
        """Like `12.0`, or None if the call never became a job. It waits for the pool to take the job."""
        submission = self._batch and self._batch.await_submission()
        return f"{submission}.{self._index}" if submission else None

    def running(self) -> bool:
        # To the base class it stays pending, as that would refuse to cancel one that runs.
        return self._batch is not None and self._index in self._batch.running and not self.done()

    def __repr__(self) -> str:
        job = f"{self._batch.submission}.{self._index} " if self._batch and self._batch.submission else ""
        if self.cancelled():
            state = "cancelled"
        elif self.done():
            state = "returned" if self.exception() is None else "raised"
        else:
            state = "running" if self.running() else "pending"
        return f"<JobFuture {job}{state}>"


class Batch:
    """The jobs of one `submit` or `map` that have not ended. Only the dispatcher's thread changes it."""

    def __init__(
        self,
        draft: Draft,
        calls: Path,
        result_of: Callable[[list[Any]], object],
        dispatcher: threading.Thread,
    ) -> None:
        self.draft, self.calls = draft, calls
        self.futures: dict[int, JobFuture[Any]] = {index: JobFuture(self, index) for index in range(draft.size)}
        self.running: set[int] = set()
        self.may_be_queued = False
        self.submission: int | None = None
        self._indices = RangeMap([(0, draft.size - 1, True)])
        """The keys of `futures`, in runs."""
        self._result_of, self._dispatcher = result_of, dispatcher
        self._is_answered = threading.Event()

    def answer(self, submission: int | None) -> None:
        """Notes the number that the pool gave it, or that it will get none."""
        self.submission = submission
        self._is_answered.set()

    def await_submission(self) -> int | None:
        if threading.current_thread() is not self._dispatcher:  # a callback would wait for itself
            self._is_answered.wait()
        return self.submission

    def spans(self) -> list[Span]:
        return [Span(self.submission, first, last) for first, last, _ in self._indices.runs] if self.submission else []

    def settle(self, index: int, outcome: list[Any] | BaseException) -> None:
        future = self.futures[index]
        try:
            if isinstance(outcome, BaseException):
                future.set_exception(outcome)
            else:
                future.set_result(self._result_of(outcome))
        except InvalidStateError:
            pass  # it was cancelled meanwhile
        except BaseException:  # like the SystemExit of a callback, which the base class lets through
            _log.exception("exception calling callback for %r", future)

    def fail(self, error: BaseException) -> None:
        self.answer(self.submission)
        for index in self.futures:
            self.settle(index, error)

    def forget(self, index: int) -> None:
        del self.futures[index]
        self._indices.put(index, index, None)
