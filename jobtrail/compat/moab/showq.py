"""`showq`."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

from jobtrail.client.link import Link
from jobtrail.client.pool import Pool
from jobtrail.client.reserving import ReservationRow
from jobtrail.compat.moab import jobs, markup, moab_xml, reservations, times
from jobtrail.compat.moab.command import MoabArguments, moab_command
from jobtrail.compat.moab.expressions import Conditions
from jobtrail.compat.moab.jobs import Jobs
from jobtrail.compat.output import say_all
from jobtrail.events.queries import NodeRow
from jobtrail.events.selector import Selector
from jobtrail.jobfiles.pbs.values import SERVER
from jobtrail.jobfiles.slurm.values import choice
from jobtrail.rendering.text import noun_for
from jobtrail.terminal.connection import with_pool

_USAGE = """showq [-r] [-i] [-b] [-c] [-g] [-l] [-n] [-o ORDER] [-p PARTITION] [-R RESERVATION] [-s] [-u USER] [-v]
       [-w NAME=VALUE] [--xml]"""
_NEVER = datetime.max.replace(tzinfo=UTC)
_LIMITS = (
    "throttle", "dag_category", "group_quota", "group_budget", "max_running", "max_cpus", "max_gpus", "max_memory",
    "qos_limit", "pool_limit",
)  # fmt: skip
"""A job that waits for one of these is idle, but not eligible."""

# By heading, each column's layout and its cell.
_COLUMNS: dict[str, tuple[str, Callable[[Jobs], object]]] = {
    "USERNAME": (">8", lambda job: job.row.owner),
    "STATE": (">10", lambda job: job.moab_state),
    "S": ("1", lambda job: "V" if job.row.state == "removed" else job.pbs_state),
    "CCODE": ("<11", moab_xml.completion_code),
    "PAR": ("3", lambda job: SERVER[:3]),
    "EFFIC": (">6", lambda job: None if job.row.cpu_efficiency is None else f"{100 * job.row.cpu_efficiency:.2f}"),
    "XFACTOR": (">8", lambda job: f"{1 + job.eligible_s / (job.row.time_limit_s or float('inf')):.1f}"),
    "Q": (">2", lambda job: job.row.qos and job.row.qos[:2]),
    "GROUP": (">8", lambda job: job.row.group),
    "MHOST": (">16", lambda job: job.row.node),
    "PRIORITY": (">10", lambda job: job.row.priority),
    "CLASS": (">9", lambda job: job.queue),
    "PROCS": (">5", lambda job: job.row.cpus),
    "REMAINING": (">11", lambda job: times.between(times.now(), job.start and job.deadline(job.start))),
    "WCLIMIT": (">11", lambda job: times.span(job.row.time_limit_s)),
    "WALLTIME": (">11", lambda job: times.span(job.elapsed_s)),
    "STARTTIME": (">20", lambda job: times.date(job.start)),
    "QUEUETIME": (">20", lambda job: times.date(job.row.submitted)),
    "SYSTEMQUEUETIME": (">20", lambda job: times.date(job.row.submitted)),
    "COMPLETIONTIME": (">20", lambda job: times.date(job.row.ended)),
}
_ORDERS: dict[str, Callable[[Jobs], Any]] = {
    "remaining": lambda job: (job.start and job.deadline(job.start)) or _NEVER,
    "reverseremaining": lambda job: _NEVER - ((job.start and job.deadline(job.start)) or _NEVER),
    "job": lambda job: job.run.jobs,
    "user": lambda job: job.row.owner,
    "state": lambda job: job.moab_state,
    "starttime": lambda job: job.start,
}


class _Section(NamedTuple):
    title: str
    columns: str
    own_columns: str
    """When its option asks for it."""


_WAITING = "USERNAME STATE PROCS WCLIMIT QUEUETIME"
_OF_A_RUN = "PAR EFFIC XFACTOR Q USERNAME GROUP MHOST PROCS"
_SECTIONS = {
    "-r": _Section("active", "USERNAME STATE PROCS REMAINING STARTTIME", f"S {_OF_A_RUN} REMAINING STARTTIME"),
    "-i": _Section("eligible", _WAITING, "PRIORITY XFACTOR Q USERNAME GROUP PROCS WCLIMIT CLASS SYSTEMQUEUETIME"),
    "-b": _Section("blocked", _WAITING, _WAITING),
    "-c": _Section("completed", "", f"S CCODE {_OF_A_RUN} WALLTIME COMPLETIONTIME"),
}


@moab_command(_USAGE)
def main(arguments: list[str]) -> int:
    typed = MoabArguments(arguments, "bcgilno:p:rR:su:vw:")
    typed.expect_no_operands()
    conditions = Conditions(typed.every("-w"))
    for option, name in (("-u", "user"), ("-p", "partition")):
        for value in typed.every(option):
            conditions.require(name, value)
    orders = {"-r": _ORDERS[choice(typed.get("-o") or "remaining", *_ORDERS)], "-i": lambda job: -job.row.priority}

    found, pool_nodes = with_pool(partial(_look, typed))
    sections: dict[str, list[Jobs]] = {flag: [] for flag in [*filter(typed.has_any, _SECTIONS)] or ("-r", "-i", "-b")}
    for job in filter(conditions, found):
        sections.get(_section(job), []).append(job)
    for flag in sections.keys() & orders:
        sections[flag].sort(key=orders[flag])
    if typed.wants_xml:
        markup.write(_as_xml(sections, pool_nodes))
    else:
        say_all(_summary(sections) if "-s" in typed else _report(sections, pool_nodes, typed))
    return 0


async def _look(typed: MoabArguments, link: Link) -> tuple[list[Jobs], list[NodeRow]]:
    found = await jobs.find(link, Selector())
    if "-c" in typed:
        found += await jobs.find(link, jobs.ended_within(jobs.COMPLETED_FOR))
    if (pattern := typed.get("-R")) is not None:
        named = reservations.matching(await Pool(link).reservations(), pattern)
        found = [job for job in found if any(_overlaps(job, row) for row in named)]
    return found, await link.nodes()


def _overlaps(job: Jobs, row: ReservationRow) -> bool:
    """One that has not started does if it has asked for the reservation."""
    if not job.start:
        return job.row.reservation is not None and job.row.reservation in (row.id, row.rule)
    end = job.row.ended or job.deadline(job.start) or _NEVER
    return job.start < (row.end or _NEVER) and row.start < end and not job.places.keys().isdisjoint(row.places)


def _section(job: Jobs) -> str:
    if job.has_ended:
        return "-c"
    if job.is_active:
        return "-r"
    is_eligible = job.pbs_state == "Q" and job.run.blocker not in _LIMITS
    return "-i" if is_eligible else "-b"


def _count(members: list[Jobs]) -> int:
    return sum(len(job.indices) for job in members)


def _as_xml(sections: dict[str, list[Jobs]], pool_nodes: list[NodeRow]) -> Iterator[str]:
    yield from (markup.element("Object", {}, "queue"), moab_xml.cluster(pool_nodes))
    for flag, members in sections.items():
        kept_s = int(jobs.COMPLETED_FOR.total_seconds()) if flag == "-c" else None
        yield markup.opening("queue", {"count": _count(members), "option": _SECTIONS[flag].title, "purgetime": kept_s})
        yield from (element for job in members for element in moab_xml.brief(job))
        yield "</queue>"


def _report(sections: dict[str, list[Jobs]], pool_nodes: list[NodeRow], typed: MoabArguments) -> Iterator[str]:
    for flag, members in sections.items():
        section = _SECTIONS[flag]
        headings = (section.own_columns if flag in typed else section.columns).split()
        columns = [_COLUMNS[heading] for heading in headings]
        line = " ".join(["{:<18}", *(f"{{!s:{layout}}}" for layout, _ in columns)])
        heading = line.format("JOBNAME" if "-n" in typed else "JOBID", *headings)
        yield from ("", f"{section.title} jobs".ljust(35, "-"), heading, "")
        for job in members:
            cells = ["-" if (value := cell(job)) is None else value for _, cell in columns]
            yield from (line.format(job.row.name if "-n" in typed else name, *cells) for name in job.ids())
        counted = f"{_count(members)} {section.title} {noun_for(_count(members), 'job')}"
        yield from ("", *(_load(counted, members, pool_nodes) if flag == "-r" else [counted]))
    yield from _total(sections)


def _summary(sections: dict[str, list[Jobs]]) -> Iterator[str]:
    yield from ("", "  ".join(f"{_SECTIONS[flag].title} jobs: {_count(members)}" for flag, members in sections.items()))
    yield from _total(sections)


def _total(sections: dict[str, list[Jobs]]) -> tuple[str, ...]:
    total = sum(map(_count, sections.values()))
    return "", f"Total {noun_for(total, 'job')}:  {total}", ""


def _load(counted: str, active: list[Jobs], pool_nodes: list[NodeRow]) -> Iterator[str]:
    up = [node for node in pool_nodes if node.state == "up" or node.jobs]
    used, cpus = sum(job.row.cpus * len(job.indices) for job in active), sum(node.cpus for node in up)
    busy = sum(node.jobs > 0 for node in up)
    yield f"{counted:<20} {used:>5} of {cpus} processors in use by local jobs ({used / (cpus or 1):.2%})"
    yield f"{busy:>26} of {len(up)} nodes active      ({busy / (len(up) or 1):.2%})"
