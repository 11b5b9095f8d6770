"""Asks a pool how it is. The services may not import the client, so this speaks to the bus itself."""

import os
from contextlib import suppress
from typing import Any, TypeVar

import anyio
import msgspec
from msgspec.structs import replace
from nats.aio.client import Client

from jobtrail.events import subjects
from jobtrail.events.errors import Refused, Unreachable
from jobtrail.events.formats import protocol
from jobtrail.events.formats.protocol import TolerantDecoder
from jobtrail.events.health import BusServer, Certificate, Disk, NoController, NoMajority, Service
from jobtrail.events.ids import SECOND_US, abbreviated, now_us
from jobtrail.events.profile import Profile, find_profile
from jobtrail.events.queries import (
    Answer,
    Clocks,
    ClocksQuery,
    HealthQuery,
    NodesPage,
    NodesQuery,
    PolicyAnswer,
    PolicyQuery,
    PoolHealth,
    PoolStatus,
    Query,
    QueryReply,
    StatusQuery,
)
from jobtrail.events.transport.bus import BUS_ERRORS, LoginUndecided, connected
from jobtrail.events.versions import VERSION
from jobtrail.events.wording import format_skew
from jobtrail.services.admin.bus import registry
from jobtrail.services.admin.local import processes
from jobtrail.services.admin.local.plan import Report, Worker
from jobtrail.services.admin.store import damage
from jobtrail.services.runtime import notifier_report
from jobtrail.services.runtime.disk_guard import check_room
from jobtrail.services.runtime.home import Home

POLL_S = 0.02

_ANSWER_S = 2.0
_EXAMINATION_S = 6.0  # the projector waits for the parts that are silent
_RESTART_S = 4.0  # long enough for a part that has just died to be back
_OWN_SKEW_US = 5 * SECOND_US

_A = TypeVar("_A", bound=Answer)
_replies: TolerantDecoder[QueryReply] = TolerantDecoder(QueryReply)


class Health(msgspec.Struct, kw_only=True):
    """The row of `status --json`."""

    home: str | None = None
    servers: tuple[str, ...]
    bus_version: str | None = None
    sync: bool | None = None
    pids: dict[str, int] = {}
    position: int | None = None
    lag: dict[str, int] = {}
    controller: str | None = None
    versions: dict[str, str] = {}
    worker_versions: dict[str, int] = {}
    """How many nodes have each."""
    clocks: dict[str, float] = {}
    """For each part whose clock is skewed, how many seconds it is ahead of the pool's time."""
    warnings: list[str] = []
    troubles: list[str] = []
    problems: list[dict[str, Any]] = []
    bus_servers: list[BusServer] = []
    services: list[Service] = []
    certificates: list[Certificate] = []
    disks: list[Disk] = []


def examine(home: Home) -> Health:
    profile = find_profile()
    health = Health(servers=profile.servers)
    local = not os.environ.get("JOBTRAIL_PROFILE") or registry.serves(home, profile)
    local = local and profile.munge_socket is None and not registry.is_deployed(home)
    if local and (halt := damage.halt_message(home.store)) and "bus" not in processes.running(home):
        raise Unreachable(f"the bus has halted: {halt}")
    if local and not processes.running(home):
        raise Unreachable(f"the pool in {home.path} is down; start it with `jobtrail up --detach`")
    if local and (report := Report.read(home)):
        health.home, health.bus_version, health.sync = str(home.path), report.plan.bus_version, report.plan.syncs
        health.warnings, health.troubles = report.plan.warnings, list(report.troubles.values())
    if local and home.store.is_dir():
        health.warnings += damage.warnings(home.store)
        health.troubles += filter(None, [damage.halt_message(home.store)])
        try:
            check_room(home.store)
        except Refused as error:
            health.troubles.append(str(error))

    try:
        status = anyio.run(_status, profile, 0.25 if health.troubles else _RESTART_S)
    except Unreachable as error:
        raise Unreachable("; ".join(health.troubles) or str(error)) from None
    if status:
        health.position, health.lag, health.controller = status.position, status.lag, status.controller
        health.versions, health.worker_versions = status.versions | {"this command": VERSION}, status.worker_versions
    if status or not health.troubles:
        with suppress(Unreachable):
            anyio.run(_add_problems, health, profile)
    if not health.troubles and not health.controller:
        health.troubles.append(NoController().text if status else "the projector does not answer")

    if health.controller:
        with suppress(Unreachable):
            anyio.run(_add_clocks, health, profile)
            anyio.run(_add_notifier, health, profile, home if local or registry.serves(home, profile) else None)
    if len(profile.servers) > 1:
        ailing = {server.address for server in health.bus_servers if server.state != "up"}
        health.warnings += anyio.run(_absent_servers, profile, ailing)

    if local:
        health.pids = {part: process.pid for part, process in processes.running(home).items()}
        if "supervisor" not in health.pids:
            health.warnings.append("the supervisor is gone, so nothing is restarted; run `jobtrail up --detach`")
    return health


async def is_ready(profile: Profile, worker: Worker | None) -> bool:
    """Whether a controller leads, the projector answers, and the worker has joined."""
    async with connected(profile, patience_s=0.25) as client:
        status = await _ask(client, profile, StatusQuery(), PoolStatus)
        if not status or not status.controller:
            return False
        if not worker:
            return True
        page = await _ask(client, profile, NodesQuery(name=worker.name), NodesPage)
        offered = worker.node.capacity.items()
        return any(
            row.state != "lost" and all(row.resources.get(kind, 0) == amount for kind, amount in offered)
            for row in (page.rows if page else ())
        )


async def wants_notifier(client: Client, profile: Profile) -> bool | None:
    """Whether the policy has `[notifications]`. None if the pool does not say."""
    answer = await _ask(client, profile, PolicyQuery(), PolicyAnswer)
    return None if answer is None else answer.policy.notifications is not None


async def _status(profile: Profile, patience_s: float) -> PoolStatus | None:
    deadline = anyio.current_time() + patience_s
    async with connected(profile, patience_s=patience_s) as client:
        while True:
            status = await _ask(client, profile, StatusQuery(), PoolStatus)
            if (status and status.controller) or anyio.current_time() > deadline:
                return status
            await anyio.sleep(POLL_S)


async def _add_problems(health: Health, profile: Profile) -> None:
    """A projector of 0.1 knows of none."""
    async with connected(profile, patience_s=_ANSWER_S) as client:
        if not (found := await _ask(client, profile, HealthQuery(), PoolHealth, _EXAMINATION_S)):
            return
    health.problems, health.bus_servers, health.services = found.problems, found.servers, found.services
    health.certificates, health.disks = found.certificates, found.disks
    for problem in found.problems:
        if problem["code"] == NoMajority().code:
            health.troubles.append(problem["text"])
        elif problem["code"] != NoController().code:  # the caller says so, unless it knows the cause
            health.warnings.append(problem["text"])


async def _add_clocks(health: Health, profile: Profile) -> None:
    async with connected(profile, patience_s=_ANSWER_S) as client:
        if not (clocks := await _ask(client, profile, ClocksQuery(), Clocks)):
            return
        skews_us = {row.part: row.skew_us for row in clocks.skewed}
        if abs(own_us := now_us() - clocks.time_us) > _OWN_SKEW_US:
            skews_us["machine that runs this command"] = own_us
    health.clocks = {part: round(skew_us / SECOND_US, 1) for part, skew_us in skews_us.items()}
    if skews_us:
        found = (f"the {part} is {format_skew(skew_us)} the pool's time" for part, skew_us in skews_us.items())
        way_out = "if the leading controller's is right, run `jobtrail clock set`"
        advice = way_out if clocks.leader_skew_us else "no job is harmed by it, but it should be put right"
        health.warnings.append(f"clock skew: {abbreviated(found, joint='; ')}; {advice}")


async def _add_notifier(health: Health, profile: Profile, home: Home | None) -> None:
    """`home` is the pool's, if it is on this machine."""
    async with connected(profile, patience_s=_ANSWER_S) as client:
        if not await wants_notifier(client, profile):
            return
    if not (health.home or notifier_report.is_among(health.versions)):  # a local pool's supervisor sees to it
        health.warnings.append("the policy has [notifications], but no notifier is heard; run `jobtrail notifier`")
    if home and (troubles := notifier_report.read(home.path / "notifier")):
        health.warnings.append(f"the notifier: {abbreviated(troubles, joint='; ')}")


async def _absent_servers(profile: Profile, known: set[str]) -> list[str]:
    """Those that this machine cannot use, though the projector has found no fault with them."""
    absent = []

    async def call(server: str) -> None:
        try:
            async with connected(replace(profile, servers=(server,)), patience_s=_ANSWER_S):
                pass
        except LoginUndecided:
            absent.append(
                f"the bus's server at {server} answers, but no service decides its logins; "
                "in an upgrade, that ends once every server has its new configuration"
            )
        except Unreachable:
            absent.append(f"the bus's server at {server} does not answer, or does not accept {profile.user}")

    async with anyio.create_task_group() as tasks:
        for server in set(profile.servers) - known:
            tasks.start_soon(call, server)
    return sorted(absent)


async def _ask(
    client: Client, profile: Profile, query: Query, expected: type[_A], timeout_s: float = _ANSWER_S
) -> _A | None:
    try:
        message = await client.request(
            subjects.query(profile.user), msgspec.json.encode(query), timeout_s, headers=protocol.HEADERS
        )
    except BUS_ERRORS:
        return None
    reply = _replies.decode(message.data)
    return reply if isinstance(reply, expected) else None
