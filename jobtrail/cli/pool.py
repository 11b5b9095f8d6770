"""The commands that run a pool. They import the services late, which keeps `--help` quick and the CLI portable."""

import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jobtrail.cli import deploy, service_options
from jobtrail.events.errors import Error, Invalid
from jobtrail.terminal.output import note, say, warn

if TYPE_CHECKING:
    from jobtrail.events.profile import Profile
    from jobtrail.services.runtime.home import Home


@click.command()
@click.option("--detach", "-d", is_flag=True, help="Return once jobs can be submitted, and leave the pool running.")
@click.option("--config", type=click.Path(), metavar="FILE", help="The policy to put in force, as `config apply` does.")
@service_options.cpus
@service_options.memory
@service_options.gpus
@service_options.any_user
@click.option("--no-worker", is_flag=True, help="Run no jobs here until `jobtrail worker` is started.")
@click.option(
    "--listen",
    metavar="ADDRESS[:PORT]",
    help="Open the pool to other machines, as with 0.0.0.0, until another --listen. At first it is on 127.0.0.1.",
)
@click.option("--advertise", metavar="NAME", help="The name that they use. Default: ADDRESS, or this machine's name.")
@click.option("--tls/--no-tls", default=None, help="Default: TLS unless ADDRESS is on loopback.")
@click.option("--tls-cert", type=deploy.FILE, metavar="FILE", help="A certificate in PEM. Default: a self-signed one.")
@click.option("--tls-key", type=deploy.FILE, metavar="FILE", help="Its key.")
@deploy.tls_ca
def up(
    detach: bool,
    config: str | None,
    cpus: int | None,
    memory: int | None,
    gpus: service_options.Gpus,
    any_user: bool,
    no_worker: bool,
    **network: Any,
) -> None:
    """Start a pool on this machine.

    Its data, address and credentials are kept in JOBTRAIL_HOME. Without --detach it runs until Ctrl-C.
    """
    from jobtrail.services.admin.bus import registry
    from jobtrail.services.admin.bus.addresses import LOOPBACK
    from jobtrail.services.admin.local import control
    from jobtrail.services.admin.local.plan import Report, Worker
    from jobtrail.services.runtime.home import Home
    from jobtrail.services.worker.offer import describe_node

    sized = cpus is not None or memory is not None or bool(gpus) or any_user
    if no_worker and sized:
        raise click.UsageError("--cpus, --memory, --gpus and --any-user do not go with --no-worker")
    home = Home.current()
    registry.check_local(home)
    configure = None if config is None else _policy_step(home, config)
    worker = None
    if not no_worker:
        node = describe_node(
            cpus=cpus, memory_mib=memory, disk_mib=None, gpus=list(gpus) or None, resources={}, attributes={}
        )
        worker = Worker(registry.as_name(socket.gethostname().partition(".")[0]), node, any_user)
    _listen(home, **network)

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    earlier = Report.read(home)
    supervisor = control.start(home, worker, configure)
    try:
        if report := Report.read(home):
            warn(*report.plan.warnings)
        if not supervisor:
            hint = "; to change its worker, run `jobtrail down` first" if sized or no_worker else ""
            say(f"The pool in {home.path} is already up{hint}.")
            return
        say(f"The pool in {home.path} is up. {'`jobtrail down`' if detach else 'Ctrl-C'} stops it.")
        if no_worker and earlier and earlier.plan.worker:
            _remove_own_node(home, earlier.plan.worker.name)
        if (pool := registry.load(home)).listen != LOOPBACK:
            say(f"It listens at {pool.addresses[0]}. Others join with a profile from `user add` or `node enrol`.")
        if detach:
            supervisor.returncode = 0  # let go of it, or Popen warns that it is still running
        elif supervisor.wait():
            raise Error(f"the supervisor died (see {home.log('supervisor')}); run `jobtrail up` or `jobtrail down`")
    except KeyboardInterrupt:
        _stop(home)


def _listen(
    home: "Home",
    listen: str | None,
    advertise: str | None,
    tls: bool | None,
    tls_cert: Path | None,
    tls_key: Path | None,
    tls_ca: Path | None,
) -> None:
    if listen is None:
        if any(option is not None for option in (advertise, tls, tls_cert, tls_key, tls_ca)):
            raise click.UsageError("--advertise and the options for TLS go with --listen.")
        return
    from jobtrail.services.admin.local.listen_settings import ListenSettings

    deploy.check_tls_options(tls_cert, tls_key, tls_ca, no_tls=tls is False)
    files = (tls_cert, tls_key, tls_ca) if tls_cert and tls_key and tls_ca else None
    if ListenSettings.parse(listen, advertise, tls, files).apply(home):
        note(deploy.STALE_PROFILES)


def _remove_own_node(home: "Home", name: str) -> None:
    """Removes the node of the worker that the pool had, as nothing would bring it back. A drain or quarantine stays."""
    import asyncio

    from jobtrail.client.link import TIMEOUT_S, Link
    from jobtrail.events.commands import RemoveNodes

    async def remove() -> None:
        async with Link(_admin_profile(home), TIMEOUT_S).opened() as link:
            for node in await link.nodes(name):
                if node.state == "lost" and not (node.is_drained or node.is_quarantined or node.closed_to):
                    outcome = await link.send(RemoveNodes(name, reason="the pool was started with --no-worker"))
                    say(f"The node of its own worker, {name}, is removed until an `up` without --no-worker.")
                    for remark in outcome.notes:
                        note(remark)

    with suppress(Error):  # the pool is up, and the node may have been removed before
        asyncio.run(remove())


def _admin_profile(home: "Home") -> "Profile":
    from jobtrail.events.profile import find_profile
    from jobtrail.services.admin.bus import registry

    caller = find_profile()
    return caller if registry.serves(home, caller) else find_profile(home.admin_profile)


def _policy_step(home: "Home", file: str) -> Callable[[], None]:
    """Checks the file now, and gives the function that puts it in force."""
    import asyncio

    from jobtrail.client.link import TIMEOUT_S, Link
    from jobtrail.events.commands import ApplyPolicy, Outcome
    from jobtrail.jobfiles.policy import BadPolicy, read_policy
    from jobtrail.services.core.commands.policy import check

    policy = read_policy(file)
    try:
        check(policy)
    except Invalid as error:
        raise BadPolicy(f"{file}: {error}") from None

    async def send() -> Outcome:
        async with Link(_admin_profile(home), TIMEOUT_S).opened() as link:
            return await link.send(ApplyPolicy(policy, starting=True))

    def apply() -> None:
        outcome = asyncio.run(send())
        say(f"The policy of {file} is in force.")
        for remark in outcome.notes:
            note(remark)

    return apply


@click.command()
def down() -> None:
    """Stop the pool on this machine.

    Running jobs are stopped and go back to the queue, and pilots are cancelled. Nothing is deleted.
    """
    from jobtrail.services.admin.bus import registry
    from jobtrail.services.runtime.home import Home

    with suppress(registry.Unreadable):  # a pool can be stopped without its logins
        registry.check_local(Home.current())
    _stop(Home.current())


def _stop(home: "Home") -> None:
    from jobtrail.cli.pilots import stop_launchers
    from jobtrail.services.admin.local import control

    try:
        stop_launchers()  # first, while there is a pool to take their jobs back
    except Error as error:
        warn(str(error))
    say(f"The pool in {home.path} is down." if control.stop(home) else f"No pool is running in {home.path}.")


@click.command()
@click.argument("service", type=click.Choice(["controller", "projector", "bus", "archiver"]))
def serve(service: str) -> None:
    """Run one service in the foreground.

    It joins the pool of JOBTRAIL_HOME, or that of the service's profile in JOBTRAIL_PROFILE. A second controller
    stands by. It exits 65 on a damaged log, which a restart cannot mend.

    `bus` runs nats-server in a deployed server's folder, and keeps a copy of whatever its recovery cuts.

    `archiver` follows the policy's archive_after, and erases redacted jobs. A pool of `jobtrail up` needs none.
    """
    from jobtrail.services.admin.bus import deployed_bus
    from jobtrail.services.admin.local import parts
    from jobtrail.services.runtime.home import Home

    with service_options.last_words_logged():
        if service == "bus":
            deployed_bus.run(Path.cwd())
        elif service == "archiver":
            parts.run_archiver(Home.current())
        else:
            parts.run_service(Home.current(), service)
