"""What an import has to tell the admin."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from jobtrail.events.errors import Invalid
from jobtrail.events.policy import Policy

Check = Callable[[Policy], None]
"""A function that raises Invalid for a policy that a pool would refuse."""


class Report:
    """The remarks of an import, each with the line that it is about."""

    def __init__(self) -> None:
        self._remarks: dict[str, int] = {}

    def note(self, line: int | None, text: str) -> None:
        self._remarks[f"line {line}: {text}" if line else text] = line or 0

    def left_out(self, line: int | None, what: str, cause: str = "") -> None:
        self.note(line, f"{what[:200]} is not carried over" + (f": {cause}" if cause else ""))

    @contextmanager
    def leaving_out(self, line: int | None, what: str) -> Iterator[None]:
        """Reports `what` as left out, and goes on, if the block raises Invalid."""
        try:
            yield
        except Invalid as error:
            self.left_out(line, what, str(error))
        except UnicodeEncodeError as error:
            self.left_out(line, what, f"{error.object[:80]!r} is not valid UTF-8")

    def lines(self) -> list[str]:
        return sorted(self._remarks, key=self._remarks.__getitem__)
