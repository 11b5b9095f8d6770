"""Asks the projector for the ended jobs that a command names."""

import time
from collections.abc import AsyncIterator, Callable
from itertools import count

from msgspec.structs import replace
from nats.aio.client import Client

from jobtrail.events import limits, subjects
from jobtrail.events.commands import Requeue, Resubmit
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.internal_queries import Question
from jobtrail.events.queries import JobsPage, JobsQuery
from jobtrail.events.selector import Selector
from jobtrail.events.spec import FINAL_STATES, UNSUCCESSFUL_STATES
from jobtrail.services.core.commands.copies import SentCommand
from jobtrail.services.core.commands.ended_jobs import Lookup, Originals
from jobtrail.services.core.commands.selection import owners_reached
from jobtrail.services.runtime import internal_queries

_LOOKUP_TIMEOUT_S = 10
_ABANDONED_S = 10  # with no copy for this long, a command's sender has gone
_SPOOLED_WHERE_PAGES = 10  # pages of a search by `where`, for which every later spooled command waits


async def fill(lookup: Lookup, back: Client, sent: SentCommand, heard_s: Callable[[], float]) -> None:
    """Looks up the ended jobs that a command selects.

    Raises Refused. `heard_s` gives the time of the command's latest copy.
    """
    command = sent.command
    assert isinstance(command, Resubmit | Requeue)
    selector, cause = command.selector, command.cause if isinstance(command, Resubmit) else None
    if not selector and not cause:
        raise Invalid("no jobs are selected; give ids, a filter, --all or --cause")
    if not selector.ids and not cause:
        selector = replace(
            selector, users=owners_reached(sent.actor, selector), states=selector.states or UNSUCCESSFUL_STATES
        )

    async def pages(query: JobsQuery) -> AsyncIterator[JobsPage]:
        for number in count(1):
            if sent.spool and query.selector.where and number > _SPOOLED_WHERE_PAGES:
                raise Invalid("--where takes too much work over these jobs for the spool; narrow them, or do without")
            if not sent.spool and time.monotonic() - heard_s() > _ABANDONED_S:
                raise Refused(
                    "busy", f"finding the jobs takes long; send the command every {_ABANDONED_S} s until it ends"
                )
            question = Question(sent.actor, query)
            page = await internal_queries.ask(back, subjects.ASK_PROJECTOR, question, JobsPage, _LOOKUP_TIMEOUT_S)
            yield page
            if page.next is None:
                return
            query = replace(query, selector=page.selector, after=page.next)

    async def collect(query: JobsQuery, found: Originals) -> None:
        async for page in pages(query):
            found += [(run, page.specs[run.spec]) for run in page.runs]
            if len(found) > limits.RANGES_PER_RESUBMIT:
                raise Invalid(f"at most {limits.RANGES_PER_RESUBMIT:,} ranges of jobs can go again; select fewer")

    await collect(JobsQuery(selector, cause=cause), lookup.selected)
    if isinstance(command, Resubmit):
        dags = {run.jobs.submission: None for run, spec in lookup.selected if spec.step and run.state in FINAL_STATES}
        for number in dags:
            await collect(JobsQuery(Selector((str(number),))), lookup.dag_jobs)
