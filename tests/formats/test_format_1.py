"""A recorded log of format 1. Every later version must read it, and to the same views: never record it anew."""

import json
from pathlib import Path

from jobtrail.client import row_builders
from jobtrail.events.commit import Chain
from jobtrail.events.queries import HistoryQuery, JobsQuery
from jobtrail.projections.sqlite import fold, history, jobs
from jobtrail.projections.sqlite.database import Database
from jobtrail.services.runtime.replica import Replica

HERE = Path(__file__).parent


async def views(folder):
    chain, replica = Chain(), Replica()
    commits = enumerate((HERE / "format-1.jsonl").read_bytes().splitlines(), 1)
    replica.apply(entries := [entry for sequence, stored in commits for entry in chain.extend(sequence, stored)])
    database = await Database.create(folder / "views.sqlite")
    try:
        await fold.store(database, entries, chain.tip)
        listed = row_builders.job_rows(await jobs.page(database, "root", JobsQuery(), chain.tip.time_us))
        events = (await history.page(database, "root", HistoryQuery())).entries
    finally:
        await database.connection.close()
    state = replica.state
    return {
        "jobs": [[job.id, job.state, job.owner, job.argv, job.holds, job.attempts, job.exit_code] for job in listed],
        "history": [[str(each.position), each.type, each.actor, str(each.jobs or "")] for each in events],
        "nodes": [[node.name, node.state, node.free] for node in state.nodes.values()],
        "users": [[name, user.admin, user.revoked] for name, user in state.users.items()],
        "groups": [[name, group.quota] for name, group in state.policy.groups.items()],
        "reservations": [[each.id, each.places, each.override.fields] for each in state.calendar.reservations.values()],
    }


async def test_the_recorded_log_gives_the_recorded_views(tmp_path):
    assert await views(tmp_path) == json.loads((HERE / "format-1.views.json").read_text("utf-8"))
