"""`sacct`. A job has one row, which includes the use of its steps."""

import os
from functools import partial

from msgspec.structs import replace

from jobtrail.client.link import Link
from jobtrail.compat.output import complain, say_all
from jobtrail.compat.slurm import accounting, facts, filters, jobs
from jobtrail.compat.slurm.columns import Column, Field, clock, timestamp
from jobtrail.compat.slurm.command import Arguments, split
from jobtrail.compat.slurm.jobs import Job
from jobtrail.events import sizes
from jobtrail.events.ids import SECOND_US
from jobtrail.events.spec import CPUS
from jobtrail.jobfiles.slurm import values
from jobtrail.jobfiles.slurm.environment import CLUSTER
from jobtrail.jobfiles.slurm.flags import Flags
from jobtrail.terminal.session import with_pool

_FLAGS = Flags("""
    A|account|accounts= X|allocations L|allclusters a|allusers array b|brief M|clusters|cluster= delimiter= E|endtime=
    o|format|fields= e|helpformat j|jobs= l|long name= noconvert N|nodelist= n|noheader p|parsable P|parsable2
    r|partition= S|starttime= s|states|state= u|user|uid= units= local h|help|usage V|version
""")
_FORMATS = {
    "": "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode",
    "brief": "JobID,State,ExitCode",
    "long": "JobID,JobIDRaw,JobName,Partition,MaxRSS,TotalCPU,NTasks,AllocCPUS,Elapsed,State,ExitCode,ReqMem,ReqTRES",
}
_SIZES = ("MaxRSS", "ReqMem")
_UNITS = "KMGTP"
# Blank, as they are in Slurm's row for a whole job.
_UNMEASURED = ("AveCPU", "AveRSS", "AveVMSize", "MaxDiskRead", "MaxDiskWrite", "MaxVMSize")


def _state(job: Job) -> str:
    """Never `CANCELLED by 1000`, as workflow tools compare the whole field."""
    if job.run.state == "stopping":
        return "CANCELLED" if job.run.stop == "removal" else "RUNNING"
    return job.state


def _cpu_time(job: Job) -> str:
    if job.run.attempts and not accounting.is_measured(job):
        return ""
    seconds, rest_us = divmod(job.run.cpu_us, SECOND_US)
    return clock(seconds) if seconds >= 3600 or not job.run.cpu_us else f"{clock(seconds)[3:]}.{rest_us // 1000:03}"


def _peak_memory(job: Job) -> str:
    return f"{job.run.peak_memory_kib}K" if accounting.is_measured(job) and job.run.peak_memory_kib else ""


def _limit(job: Job, *, raw: bool = False) -> object:
    seconds = job.spec.time_limit_s
    return "UNLIMITED" if not seconds else -(-seconds // 60) if raw else clock(seconds)


_FIELDS: list[Field[Job]] = [
    Field("10", "Account", lambda job: job.spec.group or ""),
    Field("10", "AllocCPUS", lambda job: facts.cpus(job) if job.run.node else 0),
    Field("10", "AllocNodes", lambda job: len(job.run.nodes)),
    Field("10", "AllocTRES", lambda job: facts.tres(job) if job.run.node else ""),
    Field("10", "Cluster", lambda job: CLUSTER),
    Field("14", "Comment", lambda job: job.attribute("Comment")),
    Field("19", "Constraints", lambda job: job.attribute("ReqFeatures")),
    Field("10", "CPUTime", lambda job: clock(facts.cpus(job) * job.elapsed_s)),
    Field("10", "CPUTimeRAW", lambda job: facts.cpus(job) * job.elapsed_s),
    Field("15", "DerivedExitCode", lambda job: job.exit_code),
    Field("10", "Elapsed", lambda job: clock(job.elapsed_s)),
    Field("10", "ElapsedRaw", lambda job: job.elapsed_s),
    Field("19", "Eligible", lambda job: timestamp(facts.eligible_us(job))),
    Field("19", "End", lambda job: timestamp(job.run.ended_us)),
    Field("8", "ExitCode", lambda job: job.exit_code),
    Field("-12", "JobID", lambda job: job.id),
    Field("-12", "JobIDRaw", lambda job: job.id),  # not `number`: Snakemake looks a task up here as 12_3
    Field("10", "JobName", lambda job: job.run.titles(job.spec)),
    Field("10", "MaxRSS", _peak_memory),
    Field("10", "NCPUS", facts.cpus),
    Field("8", "NNodes", facts.nodes),
    Field("15", "NodeList", lambda job: facts.node_list(job) or "None assigned"),
    Field("8", "NTasks", lambda job: job.run.tasks(job.spec)),
    Field("10", "Partition", lambda job: job.partition),
    Field("10", "Planned", lambda job: clock(job.run.waited_us // SECOND_US)),
    Field("10", "Priority", lambda job: job.priority),
    Field("10", "QOS", lambda job: job.spec.qos or ""),
    Field("22", "Reason", lambda job: job.reason),
    Field("8", "ReqCPUS", lambda job: job.spec.demand[CPUS]),
    Field("10", "ReqMem", facts.requested_memory),
    Field("8", "ReqNodes", lambda job: sizes.least_nodes(job.spec)),
    Field("10", "ReqTRES", facts.requested_tres),
    Field("20", "Reservation", lambda job: job.spec.reservation or ""),
    Field("8", "Restarts", facts.restarts),
    Field("19", "Start", lambda job: timestamp(job.run.started_us, "None" if job.run.ended_us else "Unknown")),
    Field("10", "State", _state),
    Field("20", "StdErr", lambda job: job.path("err")),
    Field("20", "StdIn", lambda job: job.path("in")),
    Field("20", "StdOut", lambda job: job.path("out")),
    Field("19", "Submit", lambda job: timestamp(job.run.submitted_us)),
    Field("10", "Timelimit", _limit),
    Field("12", "TimelimitRaw", partial(_limit, raw=True)),
    Field("10", "TotalCPU", _cpu_time),
    Field("9", "User", lambda job: job.run.owner),
    Field("20", "WorkDir", lambda job: job.filled.cwd),
    *(Field[Job]("12" if "Disk" in name else "10", name, lambda job: "") for name in _UNMEASURED),
]


def main(arguments: list[str]) -> int:
    typed = Arguments("sacct", _FLAGS, arguments)
    typed.refuse_others()
    if "helpformat" in typed:
        say_all(field.heading for field in _FIELDS)
        return 0
    preset = [_FORMATS[name] for name in ("brief", "long") if name in typed]
    items = split([*preset, *typed.listed("format")]) or split([os.environ.get("SACCT_FORMAT") or _FORMATS[""]])
    unit = values.choice(typed.get("units") or "", "", *_UNITS.lower()).upper()
    columns = [_column(item, unit) for item in items]
    if blank := [column.field.heading for column in columns if column.field.heading in _UNMEASURED]:
        complain(f"sacct: note: not measured, and so left blank: {', '.join(blank)}")

    found = with_pool(partial(_find, typed))
    unfolded = "array" in typed or any(column.field.heading == "JobIDRaw" for column in columns)
    lines = (line for job in jobs.folded(found) for line in job.lines(unfolded=unfolded))
    rows = ([str(column.field.value(job)) for column in columns] for job in lines)
    say_all(accounting.table(typed, columns, rows))
    return 0


def _column(item: str, unit: str) -> Column[Job]:
    column = accounting.column(_FIELDS, item)
    if not (unit and column.field.heading in _SIZES):
        return column
    size = column.field.value
    return column._replace(field=column.field._replace(value=lambda job: _converted(str(size(job)), unit)))


def _converted(size: str, unit: str) -> str:
    if not size[1:]:
        return size
    amount = int(size[:-1]) * 1024.0 ** (_UNITS.index(size[-1]) - _UNITS.index(unit))
    return f"{amount:.2f}".removesuffix(".00") + unit


async def _find(typed: Arguments, link: Link) -> list[Job]:
    named = [item.partition(".") for item in typed.listed("jobs")]
    ids = [job for job, _, step in named if step in accounting.STEPS]
    if "jobs" in typed and not ids:
        return []
    start, end = typed.get("starttime") or (None if ids else "today"), typed.get("endtime")
    conditions = [filters.not_ended_before(_seconds(start))] if start else []
    conditions += [f"QDate <= {_seconds(end)}"] if end else []
    selector = filters.selector_of(typed, link, ids, *conditions)
    if not (ids or selector.users or "allusers" in typed):
        selector = replace(selector, users=(link.profile.user,))
    states = filters.states_of(typed)
    return [job for job in await jobs.find_known(link, selector) or [] if not states or _state(job) in states]


def _seconds(moment: str) -> int:
    return values.moment_us(moment, coming=False) // SECOND_US
