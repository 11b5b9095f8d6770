"""The projector's process: one follower, and a task for each query."""

import fcntl
import gc
import sqlite3
import sys
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio
import msgspec
from anyio.abc import TaskGroup
from nats.aio.client import Client
from nats.aio.msg import Msg

from jobtrail.events import subjects
from jobtrail.events.bus import connected
from jobtrail.events.clock import PoolClock
from jobtrail.events.commands import Refusal
from jobtrail.events.errors import LogDamaged, Refused
from jobtrail.events.ids import Position
from jobtrail.events.profile import Profile, ServiceProfile
from jobtrail.events.queries import Answer, JobsQuery, Query
from jobtrail.projections.sqlite.database import Database, packed
from jobtrail.services import asking
from jobtrail.services.projector import past
from jobtrail.services.projector.answers import Answers
from jobtrail.services.projector.follower import FILE_NAME, Follower
from jobtrail.services.projector.pool_time import PoolTime
from jobtrail.services.requests import decoded, listening, refusal_for, send
from jobtrail.services.roaming import stay_with_the_majority

_MOST_QUERIES_AT_ONCE = 1000
_MOST_OF_ONE_USER = 100
_CHECKPOINT_POLL_S = 5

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
        time = PoolTime(PoolClock())
        follower = Follower(profile.log, back, await Database.open(folder / FILE_NAME), time, tasks)
        desk = _Desk(front, back, Answers(back, follower, past.Past(back, folder), time), tasks)
        tasks.start_soon(time.keep_asking, back)
        tasks.start_soon(stay_with_the_majority, back, front)
        tasks.start_soon(_keep_checkpoints, profile.log, follower, folder)
        try:
            async with (
                listening(front, subjects.QUERIES, desk.on_query),
                listening(back, subjects.ASK_PROJECTOR, desk.on_question),
            ):
                await follower.run()
        finally:
            with anyio.CancelScope(shield=True):
                await follower.database.connection.close()


async def _keep_checkpoints(profile: Profile, follower: Follower, folder: Path) -> None:
    covered = seen = 0
    sql = f"SELECT 1 FROM history WHERE id >= ? LIMIT 1 OFFSET {past.EVENTS_PER_CHECKPOINT}"
    while True:
        await anyio.sleep(_CHECKPOINT_POLL_S)
        if seen == (seen := follower.database.tip.sequence):
            continue
        with suppress(sqlite3.DatabaseError):  # the follower mends that
            async with follower.current() as database:
                is_due = await database.rows(sql, [packed(Position(max(covered, past.latest_sequence(folder)) + 1, 0))])
            if is_due:
                covered = seen
                await past.extend(profile, folder)


class _Desk:
    def __init__(self, front: Client, back: Client, answers: Answers, tasks: TaskGroup) -> None:
        self._front, self._back, self._answers, self._tasks = front, back, answers, tasks
        self._open: Counter[str] = Counter()

    async def on_query(self, message: Msg) -> None:
        actor, inboxes = subjects.origin(message.subject)

        async def answer() -> Answer:
            return await self._answers.to(actor, decoded(_queries, message.data, "query"))

        if message.reply.startswith(inboxes):
            await self._take(self._front, actor, message.reply, answer)

    async def on_question(self, message: Msg) -> None:
        question = asking.decode_question(message.data)
        assert isinstance(question.query, JobsQuery)
        answer = partial(self._answers.jobs, question.actor, question.query)
        await self._take(self._back, question.actor, message.reply, answer)

    async def _take(self, client: Client, actor: str, reply_to: str, answer: Callable[[], Awaitable[Answer]]) -> None:
        async def reply() -> None:
            try:
                await send(client, reply_to, await answer())
            except Exception as error:
                await send(client, reply_to, refusal_for(error))
            finally:
                self._open[actor] -= 1

        if self._open[actor] >= _MOST_OF_ONE_USER or self._open.total() >= _MOST_QUERIES_AT_ONCE:
            busy = f"the projector is busy, with {self._open[actor]} other queries of yours; try again in a moment"
            await send(client, reply_to, Refusal("busy", busy))
        else:
            self._open[actor] += 1
            self._tasks.start_soon(reply)
