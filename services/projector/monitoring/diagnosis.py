"""Which of the things that were measured are problems. It has no I/O or clock."""

from collections.abc import Iterable, Iterator, Sequence

from jobtrail.events import health
from jobtrail.events.health import BusServer, Certificate, Disk, Problem, Service
from jobtrail.events.ids import SECOND_US
from jobtrail.events.queries import ArchiveStatus, NodeRow
from jobtrail.services.runtime.presence import Presence

_LOW_SHARE, _LOW_BYTES = 0.1, 5 * 2**30  # a disk is low if it has less than both
_MOST_NAMED = 1000
_MISSING = {"controller": health.StandbyMissing, "projector": health.ProjectorMissing}


def of_servers(servers: Iterable[BusServer], *, has_majority: bool) -> Iterator[Problem]:
    if not has_majority:
        yield health.NoMajority()
    for server in servers:
        match server.state:
            case "down":
                yield health.ServerDown(server.address)
            case "cut_off":
                yield health.ServerCutOff(server.address)
            case "behind":
                yield health.ServerBehind(server.address, server.lag)


def of_services(services: Iterable[Service]) -> Iterator[Problem]:
    for service in services:
        if 0 < len(service.hosts) < service.expected:  # with none, it is not the spare that is missing
            yield _MISSING[service.name](service.expected, service.hosts)


def of_certificates(certificates: Iterable[Certificate], notice_s: int, now_us: int) -> Iterator[Problem]:
    for each in certificates:
        if each.expires_us - now_us < notice_s * SECOND_US:
            yield health.CertificateExpiring(each.kind, each.name, each.expires_us, each.expires_us <= now_us)


def of_disks(disks: Iterable[Disk]) -> Iterator[Problem]:
    for disk in disks:
        if disk.free_bytes < min(_LOW_SHARE * disk.size_bytes, _LOW_BYTES):
            yield health.DiskLow(disk.part, disk.host, disk.size_bytes, disk.free_bytes)


def of_archiving(status: ArchiveStatus, present: Sequence[Presence], *, has_heard_all: bool) -> Iterator[Problem]:
    archivers = [each for each in present if each.part == "archiver"]
    if has_heard_all and not archivers and (status.unerased or status.archive_after_s is not None):
        yield health.ArchiverMissing(is_erasure_waiting=bool(status.unerased))
    for host, cause in sorted({(each.host, each.failure) for each in archivers if each.failure}):
        yield health.ArchiverFailing(host, cause)
    if status.through:
        for part, host in sorted({(each.part, each.host) for each in present if each.lacks_archive}):
            yield health.ArchiveUnreadable(part, host)


def of_nodes(nodes: Iterable[NodeRow]) -> Iterator[Problem]:
    if lacking := [node for node in nodes if node.lacks_accounts_of and node.state != "lost"]:
        users = sorted({user for node in lacking for user in node.lacks_accounts_of})
        yield health.AccountsMissing(tuple(node.name for node in lacking[:_MOST_NAMED]), tuple(users[:_MOST_NAMED]))
