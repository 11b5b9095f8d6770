"""Commands that were kept while no controller ran.

The event that a spooled command leads to, accepted or refused, carries its sequence in the spool. So the log itself
says where to go on, and no crash can apply one twice or skip one. A leader also records where it begins. If leader
after leader begins at the same command and stores no outcome, that command is what ends them, and it is set aside.
"""

import asyncio
import logging
import socket
from functools import partial

import anyio
import msgspec
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import api
from nats.js.errors import NotFoundError

from jobtrail.events import limits, subjects
from jobtrail.events.commands import Refusal
from jobtrail.events.errors import Invalid
from jobtrail.events.transport.bus import BUS_ERRORS
from jobtrail.events.transport.jetstream import (
    RETRY_S,
    SECOND_LOOKS,
    Message,
    message_after,
    persistently,
    stream_state,
)
from jobtrail.events.transport.ticks import until_tick_s
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.controller.folder import ControllerFolder
from jobtrail.services.controller.intake import Intake, is_from_the_bus
from jobtrail.services.core.state_machine import CONTROLLER, Core
from jobtrail.services.runtime.requests import listening, refusal_for

COMMANDS_PER_USER = 10_000
MOST_TRIES = 2
"""How many leaders may end at one command before it is set aside.

A leader can be killed at any command. Two in a row are not, within the moment that one command takes.
"""

_BYTES = 1024 * limits.MIB
_POLL_S = 6.0
_STORING_S = 0.05  # a subscriber hears of a message before the stream has it
_LOOKS_AT_THE_UNREADABLE = 3  # with a poll between them, as any failed read is reported as "no message"
_UNREADABLE = Refusal("internal", "the bus cannot read this spooled command")

_log = logging.getLogger(__name__)


class _Identified(msgspec.Struct):
    id: str | None = None


def has_ended_leaders(state: PoolState, sequence: int) -> bool:
    """Whether the command with this number is to be set aside, by a leader that would begin with it."""
    return sequence == state.spooled + 1 and state.spool_tries >= MOST_TRIES


class Spool:
    """A leader's reading of the spool."""

    def __init__(self, client: Client, back: Client, core: Core, intake: Intake, folder: ControllerFolder) -> None:
        self._client, self._back, self._core, self._intake, self._folder = client, back, core, intake, folder
        self._taken = core.state.spooled
        self._has_begun = False
        self._failed_looks = 0

    async def drain(self) -> None:
        """Has each spooled command decided, one at a time, for ever."""
        arrived = asyncio.Event()

        async def on_arrival(_: Msg) -> None:
            asyncio.get_running_loop().call_later(_STORING_S, arrived.set)

        async with listening(self._client, subjects.SPOOL, on_arrival):
            await self._unset_first_seq(await persistently("open the spool", self._open))
            while True:
                arrived.clear()
                await self._take_all()
                with anyio.move_on_after(until_tick_s(_POLL_S)):
                    await arrived.wait()

    async def _open(self) -> api.StreamInfo:
        """Makes the stream if there is none. It numbers its messages from 1, whatever the log has been through."""
        manager = self._client.jsm()
        try:
            return await manager.stream_info(subjects.SPOOL_STREAM)
        except NotFoundError:
            log = await self._back.jsm().stream_info(subjects.LOG_STREAM)
        created = await manager.add_stream(
            name=subjects.SPOOL_STREAM,
            subjects=[subjects.SPOOL],
            num_replicas=log.config.num_replicas,
            max_bytes=_BYTES,
            max_msgs_per_subject=COMMANDS_PER_USER,
            discard=api.DiscardPolicy.NEW,
            discard_new_per_subject=True,
        )
        if created.state.last_seq < self._taken:
            await self._begin_again(created.state.first_seq)
        return created

    async def _unset_first_seq(self, spool: api.StreamInfo) -> None:
        """Takes `first_seq`, which earlier releases set, out of the stream's configuration.

        nats-server 2.10 empties a stream that still begins there as it starts.
        """
        if not spool.config.first_seq:
            return
        try:
            await self._client.jsm().update_stream(spool.config.evolve(first_seq=None))
        except BUS_ERRORS as error:
            _log.warning(
                "cannot mend the spool's configuration (%s), so a restart of the bus may empty it until it has been "
                "used once; run `jobtrail deploy` again, and restart the servers with its files",
                error,
            )

    async def _take_all(self) -> None:
        state = (await persistently("look at the spool", self._open)).state
        has_untrimmed = state.messages and state.first_seq <= self._taken
        if (state.last_seq < self._taken and await self._has_shrunk()) or (
            has_untrimmed and await self._was_replaced()
        ):
            await self._begin_again(state.first_seq)
        while message := await message_after(self._client, subjects.SPOOL_STREAM, subjects.SPOOL, self._taken):
            for sequence in range(max(state.first_seq, self._taken + 1), message.seq):
                await self._refuse(CONTROLLER, _UNREADABLE, sequence)
            if not is_from_the_bus(message.data):
                await self._take(message)
            self._taken, self._failed_looks = message.seq, 0
        if state.messages and state.last_seq > self._taken:
            await self._pass_unreadable(max(state.first_seq, self._taken + 1))
        if state.messages and state.first_seq <= self._taken:  # they may hold environments
            trim = partial(self._client.jsm().purge_stream, subjects.SPOOL_STREAM, seq=self._taken + 1)
            await persistently("trim the spool", trim)

    async def _take(self, message: Message) -> None:
        actor, state = subjects.sender(message.subject), self._core.state
        if not self._has_begun and has_ended_leaders(state, message.seq):
            file = self._folder.set_aside(message.seq, message.data)
            kept = f"; it is kept in {file} on {socket.gethostname()}" if file else ""
            reason = f"it is set aside, as {state.spool_tries} controllers ended while they decided it{kept}"
            await self._refuse(actor, Refusal("internal", reason), message.seq)
            return
        try:
            request = await self._intake.read_spooled(actor, message.data, message.seq)
        except Invalid as error:
            await self._refuse(actor, refusal_for(error), message.seq)
            return
        if not self._has_begun:  # only now, so that a wait for the bus or the projector is no part of the try
            await self._intake.in_a_round(partial(self._core.open_spool, sequence=message.seq))
            self._has_begun = True
        await self._intake.decide_spooled(request)

    async def _pass_unreadable(self, sequence: int) -> None:
        """Refuses a message that the bus counts and keeps failing to give, as it would hold up all that follow."""
        self._failed_looks += 1
        if self._failed_looks >= _LOOKS_AT_THE_UNREADABLE:
            await self._refuse(CONTROLLER, _UNREADABLE, sequence)
            self._taken, self._failed_looks = sequence, 0

    async def _has_shrunk(self) -> bool:
        """Whether the spool ends before the last command that was taken, at look after look.

        A server that wakes from a pause can answer once more as the leader that it was. A real loss stays.
        """
        look = partial(stream_state, self._client, subjects.SPOOL_STREAM)
        for _ in range(SECOND_LOOKS):
            if (await persistently("look at the spool", look)).last_seq >= self._taken:
                return False
            await anyio.sleep(RETRY_S)
        return True

    async def _was_replaced(self) -> bool:
        """Whether the number of the last command that was applied now stands for a different one."""
        number, command_id = self._core.state.spooled, self._core.state.spooled_id
        if not command_id:
            return False
        message = await message_after(self._client, subjects.SPOOL_STREAM, subjects.SPOOL, number - 1)
        if not message or message.seq != number:
            return False
        try:
            return msgspec.json.decode(message.data, type=_Identified).id != command_id
        except (msgspec.DecodeError, UnicodeError):
            return True

    async def _begin_again(self, first: int) -> None:
        """Goes on from the number `first`, in a spool that is new or has lost its end.

        Going on from the log's number would skip what comes next.
        """
        first = max(first, 1)
        _log.warning("the spool no longer reaches number %d; going on from %d", self._taken, first)
        await self._intake.in_a_round(partial(self._core.open_spool, sequence=first))
        self._taken, self._has_begun = first - 1, True

    async def _refuse(self, actor: str, refusal: Refusal, sequence: int) -> None:
        await self._intake.in_a_round(partial(self._core.refuse_unread, actor=actor, refusal=refusal, spool=sequence))
