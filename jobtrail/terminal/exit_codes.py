"""The exit codes of `jobtrail`, which the manual lists."""

from jobtrail.events.errors import Error, Invalid, Unreachable

FAILED = 1
BAD_USAGE = 2
NO_POOL = 3
TIMED_OUT = 124
INTERRUPTED = 130
PIPE_CLOSED = 141


def exit_code(error: Error) -> int:
    if isinstance(error, Unreachable):
        return NO_POOL
    return BAD_USAGE if type(error) is Invalid else FAILED  # what only the pool finds invalid is a subclass
