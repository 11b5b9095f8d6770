"""The fields of `sinfo --format` and `--Format`."""

from collections.abc import Callable
from typing import NamedTuple

from jobtrail.compat.slurm import nodes, unix
from jobtrail.compat.slurm.columns import Field, Ranked, constant, constants
from jobtrail.compat.slurm.command import VERSION
from jobtrail.compat.slurm.facts import NULL
from jobtrail.compat.slurm.nodes import Outage, Queue
from jobtrail.compat.slurm.times import short_clock, timestamp
from jobtrail.events.queries import NodeRow
from jobtrail.events.spec import DISK, MEMORY

# In the order in which Slurm sorts them.
STATE_CODES = {
    "idle": "idle", "allocated": "alloc", "mixed": "mix", "reserved": "resv", "drained": "drain", "draining": "drng",
    "down*": "down*",
}  # fmt: skip

TOTALS = frozenset({"NODELIST", "NODES", "NODES(A/I)", "NODES(A/I/O/T)", "CPUS(A/I/O/T)"})
"""The headings of fields that never tell nodes apart."""
AMOUNTS = frozenset({"CPUS", "SOCKETS", "S:C:T", "MEMORY", "FREE_MEM", "TMP_DISK"})
"""And of those that do so only with --exact."""
OF_OUTAGES = frozenset({"USER", "TIMESTAMP"})


class Row(NamedTuple):
    """Nodes of a partition that look alike. There may be none."""

    place: int
    """The partition's in the policy."""
    queue: Queue
    nodes: list[NodeRow]
    reservation: str = ""
    outage: Outage | None = None

    @property
    def state(self) -> str:
        return nodes.state(self.nodes[0], is_reserved=bool(self.reservation)) if self.nodes else "n/a"

    @property
    def flags(self) -> list[str]:
        return nodes.flags(self.nodes[0], is_reserved=bool(self.reservation)) if self.nodes else []


def _of_node(value: Callable[[NodeRow], object], absent: object) -> Callable[[Row], object]:
    return lambda row: value(row.nodes[0]) if row.nodes else absent


def _least(amount: Callable[[NodeRow], int], more: str = "+") -> Callable[[Row], Ranked]:
    """Like `8+` if the nodes differ. `more` may have a place for the highest."""

    def value(row: Row) -> Ranked:
        amounts = sorted(map(amount, row.nodes)) or [0]
        return Ranked(amounts[0], f"{amounts[0]}{more.format(amounts[-1]) if amounts[-1] > amounts[0] else ''}")

    return value


def _limit(seconds: int | None, absent: str) -> Ranked:
    return Ranked(seconds, short_clock(seconds)) if seconds else Ranked(float("inf"), absent)


def _state(row: Row, *, is_short: bool) -> Ranked:
    rank = list(STATE_CODES).index(row.state) if row.nodes else -1
    return Ranked(rank, STATE_CODES.get(row.state, row.state) if is_short else row.state)


def _since(row: Row) -> Ranked:
    start_us = row.outage.start_us if row.outage else 0
    return Ranked(start_us, timestamp(start_us))


def _user_and_uid(row: Row) -> str:
    return f"{row.outage.actor}({unix.owner(row.outage.actor).uid})" if row.outage else "Unknown"


_cpus = _least(lambda node: node.cpus)

FIELDS: list[Field[Row]] = [
    Field("P partition", "PARTITION", lambda row: row.queue.name + ("*" if row.queue.policy.default else "")),
    Field("R partitionname", "PARTITION", lambda row: row.queue.name),
    Field("#P", "PARTITION", lambda row: row.place),
    Field("l time", "TIMELIMIT", lambda row: _limit(row.queue.policy.max_time_s, "infinite")),
    Field("L defaulttime", "DEFAULTTIME", lambda row: _limit(row.queue.policy.default_time_s, "n/a")),
    Field("g groups", "GROUPS", lambda row: ",".join(nodes.unix_groups(row.queue)) or "all"),
    Field("D nodes", "NODES", lambda row: len(row.nodes)),
    Field("A nodeai", "NODES(A/I)", lambda row: "{}/{}".format(*nodes.node_counts(row.nodes))),
    Field("F nodeaiot", "NODES(A/I/O/T)", lambda row: nodes.node_counts(row.nodes)),
    Field("C cpusstate", "CPUS(A/I/O/T)", lambda row: nodes.cpu_counts(row.nodes)),
    Field("N nodelist", "NODELIST", lambda row: nodes.host_list(row.nodes)),
    Field("n nodehost", "HOSTNAMES", _of_node(lambda node: node.name, "")),
    Field("o nodeaddr", "NODE_ADDR", _of_node(lambda node: node.name, "")),
    Field("t statecompact", "STATE", lambda row: _state(row, is_short=True)),
    Field("T statelong", "STATE", lambda row: _state(row, is_short=False)),
    Field("statecomplete", "STATECOMPLETE", lambda row: "+".join(row.flags).lower() or "n/a"),
    Field("E reason", "REASON", _of_node(lambda node: nodes.reason(node) or "none", "none")),
    Field("H timestamp", "TIMESTAMP", _since),
    Field("u user", "USER", lambda row: row.outage.actor if row.outage else "Unknown"),
    Field("U userlong", "USER", _user_and_uid),
    Field("i reservation", "RESERVATION", lambda row: row.reservation),
    Field("c cpus", "CPUS", _cpus),
    # As in Slurm for a node that is described by its CPUs alone.
    Field("X sockets", "SOCKETS", _cpus),
    Field("z socketcorethread", "S:C:T", lambda row: f"{_cpus(row)}:1:1" if row.nodes else "0:0:0"),
    Field("m memory", "MEMORY", _least(lambda node: node.resources.get(MEMORY, 0))),
    Field("allocmem", "ALLOCMEM", _of_node(lambda node: node.used.get(MEMORY, 0), 0)),
    Field("e freemem", "FREE_MEM", _least(nodes.free_memory_mib, "-{}")),
    Field("d disk", "TMP_DISK", _least(lambda node: node.resources.get(DISK, 0))),
    Field("f features", "AVAIL_FEATURES", _of_node(nodes.features, NULL)),
    Field("b features_act", "ACTIVE_FEATURES", _of_node(nodes.features, NULL)),
    Field("G gres", "GRES", _of_node(nodes.gpus, NULL)),
    Field("gresused", "GRES_USED", _of_node(nodes.gpus_used, NULL)),
    constant("a available", "AVAIL", "up"),
    constant("B maxcpuspernode", "MAX_CPUS_PER_NODE", "UNLIMITED"),
    constant("h oversubscribe", "OVERSUBSCRIBE", "NO"),
    constant("M preemptmode", "PREEMPT_MODE", "OFF"),
    constant("port", "PORT", 0),
    constant("r root", "ROOT", "no"),
    constant("s size", "JOB_SIZE", "1-infinite"),
    constant("S allocnodes", "ALLOCNODES", "all"),
    constant("v version", "VERSION", VERSION),
    *constants("N/A", "O,cpusload=CPU_LOAD V,cluster=CLUSTER"),
    *constants(NULL, "comment=COMMENT extra=EXTRA"),
    *constants(1, "Y,cores=CORES Z,threads=THREADS w,weight=WEIGHT I,priorityjobfactor=PRIO_JOB_FACTOR"),
    constant("p prioritytier priority", "PRIO_TIER", 1),
]
