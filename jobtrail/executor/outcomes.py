"""From what the runner left to the results of a job's calls, or to the exception that one of them raised."""

import pickle
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

from jobtrail.executor.runner import text_of

Piece = tuple[bytes, str]
"""A value's pickle, and the text that stands in for it if that cannot be loaded."""


class RemoteTraceback(Exception):
    """The cause of an exception that came from a job, so that Python shows where it was raised."""


class Raised(NamedTuple):
    """An exception, as the runner describes it."""

    traceback: str
    message: str | None
    whole: Piece
    types: list[Piece]
    """Its own, and then its bases."""
    args: list[Piece]
    attributes: dict[str, Piece]

    def exception(self) -> BaseException:
        # Unpickling calls `__init__` with `args`, which fails or garbles the message if it takes something else.
        candidates = [each for each in (_loaded(self.whole), self._assembled()) if isinstance(each, BaseException)]
        return next((each for each in candidates if text_of(each) == self.message), candidates[0])

    def _assembled(self) -> BaseException:
        """One of the nearest type that can be had here, made without its `__init__`."""
        args = tuple(map(_loaded, self.args))
        for kind in map(_loaded, self.types):
            with suppress(Exception):
                error: BaseException = kind.__new__(kind, *args)
                error.args = args
                vars(error).update({name: _loaded(piece) for name, piece in self.attributes.items()})
                return error
        return BaseException(*args)


def read_outcome(file: BinaryIO, job_id: str) -> list[Any] | BaseException:
    try:
        if pickle.load(file):
            results: list[Any] = pickle.load(file)
            return results
        raised = Raised(**pickle.load(file))
    except BaseException as error:  # unpickling runs any code, which may even exit
        error.add_note(f"Job {job_id} has ended, but its result cannot be unpickled here.")
        return error
    exception = raised.exception()
    exception.__cause__ = RemoteTraceback(f"in job {job_id}\n{raised.traceback.rstrip()}")
    return exception


def _loaded(piece: Piece) -> Any:
    pickled, text = piece
    try:
        return pickle.loads(pickled)
    except BaseException:
        return text
