"""Delivery of commands and queries: the same bytes are sent until they are answered or time is up.

That is safe because the controller applies a command's id once. Every copy has the same reply subject, so a slow
answer to the first counts as well as a quick one to the last.
"""

import asyncio
import itertools
import socket
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from copy import copy
from functools import partial
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import BadSubjectError
from nats.js.errors import APIError

from jobtrail.events import subjects
from jobtrail.events.commands import AGE_HEADER, Command, Outcome, Refusal, Reply, Submit, check_size, new_command_id
from jobtrail.events.errors import Error, Invalid, Refused, Unreachable
from jobtrail.events.formats import protocol
from jobtrail.events.formats.protocol import TolerantDecoder
from jobtrail.events.ids import SECOND_US, Position, now_us
from jobtrail.events.policy import Policy
from jobtrail.events.profile import Profile
from jobtrail.events.queries import (
    Answer,
    EventsPage,
    EventsQuery,
    HistoryPage,
    HistoryQuery,
    JobRun,
    JobsPage,
    JobsQuery,
    NodeRow,
    NodesPage,
    NodesQuery,
    PastQuery,
    PolicyAnswer,
    PolicyQuery,
    Query,
    QueryReply,
    StateQuery,
    SummaryPage,
    SummaryQuery,
    WhyQuery,
)
from jobtrail.events.spec import JobSpec
from jobtrail.events.transport.bus import BUS_ERRORS, FailoverTimer, LoginUndecided, connected
from jobtrail.events.transport.clock import uptime_us
from jobtrail.events.transport.jetstream import ErrorReport, check_not_full

TIMEOUT_S = 30.0
FOLLOW_S = 0.2
_FIRST_CONTACT_S = 1.0
_SILENCE_S = (1.0, 1.0, 2.0, 4.0)  # before each resend; the last repeats
_DECLINED_S = (0.01, 0.02, 0.05, 0.1, 0.2)  # likewise, after "nobody listens" or "busy"
_COMMAND_SILENCE_S = (1.0, *[0.5] * 12, 2.0, 4.0)  # a copy costs the pool little, and ends the pause of a failover
_SERVER_PATIENCE_S = 3.0

_SIGN_OF_A_LIMIT = "maximum"  # nats-server has one error code for every failure to store

_ABSENT = {
    subjects.COMMANDS: "no controller is running",
    subjects.QUERIES: "no projector is running",
    subjects.SPOOL: "the bus has no spool, which a controller makes when it first runs",
}

A = TypeVar("A", bound=Answer)
Page = TypeVar("Page", JobsPage, SummaryPage, HistoryPage, NodesPage)


class _Spooled(msgspec.Struct):
    seq: int = 0
    error: ErrorReport | None = None


_spooled: TolerantDecoder[_Spooled] = TolerantDecoder(_Spooled)
_replies: TolerantDecoder[Reply] = TolerantDecoder(Reply)
_answers: TolerantDecoder[QueryReply] = TolerantDecoder(QueryReply)


class InvalidToPool(Invalid):
    """Input that passed the client's checks, and not the pool's."""


class _Exchange:
    """One request, and whatever has been heard about it."""

    def __init__(self, subject: str) -> None:
        self.subject = subject
        self.heard: deque[Msg | Error] = deque()
        self._wake: asyncio.Future[None] | None = None

    def hear(self, news: Msg | Error) -> None:
        self.heard.append(news)
        self.wake()

    def wake(self) -> None:
        if self._wake and not self._wake.done():
            self._wake.set_result(None)

    async def pause(self, seconds: float) -> None:
        """Sleeps for so long, or until there is news or a reconnect."""
        if self.heard:
            return
        loop = asyncio.get_running_loop()
        self._wake = loop.create_future()
        timer = loop.call_later(seconds, self.wake)
        try:
            await self._wake
        finally:
            timer.cancel()


class Link:
    """A user's connection to the pool. Any number of requests may be in flight."""

    _bus: Client
    _inbox: str
    _failover: FailoverTimer
    moment: int | Position | None = None
    spools = False

    def __init__(self, profile: Profile, timeout_s: float) -> None:
        self.profile = profile
        self.timeout_s = timeout_s
        self._host = socket.gethostname()
        self._numbers = itertools.count()
        self._exchanges: dict[str, _Exchange] = {}
        self._bus_error: Exception | None = None
        self._refusals = 0
        self._subscription_denial: Refused | None = None

    @asynccontextmanager
    async def opened(self) -> AsyncIterator["Link"]:
        connect = partial(
            connected, protocol.named_by(self.profile), on_error=self._on_error, on_reconnect=self._on_reconnect
        )
        async with AsyncExitStack() as stack:
            try:
                self._bus = await stack.enter_async_context(connect(patience_s=_FIRST_CONTACT_S))
            except Unreachable as error:
                all_refused = self._refusals >= len(self.profile.servers) and not isinstance(error, LoginUndecided)
                if all_refused or self.timeout_s <= _FIRST_CONTACT_S:
                    raise
                # The bus, or the service that decides logins, may only be slow.
                self._bus = await stack.enter_async_context(connect(patience_s=self.timeout_s - _FIRST_CONTACT_S))
            self._inbox, self._failover = self._bus.new_inbox(), FailoverTimer(self._bus, _SERVER_PATIENCE_S)
            try:
                await self._bus.subscribe(f"{self._inbox}.*", cb=self._on_reply)
            except BadSubjectError:
                raise Unreachable("the profile's inbox_prefix is not a subject; ask an admin for a new one") from None
            yield self

    def check_open(self) -> None:
        """Raises Unreachable if the connection is closed for good, as nats-py does after most errors of the bus."""
        if self._bus.is_closed:
            raise self._unreachable("", "")

    def as_of(self, moment: int | Position | None) -> "Link":
        """The same connection, on which queries are answered as they would have been then."""
        if moment is None:
            return self
        link = copy(self)
        link.moment = moment
        return link

    def spooling(self, wanted: bool = True) -> "Link":
        """The same connection, on which commands are left in the spool, and their outcome is only a note."""
        link = copy(self)
        link.spools = wanted
        return link

    @asynccontextmanager
    async def listening(self, subject: str, callback: Callable[[Msg], Awaitable[None]]) -> AsyncIterator[None]:
        """Subscribes to the subject. If the bus denies that, the next request raises Refused."""
        self.check_open()
        subscription = await self._bus.subscribe(subject, cb=callback)
        try:
            yield
        finally:
            with suppress(*BUS_ERRORS):
                await subscription.unsubscribe()

    async def publish(self, subject: str, payload: bytes) -> None:
        """Sends a message that needs no answer. It is dropped while the bus is away."""
        if self._bus.is_connected:
            with suppress(*BUS_ERRORS):
                await self._bus.publish(subject, payload)

    async def time_us(self) -> int:
        """The time as of which queries are answered."""
        if not isinstance(self.moment, Position):
            return now_us() if self.moment is None else self.moment
        page = await self.ask(EventsQuery(Position(self.moment.sequence, -1)), EventsPage)
        return page.entries[0].time_us if page.entries else now_us()

    async def send(self, command: Command) -> Outcome:
        """Has the pool apply the command. Raises Refused if it declines, and Unreachable if it is silent."""
        payload = encoded(replace(command, id=new_command_id(), host=self._host))
        if_unanswered = "" if command.dry_run else _how_to_check(command)
        if self.spools:
            return await self._spool(payload)
        outcome: Outcome = await self._request(subjects.command(self.profile.user), payload, _replies, if_unanswered)
        return outcome

    async def _spool(self, payload: bytes) -> Outcome:
        if_unanswered = "The command may have been spooled: `jobtrail history` shows that once a controller runs"
        receipt: _Spooled = await self._request(subjects.spool(self.profile.user), payload, _spooled, if_unanswered)
        where = "`jobtrail history --refused --type command` will show its outcome"
        return Outcome(notes=(f"the command is number {receipt.seq} in the spool; {where}",))

    async def ask(self, query: Query, expected: type[A]) -> A:
        if self.moment is not None and isinstance(query, JobsQuery | SummaryQuery | WhyQuery | StateQuery):
            query = PastQuery(self.moment, query)
        answer = await self._request(subjects.query(self.profile.user), encoded(query), _answers)
        if not isinstance(answer, expected):
            raise Error(f"the pool answered with {type(answer).__name__} where {expected.__name__} was due")
        return answer

    async def pages(
        self, query: JobsQuery | SummaryQuery | HistoryQuery | NodesQuery, expected: type[Page]
    ) -> AsyncIterator[Page]:
        while True:
            page = await self.ask(query, expected)
            yield page
            if page.next is None:
                return
            query = replace(query, after=page.next)
            if not isinstance(page, NodesPage):
                query = replace(query, selector=page.selector)

    async def runs(self, query: JobsQuery) -> list[tuple[JobRun, JobSpec]]:
        """All the runs that the query finds, each with its spec."""
        return [(run, page.specs[run.spec]) async for page in self.pages(query, JobsPage) for run in page.runs]

    async def nodes(self, name: str | None = None) -> list[NodeRow]:
        return [node async for page in self.pages(NodesQuery(name), NodesPage) for node in page.rows]

    async def policy(self) -> Policy:
        return (await self.ask(PolicyQuery(), PolicyAnswer)).policy

    async def history(self, query: HistoryQuery, *, follow: bool) -> AsyncIterator[HistoryPage]:
        while True:
            is_over = query.until_us is not None and query.until_us < now_us()
            async for page in self.pages(query, HistoryPage):
                yield page
            if is_over or not follow:
                return
            query = replace(query, selector=page.selector, after=page.end)
            await asyncio.sleep(FOLLOW_S)

    async def events(self, after: Position | None, *, follow: bool) -> AsyncIterator[EventsPage]:
        while True:
            page = await self.ask(EventsQuery(after), EventsPage)
            yield page
            after = page.end or (page.entries[-1].position if page.entries else after)
            if not page.more:
                if not follow:
                    return
                await asyncio.sleep(FOLLOW_S)

    async def _request(
        self, subject: str, payload: bytes, decoder: TolerantDecoder[Any], if_unanswered: str = ""
    ) -> Any:
        """Sends copies of the payload until one is answered, and gives the decoded reply.

        `if_unanswered` is for a request that changes something: it tells the user how to find out whether it did.
        """
        is_query, is_command, is_spooled = decoder is _answers, decoder is _replies, decoder is _spooled
        clock = asyncio.get_running_loop().time
        deadline, began_us = clock() + self.timeout_s, uptime_us()
        reply_to = f"{self._inbox}.{next(self._numbers)}"
        exchange = self._exchanges[reply_to] = _Exchange(subject)
        silences_s = _SILENCE_S if is_query else _COMMAND_SILENCE_S
        # Only the bus can vouch that nobody got a copy. A controller that was replaced may decline one that its
        # successor applies.
        sent = declined = undelivered = 0
        cause = ""
        try:
            while clock() < deadline and not self._bus.is_closed:
                if self._subscription_denial:
                    raise self._subscription_denial
                # While the bus is away nats-py would buffer each copy, and deliver it even after we have given up.
                if self._bus.is_connected:
                    sent += 1
                    age_s = (uptime_us() - began_us) // SECOND_US
                    headers = {AGE_HEADER: str(age_s)} if age_s and is_command else None
                    with suppress(*BUS_ERRORS):
                        await self._bus.publish(subject, payload, reply=reply_to, headers=headers)
                asked_s = time.monotonic()
                await exchange.pause(min(_nth(silences_s, sent - declined - 1), deadline - clock()))
                cause = "the request went unanswered"
                while exchange.heard:
                    news = exchange.heard.popleft()
                    if not isinstance(reply := _read(news, decoder, subject), Refusal):
                        self._failover.note_answer()
                        return reply
                    undelivered += isinstance(news, Msg) and not news.data
                    no_room = reply.code == "full" or (reply.code == "busy" and is_spooled)
                    # An earlier copy may have found room. So may this one, on the other servers of a cluster.
                    is_replicated = reply.code == "full" and is_spooled and len(self._bus.servers) > 1
                    if no_room and if_unanswered and (sent > undelivered + 1 or is_replicated):
                        raise Unreachable(f"{reply.message}. {if_unanswered}")
                    if no_room or not reply.is_passing:
                        self._failover.note_answer()
                        raise InvalidToPool(reply.message) if reply.code == "invalid" else reply.error()
                    cause = reply.message
                    await exchange.pause(min(_nth(_DECLINED_S, declined), deadline - clock()))
                    declined += 1
                await self._failover.note_timeout(asked_s)
        finally:
            del self._exchanges[reply_to]
        if if_unanswered and sent <= undelivered:
            raise self._unreachable(cause, "Nothing was changed")
        raise self._unreachable(cause, if_unanswered)

    def _unreachable(self, cause: str, consequence: str) -> Unreachable:
        where = ", ".join(self.profile.servers)
        if self._bus.is_closed:
            failure = f"the connection to {where} is closed ({self._bus.last_error or 'by this program'})"
        else:
            cause = cause if self._bus.is_connected else f"the bus is away: {self._bus_error}"
            failure = f"no answer from the pool at {where} in {self.timeout_s:g} s ({cause}); see `jobtrail status`"
        return Unreachable(f"{failure}. {consequence}" if consequence else failure)

    async def _on_reply(self, message: Msg) -> None:
        if exchange := self._exchanges.get(message.subject):
            exchange.hear(message)

    def _on_reconnect(self) -> None:
        for exchange in self._exchanges.values():
            exchange.wake()

    def _on_error(self, error: Exception) -> None:
        self._bus_error = error
        if not isinstance(error, TimeoutError):
            self._refusals += 1
        text = str(error).lower()  # as nats-py has it, so subjects are compared in lower case too
        if "permissions violation" not in text:
            return
        denial = Refused("forbidden", f"the bus denies {self.profile.user} permission ({error}); ask an admin")
        if "for subscription" in text:
            self._subscription_denial = denial
        for exchange in self._exchanges.values():
            if self._subscription_denial or f'"{exchange.subject.lower()}"' in text:
                exchange.hear(denial)


def encoded(message: msgspec.Struct) -> bytes:
    """The message as it is sent. Raises Invalid if it is too large, or has text that is not UTF-8."""
    try:
        payload = msgspec.json.encode(message)
    except UnicodeEncodeError as error:
        raise not_utf8(error) from None
    check_size(payload)
    return payload


def not_utf8(error: UnicodeEncodeError) -> Invalid:
    return Invalid(f"{error.object[:200]!r} is not valid UTF-8, as arguments, names and paths must be; convert it")


def _read(news: Msg | Error, decoder: TolerantDecoder[Any], subject: str) -> Any:
    if isinstance(news, Error):
        raise news
    if not news.data:  # the bus's own reply when nobody subscribes
        return Refusal("unavailable", _ABSENT[subject.rpartition(".")[0] + ".*"])
    try:
        reply = decoder.decode(news.data)
    except msgspec.DecodeError as error:
        raise Error(f"cannot read the pool's answer ({error}); upgrade jobtrail to the pool's version") from None
    return _not_spooled(reply.error) if isinstance(reply, _Spooled) and reply.error else reply


def _not_spooled(report: ErrorReport) -> Refusal:
    try:
        check_not_full(APIError(description=report.description))
    except Refused as refusal:
        return Refusal.of(refusal)
    if _SIGN_OF_A_LIMIT not in report.description:  # one server's failure, and the others may have stored it
        return Refusal("unavailable", f"the spool failed to store the command ({report.description})")
    way_out = "a full one has room again once a controller has run, see `jobtrail status`"
    return Refusal("busy", f"the spool did not take the command ({report.description}); {way_out}")


def _how_to_check(command: Command) -> str:
    if not isinstance(command, Submit):
        return "The command may have been applied: `jobtrail history` shows whether it was"
    if command.key:
        return "The jobs may have been submitted: submit them again with the same key, which makes no second copy"
    return "The jobs may have been submitted: look at `jobtrail show last` before you submit them again"


def _nth(delays: tuple[float, ...], n: int) -> float:
    return delays[max(0, min(n, len(delays) - 1))]
