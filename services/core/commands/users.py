"""Who may act on the pool. The bus keeps the credentials; the log keeps the rights."""

import re

from jobtrail.events.catalog import UserAdded, UserRevoked
from jobtrail.events.commands import AddUser, Outcome, RevokeUser
from jobtrail.events.errors import Invalid, Refused, revoked
from jobtrail.events.ids import check_name
from jobtrail.projections.memory.state import PoolState, User
from jobtrail.services.core.commands.admission import unknown
from jobtrail.services.core.commands.decision import Decision

_UNIX_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,127}\$?")


def check_known(state: PoolState, actor: str) -> None:
    if actor not in state.users or state.users[actor].revoked:
        raise revoked(actor)


def check_admin(state: PoolState, actor: str, what: str) -> None:
    if not state.is_admin(actor):
        raise Refused("forbidden", f"only an admin can {what}")


def add(state: PoolState, actor: str, command: AddUser) -> Decision:
    check_admin(state, actor, "add a user")
    name, unix_user = check_name("user", command.user), command.unix_user or command.user
    if not _UNIX_NAME.fullmatch(unix_user):
        raise Invalid(f"{unix_user[:140]!r} is not the name of a Unix account")
    if unix_user == "root" and not command.admin:
        raise Refused("forbidden", "only an admin's jobs may run as root; give --admin, or another --unix-user")
    if state.users.get(name) == User(command.admin, unix_user):
        return Decision([], Outcome())
    if not command.admin:
        _check_not_last_admin(state, name)
    return Decision([UserAdded(name, command.admin, unix_user)], Outcome(changed=1))


def revoke(state: PoolState, actor: str, command: RevokeUser) -> Decision:
    check_admin(state, actor, "revoke a user")
    if (name := command.user) not in state.users:
        raise unknown("user", name, state.users)
    _check_not_last_admin(state, name)
    queued = state.usage.loads[name].queued if name in state.usage.loads else 0
    left = f"the jobs of {name} stay queued ({queued:,} in all); `jobtrail remove --user {name}` ends them"
    notes = (left,) if queued else ()
    if state.users[name].revoked:
        return Decision([], Outcome(notes=notes))
    return Decision([UserRevoked(name)], Outcome(changed=1, notes=notes))


def _check_not_last_admin(state: PoolState, name: str) -> None:
    if [other for other, user in state.users.items() if user.admin] == [name]:
        raise Refused("conflict", f"{name} is the pool's only admin; add another first")
