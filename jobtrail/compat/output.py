"""What every scheduler's commands print with."""

import sys
from collections.abc import Iterable

from jobtrail.rendering.text import safe
from jobtrail.terminal.output import batches, say

# The last two are no characters to XML, even as references.
_XML_ESCAPES = str.maketrans(
    {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "\ufffe": r"\ufffe", "\uffff": r"\uffff"}
)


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


def xml_text(text: str) -> str:
    """The text as an element or an attribute can hold it."""
    return safe(text).translate(_XML_ESCAPES)
