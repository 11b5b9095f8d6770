"""What there is to tell, and the text of a message that tells it."""

from collections import Counter
from typing import Literal, NamedTuple

from msgspec import Struct, field

Kind = Literal["began", "completed", "failed", "removed", "requeued", "held", "alert"]
Tone = Literal["info", "success", "warning", "failure"]

MOST_LISTED = 50

_SUBJECT_CHARS = 200
_LINE_CHARS = 500
_TONES: dict[Kind, Tone] = {  # the gravest first
    "failed": "failure",
    "alert": "warning",
    "held": "warning",
    "removed": "warning",
    "requeued": "info",
    "completed": "success",
    "began": "info",
}
_GRAVEST_FIRST = list(_TONES)


class Notice(Struct, frozen=True):
    """One piece of news. Its text may hold anything that a user has typed."""

    kind: Kind
    headline: str
    details: tuple[str, ...] = ()


class Message(NamedTuple):
    """What is sent. No user's text in it can begin a line."""

    subject: str
    body: str
    tone: Tone


class Bundle(Struct):
    """The notices for one message: the gravest in full, and of the rest only how many there were."""

    listed: list[Notice] = field(default_factory=list)
    counts: dict[Kind, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return sum(self.counts.values())

    def add(self, notice: Notice) -> None:
        self.counts[notice.kind] = self.counts.get(notice.kind, 0) + 1
        self.listed.append(notice)
        if len(self.listed) > MOST_LISTED:
            self.listed.remove(max(reversed(self.listed), key=lambda each: _GRAVEST_FIRST.index(each.kind)))

    def message(self) -> Message:
        counts = Counter({kind: self.counts[kind] for kind in _GRAVEST_FIRST if kind in self.counts})
        subject = self.listed[0].headline
        if len(self) > 1:
            subject = f"{len(self):,} notices: {', '.join(f'{count:,} {kind}' for kind, count in counts.items())}"
        paragraphs = [
            "\n  ".join(_one_line(line, _LINE_CHARS) for line in (notice.headline, *notice.details))
            for notice in self.listed
        ]
        if unlisted := len(self) - len(self.listed):
            paragraphs.append(f"{unlisted:,} more are not listed; `jobtrail history` has them all")
        # A mail reader would decode what follows `=?` in a header, line breaks included.
        subject = _one_line(f"[jobtrail] {subject}", _SUBJECT_CHARS).replace("=?", "= ?")
        return Message(subject, "\n\n".join(paragraphs), _TONES[next(iter(counts))])


def clipped(text: str, most: int = _LINE_CHARS) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _one_line(text: str, most: int) -> str:
    """The text without line breaks, controls or marks that turn its direction."""
    return "".join(character if character.isprintable() else " " for character in clipped(text, most))
