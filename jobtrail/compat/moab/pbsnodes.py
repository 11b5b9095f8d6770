"""`pbsnodes`, with Torque's options and PBS Pro's."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from jobtrail.client.link import Link
from jobtrail.client.pool import Pool
from jobtrail.compat.moab import flavour, nodes, records
from jobtrail.compat.moab.command import Arguments, BadUsage, pbs_command
from jobtrail.compat.moab.nodes import Slots
from jobtrail.compat.moab.pbs_listings import UNKNOWN
from jobtrail.compat.output import advise, complain, say_all
from jobtrail.events.errors import Error
from jobtrail.events.queries import NodeRow
from jobtrail.events.spec import GPUS, MEMORY
from jobtrail.terminal.connection import with_pool

_USAGE = """pbsnodes [-a] [-x | -F json | -F dsv [-D DELIMITER]] [-q] [NODE | :PROPERTY]...
       pbsnodes [-a] [-v] [-H] -S [-j] [-L] [NODE | :PROPERTY]...
       pbsnodes -l [-n] [STATE] [NODE | :PROPERTY]...
       pbsnodes [-o | -c | -r | -p] [-N NOTE | -A NOTE | -C NOTE] NODE | :PROPERTY..."""
_REFUSED = {"-m": "the pool does not manage power"}
_OF_PRO = ("-F", "-H", "-S", "-j", "-L", "-v")
_CHANGES = ("-o", "-c", "-r", "-p", "-N", "-A", "-C")
_OUT_OF_SERVICE = {"down", "offline"}
_FILTERS: dict[str, Callable[[NodeRow, set[str]], bool]] = {
    "all": lambda node, states: True,
    "up": lambda node, states: not states & _OUT_OF_SERVICE,
    "active": lambda node, states: node.jobs > 0,
    "free": lambda node, states: "free" in states,
    "offline": lambda node, states: "offline" in states,
    "down": lambda node, states: "down" in states,
    "job-exclusive": lambda node, states: "job-exclusive" in states,
    **dict.fromkeys(
        ("busy", "job-sharing", "reserve", "state-unknown", "time-shared", "unknown"), lambda node, states: False
    ),
}

# The headings of -S and of -Sj, with their widths. A negative one is aligned to the right.
_HARDWARE = {
    "vnode": 15, "state": 15, "OS": 8, "hardware": 8, "host": 15, "queue": 10, "mem": -8, "ncpus": -7, "nmics": -7,
    "ngpus": -7, "comment": 9,
}  # fmt: skip
_USE = {
    "vnode": 15, "state": 15, "njobs": -6, "run": -5, "susp": -6, "mem f/t": -12, "ncpus f/t": -9, "nmics f/t": -9,
    "ngpus f/t": -9, "jobs": 7,
}  # fmt: skip


@pbs_command(_USAGE)
def main(arguments: list[str]) -> int:
    typed = Arguments(arguments, "aA:cC:dD:F:HjlLm:nN:opqrs:Svx")
    typed.refuse(_REFUSED)
    return with_pool(partial(_act, typed))


async def _act(typed: Arguments, link: Link) -> int:
    state = typed.others.pop(0) if "-l" in typed and typed.others and typed.others[0] in _FILTERS else None
    known = await link.nodes()
    found = {word: [node for node in known if _is_named(node, word)] for word in typed.others}
    unknown = [word for word, named in found.items() if not named]
    if "-q" not in typed:
        complain(*(f"pbsnodes: Unknown node  MSG=cannot locate specified node {word[:80]}" for word in unknown))
    chosen = list({node.name: node for named in found.values() for node in named}.values()) if found else known

    if typed.has_any(*_CHANGES):
        if not found:
            raise BadUsage("no node is named")
        await _change(Pool(link), chosen, typed)
    elif "-l" in typed:
        say_all(_states(chosen, state, with_notes="-n" in typed))
    elif chosen or not unknown:
        _describe(chosen, await nodes.slots(link), typed)
    return 1 if unknown else 0


def _is_named(node: NodeRow, word: str) -> bool:
    if not word.startswith(":"):
        return node.name == word
    return word == ":ALL" or nodes.has_features(node, word[1:].split(":"))


async def _change(pool: Pool, chosen: list[NodeRow], typed: Arguments) -> None:
    """A node's note is the reason for its drain."""
    given = typed.get("-N") or typed.get("-C") or ""
    for node in chosen:
        note = ",".join(filter(None, (node.drain_reason, typed.get("-A")))) if "-A" in typed else given
        note = "" if note == "n" else note
        if "-p" in typed:
            outcome = await pool.remove_nodes(node.name, reason=note)
        elif typed.has_any("-c", "-r"):
            outcome = await pool.resume(node.name, reason=note)
        elif "-o" in typed or node.state in ("draining", "drained"):
            outcome = await pool.drain(node.name, reason=note)
        elif note:
            raise Error(f"{node.name} is not offline, and only such a node has a note; add -o")
        else:
            continue
        advise(*(f"pbsnodes: note: {text}" for text in outcome.notes))


def _states(chosen: list[NodeRow], wanted: str | None, *, with_notes: bool) -> Iterator[str]:
    is_pro = flavour.chosen() == "pro"
    for node in chosen:
        states = set(nodes.state(node, is_pro=False).split(","))
        if _FILTERS[wanted](node, states) if wanted else states & _OUT_OF_SERVICE:
            note = (nodes.note(node) or "") if with_notes or is_pro else ""
            yield f"{node.name:<20} {nodes.state(node, is_pro=is_pro):<26} {note}".rstrip()


def _describe(chosen: list[NodeRow], slots: Mapping[str, Slots], typed: Arguments) -> None:
    form = records.Format.of(typed, is_xml="-x" in typed)
    is_pro = flavour.chosen() == "pro" or typed.has_any(*_OF_PRO)
    describe = partial(nodes.of_pro, is_json=form.name == "json") if is_pro else nodes.of_torque
    described = ((node, slots.get(node.name, {})) for node in chosen)
    if not typed.has_any("-S", "-j"):
        form.print(records.NODE, ((node.name, describe(node, taken)) for node, taken in described))
        return
    columns, cells = (_USE, _use) if "-j" in typed else (_HARDWARE, _hardware)
    rows = [dict(zip(columns, cells(*each), strict=True)) for each in described]
    if form.name == "text":
        say_all(_table(columns, rows))
    else:
        form.print(records.NODE, ((str(row.pop("vnode")), row) for row in rows))


def _hardware(node: NodeRow, _: Slots) -> tuple[object, ...]:
    where = node.name, nodes.state(node, is_pro=True), UNKNOWN, UNKNOWN, node.name, UNKNOWN
    amounts = _size(node.resources.get(MEMORY, 0)), node.cpus, 0, node.resources.get(GPUS, 0)
    return *where, *amounts, nodes.note(node) or UNKNOWN


def _use(node: NodeRow, taken: Slots) -> tuple[object, ...]:
    def free_of_total(name: str, spell: Callable[[int], str]) -> str:
        total = node.resources.get(name, 0)
        return f"{spell(total - node.used.get(name, 0))}/{spell(total)}"

    amounts = free_of_total(MEMORY, _size), f"{node.cpus - node.cpus_used}/{node.cpus}", "0/0", free_of_total(GPUS, str)
    return node.name, nodes.state(node, is_pro=True), node.jobs, node.jobs, 0, *amounts, ",".join(taken) or UNKNOWN


def _size(mib: int) -> str:
    return f"{mib // 1024}gb" if mib >= 1024 else f"{mib}mb"


def _table(columns: Mapping[str, int], rows: list[dict[str, object]]) -> Iterator[str]:
    """With two lines of headings, as `mem f/t` takes both."""
    line = " ".join(f"{{!s:{'<' if width > 0 else '>'}{abs(width)}}}" for width in columns.values())
    above, _, below = zip(*(heading.rpartition(" ") for heading in columns), strict=True)
    rule = tuple("-" * abs(width) for width in columns.values())
    headings = (above, below) if any(above) else (below,)
    for cells in (*headings, rule, *(row.values() for row in rows)):
        yield line.format(*cells).rstrip()
