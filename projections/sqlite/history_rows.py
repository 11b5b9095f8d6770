"""The rows that follow from an event alone, whatever came before it."""

from collections import defaultdict
from typing import Any

import msgspec

from jobtrail.events.catalog import (
    ClockSet,
    Commanded,
    CommandRefused,
    Erased,
    JobsEvent,
    LoginEvent,
    NodeJoined,
    PolicyApplied,
    Redacted,
    UserAdded,
    UserRevoked,
)
from jobtrail.events.commit import Entry
from jobtrail.events.policy import Policy
from jobtrail.events.queries import CommandRecord
from jobtrail.projections.sqlite.database import Rows, encode, packed
from jobtrail.projections.sqlite.details import ATTEMPT_DETAILS, details_of
from jobtrail.projections.texts import ALWAYS_INLINE_CHARS, Keys, is_key

STATEMENTS = {
    "history": "INSERT OR FAIL INTO history VALUES {}",  # which keeps no journal to undo the statement
    "texts": "INSERT OR IGNORE INTO texts VALUES {}",
    "commands": "INSERT INTO commands VALUES {}",
    "clock_steps": "INSERT INTO clock_steps VALUES {}",
    "users": "REPLACE INTO users VALUES {}",
    "policies": "INSERT INTO policies VALUES {}",
    "login_events": "INSERT INTO login_events VALUES {}",
    "nodes": "REPLACE INTO nodes VALUES {}",
    "redactions": "REPLACE INTO redactions VALUES {}",
}

_json = msgspec.json.Encoder().encode


def fold(entries: list[Entry]) -> Rows:
    """Nearly all of a large log is events on attempts, which take the short way."""
    rows: Rows = defaultdict(list)
    history, keys = rows["history"], Keys()
    for entry in entries:
        event: Any = entry.event
        if not (kind := ATTEMPT_DETAILS.get(type(event))):
            _add(rows, keys, entry)
            continue
        attempt, cause, (tag, details) = event.attempt, event.cause, kind
        if len(reason := event.reason) > ALWAYS_INLINE_CHARS:
            reason = keys.short(reason)
        rest = _json((reason, attempt.number, details(event))).decode()
        history.append((
            packed(entry.position), entry.time_us, tag, event.actor, cause and packed(cause),
            attempt.submission, attempt.index, attempt.index, event.node, rest,
        ))  # fmt: skip
    rows["texts"] = list(keys.texts().items())
    return rows


def _add(rows: Rows, keys: Keys, entry: Entry) -> None:
    event, position = entry.event, packed(entry.position)
    common = entry.time_us, event.type, event.actor, event.cause and packed(event.cause)
    details = keys.short(_json(details_of(event)).decode())
    rest = _json((keys.short(event.reason), None, details if is_key(details) else msgspec.Raw(details))).decode()
    if isinstance(event, JobsEvent):
        for nth, span in enumerate(event.jobs):
            rows["history"].append((position + nth, *common, span.submission, span.first, span.last, None, rest))
        if isinstance(event, Redacted):
            rows["redactions"].append((event.jobs[0].submission, 0))
        return
    rows["history"].append((position, *common, None, None, None, getattr(event, "node", None), rest))
    if isinstance(event, LoginEvent):
        rows["login_events"].append((position, _json(_for_logins(event))))

    match event:
        case Commanded() | CommandRefused():
            changed = event.outcome.changed if isinstance(event, Commanded) else 0
            text = keys.short(f"{event.command} {event.selector}".strip())
            record = CommandRecord(text, event.actor, keys.short(event.host), changed)
            rows["commands"].append((position, encode(record)))
        case ClockSet():
            rows["clock_steps"].append((position, entry.time_us, event.step_us))
        case UserAdded():
            rows["users"].append((event.user, int(event.admin), 0))
        case UserRevoked():
            rows["users"].append((event.user, 0, 1))
        case Erased():
            rows["redactions"] += ((number, entry.position.sequence) for number in event.submissions)
        case PolicyApplied():
            rows["policies"].append((position, int(event.policy.private_jobs)))
        case NodeJoined():
            rows["nodes"].append((event.node,))


def _for_logins(event: LoginEvent) -> LoginEvent:
    """Less what no login depends on, and may be large."""
    if isinstance(event, PolicyApplied):
        return PolicyApplied(Policy(munge_users=event.policy.munge_users), ())
    return msgspec.structs.replace(event, reason="")
