"""The tables of `condor_status`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from jobtrail.compat.htcondor import wording
from jobtrail.compat.htcondor.columns import UNKNOWN, Column, column, table
from jobtrail.compat.htcondor.plain_ads import Ad, PlainAd, number_in, text_in

_STATES = ("Owner", "Claimed", "Unclaimed", "Matched", "Preempting", "Drained", "Backfill", "BkIdle")


class View(NamedTuple):
    columns: Sequence[Column]
    sums: dict[str, Callable[[Ad], float]] | None = None
    """By heading, what each ad adds to a column of the totals."""


def _platform(ad: Ad) -> str:
    return f"{text_in(ad, 'arch', UNKNOWN)}/{text_in(ad, 'opsys', UNKNOWN)}"


def _worded(heading: str, width: int, name: str, words: Callable[[float], str]) -> Column:
    return Column(heading, lambda ad: UNKNOWN if ad.get(name) is None else words(number_in(ad, name)), width)


def _gibibytes(heading: str, name: str) -> Column:
    return _worded(heading, 8, name, lambda mebibytes: f"{mebibytes / 1024:.2f}")


def _in_state(state: str) -> Callable[[Ad], float]:
    return lambda ad: ad.get("state") == state


def _amount(name: str) -> Callable[[Ad], float]:
    return lambda ad: number_in(ad, name.lower())


def _of_jobs(prefix: str) -> View:
    names = ("RunningJobs", "IdleJobs", "HeldJobs")
    counts = (column(name, max(10, len(name)), prefix + name) for name in names)
    return View((_NAME, column("Machine", -12), *counts), {prefix + name: _amount(prefix + name) for name in names})


_NAME = column("Name", -18)
_SYSTEM = column("OpSys", -10), column("Arch", -6)
_LOAD = _worded("LoadAv", 6, "loadavg", "{:.3f}".format)
_LASTED = _worded("ActvtyTime", 11, "enteredcurrentactivity", lambda then_s: wording.time_since(int(then_s)))
_COUNT: dict[str, Callable[[Ad], float]] = {"Machines": lambda _: 1}
_BY_STATE: dict[str, Callable[[Ad], float]] = {"Total": lambda _: 1} | {
    " Drain" if state == "Drained" else state: _in_state(state) for state in _STATES
}
_CLAIMED = View((_NAME, *_SYSTEM, _LOAD, column("RemoteUser", -20), column("ClientMachine", -16)), _COUNT)

SLOTS = View(
    (_NAME, *_SYSTEM, column("State", -9), column("Activity"), _LOAD, column("Mem", 4, "Memory"), _LASTED), _BY_STATE
)
VIEWS = {
    "claimed": _CLAIMED,
    "run": _CLAIMED,
    "server": View(
        (_NAME, *_SYSTEM, _LOAD, column("Memory", 8), column("Disk", 9), column("Mips", 7), column("KFlops", 9)),
        _COUNT | {"Avail": _in_state("Unclaimed"), "Memory": _amount("Memory"), "Disk": _amount("Disk")},
    ),
    "state": View(
        (_NAME, column("Cpu", 3, "Cpus"), column("Mem", 5, "Memory"), _LOAD, column("State", -9),
         column("Activ", -5, "Activity"), _LASTED),
        _BY_STATE,
    ),
    "compact": View(
        (column("Machine", -18), Column("Platform", _platform, -14), column("Slots", 5, "NumDynamicSlots"),
         column("Cpus", 4, "TotalCpus"), column("Gpus", 4, "TotalGpus"), _gibibytes("TotalGb", "totalmemory"),
         column("FreCpu", 6, "Cpus"), _gibibytes("FreeGb", "memory"),
         Column("ST", lambda ad: text_in(ad, "state")[:1] + text_in(ad, "activity")[:1].lower())),
        _BY_STATE,
    ),
    "schedd": _of_jobs("Total"),
    "submitters": _of_jobs(""),
    "collector": View(
        (_NAME, column("Machine", -18), column("RunningJobs", 11), column("IdleJobs", 8), column("HostsTotal", 10))
    ),
    "negotiator": View((_NAME, column("Machine"))),
    "master": View((_NAME, column("Version"))),
    "any": View((column("MyType", -18), column("TargetType", -18, unknown="None"), column("Name", -41))),
}  # fmt: skip


def rows(view: View, ads: list[PlainAd]) -> Iterator[str]:
    heading, *lines = table(view.columns, ads)
    yield from (heading, "", *lines)


def totals(view: View, ads: list[PlainAd]) -> Iterator[str]:
    """A line for each platform, or each name of what has none, and one for all."""
    if not view.sums:
        return
    sums: dict[str, Counter[str]] = defaultdict(Counter)
    for ad in ads:
        label = _platform(ad) if ad.get("state") else text_in(ad, "name")
        sums[label].update({heading: int(amount(ad)) for heading, amount in view.sums.items()})
    labelled = [*sorted(sums.items()), ("Total", sum(sums.values(), Counter()))]
    columns = [column("", 14, "label"), *(column(heading, 1, unknown="0") for heading in view.sums)]
    heading, *lines, last = table(columns, (PlainAd({"label": label}, counts) for label, counts in labelled))
    yield from ("", heading, "", *lines, "", last)
