"""The leader's answers to the bus's auth callout, and to a token's holder who asks why it is refused."""

import logging
from collections.abc import Callable
from functools import partial

import anyio
import msgspec
from anyio.abc import TaskGroup
from nats.aio.client import Client
from nats.aio.msg import Msg

from jobtrail.events import limits, subjects, tokens
from jobtrail.events.commands import Outcome, Refusal
from jobtrail.events.errors import Refused
from jobtrail.events.passwords import digest_of
from jobtrail.events.profile import MUNGE_CHECK
from jobtrail.events.transport import munge
from jobtrail.events.transport.log import Log
from jobtrail.services.controller.errands import Errand, InARound
from jobtrail.services.core import token_logins
from jobtrail.services.core.state_machine import Core, Journal
from jobtrail.services.runtime import callout, munge_logins
from jobtrail.services.runtime.callout import Grant
from jobtrail.services.runtime.home import Home
from jobtrail.services.runtime.login_service import LoginService
from jobtrail.services.runtime.requests import Caller, send

_LOG_PATIENCE_S = 0.5
_PROJECTORS_TURN_S = 0.3

_log = logging.getLogger(__name__)


class _Registry(msgspec.Struct):
    """What the leader reads of a home's registry."""

    blob_key: str
    passwords: dict[str, str]
    servers: list[object] = []
    """Empty for a local pool, whose workers enrol themselves."""


class LeaderLogins(LoginService):
    """Each verdict follows a look at the log's end, so none comes from a controller that has been replaced.

    While the bus cannot say where that is, as in its election, it accepts whom it knows, and rejects nobody. They can
    then do no more than a connection that was open already, and `status` can tell them what is wrong.
    """

    def __init__(
        self,
        front: Client,
        back: Client,
        core: Core,
        blob_key: str,
        home: Home,
        stored: Callable[[], int],
        in_a_round: InARound,
        tasks: TaskGroup,
    ) -> None:
        """`stored` gives the sequence of the last commit that this controller knows."""
        super().__init__(back, callout.issuer_seed(blob_key), tasks)
        self._front, self._log, self._core, self._blob_key, self._home = front, Log(back), core, blob_key, home
        self._stored, self._in_a_round = stored, in_a_round

    async def on_callout(self, message: Msg) -> None:
        """The bus asks whether to accept a connection."""
        self._start(self._answer_bus, message)

    async def on_admission(self, message: Msg) -> None:
        """A token's holder asks whether a node may join, and if not, why."""
        self._start(self._answer_holder, message)

    async def _decide(self, login: str, password: str) -> Grant | None:
        tail = None
        with anyio.move_on_after(_LOG_PATIENCE_S):
            tail = await self._log.tail()
        if tail is not None and tail > self._stored():  # our own append, or a successor's, which ends the round
            await self._in_a_round(lambda _: None)
        try:
            return await self._by_the_state(login, password)
        except Refused:
            if tail is None:
                return None
            raise

    async def _by_the_state(self, login: str, password: str) -> Grant | None:
        logins, digest = self._core.state.logins, digest_of(password)
        if munge_logins.is_credential(password):
            return await self._by_munge(login, password)
        if tokens.is_password(password):
            await self._run(partial(self._core.log_in, login=login, password=password))
            return Grant(login, tokens.token_login(tokens.in_password(password)[0]), limits.TOKEN_LOGIN_S)
        if not logins.has(login, digest) and (home := self._home_with(login, digest)):
            record = partial(self._core.record_passwords, digests={login: digest}, readmits_nodes=not home.servers)
            await self._run(record)
        if logins.has(login, digest):
            return Grant.by_password(login, digest)
        if not (logins.digests or logins.void):
            _log.warning("the log has no passwords yet; start this controller with the profile of a new `deploy`")
            return None
        is_revoked = digest in logins.void or login in logins.revoked
        raise Refused("forbidden", "it was revoked" if is_revoked else "its password is unknown")

    def _home_with(self, login: str, digest: str) -> _Registry | None:
        """The pool's own home, if it is on this machine and has the password, as after a worker enrolled itself."""
        try:
            registry = msgspec.json.decode(self._home.registry.read_bytes(), type=_Registry)
        except (OSError, msgspec.DecodeError):
            return None
        password = registry.passwords.get(login)
        has_it = registry.blob_key == self._blob_key and password is not None and digest_of(password) == digest
        return registry if has_it else None

    async def _by_munge(self, login: str, credential: str) -> Grant | None:
        logins, account = self._core.state.logins, login.removeprefix(MUNGE_CHECK)
        try:
            groups = await munge_logins.vouched_groups(account, credential)
        except munge.Replayed:  # a projector on this machine may have come first
            return None
        except munge.Failure as failure:
            _log.warning("MUNGE does not vouch for %r: %s", account[: limits.NAME_CHARS], failure)
            await anyio.sleep(_PROJECTORS_TURN_S)  # whose machine's daemon may be well
            raise Refused("forbidden", f"MUNGE does not vouch for it: {failure}") from None
        if login != account:
            return Grant(login, "check", limits.CALLOUT_S)
        munge_logins.check(logins, account, groups)
        if account not in logins.accounts:
            await self._run(partial(self._core.add_munge_user, account=account))
            munge_logins.check(logins, account, groups)  # an admin's command may have come between
        return Grant(login, munge_logins.ground(logins))

    async def _answer_holder(self, message: Msg) -> None:
        name, node, state = subjects.sender(message.subject), message.data.decode(errors="replace"), self._core.state
        caller = Caller.of(message, subjects.inbox_prefix(tokens.token_login(name)) + ".")
        try:
            await self._run(lambda journal: token_logins.check_node(state, name, node, journal.time_us))
        except Refused as error:
            await send(self._front, caller, Refusal.of(error))
        else:
            await send(self._front, caller, Outcome())

    async def _run(self, errand: Errand) -> None:
        """Runs it in a round, and raises its refusal once that round is stored."""
        refusals = []

        def attempt(journal: Journal) -> None:
            try:
                errand(journal)
            except Refused as error:
                refusals.append(error)

        await self._in_a_round(attempt)
        if refusals:
            raise refusals[0]
