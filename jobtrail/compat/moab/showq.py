"""`showq`."""

from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial

from jobtrail.client.link import Link
from jobtrail.client.pool import Pool
from jobtrail.client.rows import NodeRow
from jobtrail.compat.moab import jobs, times
from jobtrail.compat.moab.command import Arguments, BadUsage, moab_command
from jobtrail.compat.moab.jobs import Jobs
from jobtrail.compat.output import say_all
from jobtrail.events.selector import Selector
from jobtrail.events.spec import FINAL_STATES
from jobtrail.terminal.session import with_pool

_SECTIONS = {
    "-r": ("active", "REMAINING", "STARTTIME"),
    "-i": ("eligible", "WCLIMIT", "QUEUETIME"),
    "-b": ("blocked", "WCLIMIT", "QUEUETIME"),
    "-c": ("completed", "WALLTIME", "COMPLETIONTIME"),
}
_CONSTRAINTS: dict[str, Callable[[Jobs], str | None]] = {
    "user": lambda each: each.row.owner,
    "class": lambda each: each.queue,
    "acct": lambda each: each.row.group,
    "group": lambda each: each.row.group,
    "jobname": lambda each: each.row.name,
}
_COMPLETED_FOR = timedelta(days=1)
_LINE = "{:<18} {:>8} {:>10} {:>5} {:>11} {:>20}"


@moab_command(f"showq [-r] [-i] [-b] [-c] [-n] [-u USER] [-w {'|'.join(_CONSTRAINTS)}=VALUE]")
def main(arguments: list[str]) -> int:
    typed = Arguments(arguments, "ribcnu:w:")
    if typed.others:
        raise BadUsage(f"{typed.others[0][:80]!r} is not an option")
    wanted = [("user", user) for user in typed.every("-u")]
    for constraint in (each for text in typed.every("-w") for each in text.split(",")):
        name, equals, value = constraint.partition("=")
        if not equals or name.lower() not in _CONSTRAINTS:
            raise BadUsage(f"-w {constraint[:80]} is not supported")
        wanted.append((name.lower(), value))

    found, nodes = with_pool(partial(_look, with_completed="-c" in typed))
    found = [each for each in found if all(_CONSTRAINTS[name](each) == value for name, value in wanted)]
    say_all(_report(found, nodes, [flag for flag in _SECTIONS if flag in typed] or ["-r", "-i", "-b"], "-n" in typed))
    return 0


async def _look(link: Link, *, with_completed: bool) -> tuple[list[Jobs], list[NodeRow]]:
    found = await jobs.find(link, Selector())
    if with_completed:
        since = f"CompletionDate >= {(times.now() - _COMPLETED_FOR).timestamp():.0f}"
        found += await jobs.find(link, Selector(states=tuple(sorted(FINAL_STATES)), where=since))
    return found, await Pool(link).nodes()


def _report(found: list[Jobs], nodes: list[NodeRow], sections: list[str], by_name: bool) -> Iterator[str]:
    total = 0
    for flag in sections:
        title, length, time = _SECTIONS[flag]
        members = [each for each in found if _section(each) == flag]
        if flag == "-i":
            members.sort(key=lambda each: -each.row.priority)
        heading = _LINE.format("JOBNAME" if by_name else "JOBID", "USERNAME", "STATE", "PROCS", length, time)
        yield from ("", f"{title} jobs".ljust(35, "-"), heading + "  CCODE" * (flag == "-c"), "")
        for each in members:
            cells, code = _cells(each), _code(each) if flag == "-c" else ""
            yield from (_LINE.format(each.row.name if by_name else job, *cells) + code for job in each.ids())
        total += (count := sum(len(each.indices) for each in members))
        counted = f"{count} {title} job{'s' * (count != 1)}"
        yield from ("", *(_load(counted, members, nodes) if flag == "-r" else [counted]))
    yield from ("", f"Total job{'s' * (total != 1)}:  {total}", "")


def _section(each: Jobs) -> str:
    return "-c" if each.has_ended else "-r" if each.is_active else "-i" if each.pbs_state == "Q" else "-b"


def _cells(each: Jobs) -> tuple[object, ...]:
    row = each.row
    if each.has_ended:
        length, time = times.span(each.elapsed_s), row.ended
    elif each.start:
        length, time = times.between(times.now(), each.deadline(each.start)), each.start
    else:
        length, time = times.span(row.time_limit_s), row.submitted
    return row.owner, each.moab_state, row.cpus, length, times.date(time)


def _code(each: Jobs) -> str:
    return f"  {'CNCLD' if each.row.state == 'removed' else '-' if each.exit_status is None else each.exit_status}"


def _load(counted: str, active: list[Jobs], nodes: list[NodeRow]) -> Iterator[str]:
    nodes = [node for node in nodes if node.state == "up" or node.jobs]
    used, cpus = sum(each.row.cpus * len(each.indices) for each in active), sum(node.cpus for node in nodes)
    busy = sum(node.jobs > 0 for node in nodes)
    yield f"{counted:<20} {used:>5} of {cpus} processors in use by local jobs ({used / (cpus or 1):.2%})"
    yield f"{busy:>26} of {len(nodes)} nodes active      ({busy / (len(nodes) or 1):.2%})"
