"""The layouts of qstat."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

from jobtrail.compat.moab import times
from jobtrail.compat.moab.jobs import Jobs
from jobtrail.events.spec import GPUS, MEMORY

_BRIEF = "{:<25} {:<16.16} {:<15} {:>8} {} {}"
_ALTERNATIVE = "{:<23} {:<11} {:<8} {:<16.16} {:>6} {:>5} {:>6} {:>9} {:>9} {} {:>9}"
_QUEUES = "{:<18} {:>4} {:>6} {:>5} {:>5} {:>5} {:>5} {:>5} {:>5} {:>5} {:>5} {} {:>5}"
_QUEUE_LIMITS = "{:<16} {:^6} {:^8} {:^8} {:^4} {:>3} {:>3} {:>2} {:>5}"
_HOLDS = {"user": "u", "admin": "o", "system": "s"}
_UNKNOWN = "--"


class Entry(NamedTuple):
    jobs: Jobs
    at: int | None
    """An index, or None for the whole array."""


def brief(entries: Iterable[Entry]) -> Iterator[str]:
    yield _BRIEF.format("Job ID", "Name", "User", "Time Use", "S", "Queue")
    yield _rule(25, 16, 15, 8, 1, 5)
    for each, index in entries:
        used = times.hours(int(each.row.cpu_s)) if each.start else "0"
        yield _BRIEF.format(each.id(index), _one_word(each.row.name), each.row.owner, used, each.pbs_state, each.queue)


def alternative(entries: Iterable[Entry], *, with_nodes: bool, on_one_line: bool) -> Iterator[str]:
    yield from ("", "jobtrail:", _ALTERNATIVE.format(*[""] * 7, "Req'd", "Req'd", " ", "Elap"))
    yield _ALTERNATIVE.format(
        "Job ID", "Username", "Queue", "Jobname", "SessID", "NDS", "TSK", "Memory", "Time", "S", "Time"
    )
    yield _rule(23, 11, 8, 16, 6, 5, 6, 9, 9, 1, 9)
    for each, index in entries:
        row = each.row
        memory = _memory(each) or _UNKNOWN
        limit = times.hours(row.time_limit_s) if row.time_limit_s else _UNKNOWN
        elapsed = times.hours(each.elapsed_s) if each.start else _UNKNOWN
        who = each.id(index), row.owner, each.queue, _one_word(row.name)
        line = _ALTERNATIVE.format(*who, _UNKNOWN, each.node_count, row.cpus, memory, limit, each.pbs_state, elapsed)
        hosts = [f"   {_exec_host(each) or _UNKNOWN}"] * with_nodes
        yield from ["".join((line, *hosts))] if on_one_line else (line, *hosts)


def full(entries: Iterable[Entry]) -> Iterator[str]:
    for each, index in entries:
        yield f"Job Id: {each.id(index)}"
        yield from (f"    {name} = {value}" for name, value in _attributes(each, index).items() if value is not None)
        yield ""


def queues(counts: Mapping[str, Counter[str]]) -> Iterator[str]:
    yield _QUEUES.format("Queue", "Max", "Tot", "Ena", "Str", "Que", "Run", "Hld", "Wat", "Trn", "Ext", "T", "Cpt")
    yield _QUEUES.format("-" * 16, "---", "----", *["--"] * 2, *["---"] * 6, "-", "---")
    for queue, states in counts.items():
        yield _QUEUES.format(queue, 0, states.total(), "yes", "yes", *(states[each] for each in "QRHWTE"), "E", 0)


def queue_limits(counts: Mapping[str, Counter[str]], limits_s: Mapping[str, int | None]) -> Iterator[str]:
    yield from ("", "server: jobtrail", "")
    yield _QUEUE_LIMITS.format("Queue", "Memory", "CPU Time", "Walltime", "Node", "Run", "Que", "Lm", "State")
    yield _rule(16, 6, 8, 8, 4, 3, 3, 2, 5)
    totals = {queue: (each["R"] + each["E"], each["Q"] + each["H"] + each["W"]) for queue, each in counts.items()}
    for queue, (running, waiting) in totals.items():
        limit = times.hours(limit_s) if (limit_s := limits_s.get(queue)) else _UNKNOWN
        yield _QUEUE_LIMITS.format(queue, _UNKNOWN, _UNKNOWN, limit, _UNKNOWN, running, waiting, _UNKNOWN, "E R")
    yield f"{_rule(5, 5):>57}"
    yield f"{sum(running for running, _ in totals.values()):>51} {sum(waiting for _, waiting in totals.values()):>5}"


def _attributes(each: Jobs, index: int | None) -> dict[str, object]:
    row = each.one(each.indices[0] if index is None else index)
    dates = {"ctime": row.submitted, "Execution_Time": row.begin, "start_time": each.start, "comp_time": row.ended}
    is_measured = each.has_ended or each.run.use is not None
    return {
        "Job_Name": row.name,
        "Job_Owner": row.owner,
        "resources_used.cput": times.hours(int(row.cpu_s)) if is_measured else None,
        "resources_used.mem": f"{each.run.peak_memory_kib}kb" if is_measured else None,
        "resources_used.walltime": times.hours(each.elapsed_s) if each.start else None,
        "job_state": each.pbs_state,
        "queue": each.queue,
        "Account_Name": row.group,
        "depend": ",".join(f"after{dependency}" for dependency in row.after) or None,
        "Error_Path": row.stderr,
        "exec_host": _exec_host(each),
        "Hold_Types": "".join(_HOLDS[kind] for kind in row.holds) or "n",
        "Join_Path": "oe" if row.stderr == row.stdout else "n",
        "Output_Path": row.stdout,
        "Priority": row.own_priority,
        "Rerunable": each.spec.requeue,
        "Resource_List.gpus": each.asked.get(GPUS),
        "Resource_List.mem": _memory(each),
        "Resource_List.ncpus": row.cpus,
        "Resource_List.nodect": each.node_count,
        "Resource_List.nodes": _nodes(each),
        "Resource_List.walltime": row.time_limit_s and times.hours(row.time_limit_s),
        "comment": row.reason or None,
        "exit_status": each.exit_status,
        "init_work_dir": row.cwd,
        "job_array_id": index if each.is_array else None,
        "start_count": row.attempts,
        **{name: times.date(time, year=True) for name, time in dates.items() if time},
    }


def _exec_host(each: Jobs) -> str | None:
    return "+".join(f"{node}/0" + f"-{cpus - 1}" * (cpus > 1) for node, cpus in each.places.items()) or None


def _nodes(each: Jobs) -> str:
    """Like `2:ppn=8+1:ppn=4`. Until it has its nodes, as evenly as may be."""
    even, rest = divmod(each.row.cpus, each.node_count)
    cpus = each.places.values() or [even + 1] * rest + [even] * (each.node_count - rest)
    return "+".join(f"{len(list(alike))}:ppn={count}" for count, alike in groupby(cpus))


def _memory(each: Jobs) -> str | None:
    return f"{each.asked[MEMORY]}mb" if MEMORY in each.asked else None


def _one_word(name: str) -> str:
    """Scripts split the columns at blanks."""
    return "_".join(name.split()) or _UNKNOWN


def _rule(*widths: int) -> str:
    return " ".join("-" * width for width in widths)
