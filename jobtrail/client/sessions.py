"""The client's side of a session: an interactive job, a command inside a job, or the reading of a job's output."""

import asyncio
import io
import secrets
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, BinaryIO, Literal, Self, TypeVar

from msgspec.structs import replace
from nats.aio.msg import Msg

from jobtrail.client.link import Link
from jobtrail.client.rows import Ending
from jobtrail.client.submitting import Draft, Submitter
from jobtrail.client.watching import Watch
from jobtrail.events import subjects
from jobtrail.events.commands import Attend, Exec, Remove
from jobtrail.events.errors import Error, Invalid, Unreachable
from jobtrail.events.ids import AttemptId, node_actor
from jobtrail.events.queries import JobRun, JobsPage, JobsQuery
from jobtrail.events.selector import Selector
from jobtrail.events.spec import FINAL_STATES
from jobtrail.streams.caller import AgentGone, Blocking, Peer, Read, Write, feed
from jobtrail.streams.channel import KEEPALIVE_S, RECORDED, RESET
from jobtrail.streams.messages import CHUNK_BYTES, Exit, Kind, Launch, Message, exit_in

_ATTEND_S = 2.0
_FIRST_LOOK_S = 0.5  # a job that starts sooner has no wait worth a word
_LOOK_S = 1.0
_LAUNCH_LEAD_S = 0.001
_NODES_WORD_S = 0.05
_AGENT_PATIENCE_S = 30.0
_RECORDING_PATIENCE_S = 5.0

T = TypeVar("T")


class Console:
    """The caller's streams. A subclass may also pass on signals, and the size of a terminal."""

    def __init__(self, read: Read, write_output: Write, write_error: Write) -> None:
        self.read = read
        self.writers = {Kind.OUTPUT: write_output, Kind.ERROR: write_error}
        self._said = ""

    @classmethod
    def of(cls, stdin: bytes | BinaryIO, stdout: BinaryIO | None, stderr: BinaryIO | None) -> Self:
        source = io.BytesIO(stdin) if isinstance(stdin, bytes) else stdin
        read = getattr(source, "read1", source.read)  # which does not wait for a whole chunk
        return cls(partial(read, CHUNK_BYTES), _writer(stdout, "stdout"), _writer(stderr, "stderr"))

    def note(self, text: str) -> None:
        """Tells the user something."""

    def waits(self, run: JobRun) -> None:
        """At each look at a job that is pending or held. To raise Error is to give the job up."""
        if run.reason != self._said:
            self._said = run.reason
            self.note(f"job {run.jobs} is {run.reason if run.state == 'held' else f'pending: {run.reason}'}")

    @asynccontextmanager
    async def attached(self, peer: Peer, launch: Launch) -> AsyncIterator[Launch]:
        """For as long as the command runs. Gives the terms on which to launch it."""
        yield launch


def interactive(draft: Draft) -> Draft:
    """The draft of a batch job, as that of an interactive one. Raises Invalid."""
    command = draft.command
    if draft.size != 1 or command.spec.templated:
        raise Invalid("an interactive job is a single job, not an array")
    if command.spec.retries or command.spec.retry_memory_mib:
        raise Invalid("an interactive job cannot have retries")
    spec = replace(command.spec, session=_new_name(), requeue=False, input=None, output="/dev/null", error=None)
    return draft._replace(command=replace(command, spec=spec))


async def run(
    link: Link, draft: Draft, console: Console, launch: Launch | None = None, on_submit: Callable[[int], object] = id
) -> Ending:
    """Queues an interactive job and serves its streams. If this is cancelled, or fails, the job is removed."""
    name = draft.command.spec.session
    assert name
    async with _Session(link, name).opened() as session:
        submission = await Submitter(link).submit(draft)
        if not submission.count:
            raise Invalid("its key was used before, so there is no job to attach to")
        session.job = f"{submission.id}.0"
        on_submit(submission.id)
        for text in submission.notes:
            console.note(text)
        attending = asyncio.create_task(_attend(link, name))
        try:
            ending = await session.converse(console, launch or Launch(), patience_s=float("inf"))
            return await session.recorded(ending)
        except BaseException as error:
            why = str(error) if isinstance(error, Error) else "its client was interrupted"
            with suppress(Error, TimeoutError):  # it goes anyway, once we are silent
                remove = link.send(Remove(Selector((session.job,)), reason=why[:500]))
                await asyncio.wait_for(remove, _RECORDING_PATIENCE_S)
            raise
        finally:
            attending.cancel()


async def enter(
    link: Link,
    job: Selector,
    console: Console,
    argv: Sequence[str] = (),
    *,
    reads: Literal["output", "error"] | None = None,
    launch: Launch | None = None,
) -> Ending:
    """Runs a command inside a running job, or reads one of its files on its node."""
    async with _Session(link, name := _new_name()).opened() as session:
        session.job = (await link.send(Exec(job, name, tuple(argv), reads))).jobs
        ending = await session.converse(console, launch or Launch(), patience_s=_AGENT_PATIENCE_S)
        return Ending(session.job, ending.shell_code, ending.error)


class _Session:
    """The streams to one job's agent, which speaks first."""

    def __init__(self, link: Link, name: str) -> None:
        self.job = ""
        self._link, self._name = link, name
        self._peer = Peer(self._transmit)
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue()
        self._strangers: dict[tuple[str, str], bytes] = {}
        """The first packet of each attempt and sender, until it is known which is our job's."""
        self._is_called, self._is_recorded = asyncio.Event(), asyncio.Event()
        self._agent: tuple[str, str] | None = None

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Self]:
        subject = subjects.stream(subjects.TO_CALLER, self._link.profile.user, self._name, "*", "*")
        async with self._link.listening(subject, self._on_packet):
            sending = asyncio.create_task(self._send())
            try:
                yield self
            finally:
                sending.cancel()

    async def converse(self, console: Console, launch: Launch, patience_s: float) -> Exit:
        """Raises Error if the job ends, or is held by the system, before its command has."""
        await self._await_agent(console, patience_s)
        try:
            async with console.attached(self._peer, launch) as launch:
                self._peer.send(Message.of(Kind.LAUNCH, launch))
                feeding = asyncio.create_task(self._copy_input(console))
                try:
                    return await _first(self._copy_output(console), self._mind_the_job(patience_s))
                finally:
                    feeding.cancel()
        except AgentGone:
            run = await self._final_run()
            raise Error(_fate(run) if run.state != "running" else f"the agent in {self.job} has died") from None
        finally:
            self._peer.close()
            await self._publish(RESET)

    async def recorded(self, ending: Exit) -> Ending:
        """Waits a moment for the log to have the job's end, so that the caller's next query sees it."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_NODES_WORD_S):
                await self._is_recorded.wait()
        if not self._is_recorded.is_set():
            with suppress(Unreachable):
                run = await self._final_run()
                if run.state != "running" and run.ending not in ("exited", "signalled"):
                    return Ending(self.job, ending.shell_code or 1, _fate(run))
        return Ending(self.job, ending.shell_code, ending.error)

    async def _await_agent(self, console: Console, patience_s: float) -> None:
        run = await self._look()  # at once, while the agent starts: most jobs have their node by now
        pause_s = _FIRST_LOOK_S
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(pause_s):
                    await self._is_called.wait()
            self._is_called.clear()
            if run and self._takes_call_for(run):
                return
            if not (run := await self._look()):
                continue
            if self._takes_call_for(run):
                return
            if run.state in FINAL_STATES or any(hold.kind == "system" for hold in run.holds):
                raise Error(_fate(run))
            if self._peer.channel.silent_s > patience_s:
                raise Unreachable(f"the node {run.node} has not answered in {patience_s:g} s")
            if run.state in ("pending", "held"):
                console.waits(run)
            pause_s = _LOOK_S

    def _takes_call_for(self, run: JobRun) -> bool:
        """Whether the agent of the job's attempt has spoken, which then becomes ours."""
        attempt = subjects.attempt_token(AttemptId(run.jobs.submission, run.jobs.first, run.attempts))
        if (first := self._strangers.get(agent := (attempt, node_actor(run.node or "")))) is None:
            return False
        self._agent = agent
        self._peer.receive(first)
        return True

    async def _copy_input(self, console: Console) -> None:
        await asyncio.sleep(_LAUNCH_LEAD_S)  # or the launch would wait for the start of the reader's thread
        await feed(console.read, [self._peer])

    async def _copy_output(self, console: Console) -> Exit:
        blocking, writers = Blocking(), dict(console.writers)
        try:
            while (message := await self._peer.next()).kind != Kind.EXIT:
                if write := writers.get(kind := Kind(message.kind) if message.is_bulk else Kind.HELLO):
                    try:
                        await blocking(partial(write, message.payload))
                    except BrokenPipeError:
                        del writers[kind]
                        self._peer.send(Message.of(Kind.CLOSE, kind))
            return exit_in(message)
        finally:
            blocking.close()

    async def _mind_the_job(self, patience_s: float) -> Exit:
        """Never returns. If a silent agent's job is over, what the agent has sent is all that there will be."""
        channel = self._peer.channel
        while True:
            await asyncio.sleep(_LOOK_S)
            if channel.silent_s > KEEPALIVE_S + _LOOK_S:
                run = await self._look()
                if channel.silent_s > patience_s or (run and run.state not in ("running", "stopping")):
                    self._peer.receive(RESET)

    async def _look(self) -> JobRun | None:
        """None while the pool does not answer, which a session outlasts."""
        try:
            return await self._run()
        except Unreachable:
            self._link.check_open()
            return None

    async def _final_run(self) -> JobRun:
        clock, live = asyncio.get_running_loop().time, Selector((self.job,), states=("running", "stopping"))
        until_s = clock() + _RECORDING_PATIENCE_S
        async with Watch(self._link).opened() as watch:
            while (run := await self._run()).state in live.states and clock() < until_s:
                await watch.news(live, until_s - clock())
        return run

    async def _run(self) -> JobRun:
        return (await self._link.ask(JobsQuery(Selector((self.job,))), JobsPage)).runs[0]

    async def _on_packet(self, message: Msg) -> None:
        _, attempt, sender = subjects.stream_parts(message.subject)
        if message.data == RECORDED:
            if (attempt, sender) == self._agent:
                self._is_recorded.set()
        elif (attempt, sender) == self._agent:
            self._peer.receive(message.data)
        elif not self._agent and (attempt, sender) not in self._strangers and len(self._strangers) < 100:
            self._strangers[attempt, sender] = message.data
            self._is_called.set()

    def _transmit(self, packet: bytes) -> None:
        self._outbox.put_nowait(packet)

    async def _send(self) -> None:
        while True:
            await self._publish(await self._outbox.get())

    async def _publish(self, packet: bytes) -> None:
        if self._agent:
            attempt, node = self._agent
            subject = subjects.stream(subjects.TO_AGENT, node, self._name, attempt, self._link.profile.user)
            await self._link.publish(subject, packet)


async def _attend(link: Link, session: str) -> None:
    while True:
        await asyncio.sleep(_ATTEND_S)
        with suppress(Error):
            await link.send(Attend(session))


async def _first(*works: Coroutine[Any, Any, T]) -> T:
    """The outcome of whichever ends first."""
    tasks = list(map(asyncio.create_task, works))
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return done.pop().result()
    finally:
        for task in tasks:
            task.cancel()


def _fate(run: JobRun) -> str:
    if run.state == "completed":
        return f"job {run.jobs} has ended"
    # The reason of a held or a removed job begins by saying so.
    lead = {"failed": "failed:", "held": "is", "removed": "was"}.get(run.state, f"is {run.state}:")
    return f"job {run.jobs} {lead} {run.reason}"


def _new_name() -> str:
    return secrets.token_hex(12)


def _writer(file: BinaryIO | None, standard: str) -> Write:
    def write(content: bytes) -> None:
        stream: Any = file or getattr(sys, standard)
        if file or hasattr(stream, "buffer"):
            (stream if file else stream.buffer).write(content)
        else:  # as in a notebook
            stream.write(content.decode(errors="replace"))
        stream.flush()

    return write
