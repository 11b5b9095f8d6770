"""`sinfo`."""

import os
import time
from collections.abc import Callable, Iterator

from jobtrail.compat.output import say_all
from jobtrail.compat.slurm import nodes
from jobtrail.compat.slurm.columns import Field, Layout, short_clock, sort
from jobtrail.compat.slurm.command import Arguments
from jobtrail.compat.slurm.nodes import Queue
from jobtrail.events.errors import Invalid
from jobtrail.events.queries import NodeRow
from jobtrail.events.spec import DISK, MEMORY
from jobtrail.jobfiles.slurm.flags import Flags
from jobtrail.jobfiles.slurm.values import hostnames
from jobtrail.terminal.output import say
from jobtrail.terminal.session import with_pool

_FLAGS = Flags("""
    a|all M|clusters|cluster= e|exact o|format= O|Format= h|noheader R|list-reasons l|long N|Node n|nodes= p|partition=
    S|sort= t|states= s|summarize noconvert local help|usage V|version
""")
_FORMATS = {
    "list-reasons": "%20E %N",
    "summarize": "%{partition}P %.5a %.10l %.16F %N",
    "Node long": "%{node}N %.6D %.{partition}P %.11T %.4c %.6m %.8d %.8f %20E",
    "Node": "%{node}N %.6D %.{partition}P %6t",
    "long": "%{partition}P %.5a %.10l %.6D %.11T %N",
    "": "%{partition}P %.5a %.10l %.6D %.6t %N",
}
_CODES = {"idle": "idle", "mixed": "mix", "allocated": "alloc", "draining": "drng", "drained": "drain", "down": "down"}
_TOTALS = ("NODELIST", "NODES", "NODES(A/I)", "NODES(A/I/O/T)", "CPUS(A/I/O/T)")


def _of_node(value: Callable[[NodeRow], object]) -> Callable[[Queue], object]:
    return lambda row: value(row.nodes[0]) if row.nodes else "n/a"


def _limit(seconds: int | None, absent: str) -> str:
    return short_clock(seconds) if seconds else absent


def _node_counts(row: Queue) -> str:
    busy = sum(bool(node.cpus_used) for node in row.nodes)
    idle = sum(nodes.state(node) == "idle" for node in row.nodes)
    return f"{busy}/{idle}/{len(row.nodes) - busy - idle}/{len(row.nodes)}"


def _cpu_counts(row: Queue) -> str:
    used, total = sum(node.cpus_used for node in row.nodes), sum(node.cpus for node in row.nodes)
    free = sum(node.cpus - node.cpus_used for node in row.nodes if node.state == "up")
    return f"{used}/{free}/{total - used - free}/{total}"


_FIELDS: list[Field[Queue]] = [
    Field("P partition", "PARTITION", lambda row: row.name + "*" * row.policy.default),
    Field("R partitionname", "PARTITION", lambda row: row.name),
    Field("a available", "AVAIL", lambda row: "up"),
    Field("s size", "JOB_SIZE", lambda row: "1-infinite"),
    Field("l time", "TIMELIMIT", lambda row: _limit(row.policy.max_time_s, "infinite")),
    Field("L defaulttime", "DEFAULTTIME", lambda row: _limit(row.policy.default_time_s, "n/a")),
    Field("D nodes", "NODES", lambda row: len(row.nodes)),
    Field("A nodeai", "NODES(A/I)", lambda row: _node_counts(row).rsplit("/", 2)[0]),
    Field("F nodeaiot", "NODES(A/I/O/T)", _node_counts),
    Field("C cpusstate", "CPUS(A/I/O/T)", _cpu_counts),
    Field("N nodelist", "NODELIST", lambda row: nodes.host_list(row.nodes)),
    Field("n nodehost", "HOSTNAMES", _of_node(lambda node: node.name)),
    Field("t statecompact", "STATE", _of_node(lambda node: _CODES[nodes.state(node)])),
    Field("T statelong", "STATE", _of_node(nodes.state)),
    Field("E reason", "REASON", _of_node(lambda node: nodes.reason(node) or "none")),
    Field("c cpus", "CPUS", _of_node(lambda node: node.cpus)),
    Field("O cpusload", "CPU_LOAD", lambda row: "N/A"),  # nodes report none, and this is Slurm's word for that
    Field("m memory", "MEMORY", _of_node(lambda node: node.resources.get(MEMORY, 0))),
    Field("allocmem", "ALLOCMEM", _of_node(lambda node: node.used.get(MEMORY, 0))),
    Field("e freemem", "FREE_MEM", _of_node(lambda node: node.resources.get(MEMORY, 0) - node.used.get(MEMORY, 0))),
    Field("d disk", "TMP_DISK", _of_node(lambda node: node.resources.get(DISK, 0))),
    Field("f features", "AVAIL_FEATURES", _of_node(nodes.features)),
    Field("b features_act", "ACTIVE_FEATURES", _of_node(nodes.features)),
    Field("G gres", "GRES", _of_node(nodes.gpus)),
]


def main(arguments: list[str]) -> int:
    typed = Arguments("sinfo", _FLAGS, arguments)
    typed.refuse_others()
    everything, queues = with_pool(nodes.survey)
    usual = next(text for options, text in _FORMATS.items() if all(option in typed for option in options.split()))
    usual = usual.format(
        partition=max(9, *(len(queue.name) + 1 for queue in queues)),
        node=max([8, *(len(node.name) for node in everything)]),
    )
    chosen = typed.get("Format") or typed.get("format") or os.environ.get("SINFO_FORMAT") or usual
    layout = Layout(_FIELDS, chosen, by_name=bool(typed.get("Format")))

    # Nodes share a line unless a column would tell them apart.
    telling = [column.field for column in layout.columns if column.field.heading not in _TOTALS]
    groups: dict[tuple[object, ...], tuple[Queue, dict[str, NodeRow]]] = {}
    for row in _rows(typed, queues):
        key = (*(field.value(row) for field in telling), "Node" in typed and (row.name, row.nodes[0].name))
        groups.setdefault(key, (row, {}))[1].update((node.name, node) for node in row.nodes)
    rows = [row._replace(nodes=list(members.values())) for row, members in groups.values()]
    sort(rows, _FIELDS, typed.get("sort") or ("N" if "Node" in typed else ""))
    if "long" in typed and "noheader" not in typed:
        say(time.strftime("%a %b %d %H:%M:%S %Y"))
    say_all(layout.lines(rows, header="noheader" not in typed))
    return 0


def _rows(typed: Arguments, queues: list[Queue]) -> Iterator[Queue]:
    """One for each node of each partition, and one for a partition that has none."""
    states, named = _states(typed), set(hostnames(typed.get("nodes") or ""))
    for queue in queues:
        if "partition" in typed and queue.name not in typed.listed("partition"):
            continue
        wanted = [node for node in queue.nodes if nodes.state(node) in states and (not named or node.name in named)]
        yield from (queue._replace(nodes=[node]) for node in wanted)
        if not (wanted or "Node" in typed or "list-reasons" in typed):
            yield queue._replace(nodes=[])


def _states(typed: Arguments) -> set[str]:
    spellings = {word: {state} for state, code in _CODES.items() for word in (state, code)}
    spellings |= {"drain": {"draining", "drained"}, "all": set(_CODES)}
    words = typed.listed("states") or (["drain", "down"] if "list-reasons" in typed else ["all"])
    if unknown := [word for word in words if word.lower() not in spellings]:
        raise Invalid(f"Invalid node state specified: {unknown[0][:80]}; the states are {', '.join(_CODES)}")
    return {state for word in words for state in spellings[word.lower()]}
