"""Drain, resume and remove nodes."""

from collections.abc import Mapping

from msgspec.structs import replace

from jobtrail import hosts
from jobtrail.events.catalog import Event, NodeDrained, NodeRemoved, NodeResumed, Stopping
from jobtrail.events.commands import Drain, Outcome, RemoveNodes, Resume
from jobtrail.events.ids import AttemptId, abbreviated
from jobtrail.events.selector import unknown_name
from jobtrail.events.wording import with_detail
from jobtrail.projections.memory.nodes import Node
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.commands.decision import Decision
from jobtrail.services.core.commands.users import check_admin
from jobtrail.services.core.scheduler.occupancy import occupants_of


def drain(state: PoolState, actor: str, command: Drain) -> Decision:
    check_admin(state, actor, "drain a node")
    nodes = _named(state, command.hosts)
    drains = {node.name: NodeDrained(node.name) for node in nodes if _replaces(command.reason, node)}
    return _closed(state, nodes, drains, command)


def remove(state: PoolState, actor: str, command: RemoveNodes) -> Decision:
    """Removes nodes. One that is in use is drained, and a watcher removes it later."""
    check_admin(state, actor, "remove a node")
    nodes = _named(state, command.hosts)
    closings = {
        node.name: NodeDrained(node.name, removes=True) if node.attempts or node.claims else NodeRemoved(node.name)
        for node in nodes
    }
    decision = _closed(state, nodes, closings, command)
    notes = list(decision.outcome.notes)
    if busy := [node.name for node in nodes if node.attempts]:
        notes.append(f"{hosts.folded(busy)[:200]} will be listed until no job is left there")
    reservations = state.calendar.reservations.values()
    kept = [each.id for each in reservations if not (each.deleted or closings.keys().isdisjoint(each.places or ()))]
    if kept:
        notes.append(f"room there was reserved for {abbreviated(kept, joint=', ')}; see `jobtrail reservation list`")
    return Decision(decision.events, replace(decision.outcome, notes=tuple(notes)))


def _closed(
    state: PoolState, nodes: list[Node], closings: Mapping[str, Event], command: Drain | RemoveNodes
) -> Decision:
    """The events that close those of the nodes that have one and, with `force`, evict the jobs of all."""
    events: list[Event] = []
    changed = 0
    seen: set[AttemptId] = set()
    verb = "drained" if isinstance(command, Drain) else "removed"
    for node in nodes:
        before = len(events)
        if node.name in closings:
            events.append(closings[node.name])
        occupants = [each for each in occupants_of(state, node) if not each.is_stopping and each.attempt not in seen]
        seen.update(occupant.attempt for occupant in occupants)
        if command.force:
            reason = with_detail(f"{node.name} was {verb}", command.reason)
            events += (Stopping(occupant.attempt, occupant.head, "eviction", reason=reason) for occupant in occupants)
        changed += len(events) > before
    running = len(seen)
    fate = "will go back to the queue" if command.force else "may finish; --force evicts them"
    note = f"{running:,} running {'job' if running == 1 else 'jobs'} {fate}"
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
    if node.drained.removes:
        return False
    return reason != node.drained.reason if reason else node.drained.hook is not None


def _named(state: PoolState, names: str) -> list[Node]:
    wanted = {names} if names in state.nodes else hosts.expanded(names)
    if unknown := wanted - state.nodes.keys():
        raise unknown_name("node", hosts.folded(unknown))
    return [state.nodes[name] for name in sorted(wanted)]
