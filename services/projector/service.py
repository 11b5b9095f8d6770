"""The projector's process: one follower, and a task for each query."""

import fcntl
import gc
import sqlite3
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio
import msgspec
from nats.aio.client import Client
from nats.aio.msg import Msg

from jobtrail.events import limits, subjects
from jobtrail.events.commands import check_size
from jobtrail.events.errors import Invalid, LogDamaged, Refused
from jobtrail.events.ids import JobId, Position
from jobtrail.events.profile import Profile, ServiceProfile
from jobtrail.events.queries import Answer, JobsQuery, Query, Watching
from jobtrail.events.transport.bus import connected
from jobtrail.events.transport.log import Log
from jobtrail.events.transport.ticks import next_tick
from jobtrail.projections.sqlite.database import Database, packed
from jobtrail.projections.sqlite.readers import ReaderClosed
from jobtrail.services.projector import past
from jobtrail.services.projector.answers import Answers
from jobtrail.services.projector.follower import FILE_NAME, Follower
from jobtrail.services.projector.logins import ProjectorLogins
from jobtrail.services.projector.monitoring.monitor import Monitor
from jobtrail.services.projector.open_requests import OpenRequests, Request
from jobtrail.services.projector.peers import Peers
from jobtrail.services.projector.watches import Watches
from jobtrail.services.runtime import internal_queries, snapshots
from jobtrail.services.runtime.bus_failover import stay_with_the_majority
from jobtrail.services.runtime.requests import Caller, decoded, listening, send

_QUERY_BYTES = 2 * limits.MIB  # above the longest selector, which a page has to repeat
_CHECKPOINT_POLL_S = 6
_LULL_S, _LONGEST_BURST_S = 1.0, 30.0


class _Envelope(msgspec.Struct):
    """As much of a query as tells the renewal of a watch from any other."""

    type: str
    name: str = ""


_envelopes = msgspec.json.Decoder(_Envelope)
_queries: msgspec.json.Decoder[Query] = msgspec.json.Decoder(Query)


async def serve(profile: ServiceProfile, folder: Path) -> None:
    gc.set_threshold(50_000, 20, 100)  # rows and events have no cycles
    sys.setswitchinterval(0.0005)  # SQLite's threads need the GIL only for an instant, but between all statements
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Refused("conflict", f"another projector is already using {folder}") from None
        try:
            async with connected(profile.log) as back, connected(profile.front) as front:
                await _run(profile, front, back, folder)
        except* LogDamaged as damage:
            raise damage.exceptions[0] from None


async def _run(profile: ServiceProfile, front: Client, back: Client, folder: Path) -> None:
    async with anyio.create_task_group() as tasks:
        database = await Database.open(folder / FILE_NAME, outlasts_upgrades=await Log(back).trimmed() > 0)
        follower = Follower(profile.log, back, database, tasks)
        monitor = Monitor(profile.log, back, folder)
        peers = Peers(back, follower, monitor)
        requests = OpenRequests(tasks, is_covered=peers.is_covered)
        answers = partial(Answers, back, follower, past.Past(back, folder), monitor, peers)
        tasks.start_soon(peers.run)
        tasks.start_soon(monitor.run)
        tasks.start_soon(follower.time.keep_asking, back)
        tasks.start_soon(follower.watches.keep_sending, front, requests.count_of)
        tasks.start_soon(follower.watches.keep_telling_progress)
        tasks.start_soon(stay_with_the_majority, back, front)
        tasks.start_soon(_keep_checkpoints, profile.log, follower, folder)
        on_query = partial(_on_query, requests, follower.watches, front, answers)
        try:
            async with (
                ProjectorLogins(back, profile.issuer_seed, follower, tasks).answering_if_able(),
                listening(front, subjects.QUERIES, on_query),
                listening(back, subjects.ASK_PROJECTOR, partial(_on_question, requests, back, answers)),
            ):
                await follower.run()
        finally:
            with anyio.CancelScope(shield=True):
                await follower.close()


async def _keep_checkpoints(profile: Profile, follower: Follower, folder: Path) -> None:
    covered = seen = 0
    sql = f"SELECT 1 FROM history WHERE id >= ? LIMIT 1 OFFSET {snapshots.EVENTS_PER_CHECKPOINT}"
    while True:
        await next_tick(_CHECKPOINT_POLL_S)
        if seen == (sequence := follower.database.tip.sequence):
            continue
        with suppress(sqlite3.DatabaseError, ReaderClosed):  # the follower mends that
            async with follower.reader() as database:
                uncovered = Position(max(covered, snapshots.last_checkpoint(folder)) + 1, 0)
                is_due = await database.rows(sql, [packed(uncovered)])
            seen = sequence
            if is_due:
                await snapshots.wait_for_a_lull(lambda: follower.database.tip.sequence, _LULL_S, _LONGEST_BURST_S)
                covered = follower.database.tip.sequence
                await snapshots.make("checkpoints", profile, folder)


async def _on_query(
    requests: OpenRequests, watches: Watches, front: Client, answers: Callable[[Request], Answers], message: Msg
) -> None:
    actor, inboxes = subjects.origin(message.subject)

    async def evaluate(request: Request) -> Answer:
        check_size(message.data)
        if (size := len(message.data)) > _QUERY_BYTES:
            raise Invalid(f"the query takes {size:,} bytes; the limit for a query is {_QUERY_BYTES:,}")
        return await answers(request).to_user(decoded(_queries, message.data, "query"))

    if not message.reply.startswith(inboxes):
        return
    if job := _renewed(watches, actor, message.data):
        await send(front, Caller.of(message), Watching(job, is_new=False))
    else:
        await requests.take(front, actor, message, evaluate)


def _renewed(watches: Watches, actor: str, payload: bytes) -> JobId | None:
    """The job of the watch that the query renews, if it does. That needs no views, so it counts against no bound."""
    if len(payload) <= _QUERY_BYTES:
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            if (query := _envelopes.decode(payload)).type == "watch":
                return watches.renew(subjects.watch(actor, query.name))
    return None


async def _on_question(
    requests: OpenRequests, back: Client, answers: Callable[[Request], Answers], message: Msg
) -> None:
    question = internal_queries.decode_question(message.data)
    query = question.query
    assert isinstance(query, JobsQuery)
    await requests.take(back, question.actor, message, lambda request: answers(request).to_controller(query))
