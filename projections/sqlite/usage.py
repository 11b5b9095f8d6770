"""Accounting: what attempts held and used, summed by the hour, user, group and node."""

import json
from collections import defaultdict
from typing import Any

from jobtrail.events import limits
from jobtrail.events.catalog import AttemptEnded, Completed, Failed
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import SECOND_US
from jobtrail.events.queries import UsageAnswer, UsageQuery, UsageSum
from jobtrail.events.selector import Selector
from jobtrail.events.spec import CPUS, GPUS, MEMORY
from jobtrail.projections.lifecycle import Job
from jobtrail.projections.sqlite.database import Database, decode_job, json_list
from jobtrail.projections.sqlite.selection import Filters, resolved

HOUR_US = 3600 * SECOND_US

_KEYS = {"hour": "hour", "user": "owner", "group": "grp", "node": "node"}
_HELD = {CPUS: 0, MEMORY: 1, GPUS: 2}
_IN_GROUPS = "EXISTS (SELECT 1 FROM json_each(?) WHERE instr(lower(grp) || '.', lower(value) || '.') = 1)"
_FIGURES = UsageSum.__struct_fields__[1:]
USAGE_STATEMENT = "INSERT INTO usage VALUES {} ON CONFLICT (hour, owner, grp, node) DO UPDATE SET " + ", ".join(
    f"{name} = {name} + excluded.{name}" for name in _FIGURES
)


class Ledger:
    """Times are whole milliseconds, so that sums do not depend on how the log was batched."""

    def __init__(self) -> None:
        self._sums: dict[tuple[int, str, str, str], list[int]] = defaultdict(lambda: [0] * len(_FIGURES))

    def end(self, owner: str, group: str, job: Job, event: AttemptEnded, time_us: int) -> None:
        """Counts, the wait and the CPU time belong to the hour in which the attempt ended."""
        sums = self.hold(owner, group, job, time_us)
        sums[3] += (job.taken or {}).get(CPUS, 0) * (time_us - job.entered_us) // 1000
        sums[4] += event.result.cpu_us // 1000 % 2**50
        sums[5] += 1
        if type(event) is Completed:
            sums[6] += 1
        elif type(event) is Failed:
            sums[7] += 1
        if job.attempts == 1:
            sums[8] += 1
            sums[9] += job.waited_us // 1000

    def hold(self, owner: str, group: str, job: Job, until_us: int) -> list[int]:
        taken, from_us = job.taken or {}, job.entered_us
        while True:
            hour = from_us // HOUR_US
            sums, end_us = self._sums[hour, owner, group, job.node or ""], (hour + 1) * HOUR_US
            span_ms = ((until_us if until_us < end_us else end_us) - from_us) // 1000
            for name, amount in taken.items():
                if name in _HELD:
                    sums[_HELD[name]] += amount * span_ms
            if (from_us := end_us) >= until_us:
                return sums

    def rows(self) -> list[tuple[Any, ...]]:
        return [(*key, *map(float, sums)) for key, sums in self._sums.items()]


async def answer(database: Database, query: UsageQuery, now_us: int) -> UsageAnswer:
    await resolved(database, "", Selector(users=query.users, nodes=query.nodes))
    columns = [_KEYS[key] for key in query.by]
    since = (query.since_us or 0) // HOUR_US
    until = None if query.until_us is None else -(-query.until_us // HOUR_US)
    filters = Filters()
    filters.add("hour >= ?", since)
    filters.add("hour < ?", until)
    filters.among("owner", query.users)
    filters.add(_IN_GROUPS, json_list(query.groups) if query.groups else None)
    filters.among("node", query.nodes)
    names = (*_KEYS.values(), *_FIGURES)
    running = ", ".join(f"json_extract(value, '$[{at}]') AS {name}" for at, name in enumerate(names))
    sql = f"""
        SELECT json_array({", ".join(columns)}), {", ".join(f"total({name})" for name in _FIGURES)}
        FROM (SELECT * FROM usage UNION ALL SELECT {running} FROM json_each(:running)) WHERE {filters}
        GROUP BY {", ".join(columns) or "NULL"} LIMIT {limits.USAGE_ROWS + 1}"""
    rows = await database.rows(sql, filters.values | {"running": json_list(await _running(database, now_us))})
    if len(rows) > limits.USAGE_ROWS:
        raise Invalid(f"that makes over {limits.USAGE_ROWS:,} rows; narrow the time, or sum by fewer things")
    return UsageAnswer([UsageSum(tuple(json.loads(key)), *figures) for key, *figures in rows])


async def _running(database: Database, now_us: int) -> list[tuple[Any, ...]]:
    """What live attempts have held so far."""
    sql = """
        SELECT owner, last - first + 1, job FROM jobs INDEXED BY live_jobs CROSS JOIN submissions ON id = submission
        WHERE live AND node IS NOT NULL"""
    live = [(owner, count, decode_job(job)) for owner, count, job in await database.rows(sql)]
    groups, ledger = await database.groups(job for _, _, job in live), Ledger()
    for owner, count, job in live:
        for _ in range(count):
            ledger.hold(owner, groups[job.spec_at], job, max(now_us, job.entered_us))
    return ledger.rows()
