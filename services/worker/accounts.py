"""Which Unix account a job runs as. Only a worker that is root has a choice."""

import os
import pwd
from typing import NamedTuple

import anyio

from jobtrail.events.errors import Refused
from jobtrail.events.workers import Assignment
from jobtrail.services.worker.shepherd import linux
from jobtrail.services.worker.shepherd.messages import Identity

_USUAL_SHELL = "/bin/sh"
_REMEMBER_S = 10.0  # a directory service is too slow to be asked for every job


class Account(NamedTuple):
    name: str
    home: str
    uid: int
    gid: int
    shell: str
    identity: Identity | None = None
    """None for the worker's own, which takes no switch."""


def own_account() -> Account:
    try:
        entry = pwd.getpwuid(os.geteuid())
    except KeyError:  # as in a container that runs under a bare number
        return Account(f"uid{os.geteuid()}", "/", os.geteuid(), os.getegid(), _USUAL_SHELL)
    return Account(entry.pw_name, entry.pw_dir, entry.pw_uid, os.getegid(), entry.pw_shell or _USUAL_SHELL)


def can_switch() -> bool:
    return os.geteuid() == 0


class Accounts:
    def __init__(self, only_for: str | None) -> None:
        self._only_for = only_for
        self._own = own_account()
        self._found: dict[str, tuple[Account, float]] = {}

    async def of(self, assignment: Assignment) -> Account:
        """Raises Refused, with a text for the job's owner, and TimeoutError."""
        name, owner = assignment.unix_user, assignment.owner
        if self._only_for not in (None, name):
            raise Refused("forbidden", f"the node runs only the jobs of the Unix account {self._only_for}")
        if not can_switch():
            return self._own
        timeout_s = assignment.timeouts_s.get("prolog")
        account = self._own if name == self._own.name else await self._look_up(name, owner, timeout_s)
        if not assignment.admin and (account.identity is None or account.identity.uid == 0):
            raise Refused("forbidden", f"the Unix account {name} has uid 0, and {owner} is not an admin")
        return account

    async def _look_up(self, name: str, owner: str, timeout_s: float | None) -> Account:
        if name not in self._found or self._found[name][1] < linux.boot_time_s():
            try:
                with anyio.fail_after(timeout_s):
                    account = await anyio.to_thread.run_sync(_named, name, abandon_on_cancel=True)
            except KeyError:
                raise Refused(
                    "not_found",
                    f"the node has no Unix account {name}; an admin can create it, "
                    f"or name another with `jobtrail user add {owner} --unix-user`",
                ) from None
            self._found[name] = account, linux.boot_time_s() + _REMEMBER_S
        return self._found[name][0]


def _named(name: str) -> Account:
    entry = pwd.getpwnam(name)
    identity = Identity(entry.pw_uid, entry.pw_gid, os.getgrouplist(entry.pw_name, entry.pw_gid))
    return Account(entry.pw_name, entry.pw_dir, entry.pw_uid, entry.pw_gid, entry.pw_shell or _USUAL_SHELL, identity)
