"""Writes all that a pool on several machines needs into one folder, and readies its bus once that runs."""

from collections.abc import Iterable, Sequence

import anyio

from jobtrail.events.errors import Error, Invalid, Unreachable
from jobtrail.events.ids import node_actor
from jobtrail.events.passwords import new_password
from jobtrail.events.transport.bus import BUS_ERRORS, connected
from jobtrail.events.transport.log import create_streams
from jobtrail.services.admin.archiving.logins import ArchiverProfile
from jobtrail.services.admin.bus import configuration, disk_report, guard_logins, registry, rights
from jobtrail.services.admin.bus.addresses import Server, is_loopback, joined
from jobtrail.services.admin.bus.certificates import Certificate
from jobtrail.services.admin.bus.registry import Registry
from jobtrail.services.runtime.home import Home, write_json

_READY_S = 60  # for servers that are still starting, and for their first election
_RETRY_S = 0.2


def check_servers(servers: Sequence[Server]) -> None:
    if len(servers) not in (1, 3):
        why = "two stop when either does, as a write needs a majority" if len(servers) == 2 else f"not {len(servers)}"
        raise Invalid(f"give --server once or three times; {why}")
    if len(servers) == 1:
        return
    sockets = [joined(server.host, port) for server in servers for port in (server.port, server.route_port)]
    if twice := next((socket for socket in sockets if sockets.count(socket) > 1), None):
        raise Invalid(f"{twice} is used twice; give each --server a host of its own, or its own PORT and ROUTE_PORT")
    if len({is_loopback(server.host) for server in servers}) > 1:
        raise Invalid("other machines cannot reach a --server on loopback; put all of them there, or none")


def write(
    home: Home, servers: Sequence[Server], certificates: Sequence[Certificate], *, no_tls: bool, nodes: Iterable[str]
) -> bool:
    """Writes the servers' folders and the profiles.

    Passwords that exist stay. Gives whether profiles from before are now out of date.
    """
    registry.check_owner(home)
    before = registry.find(home)
    if before:
        _check_change(home, before, servers)
    if not (certificates or no_tls):
        if before and before.tls_ca:
            raise Invalid(f"the bus of {home.path} has TLS; give --tls-cert, --tls-key and --tls-ca again, or --no-tls")
        if exposed := next((server for server in servers if not is_loopback(server.host)), None):
            raise Invalid(
                f"{exposed.host} is not on loopback, so passwords and jobs would cross the network; "
                "give --tls-cert, --tls-key and --tls-ca, or accept that with --no-tls"
            )
    home.create()
    with registry.founding(home) as pool:
        pool.servers, pool.tls_ca = tuple(servers), certificates[0].authority if certificates else ""
        pool.route_password = pool.route_password or new_password()
        for node in nodes:
            pool.add(node_actor(node))
        for number, folder in enumerate(registry.server_folders(home, pool).values()):
            home.folder(*folder.relative_to(home.path).parts, configuration.STORE)
            if certificates:
                certificates[number].install(folder)
    for address, folder in zip(pool.addresses, registry.server_folders(home, pool).values(), strict=True):
        guard = guard_logins.GuardProfile.of(pool, address)
        write_json(folder / disk_report.PROFILE_FILE, guard.log)
        write_json(folder / guard_logins.PROFILE_FILE, guard)
    write_json(home.bus / "probe.json", pool.profile(rights.PROBE_LOGIN))
    write_json(home.service_profile("archiver"), ArchiverProfile.of(pool))
    prefix = node_actor("")
    for login in pool.passwords:
        if login.startswith(prefix):
            write_json(home.folder("enrolled") / f"{login.removeprefix(prefix)}.json", pool.profile(login))
    return bool(before and (before.addresses, before.tls_ca) != (pool.addresses, pool.tls_ca))


async def set_up(home: Home) -> int:
    """Creates the streams that are not there yet, with a copy on each server. Gives the number of copies."""
    pool = registry.find(home)
    if not (pool and pool.is_deployed):
        raise Error(f"nothing is deployed in {home.path}; run `jobtrail deploy` with --server first")
    deadline = anyio.current_time() + _READY_S
    async with connected(pool.profile(rights.SETUP_LOGIN), patience_s=_READY_S) as client:
        while True:
            try:
                await create_streams(client, len(pool.servers))
                return len(pool.servers)
            except BUS_ERRORS as error:
                if anyio.current_time() > deadline:
                    raise Unreachable(
                        f"the bus did not create the streams within {_READY_S} s ({error}); "
                        "check that every server runs and reaches the others' route ports; if so, restart them"
                    ) from None
            await anyio.sleep(_RETRY_S)


def _check_change(home: Home, before: Registry, servers: Sequence[Server]) -> None:
    move = "deploy into a new folder, and bring the log there with `jobtrail backup` and `jobtrail restore`"
    if not before.is_deployed:
        raise Error(f"{home.path} holds a pool of `jobtrail up`; {move}")
    if len(servers) != len(before.servers):
        raise Error(f"the bus of {home.path} cannot go from {len(before.servers)} to {len(servers)} servers; {move}")
    for old, new in zip(before.servers, servers, strict=True):
        if new != old and new in before.servers:
            order = ", ".join(joined(server.host, server.port) for server in before.servers)
            raise Error(f"a server's place in the list is its identity; keep the order {order}")
