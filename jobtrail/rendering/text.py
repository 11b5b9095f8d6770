"""Users' text made harmless, times in the reader's zone, and counts."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from datetime import datetime

# C0, DEL and C1; marks that reorder or break a line; and bytes that were not UTF-8.
_BEYOND_C0 = "\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_UNSAFE = f"[\x00-\x1f{_BEYOND_C0}]"
_UNSAFE_IN_PROSE = f"[\x00-\x08\x0b-\x1f{_BEYOND_C0}]"
_POOLS_TIME = r"\b(at|by|from|until) (2[0-9]{3}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}Z)"


def safe(text: str, *, multiline: bool = False) -> str:
    """With control characters spelt out. `multiline` keeps line feeds and tabs."""
    if text.isprintable():
        return text
    return re.sub(_UNSAFE_IN_PROSE if multiline else _UNSAFE, lambda match: ascii(match[0])[1:-1], text)


def inert_json(encoded: bytes) -> bytes:
    """With every control character escaped. JSON itself escapes only C0."""
    if encoded.isascii() and b"\x7f" not in encoded:
        return encoded
    return re.sub(f"[{_BEYOND_C0}]", lambda match: f"\\u{ord(match[0]):04x}", encoded.decode()).encode()


def local_time(time: "datetime | None") -> str:
    return time.astimezone().isoformat(" ", "seconds")[:19] if time else ""


def localised(sentence: str) -> str:
    """With its times as tables show them. The pool writes them in UTC, as it does not know its reader's zone."""
    return re.sub(_POOLS_TIME, _in_local_time, sentence) if "Z" in sentence else sentence


def _in_local_time(match: re.Match[str]) -> str:
    from datetime import datetime

    try:
        return f"{match[1]} {local_time(datetime.fromisoformat(match[2]))}"
    except (ValueError, OSError):  # a user's reason may only look like a time
        return match[0]


def plural(count: int, noun: str = "job") -> str:
    return f"{count:,} {noun_for(count, noun)}"


def noun_for(count: int, noun: str) -> str:
    return noun if count == 1 else f"{noun}s"
