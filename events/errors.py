"""The errors that reach users. Each message names the cause and, where there is one, the way out."""

from typing import Literal

RefusalCode = Literal[
    "invalid",  # malformed, unknown, or past a limit
    "not_found",
    "forbidden",
    "conflict",  # well formed, but the present state does not allow it
    "missing_blob",  # send the command again with the content inline
    "busy",  # nothing was done; the same command may be sent again
    "unavailable",  # likewise, but a service is down
    "full",  # the disk is; the same command may be sent again once an admin has made room
    "internal",
]


class Error(Exception):
    """Base of every error that jobtrail raises on purpose."""


class Refused(Error):
    """The pool declined a command or a query, and changed nothing."""

    def __init__(self, code: RefusalCode, message: str, causes: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.code: RefusalCode = code
        self.causes = causes
        """Codes that say more than `code`: `unknown_job`, `unknown_partition` and the like, or those of skips."""


class Invalid(Refused, ValueError):
    """The input is wrong in itself, whatever the state of the pool."""

    def __init__(self, message: str) -> None:
        super().__init__("invalid", message)


class Unreachable(Error):
    """No pool answered."""


class LogDamaged(Error):
    """The log is not what was written, or not what this version can read. Readers halt on it."""


def revoked(user: str) -> Refused:
    return Refused("forbidden", f"{user} is not a user of this pool; an admin can `jobtrail user add` them")
