"""What the other schedulers' mail options have in common.

None of them refuses a job file: what cannot be used gets a note, as the job's result does not depend on it.
"""

import re
from collections.abc import Callable, Iterable, Mapping

from jobtrail.events.mailboxes import MOST_MAILBOXES, is_mailbox
from jobtrail.events.spec import OCCASIONS, Occasion

Note = Callable[[str], None]
Meanings = Mapping[str, tuple[Occasion, ...]]

# What sites' examples leave to be filled in. At a real domain, it could be a stranger's.
_PLACEHOLDER = re.compile(
    r"((your|my)[._-]?)?(e?mail([._-]?address)?|address|user([._-]?(name|id))?|name|netid|login)([._-]here)?"
    r"|first(name)?[._]last(name)?|x{3,}",
    re.IGNORECASE,
)


def occasions(words: Iterable[str], meanings: Meanings, note: Note) -> tuple[Occasion, ...]:
    given = list(words)
    if unknown := [word for word in given if word not in meanings]:
        note(f"has {unknown[0][:80]!r}, which is ignored; it takes {', '.join(meanings)}")
    meant = {occasion for word in given for occasion in meanings.get(word, ())}
    return tuple(occasion for occasion in OCCASIONS if occasion in meant)


def mailboxes(text: str | None, note: Note) -> tuple[str, ...]:
    given = list(dict.fromkeys(filter(None, (item.strip("\"' \t") for item in re.split("[,;]", text or "")))))
    usable = [item for item in given if is_mailbox(item) and not _PLACEHOLDER.fullmatch(item.partition("@")[0])]
    if len(usable) < len(given):
        unusable = next(item for item in given if item not in usable)
        instead = "it gets no mail" if usable else "any mail goes to the job's owner"
        note(f"has {unusable[:80]!r}, which is a placeholder or no mailbox, so {instead}")
    elif len(usable) > MOST_MAILBOXES:
        note(f"has over {MOST_MAILBOXES} mailboxes, and only the first {MOST_MAILBOXES} get mail")
    return tuple(usable[:MOST_MAILBOXES])
