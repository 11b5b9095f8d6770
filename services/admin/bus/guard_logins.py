"""Has a server's guard decide logins while no projector is heard, so that the spool needs only the bus.

The guard keeps a copy of the leader's logins, with a commit that the copy is no older than. Before each verdict it
folds the log from that commit to its end. If it cannot, as when the bus has been trimmed past it, it gives no verdict.
"""

import logging
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

import anyio
import msgspec
from anyio.abc import TaskGroup
from msgspec.structs import replace
from nats.aio.client import Client
from nats.aio.msg import Msg

from jobtrail.events import subjects
from jobtrail.events.catalog import LoginEvent
from jobtrail.events.commit import Chain, Tip
from jobtrail.events.errors import Error
from jobtrail.events.ids import system_actor
from jobtrail.events.internal_queries import LoginsCopy, LoginsQuery
from jobtrail.events.profile import Profile
from jobtrail.events.transport.bus import BUS_ERRORS, connected
from jobtrail.events.transport.jetstream import stream_state
from jobtrail.events.transport.log import Log
from jobtrail.events.transport.ticks import next_tick
from jobtrail.projections.memory.logins import Logins
from jobtrail.services.admin.bus.registry import Registry
from jobtrail.services.admin.store import layout
from jobtrail.services.runtime import internal_queries, presence
from jobtrail.services.runtime.home import write_private
from jobtrail.services.runtime.requests import listening
from jobtrail.services.runtime.stand_in_logins import StandInLogins

PROFILE_FILE = "callout.json"
"""In a deployed server's folder: its `GuardProfile`."""
COPY_FILE = "logins.json"

_SILENT_S = 1.5 * presence.PERIOD_S
_COPY_PERIOD_S = 10
_RETRY_S = 2

_log = logging.getLogger("jobtrail.pool")


class GuardProfile(msgspec.Struct, frozen=True):
    """What a guard needs to decide logins."""

    log: Profile
    """The projector's login to the log, for the guard's own server alone."""
    issuer_seed: str

    @classmethod
    def of(cls, pool: Registry, address: str) -> Self:
        """For the guard of the server at this address."""
        projector = pool.service_profile("projector")
        return cls(replace(projector.log, servers=(address,)), projector.issuer_seed)


class _Copy(msgspec.Struct):
    """The logins as of `tip`, or of a later commit: to fold their events again changes no verdict."""

    tip: Tip = Tip()
    logins: Logins = msgspec.field(default_factory=Logins)


async def keep_standing_by_in(folder: Path, store: Path) -> None:
    """For a deployed server. A folder that an earlier version wrote has no profile."""
    while True:
        with suppress(OSError, UnicodeError, msgspec.DecodeError):
            await keep_standing_by(msgspec.json.decode((folder / PROFILE_FILE).read_bytes(), type=GuardProfile), store)
        await anyio.sleep(_COPY_PERIOD_S)


async def keep_standing_by(profile: GuardProfile, store: Path) -> None:
    """It never ends, as the server matters more."""
    while True:
        try:
            async with connected(profile.log) as client, anyio.create_task_group() as tasks:
                logins = _GuardLogins(client, profile.issuer_seed, tasks, layout.guard_folder(store) / COPY_FILE)
                tasks.start_soon(logins.keep_copying)
                await logins.answer_while_no_projector_is_heard()
                tasks.cancel_scope.cancel()
        except* Exception as errors:
            _log.warning("the guard cannot stand by to decide logins: %r", errors.exceptions[0])
        await anyio.sleep(_COPY_PERIOD_S)


class _GuardLogins(StandInLogins):
    def __init__(self, back: Client, issuer_seed: str, tasks: TaskGroup, file: Path) -> None:
        super().__init__(back, issuer_seed, tasks)
        self._log, self._file = Log(back), file
        self._reading = anyio.Lock()
        self._projector_is_heard = anyio.Event()
        try:
            self._copy = msgspec.json.decode(file.read_bytes(), type=_Copy)
        except (OSError, UnicodeError, msgspec.DecodeError):
            self._copy = _Copy()

    async def keep_copying(self) -> None:
        """Each period, and sooner once the bus no longer has the copy's commit."""
        due_s = 0.0
        while True:
            await next_tick(_RETRY_S)
            if not self._back.is_connected:
                continue
            with suppress(Error, msgspec.ValidationError, *BUS_ERRORS), anyio.move_on_after(_COPY_PERIOD_S):
                log = await stream_state(self._back, subjects.LOG_STREAM)  # first, so that the answer is no older
                if log.first_seq > self._copy.tip.sequence or time.monotonic() >= due_s:
                    due_s = time.monotonic() + _COPY_PERIOD_S - _RETRY_S / 2  # between two ticks
                    await self._copy_from_leader(log.last_seq)

    async def answer_while_no_projector_is_heard(self) -> None:
        """Returns once the connection is closed for good."""
        async with listening(self._back, presence.SUBJECT, self._on_presence):
            while not self._back.is_closed:
                if not await self._hears_a_projector():
                    async with self.answering():
                        while not (self._back.is_closed or await self._hears_a_projector()):
                            pass

    async def _hears_a_projector(self) -> bool:
        self._projector_is_heard = anyio.Event()
        with anyio.move_on_after(_SILENT_S):
            await self._projector_is_heard.wait()
        return self._projector_is_heard.is_set()

    async def _on_presence(self, message: Msg) -> None:
        with suppress(msgspec.DecodeError):
            if msgspec.json.decode(message.data, type=presence.Presence).part == "projector":
                self._projector_is_heard.set()

    async def _copy_from_leader(self, tail: int) -> None:
        tip = (await self._log.chain_before(tail + 1)).tip
        if tip.hash != self._copy.tip.hash:
            actor = system_actor("guard")
            answer = await internal_queries.ask_controller(self._back, actor, LoginsQuery(), LoginsCopy, _RETRY_S)
            self._copy = _Copy(tip, msgspec.convert(answer.logins, Logins))
            await anyio.to_thread.run_sync(write_private, self._file, msgspec.json.encode(self._copy))

    async def _at_the_logs_end(self) -> Logins | None:
        try:
            async with self._reading:
                copy, tail = self._copy, await self._log.tail()
                if tail == copy.tip.sequence:  # else the chain shows whether the copy is of this log
                    await self._log.check(copy.tip)
                async for entries in self._log.read(chain := Chain(copy.tip), tail):
                    for event in (entry.event for entry in entries):
                        if isinstance(event, LoginEvent):
                            copy.logins.apply(event)
                    copy.tip = chain.settled
                return copy.logins
        except Error as error:
            _log.warning("the guard cannot decide a login: %s", error)
            return None
