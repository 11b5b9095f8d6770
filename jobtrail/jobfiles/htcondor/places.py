"""Where in a submit file something was said, for errors and notes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from jobtrail.events.errors import Invalid
from jobtrail.jobfiles.htcondor.ids import as_typed
from jobtrail.jobfiles.model import BadJobFile

_MOST_NOTES = 100


class Place(NamedTuple):
    """A file and a line in it."""

    source: str
    line: int | None = None

    def error(self, cause: str) -> BadJobFile:
        return BadJobFile(self.source, self.line, as_typed(cause))

    @contextmanager
    def blamed(self, subject: str = "") -> Iterator[None]:
        """Gives this place to an error that has none yet."""
        prefix = f"{subject[:80]}: " if subject else ""
        try:
            yield
        except BadJobFile:
            raise
        except Invalid as error:
            raise self.error(f"{prefix}{error}") from None
        except RecursionError:
            raise self.error(f"{prefix}macros or included files are nested too deeply") from None
        except UnicodeEncodeError as error:
            typed = error.object[max(0, error.start - 40) : error.end + 40]
            raise self.error(f"{prefix}{typed!r} is not valid UTF-8, as arguments, names and paths must be") from None


COMMAND_LINE = Place("the command line")


class Notes:
    """The notes on a file. Each is kept once, however many jobs it is true of."""

    def __init__(self) -> None:
        self._places: dict[str, Place] = {}

    def add(self, place: Place, text: str) -> None:
        self._places.setdefault(text, place)

    def update(self, other: "Notes") -> None:
        for text, place in other._places.items():
            self.add(place, text)

    def texts(self) -> list[str]:
        places = self._places
        notes = sorted(places, key=lambda text: (places[text].source, places[text].line or 0))
        texts = [str(places[text].error(text)) for text in notes[:_MOST_NOTES]]
        if len(notes) > _MOST_NOTES:
            texts.append(f"and {len(notes) - _MOST_NOTES:,} more notes")
        return texts
