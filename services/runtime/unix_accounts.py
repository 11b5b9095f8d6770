"""This machine's Unix accounts. A name service can hang, so a service asks in a thread."""

import grp
import os
import pwd
from contextlib import suppress


def name_of(uid: int) -> str | None:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return None


def groups_of(account: str) -> tuple[str, ...]:
    """The names of an account's Unix groups: none, if this machine has no such account."""
    names = set()
    with suppress(KeyError):
        for number in os.getgrouplist(account, pwd.getpwnam(account).pw_gid):
            with suppress(KeyError):
                names.add(grp.getgrgid(number).gr_name)
    return tuple(sorted(names))
