"""The refusal of a name that the pool does not have."""

from collections.abc import Collection
from difflib import get_close_matches

from jobtrail.events import limits
from jobtrail.events.errors import Refused


def unknown(kind: str, name: str, known: Collection[str]) -> Refused:
    """The refusal of such a name, with the nearest of the `known` ones as a hint."""
    nearest = get_close_matches(name[: limits.NAME_CHARS], known, 1, cutoff=0)
    hint = f"the nearest is {nearest[0]}" if nearest else "the pool has none"
    return Refused("not_found", f"there is no {kind} {name[:200]!r}; {hint}", (f"unknown_{kind.lower()}",))
