"""What a launcher asks the pool."""

from collections.abc import Sequence

from jobtrail.client.link import Link
from jobtrail.events import queries
from jobtrail.events.errors import Refused
from jobtrail.events.ids import now_us
from jobtrail.events.queries import NodeRow
from jobtrail.events.selector import Selector
from jobtrail.pilots.demand import Census, Demand
from jobtrail.pilots.planner import Progress
from jobtrail.pilots.terms import Terms


async def demand(link: Link, terms: Terms, samples: Sequence[NodeRow]) -> Demand:
    """Of this user's jobs, as a worker without root runs nobody else's."""
    census = Census(terms, samples, now_us())
    query = queries.JobsQuery(Selector(states=("pending", "running"), users=(link.profile.user,)))
    async for page in link.pages(query, queries.JobsPage):
        for run in page.runs:
            census.add(run, page.specs[run.spec])
        if census.is_enough:
            break
    return census.demand


async def nodes(link: Link) -> dict[str, NodeRow]:
    return {row.name: row for row in await link.nodes()}


async def progress(link: Link, name: str) -> Progress | None:
    """From the accounts, which also know a node that came and went between two looks."""
    try:
        usage = await link.ask(queries.UsageQuery(by=("node",), nodes=(name,)), queries.UsageAnswer)
    except Refused as refusal:
        if "unknown_node" in refusal.causes:
            return None
        raise
    return "working" if usage.rows else "joined"
