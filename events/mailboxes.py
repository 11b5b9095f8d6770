"""The addresses to which a user may have mail sent.

Their alphabet has nothing with which a mail server could be asked to route, pipe or write, or a header be continued.
"""

import re
from collections.abc import Collection

from jobtrail.events.errors import Invalid

MOST_MAILBOXES = 10

_DOMAIN = re.compile(r"(?=.{1,253}\Z)[A-Za-z0-9][A-Za-z0-9-]*(\.[A-Za-z0-9][A-Za-z0-9-]*)*")
_LOCAL_PART = re.compile(r"(?=.{1,64}\Z)[A-Za-z0-9_][A-Za-z0-9_-]*([.+][A-Za-z0-9_-]+)*")


def is_domain(text: str) -> bool:
    return bool(_DOMAIN.fullmatch(text))


def is_mailbox(text: str) -> bool:
    """Whether it is like `ana@example.org`, or like `ana` for one at the site's domain."""
    local_part, at, domain = text.partition("@")
    return bool(_LOCAL_PART.fullmatch(local_part)) and (not at or is_domain(domain))


def check_mailboxes(mailboxes: Collection[str]) -> None:
    if len(mailboxes) > MOST_MAILBOXES:
        raise Invalid(f"notices go to at most {MOST_MAILBOXES} mailboxes")
    for mailbox in mailboxes:
        if not is_mailbox(mailbox):
            raise Invalid(f"{mailbox[:80]!r} is not a mailbox like ana or ana@example.org")
