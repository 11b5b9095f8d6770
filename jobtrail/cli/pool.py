"""The commands that run a pool. They import the services late, which keeps `--help` quick and the CLI portable."""

import signal
import socket
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jobtrail.cli import deploy
from jobtrail.events import limits
from jobtrail.events.errors import Error, Invalid, LogDamaged
from jobtrail.events.ids import check_name
from jobtrail.rendering.text import plural
from jobtrail.terminal.exit_codes import exit_code
from jobtrail.terminal.last_words import log_last_words
from jobtrail.terminal.output import json_lines, note, say
from jobtrail.units import parse_gpus, parse_size_mib

if TYPE_CHECKING:
    from jobtrail.services.runtime.home import Home

_Gpus = Sequence[tuple[str | None, int]]


def _parsed(parse: Callable[[str], Any]) -> Callable[[click.Context, click.Parameter, Any], Any]:
    """An option's callback, which makes a value that does not parse a usage error."""

    def callback(_context: click.Context, option: click.Parameter, given: Any) -> Any:
        try:
            return [parse(text) for text in given] if option.multiple else None if given is None else parse(given)
        except Invalid as error:
            raise click.BadParameter(str(error)) from None

    return callback


def _attribute(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (equals and key.isascii() and key.isidentifier()):
        raise Invalid(f"{text!r} is not KEY=VALUE with a key of letters, digits and _, like Rack=12")
    return key, value.strip()


def _requirements(source: str) -> str:
    from jobtrail.ads import parsed

    parsed(source, "the expression")
    return source


def _resource(text: str) -> tuple[str, int]:
    name, _, amount = text.partition("=")
    if not (name and amount.isdecimal() and len(amount) < 20 and int(amount) <= limits.RESOURCE_AMOUNT):
        raise Invalid(f"{text!r} is not NAME=N with a whole number up to {limits.RESOURCE_AMOUNT}, like fpga=2")
    return name, int(amount)


_cpus = click.option(
    "--cpus",
    type=click.IntRange(1, limits.RESOURCE_AMOUNT),
    metavar="N",
    help="CPUs to offer, which may exceed the machine's. Default: detected.",
)
_memory = click.option(
    "--memory", metavar="SIZE", callback=_parsed(parse_size_mib), help="Memory to offer, like 8G. Default: detected."
)
_gpus = click.option(
    "--gpus",
    metavar="[MODEL:]N",
    multiple=True,
    callback=_parsed(parse_gpus),
    help="GPUs to offer; repeat it for each model. Default: detected.",
)
_any_user = click.option(
    "--any-user",
    is_flag=True,
    help="If not root: run other users' jobs too, as this account, which gives them all that it can reach.",
)


@click.command()
@click.option("--detach", "-d", is_flag=True, help="Return once jobs can be submitted, and leave the pool running.")
@click.option("--config", type=click.Path(), metavar="FILE", help="The policy to put in force, as `config apply` does.")
@_cpus
@_memory
@_gpus
@_any_user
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
    gpus: _Gpus,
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
    from jobtrail.services.worker.system import describe_node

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
    _open(home, **network)

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    supervisor = control.start(home, worker, configure)
    try:
        if report := Report.read(home):
            _warn(report.plan.warnings)
        if not supervisor:
            hint = "; to change its worker, run `jobtrail down` first" if sized or no_worker else ""
            say(f"The pool in {home.path} is already up{hint}.")
            return
        say(f"The pool in {home.path} is up. {'`jobtrail down`' if detach else 'Ctrl-C'} stops it.")
        if (pool := registry.load(home)).listen != LOOPBACK:
            say(f"It listens at {pool.addresses[0]}. Others join with a profile from `user add` or `node enrol`.")
        if detach:
            supervisor.returncode = 0  # let go of it, or Popen warns that it is still running
        elif supervisor.wait():
            raise Error(f"the supervisor died (see {home.log('supervisor')}); run `jobtrail up` or `jobtrail down`")
    except KeyboardInterrupt:
        _stop(home)


def _open(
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


def _policy_step(home: "Home", file: str) -> Callable[[], None]:
    """Checks the file now, and gives the function that puts it in force."""
    import asyncio

    from jobtrail.client.link import TIMEOUT_S, Link
    from jobtrail.events.commands import ApplyPolicy, Outcome
    from jobtrail.events.profile import find_profile
    from jobtrail.jobfiles.policy import BadPolicy, read_policy
    from jobtrail.services.admin.bus import registry
    from jobtrail.services.core.commands.policy import check

    policy = read_policy(file)
    try:
        check(policy)
    except Invalid as error:
        raise BadPolicy(f"{file}: {error}") from None

    async def send() -> Outcome:
        caller = find_profile()
        profile = caller if registry.serves(home, caller) else find_profile(home.admin_profile)
        async with Link(profile, TIMEOUT_S).opened() as link:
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

    Running jobs are stopped and go back to the queue. Nothing is deleted.
    """
    from jobtrail.services.admin.bus import registry
    from jobtrail.services.runtime.home import Home

    with suppress(registry.Unreadable):  # a pool can be stopped without its logins
        registry.check_local(Home.current())
    _stop(Home.current())


def _stop(home: "Home") -> None:
    from jobtrail.services.admin.local import control

    say(f"The pool in {home.path} is down." if control.stop(home) else f"No pool is running in {home.path}.")


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def status(as_json: bool) -> None:
    """Show the pool's processes, each part's version, the log's position and each view's lag.

    Exits 0 if all is well, 1 if a part is in trouble, and 3 if no pool answers.
    """
    from jobtrail.services.admin.local import health
    from jobtrail.services.runtime.home import Home

    found = health.examine(Home.current())
    if as_json:
        json_lines([found])
    else:
        lines = {
            "home": found.home,
            "address": ", ".join(found.servers),
            "nats-server": found.bus_version and f"{found.bus_version}, sync {'on' if found.sync else 'OFF'}",
            "processes": ", ".join(f"{part} {pid}" for part, pid in found.pids.items()),
            "versions": _versions(found.versions, found.worker_versions),
            "position": found.position,
            "lag": ", ".join(f"{view} {commits}" for view, commits in found.lag.items()),
        }
        say(*(f"{label:12} {value}" for label, value in lines.items() if value not in (None, "")))
    _warn(found.warnings)
    if found.troubles:
        raise Error("; ".join(found.troubles))


def _versions(parts: dict[str, str], workers: dict[str, int]) -> str:
    """Like `0.2.0: projector on head1, 9 workers; 0.1.0: 1 worker`."""
    by_version: dict[str, list[str]] = {}
    for part, version in parts.items():
        by_version.setdefault(version, []).append(part)
    for version, count in workers.items():
        by_version.setdefault(version, []).append(plural(count, "worker"))
    return "; ".join(f"{version}: {', '.join(names)}" for version, names in by_version.items())


@click.command()
@click.argument("service", type=click.Choice(["controller", "projector", "bus"]))
def serve(service: str) -> None:
    """Run one service in the foreground.

    It joins the pool of JOBTRAIL_HOME, or that of the service's profile in JOBTRAIL_PROFILE. A second controller
    stands by. It exits 65 on a damaged log, which a restart cannot mend.

    `bus` runs nats-server in a deployed server's folder, and keeps a copy of whatever its recovery cuts.
    """
    from jobtrail.services.admin.bus import deployed_bus
    from jobtrail.services.admin.local import parts
    from jobtrail.services.runtime.home import Home

    with _last_words_logged():
        if service == "bus":
            deployed_bus.run(Path.cwd())
        else:
            parts.run_service(Home.current(), service)


@click.command()
@click.option(
    "--name",
    required=True,
    metavar="NAME",
    callback=_parsed(lambda name: check_name("node", name)),
    help="The node's name in the pool.",
)
@_cpus
@_memory
@click.option(
    "--disk", metavar="SIZE", callback=_parsed(parse_size_mib), help="Disk to offer, like 100G. Default: detected."
)
@_gpus
@click.option(
    "--resource", metavar="NAME=N", multiple=True, callback=_parsed(_resource), help="A resource of the site's own."
)
@click.option(
    "--attr",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_parsed(_attribute),
    help="An attribute of the node, as a ClassAd expression.",
)
@click.option(
    "--requirements", metavar="EXPR", callback=_parsed(_requirements), help="What a job must satisfy to run here."
)
@_any_user
def worker(
    name: str,
    cpus: int | None,
    memory: int | None,
    disk: int | None,
    gpus: _Gpus,
    resource: list[tuple[str, int]],
    attr: list[tuple[str, str]],
    requirements: str | None,
    any_user: bool,
) -> None:
    """Run one execute node in the foreground.

    It enrols itself in the pool of JOBTRAIL_HOME, or uses the node's profile in JOBTRAIL_PROFILE. On Ctrl-C or TERM
    its jobs go back to the queue.
    """
    from jobtrail.services.admin.local import parts
    from jobtrail.services.admin.local.plan import Worker
    from jobtrail.services.runtime.home import Home
    from jobtrail.services.worker.attributes import as_sources
    from jobtrail.services.worker.system import describe_node

    describe = partial(
        describe_node, cpus=cpus, memory_mib=memory, disk_mib=disk, gpus=list(gpus) or None, resources=dict(resource)
    )
    given = attr if requirements is None else [*attr, ("Requirements", requirements)]
    node = describe(attributes=as_sources(given, describe(attributes={}), note) if given else {})
    with _last_words_logged():
        parts.run_worker(Home.current(), Worker(name, node, any_user))


@contextmanager
def _last_words_logged() -> Iterator[None]:
    """Ends a service that fails with the cause, in the form of its other lines, and with a code for its supervisor."""
    try:
        yield
    except Error as error:
        log_last_words(error)
        if isinstance(error, LogDamaged):
            from jobtrail.services.admin.local.parts import HALTED

            sys.exit(HALTED)
        sys.exit(exit_code(error))


def _warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        note(f"warning: {warning}")
