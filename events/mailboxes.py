"""The addresses to which a user may have mail sent."""

import re
from collections.abc import Collection

from jobtrail.events.errors import Invalid

MOST_MAILBOXES = 10

_MAILBOX = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.+-]{0,63}(@[A-Za-z0-9][A-Za-z0-9.-]{0,252})?")


def check_mailboxes(mailboxes: Collection[str]) -> None:
    if len(mailboxes) > MOST_MAILBOXES:
        raise Invalid(f"a job notifies at most {MOST_MAILBOXES} mailboxes")
    for mailbox in mailboxes:
        if not _MAILBOX.fullmatch(mailbox):
            raise Invalid(f"{mailbox[:80]!r} is not a mailbox like ana or ana@example.org")
