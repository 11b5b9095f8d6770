"""`sinfo`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from jobtrail.client.link import Link
from jobtrail.client.reserving import ReservationRow
from jobtrail.compat.output import say_all
from jobtrail.compat.slurm import documents, node_documents, nodes
from jobtrail.compat.slurm.columns import Field, Layout, sort
from jobtrail.compat.slurm.nodes import Outage
from jobtrail.compat.slurm.reporting import Report
from jobtrail.compat.slurm.sinfo_fields import AMOUNTS, FIELDS, OF_OUTAGES, TOTALS, Row
from jobtrail.compat.slurm.times import clock, timestamp
from jobtrail.events.errors import Invalid
from jobtrail.events.queries import NodeRow
from jobtrail.hosts import folded
from jobtrail.jobfiles.slurm.flags import Flags
from jobtrail.jobfiles.slurm.values import hostnames
from jobtrail.terminal.connection import with_pool
from jobtrail.terminal.output import say

_FLAGS = Flags("""
    a|all M|clusters|cluster= d|dead e|exact federation F|future o|format= O|Format= hide i|iterate= json?
    R|list-reasons local l|long noconvert N|Node n|nodes= h|noheader p|partition= T|reservation r|responding S|sort=
    t|states= s|summarize v|verbose yaml? help|usage V|version
""")
_VARIABLES = {
    "SINFO_FORMAT": "format Format list-reasons long Node summarize",
    "SINFO_PARTITION": "partition",
    "SINFO_SORT": "sort",
    "SLURM_CLUSTERS": "clusters",
}
# The first whose options are all given.
_FORMATS = {
    "summarize": "%#P %.5a %.10l %.16F %N",
    "Node long": "%#N %.6D %.#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E",
    "Node": "%#N %.6D %.#P %6t",
    "list-reasons long": "%20E %12U %19H %6t %N",
    "list-reasons": "%20E %9u %19H %N",
    "long": "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %.11i %N",
    "": "%#P %.5a %.10l %.6D %.6t %N",
}
_ALIKE_IN_JSON = "%P%T%E%i%f%G%c%m%d"

# For each word of --states, the state or the flag that a node must have.
_STATES = {
    "alloc": "ALLOCATED", "allocated": "ALLOCATED", "down": "DOWN", "drain": "DRAIN", "drained": "drained",
    "draining": "draining", "drng": "draining", "idle": "IDLE", "mix": "MIXED", "mixed": "MIXED",
    "no_respond": "NOT_RESPONDING", "resv": "RESERVED", "reserved": "RESERVED", "all": "all",
}  # fmt: skip
_OTHER_STATES = """
    blocked cloud comp completing fail future futr maint npc perfctrs planned power_down powering_down powered_down
    powering_up reboot reboot^ reboot_issued reboot_requested unk unknown
"""


def main(arguments: list[str]) -> int:
    typed = Report("sinfo", _FLAGS, arguments, _VARIABLES)
    typed.refuse_others()
    documents.check(typed)
    listing = _list_reservations if "reservation" in typed else partial(_list, _states(typed))
    return typed.repeat(lambda: with_pool(partial(listing, typed)))


async def _list(states: list[set[str]], typed: Report, link: Link) -> int:
    everything, queues = await nodes.survey(link)
    reserved = {
        host: each.id for each in await nodes.reservations(link) if each.state == "active" for host in each.hosts
    }
    named = set(hostnames(",".join(typed.listed("nodes"))))
    wanted = typed.listed("partition")
    partitions = [Row(place, queue, []) for place, queue in enumerate(queues) if not wanted or queue.name in wanted]
    singles = [
        row
        for partition in partitions
        for node in partition.queue.nodes
        if (not named or node.name in named)
        and _passes(typed, states, row := partition._replace(nodes=[node], reservation=reserved.get(node.name, "")))
    ]
    if documents.is_asked(typed):
        groups = _joined(typed, singles, [column.field for column in Layout(FIELDS, _ALIKE_IN_JSON).columns])
        shown = [node_documents.of_group(row.queue, row.nodes, row.reservation) for row in groups]
        documents.dump(typed, {"sinfo": shown})
        return 0

    layout = _layout(typed, everything, partitions)
    if layout.headings & OF_OUTAGES:
        outages = await _lasting_outages(link, everything)
        singles = [row._replace(outage=outages.get(row.nodes[0].name)) for row in singles]
    merged = TOTALS if "exact" in typed else TOTALS | AMOUNTS
    rows = _joined(typed, singles, [column.field for column in layout.columns if column.field.heading not in merged])
    if "PARTITION" in layout.headings and "Node" not in typed:
        rows += (each for each in partitions if all(row.place != each.place for row in rows))
    sort(rows, FIELDS, typed.get("sort") or ("N" if "Node" in typed else "#P,-t"))
    typed.print_preamble()
    say_all(layout.lines(rows, header="noheader" not in typed))
    return 0


def _layout(typed: Report, everything: list[NodeRow], partitions: list[Row]) -> Layout[Row]:
    """A `#` in place of a width stands for that of the longest name."""
    widths = {
        "P": max([9, *(len(row.queue.name) + row.queue.policy.default for row in partitions)]),
        "N": max([8, *(len(node.name) for node in everything)]),
    }
    usual = next(text for options, text in _FORMATS.items() if all(option in typed for option in options.split()))
    text = typed.get("format") or usual
    typed.add("format", re.sub(r"(%\.?)#([PN])", lambda match: f"{match[1]}{widths[match[2]]}{match[2]}", text))
    return typed.layout(FIELDS, usual, "Invalid node format specification")


async def _lasting_outages(link: Link, everything: list[NodeRow]) -> dict[str, Outage]:
    closed = tuple(node.name for node in everything if node.state != "up")
    return {each.node: each for each in await nodes.outages(link, closed) if not each.end_us} if closed else {}


def _joined(typed: Report, singles: Iterable[Row], telling: Sequence[Field[Row]]) -> list[Row]:
    """Nodes share a row unless one of these fields tells them apart."""
    groups: dict[tuple[object, ...], tuple[Row, dict[str, NodeRow]]] = {}
    for row in singles:
        [node] = row.nodes
        key = (*(str(field.value(row)) for field in telling), "Node" in typed and (row.place, node.name))
        groups.setdefault(key, (row, {}))[1][node.name] = node
    return [row._replace(nodes=list(members.values())) for row, members in groups.values()]


def _states(typed: Report) -> list[set[str]]:
    """Alternatives, of which a node must have one in full."""
    items = typed.listed("states") or (["down", "drain"] if "list-reasons" in typed else ["all"])
    for word in (word for item in items for word in item.split("&")):
        if word.lower() not in (*_STATES, *_OTHER_STATES.split()):
            raise Invalid(f'Bad state string: "{word[:80]}"; the states are {", ".join(_STATES)}')
    return [{_STATES.get(word, "never") for word in item.lower().split("&")} for item in items]


def _passes(typed: Report, states: list[set[str]], row: Row) -> bool:
    has = {"all", row.state, *row.flags}
    if "MIXED" in has:
        has.add("ALLOCATED")
    if ("responding" if "NOT_RESPONDING" in has else "dead") in typed:
        return False
    return any(wanted <= has for wanted in states)


async def _list_reservations(typed: Report, link: Link) -> int:
    rows = await nodes.reservations(link)
    if documents.is_asked(typed):
        everything, _ = await nodes.survey(link)
        shown = [node_documents.of_reservation(row, everything) for row in rows]
        documents.dump(typed, documents.current(reservations=shown))
    elif not rows:
        say("No reservations in the system")
    else:
        headings = "RESV_NAME", "STATE", "START_TIME", "END_TIME", "DURATION", "NODELIST"
        lines = [] if "noheader" in typed else [headings]
        width = max(9, *(len(row.id) for row in rows))
        pattern = f"{{:{width}}}  {{:>8}}  {{:>19}}  {{:>19}}  {{:>11}}  {{}}"
        say_all(pattern.format(*cells) for cells in (*lines, *map(_of_reservation, rows)))
    return 0


def _of_reservation(row: ReservationRow) -> Iterator[str]:
    yield from (row.id, nodes.reservation_state(row), *map(timestamp, nodes.period_us(row)))
    yield clock(seconds) if (seconds := nodes.duration_s(row)) else "UNLIMITED"
    yield folded(row.hosts)
