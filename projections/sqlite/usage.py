"""Reading the accounts: the stored sums of attempts that have ended, and what live ones have held so far."""

import hashlib
from collections.abc import Iterable

from msgspec.structs import replace

from jobtrail.events import limits
from jobtrail.events.errors import Invalid
from jobtrail.events.queries import UsageAnswer, UsageQuery, UsageSum
from jobtrail.events.selector import Selector
from jobtrail.projections.pacing import Pace
from jobtrail.projections.pages import PageRoom, sent_bytes
from jobtrail.projections.sqlite.database import Database, decode_job, json_list
from jobtrail.projections.sqlite.ledger import FIGURES, HOUR_US, Ledger
from jobtrail.projections.sqlite.selection import Filters, resolved

_COLUMNS = {"hour": "hour", "user": "owner", "group": "grp", "node": "node"}
_IN_GROUPS = "EXISTS (SELECT 1 FROM json_each(?) WHERE instr(lower(grp) || '.', lower(value) || '.') = 1)"
_MOST_KEYS = 100
_RUNS_AT_ONCE = 500
_ANSWER_BYTES = limits.COMMAND_BYTES - limits.KIB  # it has no next page, so it may fill a message
_LONG_GROUP_BYTES = 64
_MANY_LABELS = 100
_LUMP = "many labels of "
_GROUP_OR_LUMP = "CASE WHEN owner IN (SELECT value FROM json_each(:lumped)) THEN :lump || owner ELSE grp END"
_NARROW_IT = "narrow the time, or sum by fewer things"

_Key = tuple[int | str, ...]
_Sums = dict[_Key, list[float]]


class _TooManyRows(Invalid):
    """The sums would have more rows than an answer may."""


async def answer(database: Database, query: UsageQuery, now_us: int) -> UsageAnswer:
    await resolved(database, "", Selector(users=query.users, nodes=query.nodes))
    if len(query.by) > _MOST_KEYS:
        raise Invalid(f"usage can be summed by {', '.join(_COLUMNS)}; name each once")
    if len(query.groups) > limits.IDS_PER_SELECTOR:
        raise Invalid(f"usage takes at most {limits.IDS_PER_SELECTOR:,} groups")
    try:
        sums = await _sums(database, query, now_us)
    except _TooManyRows:
        if "group" not in query.by or not (lumped := await _owners_of_many_labels(database, query)):
            raise
        sums = await _sums(database, query, now_us, lumped)
    for abbreviate in (False, True):
        if fitted := await _fitted(query, sums, abbreviate):
            return fitted
    raise Invalid(f"that makes over {_ANSWER_BYTES:,} bytes; {_NARROW_IT}")


async def _sums(database: Database, query: UsageQuery, now_us: int, lumped: tuple[str, ...] = ()) -> _Sums:
    """All the groups of a `lumped` owner count as one."""
    sums = await _stored(database, query, lumped)
    await _add_running(database, query, now_us, lumped, sums)
    return sums


async def _owners_of_many_labels(database: Database, query: UsageQuery) -> tuple[str, ...]:
    """The users who have named too many groups.

    In a pool with no groups any user can make up any number, which must not cost the others their answer.
    """
    filters = _stored_filters(query)
    sql = f"SELECT owner FROM usage WHERE {filters} GROUP BY owner HAVING count(DISTINCT grp) > {_MANY_LABELS}"
    return tuple(owner for (owner,) in await database.rows(sql, filters.values))


def _hours(query: UsageQuery) -> range:
    until_us = limits.LATEST_US if query.until_us is None else query.until_us
    return range((query.since_us or 0) // HOUR_US, -(-until_us // HOUR_US))


def _filters(query: UsageQuery) -> Filters:
    """All but those of the time, the group and the node."""
    filters = Filters()
    filters.among("owner", query.users)
    return filters


def _stored_filters(query: UsageQuery) -> Filters:
    filters, hours = _filters(query), _hours(query)
    filters.among("node", query.nodes)
    filters.add("hour >= ?", hours.start)
    filters.add("hour < ?", hours.stop)
    filters.add(_IN_GROUPS, json_list(query.groups) if query.groups else None)
    return filters


async def _stored(database: Database, query: UsageQuery, lumped: tuple[str, ...]) -> _Sums:
    filters = _stored_filters(query)
    named = _COLUMNS | {"group": _GROUP_OR_LUMP} if lumped else _COLUMNS
    columns, values = [named[key] for key in query.by], {"lumped": json_list(lumped), "lump": _LUMP}
    sql = f"""
        SELECT {", ".join([*columns, *(f"total({name})" for name in FIGURES)])} FROM usage WHERE {filters}
        GROUP BY {", ".join(columns) or "NULL"} LIMIT {limits.USAGE_ROWS + 1}"""
    sums: _Sums = {}
    rows, pace = await database.rows(sql, filters.values | values), Pace()
    for row in rows:
        await pace.step()
        _add(sums, row[: len(columns)], row[len(columns) :])
    return sums


async def _add_running(
    database: Database, query: UsageQuery, now_us: int, lumped: tuple[str, ...], sums: _Sums
) -> None:
    filters, hours, after = _filters(query), _hours(query), (0, 0)
    filters.on_nodes(query.nodes)
    wanted = {name.encode().lower() for name in query.groups}
    places = [list(_COLUMNS).index(key) for key in query.by]
    sql = f"""
        SELECT submission, last, owner, last - first + 1, job
        FROM jobs INDEXED BY live_jobs CROSS JOIN submissions ON id = submission
        WHERE live AND node IS NOT NULL AND {filters} AND (submission, last) > (:submission, :last)
        ORDER BY submission, last LIMIT {_RUNS_AT_ONCE}"""
    while rows := await database.rows(sql, filters.values | {"submission": after[0], "last": after[1]}):
        after, live = rows[-1][:2], [(owner, count, decode_job(job)) for *_, owner, count, job in rows]
        groups, ledger, pace = await database.groups(job for _, _, job in live), Ledger(), Pace()
        for owner, count, job in live:
            if wanted and not _is_within(groups[job.spec_at], wanted):
                continue
            group = _LUMP + owner if owner in lumped else groups[job.spec_at]
            for _ in range(count):
                await pace.step()
                ledger.hold(owner, group, job, max(now_us, job.entered_us))
        for key, figures in ledger.sums.items():
            await pace.step()
            hour, _, _, node = key
            if hour in hours and (not query.nodes or node in query.nodes):
                _add(sums, tuple(key[at] for at in places), figures)


def _is_within(group: str, wanted: set[bytes]) -> bool:
    """Whether the group is in one of those wanted, as `_IN_GROUPS` has it.

    Bytes, like SQLite, know the case of ASCII letters only.
    """
    names = group.encode().lower().split(b".")
    return any(b".".join(names[:depth]) in wanted for depth in range(1, len(names) + 1))


def _add(sums: _Sums, key: _Key, figures: Iterable[float]) -> None:
    earlier = sums.get(key) or [0.0] * len(FIGURES)
    sums[key] = [sum_so_far + figure for sum_so_far, figure in zip(earlier, figures, strict=True)]
    if len(sums) > limits.USAGE_ROWS:
        raise _TooManyRows(f"that makes over {limits.USAGE_ROWS:,} rows; {_NARROW_IT}")


async def _fitted(query: UsageQuery, sums: _Sums, abbreviate: bool) -> UsageAnswer | None:
    """The sums as an answer, or None if they are too much for one message."""
    rows, charges, room, pace = [], [], PageRoom(_ANSWER_BYTES), Pace()
    for key in sorted(sums):
        await pace.step()
        *figures, charged_ms = sums[key]
        row = UsageSum(key, *figures)
        if abbreviate:
            parts = zip(query.by, key, strict=True)
            row = replace(row, key=tuple(_abbreviated(str(part)) if by == "group" else part for by, part in parts))
        if not room.take((row, charged_ms)):
            return None
        rows.append(row)
        charges.append(charged_ms)
    return UsageAnswer(rows, tuple(charges))


def _abbreviated(group: str) -> str:
    """Any user can make up long names of groups, which must not cost the others their answer."""
    if sent_bytes(group) <= _LONG_GROUP_BYTES:
        return group
    return f"{group[:8]}…{hashlib.sha256(group.encode()).hexdigest()[:12]}"
