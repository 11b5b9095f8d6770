"""The Unix ids that Slurm shows beside a user's name. They are this machine's."""

from functools import cache
from typing import NamedTuple

_NOBODY = 65534


class Owner(NamedTuple):
    uid: int
    gid: int
    group: str


@cache
def owner(name: str) -> Owner:
    """A user of the pool who has no login here has the ids of `nobody`."""
    import grp  # late, as start-up time counts
    import pwd

    try:
        entry = pwd.getpwnam(name)
    except (KeyError, ValueError):
        return Owner(_NOBODY, _NOBODY, name)
    try:
        return Owner(entry.pw_uid, entry.pw_gid, grp.getgrgid(entry.pw_gid).gr_name)
    except KeyError:
        return Owner(entry.pw_uid, entry.pw_gid, str(entry.pw_gid))


def login(name_or_uid: str) -> str | None:
    """The name, if there is such a login."""
    import pwd  # late, as start-up time counts

    try:
        return (pwd.getpwuid(int(name_or_uid)) if name_or_uid.isdecimal() else pwd.getpwnam(name_or_uid)).pw_name
    except (KeyError, ValueError, OverflowError):
        return None
