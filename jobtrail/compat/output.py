"""What every scheduler's commands print with."""

import sys
from collections.abc import Iterable

from jobtrail.rendering.text import safe
from jobtrail.terminal.output import batches, say


def complain(*lines: str) -> None:
    for line in lines:
        print(safe(line), file=sys.stderr, flush=True)


def advise(*lines: str) -> None:
    """For what the real command would not print. Only a person gets it, as programs parse both streams."""
    if sys.stderr.isatty():
        complain(*lines)


def say_all(lines: Iterable[str]) -> None:
    """Prints any number of lines in bounded memory."""
    for batch in batches(lines):
        say(*batch)
