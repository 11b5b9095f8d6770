"""Which view, or which service, answers each query."""

import logging
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from msgspec.structs import astuple, replace
from nats.aio.client import Client

from jobtrail.events import subjects
from jobtrail.events.errors import Refused, revoked
from jobtrail.events.ids import JobId, Span
from jobtrail.events.log import Log
from jobtrail.events.queries import (
    Answer,
    EventsPage,
    EventsQuery,
    HistoryPage,
    HistoryQuery,
    JobRun,
    JobsPage,
    JobsQuery,
    PastQuery,
    PoolStatus,
    Query,
    RebuildQuery,
    StateQuery,
    StatusQuery,
    SummaryPage,
    SummaryQuery,
    UsageQuery,
    WhyQuery,
)
from jobtrail.projections.sqlite import damage, history, jobs, summary, usage
from jobtrail.projections.sqlite.database import Database
from jobtrail.services import asking
from jobtrail.services.asking import Blockers, BlockersQuery, Question
from jobtrail.services.controller import answers
from jobtrail.services.projector import past, past_jobs, raw_events, sifting, why
from jobtrail.services.projector.follower import Follower
from jobtrail.services.projector.past import Past, Then
from jobtrail.services.projector.pool_time import PoolTime
from jobtrail.services.where import Where

VIEWS = ("queue", "history")
_CONTROLLER_PATIENCE_S = 0.8  # under the time after which a client asks again

_log = logging.getLogger(__name__)


class Answers:
    def __init__(self, back: Client, follower: Follower, past: Past, time: PoolTime) -> None:
        self._back, self._follower, self._past, self._time = back, follower, past, time

    async def to(self, actor: str, query: Query) -> Answer:
        match query:
            case JobsQuery():
                return await self._with_waiting_reasons(actor, await self.jobs(actor, query))
            case SummaryQuery() | HistoryQuery() if query.selector.where is not None:
                if selector := await sifting.as_ids(query.selector, partial(self.jobs, actor)):
                    return await self.to(actor, replace(query, selector=selector))
                if isinstance(query, SummaryQuery):
                    return SummaryPage(query.selector, [])
                return HistoryPage(query.selector, [], query.after or history.START)
            case SummaryQuery():
                async with self._database(actor) as database:
                    return await summary.page(database, actor, query)
            case HistoryQuery():
                async with self._database(actor) as database:
                    return await history.page(database, actor, query, self._time.now_us())
            case WhyQuery():
                job, run = await why.subject(partial(self.jobs, actor), query.job)
                asked = BlockersQuery([job])
                [blockers] = (await self._blockers(actor, asked)).lines if run.state == "pending" else [[]]
                async with self._database(actor) as database:
                    return await why.explain(database, job, run, blockers)
            case UsageQuery():
                async with self._database(actor) as database:
                    return await usage.answer(database, query, self._time.now_us())
            case EventsQuery():
                async with self._database(actor) as database:
                    newest = await raw_events.newest(database, query)
                if query.after == newest:
                    return EventsPage([], more=False)
                return await raw_events.page(self._back, query)
            case PastQuery():
                async with self._database(actor) as database:
                    moment = await past.moment_of(database, query.at, self._time.now_us())
                return await self._as_it_was(actor, await self._past.at(moment), query.query)
            case RebuildQuery():
                async with self._database(actor) as database:
                    if not await database.rows("SELECT 1 FROM users WHERE name = ? AND admin", [actor]):
                        raise Refused("forbidden", "only an admin can rebuild the views")
                await self._follower.start_rebuild()
                return await self._status()
            case StatusQuery():
                return await self._status()
            case _:
                return await asking.ask(self._back, subjects.ASK_CONTROLLER, Question(actor, query), Answer, 5)

    async def jobs(self, actor: str, query: JobsQuery) -> JobsPage:
        async with self._database(actor) as database:
            now_us = self._time.now_us()
            where = None if query.selector.where is None else Where(query.selector.where, now_us)
            page = await jobs.page(database, actor, query, now_us)
        return sifting.sifted(page, where) if where else page

    async def _as_it_was(
        self, actor: str, then: Then, query: JobsQuery | SummaryQuery | WhyQuery | StateQuery
    ) -> Answer:
        async def read(query: JobsQuery) -> JobsPage:
            async with self._database(actor) as database:
                page = await past_jobs.page(database, then, actor, query)
            where = query.selector.where
            return page if where is None else sifting.sifted(page, Where(where, then.time_us))

        match query:
            case JobsQuery():
                return await read(query)
            case SummaryQuery():
                return await past_jobs.summary(read, then, query)
            case WhyQuery():
                job, run = await why.subject(read, query.job)
                async with self._database(actor) as database:
                    blockers = then.core.explainer(then.time_us).blockers(job)
                    return await why.explain(database, job, run, blockers, until=then.position)
        async with self._database(actor):  # which refuses whoever is revoked now
            return answers.answer(then.core, Question("", query), then.time_us)

    @asynccontextmanager
    async def _database(self, actor: str) -> AsyncIterator[Database]:
        try:
            async with self._follower.current() as database:
                with damage.noticed():
                    if await database.rows("SELECT 1 FROM users WHERE name = ? AND revoked", [actor]):
                        raise revoked(actor)
                    yield database
        except OverflowError:
            raise Refused("invalid", "a number in the request is out of range") from None
        except sqlite3.DatabaseError as error:
            if not damage.is_damage(error):
                raise
            _log.warning("the views are damaged (%s); building them anew", error)
            await self._follower.start_rebuild()
            raise Refused("unavailable", "the views were damaged, and are being rebuilt from the log") from None

    async def _with_waiting_reasons(self, actor: str, page: JobsPage) -> JobsPage:
        # The controller may be ahead of us, and a run's last job is the last to start.
        pending = [JobId(run.jobs.submission, run.jobs.last) for run in page.runs if run.state == "pending"]
        if not pending:
            return page
        blockers = await self._blockers(actor, BlockersQuery(pending, main_only=True))
        lines, runs = iter(blockers.lines), []
        for run in page.runs:
            if run.state == "pending":
                run = replace(run, reason="; ".join(filter(None, [*next(lines), run.reason])))
            runs += _with_expected_start(run, *blockers.plan) if blockers.plan and run.state == "pending" else [run]
        return replace(page, runs=runs)

    async def _blockers(self, actor: str, query: BlockersQuery) -> Blockers:
        with suppress(Refused):
            question = Question(actor, query)
            return await asking.ask(self._back, subjects.ASK_CONTROLLER, question, Blockers, _CONTROLLER_PATIENCE_S)
        return Blockers([["the controller does not answer"] for _ in query.jobs])

    async def _status(self) -> PoolStatus:
        controller = await asking.leader(self._back, _CONTROLLER_PATIENCE_S)
        applied = self._follower.database.tip.sequence
        tail = await Log(self._back).tail()
        return PoolStatus(tail, dict.fromkeys(VIEWS, tail - applied), controller, self._follower.rebuild)


def _with_expected_start(run: JobRun, job: JobId, start_us: int) -> list[JobRun]:
    number, first, last = astuple(run.jobs)
    if job.submission != number or not first <= job.index <= last:
        return [run]
    spans = Span(number, first, job.index - 1), Span.of(job), Span(number, job.index + 1, last)
    before, planned, after = (run.part(span) for span in spans)
    return [part for part in (before, replace(planned, expected_us=start_us), after) if part.jobs.size]
