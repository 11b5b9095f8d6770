"""What the admins are told of."""

from collections import Counter
from collections.abc import Iterator

from jobtrail.events.catalog import (
    Commanded,
    NodeAccountsChanged,
    NodeDrained,
    NodeLost,
    NodeQuarantined,
    NodeRemoved,
    Removed,
)
from jobtrail.events.commit import Entry
from jobtrail.events.ids import node_actor, system_actor
from jobtrail.events.wording import format_time
from jobtrail.services.notifier.notices import Notice, clipped

_POOLS_RULE = system_actor("pool.")


def alerts(commit: list[Entry], large_removal: int) -> Iterator[Notice]:
    """The alerts for the events of one commit."""
    removed_by_rule = Counter[str]()
    gone = {entry.event.node for entry in commit if isinstance(entry.event, NodeRemoved)}  # as pilots are, all day
    for entry in commit:
        match event := entry.event:
            case NodeQuarantined():
                whom = f" for {event.user}" if event.user else ""
                probe = f"it is probed from {format_time(event.until_us)}, unless `jobtrail node resume` comes first"
                yield _alert(entry, f"node {event.node} is quarantined{whom}", event.reason, probe)
            # A worker that is shut down says so itself.
            case NodeLost() if event.actor != node_actor(event.node) and event.node not in gone:
                yield _alert(entry, f"node {event.node} is lost", event.reason)
            case NodeDrained() if event.hook_failure:
                yield _alert(entry, f"node {event.node} has drained itself", event.reason)
            case NodeAccountsChanged() if event.missing:
                yield _alert(entry, f"node {event.node} lacks Unix accounts", event.reason)
            case Commanded(command="remove") if event.outcome.changed >= large_removal:
                command = f"by `remove {clipped(event.selector, 200)}`" + (f" from {event.host}" if event.host else "")
                undo = f"`jobtrail resubmit --cause {entry.position}` brings them back"
                headline = f"{event.actor} has removed {event.outcome.changed:,} jobs"
                yield _alert(entry, headline, command, event.reason, undo)
            case Removed() if event.actor.startswith(_POOLS_RULE):
                before = removed_by_rule[event.actor]
                removed_by_rule[event.actor] += sum(span.size for span in event.jobs)
                if before < large_removal <= removed_by_rule[event.actor]:
                    headline = f"{event.actor} has removed {removed_by_rule[event.actor]:,} jobs or more"
                    yield _alert(entry, headline, event.reason)


def _alert(entry: Entry, headline: str, *details: str) -> Notice:
    when = f"at {format_time(entry.time_us)} (event {entry.position})"
    return Notice("alert", headline, (*map(clipped, filter(None, details)), when))
