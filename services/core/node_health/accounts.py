"""What follows when a worker cannot find some Unix accounts.

The node stays open, or one mistyped account would close every node in turn. Those users' jobs avoid it.
"""

from jobtrail.events.catalog import Event, NodeAccountsChanged
from jobtrail.events.ids import node_actor
from jobtrail.events.wording import lacks_accounts
from jobtrail.projections.memory.nodes import Node
from jobtrail.projections.memory.state import PoolState


def after_heartbeat(state: PoolState, node: Node, missing: tuple[str, ...]) -> list[Event]:
    """The events that note whose accounts a node lacks.

    `missing` are the accounts that the worker does not find. Those that are nobody's any more do not count.
    """
    if not (missing or node.lacks_accounts_of):
        return []
    accounts = set(missing)
    users = tuple(sorted(name for name, it in state.users.items() if it.unix_user in accounts and not it.revoked))
    if users == node.lacks_accounts_of:
        return []
    reason = lacks_accounts(users) if users else "it lacks no user's Unix account any more"
    return [NodeAccountsChanged(node.name, users, actor=node_actor(node.name), reason=reason)]
