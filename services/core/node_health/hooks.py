"""What a site's prolog, epilog and health check mean for their node.

A failure drains the node. Only a health check's drain ends by itself, and no hook replaces an admin's.
"""

from msgspec.structs import replace

from jobtrail.events import limits, sentences
from jobtrail.events.catalog import Event, NodeDrained, NodeResumed
from jobtrail.events.ids import Position, node_actor
from jobtrail.events.workers import Health, HookFailure
from jobtrail.projections.memory.nodes import Drain


def after_failure(node: str, drain: Drain | None, failure: HookFailure, cause: Position | None = None) -> list[Event]:
    """The events that follow a hook's failure. `drain` is the node's present one."""
    outlasts_it = drain is not None and drain.hook == "health_check" and failure.hook != "health_check"
    if drain and not outlasts_it:
        return []
    failure = shortened(failure)
    return [NodeDrained(node, failure, actor=node_actor(node), reason=sentences.hook_failure(failure), cause=cause)]


def after_check(node: str, drain: Drain | None, health: Health | None) -> list[Event]:
    if health and health.failure:
        return after_failure(node, drain, health.failure)
    if health and drain and drain.hook == "health_check":
        return [NodeResumed(node, actor=node_actor(node), reason="its health check passes again")]
    return []


def shortened(failure: HookFailure) -> HookFailure:
    """The failure as the log can hold it."""
    exit_code = failure.exit_code and failure.exit_code % 256
    return replace(failure, exit_code=exit_code, last_words=failure.last_words[-limits.LAST_WORDS_CHARS :])
