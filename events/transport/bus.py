"""Connections to the bus, with nats-py's defaults replaced where they would lose a pool."""

import asyncio
import logging
import random
import ssl
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

import nats.errors
from msgspec.structs import replace
from nats.aio.client import Client

from jobtrail.events import limits
from jobtrail.events.errors import Unreachable
from jobtrail.events.profile import MUNGE_CHECK, Profile
from jobtrail.events.transport import tls
from jobtrail.events.transport.bus_client import LONE_PING_S, REJECTION, BusClient, LoneServersClient
from jobtrail.events.transport.cancelling import cancel_and_wait

BUS_ERRORS = (nats.errors.Error, TimeoutError, OSError)
"""What a request raises while the bus, or whoever should answer, is away."""

_RETRY_S = 0.1
_FIRST_SERVER = random.randrange(2**16)  # spreads the processes over the servers, and keeps each one's logins together
_log = logging.getLogger(__name__)


class LoginRejected(Unreachable):
    """The bus answered, and does not accept the credentials."""


class LoginUndecided(Unreachable):
    """The bus answers, but has had no verdict on the login from any service."""


class _NoCredential(OSError):
    """This machine's MUNGE makes none. After an OSError nats-py tries again."""


def choose_first_server() -> None:
    """For a fork that stands for a process of its own."""
    global _FIRST_SERVER
    _FIRST_SERVER = random.randrange(2**16)


@asynccontextmanager
async def connected(
    profile: Profile,
    *,
    patience_s: float | None = None,
    on_error: Callable[[Exception], None] | None = None,
    on_reconnect: Callable[[], None] | None = None,
) -> AsyncIterator[Client]:
    """A connection that reconnects until its login is rejected.

    The first connect may take `patience_s`; None waits for the bus.
    `on_error` hears what nats-py reports out of band, such as the permission error behind a timeout.
    """
    has_others = len(profile.servers) > 1
    client = BusClient() if has_others else LoneServersClient()
    latest: Exception | None = None
    given_up = asyncio.Event()

    async def report(error: Exception) -> None:
        nonlocal latest
        if repr(error) != repr(latest):
            _log.info("bus: %s", error or type(error).__name__)
        latest = error
        if REJECTION in str(error).lower() or (isinstance(error, _NoCredential) and not connecting.done()):
            given_up.set()
        if on_error:
            on_error(error)

    async def close_once_given_up() -> None:
        await given_up.wait()
        if connecting.done():
            await client.close()

    async def reconnected() -> None:
        if on_reconnect:
            on_reconnect()

    # With other servers to go to, a silent one is left within 2 s. They are tried in turn, so it comes last.
    first = _FIRST_SERVER % max(len(profile.servers), 1)
    connecting = asyncio.ensure_future(
        client.connect(
            [*profile.servers[first:], *profile.servers[:first]],
            dont_randomize=True,
            user=profile.user,
            password=profile.password if profile.munge_socket is None else partial(_credential, profile.munge_socket),
            inbox_prefix=profile.inbox_prefix,
            tls=tls.context_for(profile),
            error_cb=report,
            reconnected_cb=reconnected,
            max_reconnect_attempts=-1,
            reconnect_time_wait=_RETRY_S,  # type: ignore[arg-type]
            connect_timeout=1 if has_others else 2,
            ping_interval=0.5 if has_others else LONE_PING_S,  # type: ignore[arg-type]
            max_outstanding_pings=3,
            pending_size=2 * limits.BUS_MESSAGE_BYTES,
        )
    )
    rejection = asyncio.ensure_future(close_once_given_up())
    try:
        await asyncio.wait([connecting, rejection], timeout=patience_s, return_when=asyncio.FIRST_COMPLETED)
        where = ", ".join(profile.servers)
        if given_up.is_set():
            connecting.cancel()
            raise Unreachable(str(latest)) if isinstance(latest, _NoCredential) else await _rejection(profile)
        failure = connecting.exception() if connecting.done() else None
        if failure or not connecting.done():
            cause = failure or latest or "no answer"
            if isinstance(cause, nats.errors.SecureConnWantedError | ssl.SSLCertVerificationError):
                flaw = getattr(cause, "verify_message", "it does not offer TLS").rstrip(".")
                raise Unreachable(
                    f"the server at {where} cannot be trusted ({flaw}), so the password was not sent; "
                    "ask an admin for a new profile"
                )
            # A server that has timed a login out closes the connection, so a reset may follow the timeout.
            if client.login_sent_s and not failure and isinstance(latest, TimeoutError | ConnectionResetError | None):
                raise LoginUndecided(
                    f"the bus at {where} answers, but no controller or projector is running to decide the login; "
                    "see `jobtrail status`"
                )
            raise Unreachable(
                f"no pool answers at {where} ({cause}); see `jobtrail status`; a local pool starts with `jobtrail up`"
            )
        yield client
    finally:
        rejection.cancel()
        await cancel_and_wait([connecting], _RETRY_S)
        await asyncio.gather(connecting, rejection, return_exceptions=True)
        # In a task of its own, as it ends in a CancelledError if the bus is closing the connection too.
        await asyncio.gather(asyncio.wait_for(client.close(), 2), return_exceptions=True)


def _credential(socket: str) -> str:
    from jobtrail.events.transport import munge  # late, as start-up time counts

    try:
        return munge.credential(socket)
    except munge.Failure as failure:
        raise _NoCredential(f"cannot log in by MUNGE ({failure}); is munged running on this machine?") from None


async def _rejection(profile: Profile) -> LoginRejected:
    """The bus gives no reason. For MUNGE, a second login tells a fault of its own from the pool's refusal."""
    where, user = ", ".join(profile.servers), profile.user
    if profile.munge_socket is None or user.startswith(MUNGE_CHECK):
        return LoginRejected(f"the bus at {where} does not accept the credentials of {user}; ask an admin")
    with suppress(Unreachable):
        async with connected(replace(profile, user=MUNGE_CHECK + user), patience_s=limits.CALLOUT_S):
            return LoginRejected(
                f"the pool at {where} does not admit the Unix account {user}; "
                "ask an admin to name it in the policy's munge_users, or, if it was revoked, to add it again"
            )
    return LoginRejected(
        f"the pool at {where} cannot verify the MUNGE credential of {user}; its controller's machine needs a running "
        "munged with the same key, time and accounts as this one, and the controller's log has the cause"
    )


class FailoverTimer:
    """Moves a connection on to the next server once the pool has been silent for `patience_s`.

    A server that is split off from its peers answers pings, and little else, so nats-py would stay with it.
    """

    def __init__(self, client: Client, patience_s: float) -> None:
        self._client, self._patience_s = client, patience_s
        self._silent_since_s: float | None = None
        self._answered_s = 0.0

    def note_answer(self) -> None:
        self._silent_since_s, self._answered_s = None, time.monotonic()

    async def note_timeout(self, asked_s: float) -> None:
        """Notes that what was asked at this time, on the monotonic clock, has had no answer from the pool."""
        if self._silent_since_s is None:
            self._silent_since_s = max(asked_s, self._answered_s)
        if not self._client.is_connected:
            self._silent_since_s = time.monotonic()  # the next server gets its full time
        elif time.monotonic() - self._silent_since_s >= self._patience_s and len(self._client.servers) > 1:
            self._silent_since_s = time.monotonic()
            await self._client.force_reconnect()
