"""Who may act on the pool: its users, and the nodes that have passwords."""

import re

from jobtrail.events.catalog import Event, NodeRevoked, UserAdded, UserRevoked
from jobtrail.events.commands import AddUser, EnrolNode, Outcome, RevokeNode, RevokeUser
from jobtrail.events.errors import Invalid, Refused, revoked
from jobtrail.events.ids import check_name, node_actor
from jobtrail.projections.memory.state import PoolState, User
from jobtrail.services.core.commands import passwords
from jobtrail.services.core.commands.decision import Decision
from jobtrail.services.core.commands.unknown_names import unknown

_UNIX_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,127}\$?")


def check_known(state: PoolState, actor: str) -> None:
    if actor not in state.users or state.users[actor].revoked:
        raise revoked(actor)


def check_admin(state: PoolState, actor: str, what: str) -> None:
    if not state.is_admin(actor):
        raise Refused("forbidden", f"only an admin can {what}")


def add(state: PoolState, actor: str, command: AddUser) -> Decision:
    check_admin(state, actor, "add a user")
    events = added(state, command)
    return Decision(events, Outcome(changed=int(bool(events))))


def added(state: PoolState, command: AddUser) -> list[Event]:
    name, unix_user = check_name("user", command.user), command.unix_user or command.user
    if not _UNIX_NAME.fullmatch(unix_user):
        raise Invalid(f"{unix_user[:140]!r} is not the name of a Unix account")
    if unix_user == "root" and not command.admin:
        raise Refused("forbidden", "only an admin's jobs may run as root; give --admin, or another --unix-user")
    password = [] if command.digest is None else passwords.add(state, name, command.digest)
    if state.users.get(name) == User(command.admin, unix_user):
        return password
    if not command.admin:
        _check_not_last_admin(state, name)
    return [UserAdded(name, command.admin, unix_user), *password]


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


def enrol_node(state: PoolState, actor: str, command: EnrolNode, now_us: int) -> Decision:
    check_admin(state, actor, "enrol a node")
    name = check_name("node", command.node)
    if token := state.tokens.of(name, now_us):
        raise Refused("conflict", f"the node {name} belongs to the token {token}; choose another name")
    events = passwords.add(state, node_actor(name), command.digest)
    return Decision(events, Outcome(changed=len(events)))


def revoke_node(state: PoolState, actor: str, command: RevokeNode, now_us: int) -> Decision:
    check_admin(state, actor, "revoke a node")
    login = node_actor(name := check_name("node", command.node))
    if login not in state.logins.digests:
        if token := state.tokens.of(name, now_us):
            return Decision([], Outcome(notes=(f"it joined by a token: `jobtrail token revoke {token}` puts it out",)))
        if login in state.logins.revoked:
            return Decision([], Outcome())
        if name not in state.nodes:  # else it has a password that the log has yet to get, as during an upgrade
            raise unknown("node", name, state.nodes)
    return Decision([NodeRevoked(name)], Outcome(changed=1))


def _check_not_last_admin(state: PoolState, name: str) -> None:
    if [other for other, user in state.users.items() if user.admin] == [name]:
        raise Refused("conflict", f"{name} is the pool's only admin; add another first")
