"""Which reservations and hosts a Moab command means."""

import re
from collections.abc import Collection, Sequence

from jobtrail.client.reserving import ReservationRow
from jobtrail.compat.moab import markup
from jobtrail.compat.moab.patterns import regular
from jobtrail.events.errors import Invalid, Refused
from jobtrail.jobfiles.imports import claims

FOR_EVER = 2_140_000_000
"""Moab's end of a reservation that has none, in seconds since the epoch."""

_FLAGS = {
    "ignore_reservations": "IGNRSV",
    "ignore_jobs": "IGNJOBRSV",
    "ignore_state": "IGNSTATE",
    "ignore_idle_jobs": "IGNIDLEJOBS",
}
_PLAIN = re.compile(r"[\w.@-]+")


def matching(rows: Sequence[ReservationRow], pattern: str) -> list[ReservationRow]:
    """An id, a rule's name, ALL, or a regular expression for the start of an id."""
    if pattern == claims.ALL:
        return list(rows)
    if _PLAIN.fullmatch(pattern):
        found = [row for row in rows if pattern in (row.id, row.rule)]
    else:
        matches = regular(pattern)
        found = [row for row in rows if matches(row.id)]
    if not found:
        raise Refused("not_found", f"cannot locate reservation {pattern[:80]!r}")
    return found


def hosts_among(text: str, known: Collection[str]) -> list[str]:
    """Names and ranges match exactly, so that `n1` is not `n10`."""
    found: list[str] = []
    for pattern in claims.host_patterns(text) or [text]:
        try:
            hosts = list(known) if pattern == claims.ALL else [h for h in claims.hosts_named(pattern) if h in known]
        except Invalid:
            hosts = list(filter(regular(pattern), known)) if pattern else []
        if not hosts or not pattern:
            raise Refused("not_found", f"no host matches {pattern[:80]!r}; see `jobtrail node list`")
        found += hosts
    return list(dict.fromkeys(found))


def procs(row: ReservationRow, cpus: dict[str, int]) -> int:
    return sum(tasks * (row.cpus_per_task or cpus.get(host, 0)) for host, tasks in row.places.items())


def flags(row: ReservationRow) -> str:
    named = [_FLAGS[flag] for flag in row.flags]
    if row.rule:
        named.insert(0, "STANDINGRSV")
    if row.state == "active":
        named.append("ISACTIVE")
    return ",".join(named)


def as_xml(row: ReservationRow, cpus: dict[str, int]) -> str:
    access = [("USER", user) for user in row.users] + [("ACCT", group) for group in row.groups]
    attributes = {
        "Name": row.id,
        "Type": "User",
        "AllocNodeCount": len(row.hosts),
        "AllocNodeList": ",".join(row.hosts),
        "AllocProcCount": procs(row, cpus),
        "AllocTaskCount": row.tasks,
        "Partition": "ALL",
        "ReqTaskCount": row.tasks + row.missing,
        "RsvGroup": row.rule,
        "starttime": row.start,
        "endtime": row.end or FOR_EVER,
        "flags": flags(row) or None,
    }
    entries = (
        markup.element("ACL", {"aff": "positive", "cmp": "%=", "name": name, "type": kind}) for kind, name in access
    )
    return markup.element("rsv", attributes, *entries)
