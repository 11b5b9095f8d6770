"""Drain and resume."""

from jobtrail import hosts
from jobtrail.events.catalog import Event, NodeDrained, NodeResumed, Stopping
from jobtrail.events.commands import Drain, Outcome, Resume
from jobtrail.events.ids import AttemptId
from jobtrail.events.selector import unknown_name
from jobtrail.projections.memory.nodes import Node
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.commands.decision import Decision
from jobtrail.services.core.commands.users import check_admin
from jobtrail.services.core.scheduler.occupancy import occupants_of


def drain(state: PoolState, actor: str, command: Drain) -> Decision:
    check_admin(state, actor, "drain a node")
    events: list[Event] = []
    changed = 0
    seen: set[AttemptId] = set()
    for node in _named(state, command.hosts):
        before = len(events)
        if _replaces(command.reason, node):
            events.append(NodeDrained(node.name))
        occupants = [each for each in occupants_of(state, node) if not each.is_stopping and each.attempt not in seen]
        seen.update(occupant.attempt for occupant in occupants)
        if command.force:
            reason = f"{node.name} was drained" + (f": {command.reason}" if command.reason else "")
            events += (Stopping(occupant.attempt, occupant.head, "eviction", reason=reason) for occupant in occupants)
        changed += len(events) > before
    running = len(seen)
    note = f"{running:,} running {'job' if running == 1 else 'jobs'} " + (
        "will go back to the queue" if command.force else "may finish; --force evicts them"
    )
    return Decision(events, Outcome(changed, notes=(note,) if running else ()))


def resume(state: PoolState, actor: str, command: Resume) -> Decision:
    check_admin(state, actor, "resume a node")
    nodes = _named(state, command.hosts)
    events: list[Event] = [NodeResumed(node.name) for node in nodes if node.drained is not None or node.quarantines]
    lost = [node.name for node in nodes if node.lost is not None]
    notes = (f"{hosts.folded(lost)[:200]} will stay lost until a worker joins under that name",) if lost else ()
    return Decision(events, Outcome(len(events), notes=notes))


def _replaces(reason: str, node: Node) -> bool:
    """NHC drains a node again with the reason that it finds there. That leaves a hook's drain the hook's."""
    if node.drained is None:
        return True
    return reason != node.drained.reason if reason else node.drained.hook is not None


def _named(state: PoolState, names: str) -> list[Node]:
    wanted = {names} if names in state.nodes else hosts.expanded(names)
    if unknown := wanted - state.nodes.keys():
        raise unknown_name("node", hosts.folded(unknown))
    return [state.nodes[name] for name in sorted(wanted)]
