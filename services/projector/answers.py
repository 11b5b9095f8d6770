"""Which view, or which service, answers each query."""

import logging
import re
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from msgspec.structs import replace
from nats.aio.client import Client

from jobtrail.events import limits, subjects
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.internal_queries import Blockers, BlockersQuery, Question, StoredScriptQuery
from jobtrail.events.queries import (
    Answer,
    ClocksQuery,
    EventsPage,
    EventsQuery,
    HealthQuery,
    HistoryPage,
    HistoryQuery,
    JobsPage,
    JobsQuery,
    PastQuery,
    PoolStatus,
    Query,
    RebuildQuery,
    ScriptQuery,
    StateQuery,
    StatusQuery,
    SummaryPage,
    SummaryQuery,
    UsageQuery,
    Watching,
    WatchQuery,
    WhyQuery,
)
from jobtrail.events.selector import Selector
from jobtrail.events.transport.log import Log
from jobtrail.events.versions import VERSION
from jobtrail.projections.sqlite import damage, history, jobs, selection, summary, unsettled, usage
from jobtrail.projections.sqlite.database import Database, is_out_of_room
from jobtrail.projections.sqlite.readers import ReaderClosed
from jobtrail.services.core.explain import state_queries
from jobtrail.services.projector import (
    live_use,
    past,
    past_jobs,
    past_summary,
    raw_events,
    redacting,
    staged,
    successors,
    waiting_reasons,
    where_filter,
    why,
)
from jobtrail.services.projector.follower import Follower
from jobtrail.services.projector.monitoring.monitor import Monitor
from jobtrail.services.projector.open_requests import Request
from jobtrail.services.projector.past import Past, PastState
from jobtrail.services.projector.peers import Peers, rebuild_of
from jobtrail.services.projector.pool_time import own_name
from jobtrail.services.projector.viewer import Viewer
from jobtrail.services.runtime import beacon, internal_queries

VIEWS = ("queue", "history")

_CONTROLLER_PATIENCE_S = 5
_WATCH_NAME = re.compile("[a-z0-9]{16,64}")

_log = logging.getLogger(__name__)

_FromViews = (
    JobsQuery
    | SummaryQuery
    | HistoryQuery
    | WhyQuery
    | UsageQuery
    | EventsQuery
    | PastQuery
    | RebuildQuery
    | ScriptQuery
)


class Answers:
    """Answers one request."""

    def __init__(
        self, back: Client, follower: Follower, past: Past, monitor: Monitor, peers: Peers, request: Request
    ) -> None:
        self._back, self._follower, self._past, self._request = back, follower, past, request
        self._monitor, self._peers = monitor, peers
        self._actor, self._now_us = request.actor, follower.time.now_us
        self._viewer = Viewer(request.actor)
        """As of the latest read of the views. Until the first, they may see the least."""

    async def to_user(self, query: Query) -> Answer:
        if isinstance(query, StatusQuery):
            return await self._status()
        if isinstance(query, HealthQuery):
            return await self._monitor.health()
        if isinstance(query, ClocksQuery):  # `status` asks it, and must not wait for a turn
            return await self._from_controller(query)
        if isinstance(query, StateQuery):
            async with self._request.turns:
                return await self._from_controller(query)
        if isinstance(query, WatchQuery):
            return await self._watch(query)
        return await self._in_turn(partial(self._permitted, query))

    async def to_controller(self, query: JobsQuery) -> Answer:
        return await self._in_turn(partial(self._jobs, query))

    @property
    def _redacted(self) -> frozenset[int]:
        return self._follower.redactions.submissions

    async def _from_controller(self, query: StateQuery | ClocksQuery | StoredScriptQuery) -> Answer:
        return await internal_queries.ask_controller(self._back, self._actor, query, Answer, _CONTROLLER_PATIENCE_S)

    async def _in_turn(self, read: Callable[[], Awaitable[Answer]]) -> Answer:
        """Reads once the views have every commit that was acknowledged before the request, and its turn has come."""
        while True:
            with self._request.not_counting():
                await self._follower.caught_up()
            async with self._request.turns:
                with suppress(ReaderClosed):
                    return await read()

    async def _permitted(self, query: _FromViews) -> Answer:
        """As much of the answer as the asker may see."""
        answer = await self._from_views(query)
        if not self._viewer.is_restricted:
            return answer
        async with self._database() as database:
            return await self._viewer.own_part(answer, database)

    async def _from_views(self, query: _FromViews) -> Answer:
        actor = self._actor
        match query:
            case JobsQuery():
                return await waiting_reasons.added_to(await self._jobs(query), self._back, actor)
            case SummaryQuery() | HistoryQuery() if query.selector.where is not None:
                if selector := await where_filter.as_ids(query.selector, self._jobs):
                    return await self._from_views(replace(query, selector=selector))
                if isinstance(query, SummaryQuery):
                    return SummaryPage(query.selector, [])
                return HistoryPage(query.selector, [], query.after or history.START)
            case SummaryQuery():
                async with self._database() as database:
                    page = await summary.page(database, actor, query)
                    if query.dag is not None:  # or a row would confirm a guess at another's path
                        page = replace(page, rows=[row for row in page.rows if self._viewer.sees_all_of(row.owner)])
                    page = await staged.marked_in(page, database, actor)
                    return await successors.counted_in(page, database, partial(self._stored_jobs, database))
            case ScriptQuery():
                return await self._script(query)
            case HistoryQuery():
                async with self._database() as database:
                    entries = await history.page(database, actor, query, self._now_us())
                    return redacting.in_history(entries, self._redacted)
            case WhyQuery():
                return await self._why(query)
            case UsageQuery():
                async with self._database() as database:
                    return await usage.answer(database, query, self._now_us())
            case EventsQuery():
                async with self._database() as database:
                    newest = await raw_events.newest(database, self._request.protocol)
                if query.after == newest:
                    return EventsPage([], more=False)
                events = await raw_events.page(self._back, query, self._request.protocol, newest)
                return redacting.in_events(events, self._redacted)
            case PastQuery():
                async with self._database() as database:
                    moment = await past.moment_of(database, query.at, self._now_us())
                return await self._as_it_was(await self._past.at(moment, actor), query.query)
            case RebuildQuery():
                async with self._database():
                    if not self._viewer.is_admin:
                        raise Refused("forbidden", "only an admin can rebuild the views")
                await self._follower.start_rebuild()
                return await self._status()

    async def _watch(self, query: WatchQuery) -> Answer:
        if not _WATCH_NAME.fullmatch(query.name):
            raise Invalid("the name of a watch is 16 to 64 lower-case letters and digits")
        if query.selector.where is not None:
            raise Invalid("a watch takes no `where`; give it the selector with which a summary answers")
        return await self._in_turn(partial(self._add_watch, query, subjects.watch(self._actor, query.name)))

    async def _add_watch(self, query: WatchQuery, subject: str) -> Watching:
        follower, watches, tip = self._follower, self._follower.watches, self._follower.database.tip
        async with self._database() as database:
            selector = await selection.resolved(database, self._actor, query.selector)
            numbers = [span.submission for span in await selection.named_spans(selector)]
            job = await unsettled.last(database, selector)
        submissions = range(numbers[0], numbers[-1] + 1) if numbers else range(limits.HIGHEST_SUBMISSION)
        is_new = subject not in watches
        watches.add(self._actor, subject, job, submissions if query.progress else None)
        follower.wake()
        if job and follower.database.tip is not tip:  # the job may have changed before the watch was on it
            is_unchanged = False
            try:
                async with self._database() as database:
                    is_unchanged = await unsettled.last(database, selector) == job
            finally:
                if not is_unchanged:
                    watches.tell(subject)
        return Watching(job, is_new)

    async def _jobs(self, query: JobsQuery) -> JobsPage:
        now_us = self._now_us()
        where = await where_filter.where_of(query.selector, now_us)
        async with self._database() as database:
            page = await self._stored_jobs(database, query)
        page = await live_use.added_to(page, self._back, self._actor, with_steps=query.with_steps)
        return await where_filter.filtered(page, where, self._viewer.sees_all_of) if where else page

    async def _stored_jobs(self, database: Database, query: JobsQuery) -> JobsPage:
        page = redacting.in_jobs(await jobs.page(database, self._actor, query, self._now_us()), self._redacted)
        return await successors.added_to(page, database)

    async def _script(self, query: ScriptQuery) -> Answer:
        async with self._database() as database:
            page = await self._stored_jobs(database, JobsQuery(Selector((query.job,))))
            run = page.runs[0]
            if run.owner != self._actor and not self._viewer.is_admin:
                raise Refused("forbidden", f"only {run.owner} and admins can read the script of {query.job}")
        if run.jobs.submission in self._redacted:
            raise Refused("not_found", f"{query.job} was redacted, so its script is gone")
        if not (name := page.specs[run.spec].script):
            raise Refused("not_found", f"{query.job} has no stored script: it runs a command, which `show` gives")
        return await self._from_controller(StoredScriptQuery(run.owner, name))

    async def _why(self, query: WhyQuery) -> Answer:
        """The job and its story are read in one transaction, so that they agree."""
        async with self._database() as database:
            read, summarise = partial(self._stored_jobs, database), partial(summary.page, database, self._actor)
            job, run, dag = await why.subject(read, summarise, query.job)
            waiting = Blockers([[]])
            if run.state in ("pending", "held"):
                waiting = await waiting_reasons.blockers(self._back, self._actor, BlockersQuery([job]))
            return await why.explain(database, job, run, waiting, dag)

    async def _as_it_was(self, then: PastState, query: JobsQuery | SummaryQuery | WhyQuery | StateQuery) -> Answer:
        async def read(query: JobsQuery) -> JobsPage:
            where = await where_filter.where_of(query.selector, then.time_us)
            async with self._database() as database:
                page = redacting.in_jobs(await past_jobs.page(database, then, self._actor, query), self._redacted)
                page = await successors.added_to(page, database, then.core.state.queue)
            return await where_filter.filtered(page, where, self._viewer.sees_all_of) if where else page

        async def read_names(numbers: list[int]) -> dict[int, str]:
            async with self._database() as database:
                return await summary.names(database, numbers)

        match query:
            case JobsQuery():
                return await read(query)
            case SummaryQuery():
                return await past_summary.page(read, read_names, then, query)
            case WhyQuery():
                summarise = partial(past_summary.page, read, read_names, then)
                job, run, dag = await why.subject(read, summarise, query.job)
                async with self._database() as database:
                    waiting = state_queries.blockers(then.core, BlockersQuery([job]), then.time_us)
                    return await why.explain(database, job, run, waiting, dag, until=then.position)
        return state_queries.in_full(then.core, Question("", query), then.time_us)

    @asynccontextmanager
    async def _database(self) -> AsyncIterator[Database]:
        try:
            async with self._follower.reader() as database:
                with damage.noticed():
                    self._viewer = await Viewer.read(database, self._actor)
                    yield database
        except OverflowError:
            raise Refused("invalid", "a number in the request is out of range") from None
        except sqlite3.DatabaseError as error:
            if damage.is_damage(error):
                _log.warning("the views are damaged (%s); building them anew", error)
                await self._follower.start_rebuild()
                raise Refused("unavailable", "the views were damaged, and are being rebuilt from the log") from None
            if is_out_of_room(error):
                raise Refused("full", f"the projector has no room for this query's temporary files ({error})") from None
            raise

    async def _status(self) -> PoolStatus:
        controller, versions = await beacon.leader_and_versions(self._back, waiting_reasons.CONTROLLER_PATIENCE_S)
        projectors = await self._peers.everyone()
        applied = min(each.applied for each in projectors)
        tail = await Log(self._back).tail()
        bus = self._back.connected_server_version
        parts = {"bus": f"{bus.major}.{bus.minor}.{bus.patch}"} | versions.parts | {own_name(): VERSION}
        lag = dict.fromkeys(VIEWS, tail - applied)
        return PoolStatus(tail, lag, controller, rebuild_of(projectors), parts, versions.workers)
