"""The archiver's profile."""

from typing import Self

import msgspec

from jobtrail.events.profile import Profile
from jobtrail.services.admin.bus import rights
from jobtrail.services.admin.bus.registry import Registry


class ArchiverProfile(msgspec.Struct, frozen=True):
    """The content of `bus/archiver.json`. Its logins are ones that a bus of any version has."""

    log: Profile
    """The controller's login to the log and the blobs."""
    setup: Profile
    """The only login that may trim the log."""
    spool: Profile

    @classmethod
    def of(cls, pool: Registry) -> Self:
        return cls(*map(pool.profile, (rights.log_login("controller"), rights.SETUP_LOGIN, rights.SPOOL_LOGIN)))
