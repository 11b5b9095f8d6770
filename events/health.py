"""How a pool is: what was measured, and the problems that follow. It is worked out when asked for, and never stored."""

from typing import Any, Literal

from jobtrail.events.ids import abbreviated
from jobtrail.events.reasons import Reason
from jobtrail.events.record import Tolerant
from jobtrail.events.wording import format_time

ServerState = Literal["up", "behind", "cut_off", "down"]


class BusServer(Tolerant, frozen=True, omit_defaults=False):
    """One server of the bus, as the projector finds it."""

    address: str
    state: ServerState
    lag: int = 0
    """How many of the log's writes it lacks."""


class Certificate(Tolerant, frozen=True, omit_defaults=False):
    kind: Literal["server", "authority"]
    name: str
    """The server's address, or the authority's subject."""
    expires_us: int


class Disk(Tolerant, frozen=True, omit_defaults=False):
    """The file system that holds a part's folder, or a server's store."""

    part: str
    """`bus`, `controller`, `projector`, `notifier` or `archiver`."""
    host: str
    size_bytes: int
    free_bytes: int


class Service(Tolerant, frozen=True, omit_defaults=False):
    """How many of one service run, and how many should."""

    name: str
    hosts: tuple[str, ...]
    """One for each that runs."""
    expected: int


class Problem(Reason, frozen=True, omit_defaults=False):
    """Base of what can be wrong with a pool. Every fact is sent, so a program can rely on its key."""

    @property
    def text(self) -> str:
        raise NotImplementedError

    def as_mapping(self) -> dict[str, Any]:
        """The problem as replies have it."""
        return self.with_text(self.text)


class NoController(Problem, frozen=True, tag="no_controller"):
    @property
    def text(self) -> str:
        return "no controller leads"


class NoMajority(Problem, frozen=True, tag="bus_no_majority"):
    @property
    def text(self) -> str:
        return "no majority of the bus's servers holds the log, so nothing can be written"


class ServerDown(Problem, frozen=True, tag="bus_server_down"):
    server: str

    @property
    def text(self) -> str:
        return f"the bus's server at {self.server} does not answer"


class ServerCutOff(Problem, frozen=True, tag="bus_server_cut_off"):
    server: str

    @property
    def text(self) -> str:
        return f"the bus's server at {self.server} is cut off from its peers; check its route port, or restart it"


class ServerBehind(Problem, frozen=True, tag="bus_server_behind"):
    server: str
    lag: int

    @property
    def text(self) -> str:
        return f"the bus's server at {self.server} is {self.lag:,} writes behind its peers"


class ServiceMissing(Problem, frozen=True):
    """Base of the problems of a service that runs fewer times than it should."""

    expected: int
    hosts: tuple[str, ...]
    """Of those that run."""

    def _count(self, services: str) -> str:
        running = f"{len(self.hosts)} of {self.expected} {services} running, on {abbreviated(self.hosts, joint=', ')}"
        return f"{running}; if that is meant, set monitoring.{services} in the policy"


class StandbyMissing(ServiceMissing, frozen=True, tag="standby_missing"):
    @property
    def text(self) -> str:
        return f"a standby is gone, which leaves {self._count('controllers')}"


class ProjectorMissing(ServiceMissing, frozen=True, tag="projector_missing"):
    @property
    def text(self) -> str:
        return f"a projector is gone, which leaves {self._count('projectors')}"


class CertificateExpiring(Problem, frozen=True, tag="certificate_expiring"):
    kind: Literal["server", "authority"]
    name: str
    expires_us: int
    has_expired: bool

    @property
    def text(self) -> str:
        holder = f"the bus's server at {self.name}" if self.kind == "server" else f"the authority {self.name}"
        verb = "expired" if self.has_expired else "expires"
        return f"the certificate of {holder} {verb} at {format_time(self.expires_us)}"


class DiskLow(Problem, frozen=True, tag="disk_low"):
    part: str
    host: str
    size_bytes: int
    free_bytes: int

    @property
    def text(self) -> str:
        return f"the disk of the {self.part} on {self.host} has only {self.free_bytes // 2**20:,} MiB free"


class AccountsMissing(Problem, frozen=True, tag="accounts_missing"):
    nodes: tuple[str, ...]
    users: tuple[str, ...]
    """Each lacks an account on some of the nodes."""

    @property
    def text(self) -> str:
        nodes, users = (abbreviated(names, joint=", ") for names in (self.nodes, self.users))
        return f"no Unix account is found for {users} on {nodes}; see `jobtrail node list`"


class ArchiverMissing(Problem, frozen=True, tag="archiver_missing"):
    is_erasure_waiting: bool

    @property
    def text(self) -> str:
        need = "redacted jobs wait to be erased" if self.is_erasure_waiting else "the policy has archive_after"
        return f"{need}, but no archiver is heard; run `jobtrail serve archiver`"


class ArchiverFailing(Problem, frozen=True, tag="archiver_failing"):
    host: str
    cause: str

    @property
    def text(self) -> str:
        return f"the archiver on {self.host} has failed, and will try again: {self.cause}"


class ArchiveUnreadable(Problem, frozen=True, tag="archive_unreadable"):
    part: str
    host: str

    @property
    def text(self) -> str:
        return f"the {self.part} on {self.host} cannot read the archive; check its JOBTRAIL_ARCHIVE and its rights"


PROBLEMS: tuple[type[Problem], ...] = (
    NoController, NoMajority, ServerDown, ServerCutOff, ServerBehind, StandbyMissing, ProjectorMissing,
    CertificateExpiring, DiskLow, AccountsMissing, ArchiverMissing, ArchiverFailing, ArchiveUnreadable,
)  # fmt: skip
PROBLEM_CODES = tuple(str(kind.__struct_config__.tag) for kind in PROBLEMS)
