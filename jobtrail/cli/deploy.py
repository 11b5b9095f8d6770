"""`jobtrail deploy`. It imports the services late, as `jobtrail --help` imports this module."""

import asyncio
import shlex
from collections.abc import Sequence
from pathlib import Path

import click

from jobtrail.events.ids import check_name, node_actor
from jobtrail.rendering.text import plural
from jobtrail.terminal import output

STALE_PROFILES = (
    "the bus's address or authority has changed, so profiles from before are out of date; "
    "`jobtrail user add --force` and `jobtrail node enrol --force` write them again, with the same passwords"
)

FILE = click.Path(path_type=Path)
tls_ca = click.option("--tls-ca", type=FILE, metavar="FILE", help="The authority that signed it. Profiles carry this.")


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--server",
    "addresses",
    multiple=True,
    metavar="HOST[:PORT[:ROUTE_PORT]]",
    help="A server of the bus, as others reach it; once or three times. Default ports: 4222 and 6222.",
)
@click.option(
    "--tls-cert", type=FILE, multiple=True, metavar="FILE", help="A certificate in PEM; one for all, or one a server."
)
@click.option("--tls-key", type=FILE, multiple=True, metavar="FILE", help="Its key.")
@tls_ca
@click.option("--no-tls", is_flag=True, help="Let passwords and jobs cross the network in the clear.")
@click.option("--node", multiple=True, metavar="HOSTS", help="Nodes to enrol, like 'n[1-64]'.")
@click.option("--create-streams", is_flag=True, help="Alone, once the servers run: create the log on them.")
def deploy(
    folder: Path,
    addresses: Sequence[str],
    tls_cert: Sequence[Path],
    tls_key: Sequence[Path],
    tls_ca: Path | None,
    no_tls: bool,
    node: Sequence[str],
    create_streams: bool,
) -> None:
    """Write the configuration of a pool on several machines.

    DIR gets a folder for each nats-server, and the profiles of the services, the nodes and the first admin. It then
    serves as JOBTRAIL_HOME. Running this again keeps all users and passwords.
    """
    from jobtrail import hosts
    from jobtrail.services.admin import deployment
    from jobtrail.services.admin.bus import registry
    from jobtrail.services.admin.bus.addresses import Server
    from jobtrail.services.admin.bus.certificates import Certificate
    from jobtrail.services.runtime.home import Home

    home = Home(folder.expanduser().resolve())
    if create_streams:
        if addresses or tls_cert or tls_key or tls_ca or no_tls or node:
            raise click.UsageError("--create-streams goes with no other option.")
        copies = asyncio.run(deployment.set_up(home))
        output.say(f"The streams are ready, on {plural(copies, 'server')}. The services can start.")
        return

    servers = [Server.parse(address) for address in addresses]
    deployment.check_servers(servers)
    check_tls_options(tls_cert, tls_key, tls_ca, no_tls=no_tls)
    if len(tls_cert) != len(tls_key) or len(tls_cert) not in (0, 1, len(servers)):
        raise click.UsageError("Give --tls-cert and --tls-key once, or once for each --server.")
    pairs = list(zip(tls_cert, tls_key, strict=True)) * len(servers)
    certificates = [
        Certificate.read(cert, key, tls_ca, server.host, for_routes=len(servers) > 1)
        for server, (cert, key) in zip(servers, pairs, strict=False)
        if tls_ca
    ]
    nodes = [check_name("node", name) for names in node for name in sorted(hosts.expanded(names))]

    before = registry.find(home)
    new_nodes = before and any(node_actor(name) not in before.passwords for name in nodes)
    if deployment.write(home, servers, certificates, no_tls=no_tls, nodes=nodes):
        output.note(STALE_PROFILES)
    pool, quoted = registry.load(home), shlex.quote(str(folder))
    output.say(
        f"Wrote {folder}, for a bus {'with' if certificates else 'without'} TLS. Copy each folder to its server:"
    )
    output.say(*(f"  {path} to {server.host}" for server, path in registry.server_folders(home, pool).items()))
    if not before:
        output.say(
            f"Run `jobtrail serve bus` in each, then `jobtrail deploy {quoted} --create-streams`.",
            f"JOBTRAIL_HOME={quoted} then acts as the admin {pool.founder}, and runs `jobtrail serve`.",
            "Run two of `serve controller` and two of `serve projector`, on different machines, so that one may fail.",
            "Run one `serve archiver`, for archive_after and `redact`. All services must share its JOBTRAIL_ARCHIVE.",
            "For mail and webhooks, it also runs `jobtrail notifier`, which elsewhere takes the projector's profile.",
        )
    else:
        output.say(
            "Then reload each server, or restart them one at a time if an address or the use of TLS has changed.",
            "If version 0.1 wrote this folder, first upgrade the services, with their new profiles, and then restart.",
        )
        if new_nodes:
            output.say(
                "The new nodes can log in once a controller leads with the new bus/controller.json. "
                "`jobtrail node enrol` needs no such step, and is the only way back for one that was revoked."
            )


def check_tls_options(cert: object, key: object, ca: object, *, no_tls: bool) -> None:
    given = {"--tls-cert": cert, "--tls-key": key, "--tls-ca": ca}
    missing = [option for option, value in given.items() if not value]
    if len(missing) < len(given) and no_tls:
        raise click.UsageError("--no-tls does not go with --tls-cert, --tls-key or --tls-ca.")
    if 0 < len(missing) < len(given):
        raise click.UsageError(f"TLS also needs {' and '.join(missing)}.")
