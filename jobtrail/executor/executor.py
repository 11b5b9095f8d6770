"""The standard library's interface, on a pool."""

import asyncio
import os
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from functools import partial
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, Unpack, cast

from jobtrail.client.keywords import RunOptions, SubmitOptions, check_keywords
from jobtrail.client.submitting import Draft, draft
from jobtrail.client.values import FilePath
from jobtrail.events import limits
from jobtrail.events.profile import find_profile
from jobtrail.executor.background import Background
from jobtrail.executor.folder import Call, Folder, command
from jobtrail.executor.futures import JobFuture

P = ParamSpec("P")
T = TypeVar("T")


class ExecutorOptions(RunOptions, total=False):
    throttle: int | None
    hold: bool


class Executor(futures.Executor):
    """An executor whose calls are jobs. The keywords are the options of `jobtrail submit`, for every job.

    `profile` is as for `connect`. Calls and results go through a private folder, which is made in `folder`: by default
    the working folder. The nodes must share it, and have this Python at the same path.
    """

    def __init__(
        self, profile: FilePath | None = None, *, folder: FilePath | None = None, **options: Unpack[ExecutorOptions]
    ) -> None:
        check_keywords(options, ExecutorOptions)
        self._options = {name: value for name, value in options.items() if value is not None}
        draft(command(Path()), cast(SubmitOptions, self._options | {"count": 1}))  # to refuse a bad option at once
        found = find_profile(profile)
        self._folder = Folder(os.curdir if folder is None else folder)
        self._background = Background(found, self._folder)
        weakref.finalize(self, self._background.close).atexit = False

    @property
    def folder(self) -> Path:
        """The private folder. What a job prints is there as `ID.out`, and stays."""
        return self._folder.path

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> JobFuture[T]:
        """Queue a call as a job. It does not wait for the pool, and any error is the future's."""
        try:
            [future] = self._queue(fn, [[(args, kwargs)]], itemgetter(0))
        except Exception as error:
            self._background.check_open()
            future = JobFuture()
            future.set_exception(error)
        return future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Queue the calls as one array, `chunksize` to a job, and give their results in order.

        With `buffersize`, only so many jobs are queued ahead of the results that have been taken.
        """
        for name, size in (("chunksize", chunksize), ("buffersize", buffersize)):
            if size is not None and size < 1:
                raise ValueError(f"{name} must be at least 1, not {size}")
        self._background.check_open()
        deadline = None if timeout is None else time.monotonic() + timeout
        calls: Iterator[Call] = ((args, {}) for args in zip(*iterables, strict=False))
        chunks = iter(lambda: list(islice(calls, chunksize)), [])

        def queue(most: int | None) -> list[JobFuture[list[T]]]:
            jobs = list(islice(chunks, most))
            return self._queue(fn, jobs, list) if jobs else []

        return _results(deque(queue(buffersize)), partial(queue, 1 if buffersize else 0), deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls. `cancel_futures` removes the jobs that do not run, and Ctrl-C in the wait all."""
        self._background.close()
        if cancel_futures:
            for future in self._background.unfinished():
                if not future.running():
                    future.cancel()
        if wait:
            self._background.wait()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, KeyboardInterrupt | asyncio.CancelledError):  # Ctrl-C is the latter under `asyncio.run`
            self._background.abort()
        else:
            self.shutdown()

    def _queue(
        self, function: Callable[..., object], jobs: list[list[Call]], result_of: Callable[[list[Any]], object]
    ) -> list[JobFuture[Any]]:
        if not callable(function):
            raise TypeError(f"{type(function).__name__!r} object is not callable")
        defaults = {"name": _name_of(function), "output": self._folder.output}
        options = defaults | self._options | {"count": len(jobs), "key": f"executor-{os.urandom(12).hex()}"}

        def prepare() -> tuple[Draft, Path]:
            calls = self._folder.store(function, jobs)
            return draft(command(calls), cast(SubmitOptions, options)), calls

        return self._background.add(prepare, result_of)


def _results(
    queued: deque[JobFuture[list[T]]], queue_next: Callable[[], list[JobFuture[list[T]]]], deadline: float | None
) -> Iterator[T]:
    """Those of the chunks, in order. The rest are cancelled if a call raises, time is up or the reader leaves."""
    try:
        while queued:
            results = queued[0].result(None if deadline is None else deadline - time.monotonic())
            queued.popleft()
            queued.extend(queue_next())
            yield from results
    finally:
        for future in queued:
            future.cancel()


def _name_of(function: object) -> str:
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))[: limits.NAME_CHARS]
