"""The program of a job: `python runner.py CALLS` makes the job's calls, and leaves their outcome beside that file.

Every job pays for what is imported here. So this is run as a script, and imports nothing of jobtrail's.

The file of calls is a row of pickles: `sys.path`, the function, and for each job a list of `(args, kwargs)`. It ends
with their offsets, last first. An outcome is two pickles: whether the calls returned, and then their results, or else
the fields of `outcomes.Raised`.
"""

import _pickle as pickle  # the half in Python takes several times as long to load
import os
import sys

TYPE_CHECKING = False  # `typing` is slow to load

if TYPE_CHECKING:
    from typing import Any, BinaryIO

OFFSET_BYTES = 8
_PATH, _FUNCTION, _FIRST_JOB = range(3)


def outcome_path(calls_path: str, index: int) -> str:
    return f"{calls_path}.{index}"


def main(calls_path: str, index: int) -> int:
    """Gives the exit code. A call that raises fails its job, so that retries and `max_fails` count it."""
    path = outcome_path(calls_path, index)
    if os.path.exists(path):  # of an earlier attempt
        os.unlink(path)
    # A failure to load is none of the function's. It leaves no outcome, and its traceback in the job's output.
    with open(calls_path, "rb") as file:
        sys.path[:] = _load(file, _PATH)
        function, calls = _load(file, _FUNCTION), _load(file, _FIRST_JOB + index)
    pid = os.getpid()
    try:
        results = []
        for args, kwargs in calls:
            results.append(function(*args, **kwargs))
        outcome, returned, exit_code = _pickled_results(results), True, 0
    except BaseException as error:
        if os.getpid() != pid:  # the function has forked, and its child ends
            raise
        outcome, returned, exit_code = _pickled_error(error), False, _exit_code(error)
    with open(unfinished := f"{path}.part", "wb") as file:
        pickle.dump(returned, file)
        file.write(outcome)
    os.replace(unfinished, path)
    return exit_code


def _load(file: "BinaryIO", number: int) -> "Any":
    file.seek(-OFFSET_BYTES * (number + 1), os.SEEK_END)
    file.seek(int.from_bytes(file.read(OFFSET_BYTES)))
    return pickle.load(file)


def _pickled(value: object) -> bytes:
    try:
        return pickle.dumps(value, protocol=-1)
    except Exception:
        pass
    import cloudpickle  # late, as most values do without it

    pickled: bytes = cloudpickle.dumps(value)
    return pickled


def _pickled_results(results: list[object]) -> bytes:
    try:
        return _pickled(results)
    except Exception as error:
        error.add_note("The call returned, but its result cannot be pickled.")
        raise


def _pickled_error(error: BaseException) -> bytes:
    """Whole, and also piece by piece, as many exceptions do not survive a pickle."""
    import traceback

    below_main = error.__traceback__ and error.__traceback__.tb_next
    return pickle.dumps(
        {
            "traceback": "".join(traceback.format_exception(type(error), error, below_main)),
            "message": text_of(error),
            "whole": _piece(error),
            "types": [_piece(kind) for kind in type(error).__mro__ if issubclass(kind, BaseException)],
            "args": [_piece(value) for value in error.args],
            "attributes": {name: _piece(value) for name, value in vars(error).items()},
        }
    )


def _piece(value: object) -> tuple[bytes, str]:
    """Its pickle, which is empty if it has none, and text to stand in for it."""
    import reprlib

    try:
        pickled = _pickled(value)
    except Exception:
        pickled = b""
    return pickled, reprlib.repr(value)


def text_of(error: BaseException) -> str | None:
    try:
        return str(error)
    except Exception:
        return None


def _exit_code(error: BaseException) -> int:
    """That of `sys.exit` is kept, as `checkpoint_exit_code` and the rules may look for it."""
    return error.code if isinstance(error, SystemExit) and isinstance(error.code, int) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv.pop(), int(os.environ["JOBTRAIL_INDEX"])))
