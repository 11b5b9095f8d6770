"""Has the bus close each connection whose login the log no longer grants.

Connections are compared with the log, not closed by an order. So a server that was cut off at a revocation, or a
failover just after one, only delays it.
"""

import asyncio
import logging
from contextlib import suppress
from functools import partial

import anyio
import msgspec
from msgspec.structs import replace
from nats.aio.client import Client
from nats.aio.msg import Msg

from jobtrail.events import subjects
from jobtrail.events.profile import ServiceProfile
from jobtrail.events.tokens import token_login
from jobtrail.events.transport.bus import BUS_ERRORS, LoginRejected, connected
from jobtrail.events.transport.ticks import until_tick_s
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.runtime import munge_logins
from jobtrail.services.runtime.callout import SYSTEM_LOGIN, USERS_ACCOUNT, Grant, system_password

_PERIOD_S = 10.0
_RETRY_S = 5.0
_SECOND_LOOK_S = 0.5  # for a login that was granted just before the change, and was not yet listed
_LISTING = msgspec.json.encode({"auth": True, "acc": USERS_ACCOUNT, "limit": 20_000})

_log = logging.getLogger(__name__)


class _Connection(msgspec.Struct):
    cid: int
    authorized_user: str = ""


class _Listing(msgspec.Struct):
    server_id: str
    connections: list[_Connection] | None = None


class _Reply(msgspec.Struct):
    data: _Listing | None = None


class OpenConnections:
    def __init__(self, controller: ServiceProfile, state: PoolState) -> None:
        password, inbox = system_password(controller.blob_key), subjects.inbox_prefix(SYSTEM_LOGIN)
        self._system = replace(controller.log, user=SYSTEM_LOGIN, password=password, inbox_prefix=inbox)
        self._state = state
        self._changed = asyncio.Event()

    def look_again(self) -> None:
        self._changed.set()

    async def keep_checking(self) -> None:
        while True:
            with suppress(LoginRejected):  # by a server that still has an older version's configuration
                async with connected(self._system) as client:
                    await self._check_through(client)
            await anyio.sleep(_RETRY_S)

    async def _check_through(self, client: Client) -> None:
        inbox = client.new_inbox()
        await client.subscribe(inbox, cb=partial(self._on_listing, client))
        while not client.is_closed:
            pause_s = _SECOND_LOOK_S if self._changed.is_set() else until_tick_s(_PERIOD_S)
            self._changed.clear()
            with suppress(*BUS_ERRORS):
                await client.publish(subjects.LIST_CONNECTIONS, _LISTING, reply=inbox)  # each server answers
            with anyio.move_on_after(pause_s):
                await self._changed.wait()

    async def _on_listing(self, client: Client, message: Msg) -> None:
        if not (message.data and (listing := msgspec.json.decode(message.data, type=_Reply).data)):
            return
        for connection in listing.connections or ():
            if (grant := Grant.named(connection.authorized_user)) and not still_holds(self._state, grant):
                _log.info("closing a connection of %s", grant.login)
                order = msgspec.json.encode({"cid": connection.cid})
                await client.publish(subjects.close_connection(listing.server_id), order, reply=client.new_inbox())


def still_holds(state: PoolState, grant: Grant) -> bool:
    logins, login = state.logins, grant.login
    if any(grant == Grant.by_password(login, digest) for digest in logins.digests.get(login, ())):
        return True
    if grant.ground == munge_logins.ground(logins):
        return login not in logins.revoked and logins.accounts.get(login) == login
    if grant.ground.startswith(token_login("")):
        token = state.tokens.issued.get(grant.ground.removeprefix(token_login("")))
        return login == grant.ground or bool(token and not token.revoked)  # a holder may still ask why
    return False
