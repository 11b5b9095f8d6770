"""`showres`. As in Moab, a running job is a reservation too."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from typing import NamedTuple

from jobtrail.client.link import Link
from jobtrail.client.pool import Pool
from jobtrail.compat.moab import jobs, markup, reservations, times
from jobtrail.compat.moab.command import Arguments, BadUsage, MoabArguments, moab_command
from jobtrail.compat.output import say_all
from jobtrail.events.selector import Selector
from jobtrail.rendering.text import noun_for
from jobtrail.terminal.connection import with_pool

_LINE = "{:<19} {:>5} {} {:>11} {:>11} {:>11} {:>4}/{:<4} {}"
_NODE_LINE = "{:<20} {:>10} {:>18} {:>10} {:>4} {:>11} {:>11}  {}"


class _Booking(NamedTuple):
    id: str
    kind: str
    start: datetime
    end: datetime | None
    tasks: dict[str, int]
    procs: int
    is_overridden: bool = False
    xml: str = ""
    """That of a job's is made when it is needed."""

    def overlaps(self, other: "_Booking") -> bool:
        is_apart = any(one.end and one.end <= two.start for one, two in ((self, other), (other, self)))
        return not is_apart and not self.tasks.keys().isdisjoint(other.tasks)

    def began(self, *, year: bool) -> str:
        return times.date(self.start, year=year) + ("  (overridden)" if self.is_overridden else "")


@moab_command("showres [-n [-g]] [-o] [-r] [-v] [--xml] [RESERVATION]\n       showres -f")
def main(arguments: list[str]) -> int:
    typed = MoabArguments(arguments, "fngorv")
    if typed.others[1:] or ("-o" in typed and not typed.others):
        raise BadUsage("name one reservation")
    if "-f" in typed:
        typed.allow(beside="-f")
        say_all(_free(with_pool(_free_cpus)))
        return 0
    everything, named = with_pool(partial(_look, typed.others[0] if typed.others else None))
    if "-o" in typed:
        named = [each for each in everything if any(map(each.overlaps, named))]
    elif "-n" in typed and "-v" in typed:
        hosts = {host for each in named for host in each.tasks}
        named = [
            each._replace(tasks={host: each.tasks[host] for host in hosts & each.tasks.keys()}) for each in everything
        ]
    if typed.wants_xml:
        markup.write(each.xml or _job_as_xml(each) for each in named)
    else:
        say_all(_by_node(named, typed) if "-n" in typed else _by_reservation(named, typed))
    return 0


async def _free_cpus(link: Link) -> dict[str, int]:
    """Of each node, those that no job has, and no reservation that has begun. A job inside one counts twice."""
    free = {node.name: node.cpus - node.cpus_used for node in await link.nodes() if node.state == "up"}
    for row in await Pool(link).reservations():
        for host in free.keys() & row.places.keys() if row.state == "active" else ():
            free[host] -= row.places[host] * (row.cpus_per_task or free[host])
    return {host: cpus for host, cpus in sorted(free.items()) if cpus > 0}


def _free(cpus: dict[str, int]) -> Iterator[str]:
    yield from (f"free resources on {times.date(times.now())}", "", f"{'NodeName':<20} {'Procs':>5}", "")
    yield from (f"{host:<20} {count:>5}" for host, count in cpus.items())
    yield from ("", f"{len(cpus)} {noun_for(len(cpus), 'node')} with free resources", "")


def _job_as_xml(job: _Booking) -> str:
    attributes = {
        "Name": job.id,
        "Type": job.kind,
        "AllocNodeCount": len(job.tasks),
        "AllocNodeList": ",".join(job.tasks),
        "AllocProcCount": job.procs,
        "AllocTaskCount": job.procs,
        "starttime": job.start,
        "endtime": job.end or reservations.FOR_EVER,
    }
    return markup.element("rsv", attributes)


async def _look(pattern: str | None, link: Link) -> tuple[list[_Booking], list[_Booking]]:
    pool = Pool(link)
    rows, cpus = await pool.reservations(), {node.name: node.cpus for node in await pool.nodes()}
    everything = [
        _Booking(job, "Job", start, each.deadline(start), each.places, each.row.cpus)
        for each in await jobs.find(link, Selector(states=("running", "stopping")))
        for job in each.ids()
        if (start := each.start) and each.row.node
    ]
    everything += (
        _Booking(
            row.id,
            "User",
            row.start,
            row.end,
            row.places,
            reservations.procs(row, cpus),
            row.overridden,
            reservations.as_xml(row, cpus),
        )
        for row in rows
    )
    if pattern is None or pattern == "ALL":
        return everything, everything
    is_job = any(each.id == pattern for each in everything)
    ids = {pattern} if is_job else {row.id for row in reservations.matching(rows, pattern)}
    return everything, [each for each in everything if each.id in ids]


def _by_reservation(bookings: list[_Booking], typed: Arguments) -> Iterator[str]:
    now = times.now()
    yield from ("", _LINE.format("ReservationID", "Type", "S", "Start", "End", "Duration", "N", "P", "StartTime"), "")
    for each in bookings:
        spans = times.between(now, each.start), times.between(now, each.end), times.between(each.start, each.end)
        state = "R" if each.kind == "Job" else "-"
        yield _LINE.format(
            each.id, each.kind, state, *spans, len(each.tasks), each.procs, each.began(year="-v" in typed)
        )
    yield from ("", f"{len(bookings)} {noun_for(len(bookings), 'reservation')} located", "")


def _by_node(bookings: list[_Booking], typed: Arguments) -> Iterator[str]:
    now = times.now()
    on_nodes = defaultdict(list)
    for each in bookings:
        for node in each.tasks:
            on_nodes[node].append(each)
    yield from (f"reservations on {times.date(now)}", "")
    yield _NODE_LINE.format("NodeName", "Type", "ReservationID", "JobState", "Task", "Start", "Duration", "StartTime")
    yield ""
    for node in sorted(on_nodes):
        for row, each in enumerate(on_nodes[node]):
            who = (
                node if row == 0 or "-g" in typed else "",
                each.kind,
                each.id,
                "Running" if each.kind == "Job" else "N/A",
            )
            spans = times.between(now, each.start), times.between(each.start, each.end)
            yield _NODE_LINE.format(*who, each.tasks[node], *spans, each.began(year="-v" in typed))
    yield from ("", f"{len(on_nodes)} {noun_for(len(on_nodes), 'node')} reserved", "")
