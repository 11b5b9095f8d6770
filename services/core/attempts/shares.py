"""How the shares of an attempt end, and what their results make of the attempt.

An attempt on one node ends with its share. On several, the first share to end has the others stopped, and the attempt
ends with the last: only then are its resources free, and may its job run again.
"""

from msgspec.structs import replace

from jobtrail.events.catalog import Event, ShareEnded
from jobtrail.events.ids import AttemptId
from jobtrail.events.workers import Result
from jobtrail.projections.memory.attempts import WideAttempt
from jobtrail.projections.memory.nodes import Node
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.attempts import endings
from jobtrail.services.core.node_health import hooks


def is_live(state: PoolState, node: Node, attempt: AttemptId) -> bool:
    """Whether the node has a share of the attempt that has not ended."""
    return attempt in node.attempts and not (attempt in state.wide and node.name in state.wide[attempt].results)


def live(state: PoolState, node: Node) -> list[AttemptId]:
    return (
        [attempt for attempt in node.attempts if is_live(state, node, attempt)] if state.wide else list(node.attempts)
    )


def end(state: PoolState, node: Node, attempt: AttemptId, result: Result, actor: str, now_us: int) -> list[Event]:
    """The events for the end of a live share, which `actor` has reported or declared."""
    cause = node.attempts[attempt].matched_at
    if not (wide := state.wide.get(attempt)):
        events = endings.end(state, node, attempt, result, actor, now_us)
    else:
        head = wide.nodes[0]
        if node.name != head and result.ending == "exited":  # only a stop may end it
            result = replace(result, ending="lost", error="the agent that runs its tasks there died")
        elif result.ending == "exited" and _is_losing_a_node(state, wide):  # which may be why its script went on
            result = replace(result, ending="stopped")
        events = [ShareEnded(attempt, node.name, result, actor=actor, cause=cause)]
        if len(wide.results) + 1 == len(wide.nodes):
            results = wide.results | {node.name: result}
            decisive = _decisive(head, results)
            events += endings.end(
                state, state.nodes[decisive], attempt, _joined(head, decisive, results), actor, now_us
            )
    if result.hook_failure:
        events += hooks.after_failure(node.name, node.drained, result.hook_failure, cause)
    return events


def _is_losing_a_node(state: PoolState, wide: WideAttempt) -> bool:
    """Whether the worker of another node is shutting down, and so ending the job's tasks there."""
    return any(state.nodes[name].lost is not None and name not in wide.results for name in wide.nodes[1:])


def _decisive(head: str, results: dict[str, Result]) -> str:
    """The node whose result says how the attempt ended: the first on which something went wrong, or else the head.

    A job that loses a node may well exit, with any code, before that is known. So only a head that succeeded first
    stands against a loss, as its `srun` would have waited for the lost tasks.
    """
    has_succeeded = False
    for name, result in results.items():
        is_fault = result.ending not in ("exited", "stopped") or result.over_disk_mib
        if is_fault and not (has_succeeded and result.ending in ("lost", "evicted")):
            return name
        has_succeeded |= name == head and result.ending == "exited" and result.exit_code == 0
    return head


def _joined(head: str, decisive: str, results: dict[str, Result]) -> Result:
    """The decisive result, with the head's time and exit code, the CPU time of all, and the highest memory."""
    return replace(
        results[decisive],
        exit_code=results[head].exit_code,
        signal=results[head].signal,
        run_us=results[head].run_us,
        cpu_us=min(sum(result.cpu_us for result in results.values()), 2**63 - 1),
        peak_memory_kib=max(result.peak_memory_kib for result in results.values()),
    )
