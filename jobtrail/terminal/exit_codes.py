"""The exit codes of `jobtrail`, which the manual lists."""

FAILED = 1
BAD_USAGE = 2
NO_POOL = 3
TIMED_OUT = 124
INTERRUPTED = 130
PIPE_CLOSED = 141
