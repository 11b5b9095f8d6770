"""What every scheduler's commands print with."""

import sys
from collections.abc import Iterable

from jobtrail.rendering.text import safe
from jobtrail.terminal.output import batches, say


def complain(*lines: str) -> None:
    for line in lines:
        print(safe(line), file=sys.stderr, flush=True)


def say_all(lines: Iterable[str]) -> None:
    """Prints any number of lines in bounded memory."""
    for batch in batches(lines):
        say(*batch)
