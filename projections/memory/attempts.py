"""An attempt takes a share of each of its nodes at its match, and releases them all at its end."""

from jobtrail.events.catalog import AttemptEnded, Matched
from jobtrail.events.ids import Position, node_actor
from jobtrail.events.nodes import Allocation
from jobtrail.projections.memory.nodes import Node, Share


def begin(nodes: dict[str, Node], event: Matched, at: Position, time_us: int) -> list[Share]:
    """Gives the shares that were taken, the head's first."""
    shares = [Share(allocation, at, time_us, event.limits) for allocation in event.allocations]
    for share in shares:
        node = nodes[share.allocation.node]
        node.attempts[event.attempt] = share
        node.charge(share.allocation, +1)
    return shares


def end(nodes: dict[str, Node], event: AttemptEnded, allocations: tuple[Allocation, ...]) -> list[Share]:
    """Gives the shares that were released, the head's first."""
    shares = []
    for allocation in allocations:
        node = nodes[allocation.node]
        shares.append(node.attempts.pop(event.attempt))
        node.charge(allocation, -1)
        if event.actor != node_actor(node.name):
            node.unreported.add(event.attempt)
    return shares
