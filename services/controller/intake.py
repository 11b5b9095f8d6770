"""From messages to requests that the core can decide on without I/O."""

import asyncio
import time
from collections import defaultdict, deque
from typing import NamedTuple

import anyio
from anyio.abc import TaskGroup
from msgspec import Struct
from nats.aio.client import Client
from nats.aio.msg import Msg

from jobtrail.events import subjects
from jobtrail.events.commands import AGE_HEADER, ApplyPolicy, Command, Edit, Refusal, Requeue, Resubmit, Submit
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.formats import protocol
from jobtrail.events.formats.protocol import TolerantDecoder, is_whole_in_protocol_1
from jobtrail.events.internal_queries import ArchiverNote, Question, StoredScriptQuery
from jobtrail.events.queries import PolicyAnswer, Script
from jobtrail.events.steps import Steps
from jobtrail.events.transport.blobs import Blobs
from jobtrail.events.transport.clock import Reading
from jobtrail.events.transport.log import Log
from jobtrail.events.workers import Blob, FetchBlob, Heartbeat, Join, WorkerRequest
from jobtrail.services.controller import archive_records, decoding
from jobtrail.services.controller.blob_keeper import BlobKeeper
from jobtrail.services.controller.clock_skew import ClockSkews
from jobtrail.services.controller.command_queue import CommandQueue
from jobtrail.services.controller.errands import Errand
from jobtrail.services.controller.preparing import CommandRequest, Preparer
from jobtrail.services.controller.unix_groups import UnixGroups
from jobtrail.services.core.attempts import orders
from jobtrail.services.core.commands.copies import SentCommand
from jobtrail.services.core.state_machine import Core
from jobtrail.services.runtime import internal_queries
from jobtrail.services.runtime.disk_guard import DiskGuard
from jobtrail.services.runtime.home import Home
from jobtrail.services.runtime.requests import Caller, decoded, refusal_for, send

_MOST_URGENT = 10_000
_MOST_REPLY_SUBJECTS = 100  # for the copies of one command
_RETRY_S = 0.2
_SPOOLS_LINE = ""  # which is no user's name

_worker_requests: TolerantDecoder[WorkerRequest] = TolerantDecoder(WorkerRequest)


class Unread(NamedTuple):
    """What came as a command, and is none."""

    actor: str
    reply_to: Caller
    refusal: Refusal


class WorkerMessage(Struct, gc=False):
    """A worker's request, waiting for a round."""

    node: str
    reply_to: Caller
    request: Join | Heartbeat
    wants_time: bool
    results_heard: int = 0
    """How many of its results are recorded, if that takes several rounds."""


class Asked(NamedTuple):
    """The projector's question, waiting for a round."""

    reply_to: Caller
    question: Question


class Intake:
    """All that waits for a round. What needs the bus first (a blob, a lookup) gets a task, and holds up nobody."""

    def __init__(
        self, front: Client, back: Client, log: Log, blobs: Blobs, core: Core, skews: ClockSkews, tasks: TaskGroup
    ) -> None:
        self.commands: CommandQueue[CommandRequest | Unread] = CommandQueue()
        self.workers: deque[WorkerMessage] = deque()
        self.questions: deque[Asked] = deque()
        self.denials: list[tuple[Caller, Refusal]] = []
        """Refusals to send a blob. They rest on the state, so they too wait for a round's fence."""
        self.errands: list[tuple[Errand, asyncio.Event]] = []
        """What the controller itself wants done in a round, each with the event to set once that is stored."""
        self.arrived = asyncio.Event()
        self.keeper = BlobKeeper(blobs, core.state, tasks, self.in_a_round)
        self.unix_groups = UnixGroups(core, self.in_a_round)
        self._front, self._back = front, back
        self._log, self._core, self._skews, self._tasks = log, core, skews, tasks
        self._preparer = Preparer(back, self.keeper, core.state)
        self._under_way: dict[tuple[str, bytes], CommandRequest] = {}
        """The commands that have an id, by their sender and their bytes."""
        self._reading: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._spooled_is_stored = asyncio.Event()
        self._fetching = 0
        self._disk_guard = DiskGuard(Home.current().store)

    def __bool__(self) -> bool:
        """Whether anything waits for a round."""
        return bool(self.commands or self.workers or self.questions or self.denials or self.errands)

    async def on_command(self, message: Msg) -> None:
        (actor, reply_to), payload = _addressed(message), message.data
        try:
            self._log.check_writable()
            if self._join_original(actor, payload, reply_to) or is_from_the_bus(payload):
                return
            self._disk_guard.check(len(payload))
            self.commands.admit(actor, len(payload))
        except Refused as error:
            await send(self._front, reply_to, refusal_for(error))
            return
        if len(payload) <= decoding.AT_ONCE_BYTES:
            await self._take(actor, reply_to, message)
        else:
            self._tasks.start_soon(self._take_long, actor, reply_to, message)

    async def read_spooled(self, actor: str, payload: bytes, sequence: int) -> CommandRequest:
        """A spooled command, once it is ready to be decided. Until then it holds up the rest. Raises Invalid."""
        while True:
            request = await self._read(actor, payload, spool=sequence)
            if not self._is_ready(request):
                await self._prepare(request)
            if not (request.refusal and (request.refusal.is_passing or request.refusal.code == "full")):
                return request
            self._preparer.release(request)
            await anyio.sleep(_RETRY_S)

    async def decide_spooled(self, request: CommandRequest) -> None:
        """Returns once its outcome is stored. The spool takes turns with the users, as one more."""
        while True:
            try:
                self.commands.admit(_SPOOLS_LINE, 0)
                break
            except Refused:
                await anyio.sleep(_RETRY_S)
        self._spooled_is_stored.clear()
        self._line_up(_SPOOLS_LINE, 0, request)
        await self._spooled_is_stored.wait()

    def finish(self, request: CommandRequest) -> None:
        """Lets go of a command whose outcome is stored."""
        self._under_way.pop((request.sent.actor, request.payload), None)
        self._preparer.release(request)
        if request.sent.spool:
            self._spooled_is_stored.set()

    async def in_a_round(self, errand: Errand = lambda journal: None) -> None:
        """Returns once a round has done it and is stored, which also shows that we still led then."""
        self.errands.append((errand, is_stored := asyncio.Event()))
        self.arrived.set()
        await is_stored.wait()

    async def on_worker(self, message: Msg) -> None:
        node, reply_to = _addressed(message)
        try:
            request = decoded(_worker_requests, message.data, "worker's request")
            if len(self.workers) + len(self.denials) + self._fetching >= _MOST_URGENT:
                raise Refused("busy", "the controller is busy; try again in a moment")
        except Refused as error:
            await send(self._front, reply_to, refusal_for(error))
            return
        if reading := Reading.of(message):
            self._skews.note(f"node {node}", reading)
        if isinstance(request, FetchBlob):
            self._fetching += 1
            self._tasks.start_soon(self._send_blob, node, reply_to, request)
        else:
            self.workers.append(WorkerMessage(node, reply_to, request, wants_time=reading is not None))
            self.arrived.set()

    async def on_question(self, message: Msg) -> None:
        if len(self.questions) >= _MOST_URGENT:
            return
        reply_to, question = Caller.of(message), internal_queries.decode_question(message.data)
        if isinstance(question.query, StoredScriptQuery):
            self._tasks.start_soon(self._send_script, reply_to, question.query)
        elif isinstance(question.query, ArchiverNote):
            self._tasks.start_soon(self._record_for_archiver, reply_to, question.query)
        else:
            self.questions.append(Asked(reply_to, question))
            self.arrived.set()

    def _join_original(self, actor: str, payload: bytes, reply_to: Caller) -> bool:
        """Whether it is a copy of a command that is under way, whose answer it will then get too."""
        if not (original := self._under_way.get((actor, payload))):
            return False
        original.heard_s = time.monotonic()
        if len(original.reply_to) < _MOST_REPLY_SUBJECTS:
            original.reply_to.add(reply_to)
        return True

    async def _take_long(self, actor: str, reply_to: Caller, message: Msg) -> None:
        """A user's long commands are read one after the other, so that a copy finds its original under way."""
        async with self._reading[actor]:
            if self._join_original(actor, message.data, reply_to):
                self.commands.dismiss(actor, len(message.data))
            else:
                await self._take(actor, reply_to, message)

    async def _take(self, actor: str, reply_to: Caller, message: Msg) -> None:
        """Reads a command that is admitted, and lines it up once it is ready."""
        payload = message.data
        try:
            request = await self._read(actor, payload, age_s=_age_s(message))
        except Invalid as error:
            self._line_up(actor, len(payload), Unread(actor, reply_to, refusal_for(error)))
            return
        request.reply_to.add(reply_to)
        if isinstance(request.sent.command, ApplyPolicy) and reply_to.protocol == 1:
            request.refusal = request.refusal or self._against_older_policy()
        if request.sent.command.id is not None:
            self._under_way[actor, payload] = request
        if self._is_ready(request):
            self._line_up(actor, len(payload), request)
            return

        async def prepare() -> None:
            await self._prepare(request)
            self._line_up(actor, len(payload), request)

        self._tasks.start_soon(prepare)

    async def _read(
        self, actor: str, payload: bytes, *, spool: int | None = None, age_s: int | None = None
    ) -> CommandRequest:
        """The request in a payload. Raises Invalid if it is no command."""
        is_short, refusal = len(payload) <= decoding.AT_ONCE_BYTES, None
        command = decoding.command_of(payload) if is_short else await _in_turns(decoding.command_in_steps(payload))
        try:
            command, contents = self._preparer.named(actor, command)
        except Invalid as error:
            contents, refusal = {}, refusal_for(error)
        sent = SentCommand(actor, command, spool=spool, age_s=age_s)
        return CommandRequest(sent, set(), contents, refusal=refusal, payload=b"" if spool else payload)

    def _against_older_policy(self) -> Refusal | None:
        """A client of 0.1 replaces the whole policy with what it could read of it."""
        if is_whole_in_protocol_1(PolicyAnswer(self._core.state.policy, None)):
            return None
        return Refusal("conflict", "the policy in force has keys that this client would drop unseen; upgrade it")

    def _is_ready(self, request: CommandRequest) -> bool:
        if not (request.refusal or isinstance(request.sent.command, (Submit, Resubmit, Requeue, Edit))):
            return True
        if self._core.has_receipt(request.sent) or self._core.has_key(request.sent):
            request.refusal = None
            return True
        if request.refusal is not None:
            return True
        return self._preparer.is_ready(request) and not self.unix_groups.are_stale(request.sent.actor)

    async def _prepare(self, request: CommandRequest) -> None:
        try:
            if self.unix_groups.are_stale(request.sent.actor):
                await self.unix_groups.refresh(request.sent.actor)
            await self._preparer.prepare(request)
        except Exception as error:
            request.refusal = refusal_for(error)
        request.contents = {}

    async def _send_blob(self, node: str, reply_to: Caller, request: FetchBlob) -> None:
        try:
            owner = orders.blob_owner(self._core.state, node, request.attempt, request.name)
            if (content := await self.keeper.read(owner, request.name)) is None:
                raise Refused("not_found", "it is no longer stored")
            await send(self._front, reply_to, Blob(content))
        except Exception as error:
            self.denials.append((reply_to, refusal_for(error)))
            self.arrived.set()
        finally:
            self._fetching -= 1

    async def _send_script(self, reply_to: Caller, query: StoredScriptQuery) -> None:
        try:
            if (content := await self.keeper.read(query.owner, query.name)) is None:
                raise Refused("not_found", "the job ended long ago, and its script is no longer stored")
            await send(self._back, reply_to, Script(content))
        except Exception as error:
            await send(self._back, reply_to, refusal_for(error))

    async def _record_for_archiver(self, reply_to: Caller, note: ArchiverNote) -> None:
        try:
            noted = await archive_records.record(note, self._core, self.keeper, self.in_a_round)
            await send(self._back, reply_to, noted)
        except Exception as error:
            await send(self._back, reply_to, refusal_for(error))

    def _line_up(self, line: str, size: int, request: CommandRequest | Unread) -> None:
        self.commands.put(line, size, request)
        self.arrived.set()


def is_from_the_bus(payload: bytes) -> bool:
    """Whether it is the spool's acknowledgement, which a sender can aim at another's subject to blame them for it."""
    return payload.startswith((b'{"stream":', b'{"error":'))


async def _in_turns(steps: Steps[Command]) -> Command:
    """The result, with a turn of the event loop at each pause."""
    try:
        while True:
            next(steps)
            await asyncio.sleep(0)
    except StopIteration as end:
        command: Command = end.value
        return command


def _age_s(message: Msg) -> int | None:
    """How long ago the command was first sent.

    A sender that names its protocol in the reply subject gives the age only of a copy.
    """
    if (text := message.headers.get(AGE_HEADER) if message.headers else None) is None:
        return 0 if protocol.is_named_in(message.reply) else None
    if not (text.isascii() and text.isdecimal() and len(text) < 12):
        raise Invalid(f"the header {AGE_HEADER} must be a whole number of seconds")
    return int(text)


def _addressed(message: Msg) -> tuple[str, Caller]:
    """Who sent it, and where the answer goes."""
    sender, inboxes = subjects.origin(message.subject)
    return sender, Caller.of(message, inboxes)
