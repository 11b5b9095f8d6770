"""`condor_status`."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial

from jobtrail.client.link import Link
from jobtrail.compat.htcondor import printing, slots, wording
from jobtrail.compat.htcondor.jobs import CondorAd, Restriction
from jobtrail.compat.htcondor.options import NAME, Options
from jobtrail.compat.htcondor.printing import Constraint, PlainAd, Printer, plain, say, value_of
from jobtrail.compat.htcondor.session import with_pool

_OPTIONS = (
    NAME, "startd", "con|straint EXPR", "av|ail", "cl|aimed", "r|un", "com|pact", "ab|sent", "t|otal", "w|ide",
    *printing.OPTIONS,
)  # fmt: skip
_FILTERS = {
    "avail": 'State == "Unclaimed" && Cpus > 0',
    "claimed": 'State == "Claimed"',
    "run": 'State == "Claimed"',
    "compact": "PartitionableSlot",
}
_STATES = ("Owner", "Claimed", "Unclaimed", "Matched", "Preempting", "Drained", "Backfill", "BkIdle")
_TOTALS = ("Total", "Owner", "Claimed", "Unclaimed", "Matched", "Preempting", " Drain", "Backfill", "BkIdle")
_UNKNOWN = "[???]"


def main(arguments: list[str]) -> int:
    options = Options(arguments, "condor_status [OPTIONS] [MACHINE | SLOT]...", _OPTIONS)
    printer = Printer(options)
    filters = [source for name, source in _FILTERS.items() if name in options]
    constraint = Constraint([*options.values("constraint"), *filters])
    ads = [
        ad
        for ad in with_pool(partial(_slots, are_absent="absent" in options))
        if constraint.admits(ad) and (not options.words or {_text(ad, "machine"), _text(ad, "name")} & {*options.words})
    ]
    if printer:
        printer.print(ads)
    elif ads:
        if "total" not in options:
            say((_machines if "compact" in options else _table)(ads))
        say(_totals(ads))
    return 0


async def _slots(link: Link, *, are_absent: bool) -> list[PlainAd]:
    jobs: dict[str, list[CondorAd]] = defaultdict(list)
    for run in await Restriction((), ()).queued(link):
        for name in run.jobs.nodes if run.jobs.ended_us is None else ():
            jobs[name] += run.ads()
    nodes = [node for node in await slots.nodes(link) if (node.state == "lost") == are_absent]
    return [slot for node in nodes for slot in slots.of(node, jobs[node.name])]


def _text(ad: PlainAd, name: str) -> str:
    return _UNKNOWN if (value := ad.get(name)) is None else plain(value_of(value, ad))


def _platform(ad: PlainAd) -> str:
    return f"{_text(ad, 'arch')}/{_text(ad, 'opsys')}"


def _table(ads: list[PlainAd]) -> Iterator[str]:
    width = max(18, *(len(_text(ad, "name")) for ad in ads))
    row = f"{{:{width}}} {{:10}} {{:6}} {{:10}} {{:8}} {{:>6}} {{:>6}} {{:>12}}".format
    yield from (row("Name", "OpSys", "Arch", "State", "Activity", "LoadAv", "Mem", "ActvtyTime"), "")
    for ad in ads:
        since = ad.get("enteredcurrentactivity")
        lasted = wording.duration(max(0, int(time.time()) - since)) if isinstance(since, int) else _UNKNOWN
        yield row(
            *(_text(ad, name) for name in ("name", "opsys", "arch", "state", "activity", "loadavg", "memory")), lasted
        )
    yield ""


def _machines(ads: list[PlainAd]) -> Iterator[str]:
    width = max(18, *(len(_text(ad, "machine")) for ad in ads))
    row = f"{{:{width}}} {{:14}} {{:>5}} {{:>4}} {{:>4}} {{:>8}} {{:>6}} {{:>8}} {{}}".format
    yield from (row("Machine", "Platform", "Slots", "Cpus", "Gpus", "TotalGb", "FreCpu", "FreeGb", "ST"), "")
    for ad in ads:
        slots, cpus, gpus, free = (_text(ad, name) for name in ("numdynamicslots", "totalcpus", "totalgpus", "cpus"))
        total_gib, free_gib = (_gibibytes(ad, name) for name in ("totalmemory", "memory"))
        state = _text(ad, "state")[0] + _text(ad, "activity")[0].lower()
        yield row(_text(ad, "machine"), _platform(ad), slots, cpus, gpus, total_gib, free, free_gib, state)
    yield ""


def _gibibytes(ad: PlainAd, name: str) -> str:
    mebibytes = value_of(ad.get(name), ad)
    return f"{mebibytes / 1024:.2f}" if isinstance(mebibytes, int | float) else _UNKNOWN


def _totals(ads: list[PlainAd]) -> Iterator[str]:
    platforms: dict[str, Counter[str]] = defaultdict(Counter)
    for ad in ads:
        platforms[_platform(ad)][_text(ad, "state")] += 1
    width = max(14, *map(len, platforms))

    def row(label: str, states: Counter[str]) -> str:
        counts = states.total(), *(states[state] for state in _STATES)
        return " ".join([label.rjust(width), *(f"{n:{len(title)}}" for n, title in zip(counts, _TOTALS, strict=True))])

    yield from (" ".join([" " * width, *_TOTALS]), "")
    yield from (row(platform, states) for platform, states in sorted(platforms.items()))
    yield from ("", row("Total", sum(platforms.values(), Counter())))
