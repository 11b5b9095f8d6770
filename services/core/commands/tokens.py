"""Creating and revoking join tokens."""

from collections import defaultdict

from jobtrail.events import limits
from jobtrail.events.catalog import Event, NodeLost, TokenCreated, TokenRevoked
from jobtrail.events.commands import CreateToken, Outcome, RevokeToken
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.ids import SECOND_US, check_name
from jobtrail.events.passwords import check_digest
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.commands.decision import Decision
from jobtrail.services.core.commands.unknown_names import unknown
from jobtrail.services.core.commands.users import check_admin


def create(state: PoolState, actor: str, command: CreateToken, now_us: int) -> Decision:
    check_admin(state, actor, "create a token")
    name = check_name("token", command.token)
    check_digest(command.digest)
    if not 1 <= command.lifetime_s <= limits.TIME_LIMIT_S:
        raise Invalid("a token must expire after between 1 second and 10 years")
    if name in state.tokens.issued:
        raise Refused("conflict", f"there is a token named {name}; choose another name")
    if len(state.tokens.lasting(now_us)) >= limits.TOKENS:
        raise Refused("conflict", f"the pool has {limits.TOKENS:,} tokens; each counts until 30 days after it expires")
    return Decision([TokenCreated(name, command.digest, now_us + command.lifetime_s * SECOND_US)], Outcome(changed=1))


def revoke(state: PoolState, actor: str, command: RevokeToken) -> Decision:
    check_admin(state, actor, "revoke a token")
    if (name := command.token) not in state.tokens.issued:
        raise unknown("token", name, state.tokens.issued)
    if state.tokens.issued[name].revoked:
        return Decision([], Outcome())
    events: list[Event] = [TokenRevoked(name)]
    events += (NodeLost(node, reason=f"its token {name} was revoked") for node in present_nodes(state)[name])
    return Decision(events, Outcome(changed=1))


def present_nodes(state: PoolState) -> defaultdict[str, list[str]]:
    """For each token, its nodes that are in the pool and not lost."""
    nodes = defaultdict(list)
    for name, token in state.tokens.by_node.items():
        if name in state.nodes and state.nodes[name].lost is None:
            nodes[token].append(name)
    return nodes
