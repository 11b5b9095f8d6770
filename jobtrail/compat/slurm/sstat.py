"""`sstat`. A running job has one row: its batch step, of one task, which includes the use of its other steps."""

from collections.abc import Callable
from functools import partial

from jobtrail.client.link import Link
from jobtrail.compat.output import complain, say_all
from jobtrail.compat.slurm import accounting, facts, jobs
from jobtrail.compat.slurm.columns import Field, clock
from jobtrail.compat.slurm.command import Arguments, split
from jobtrail.compat.slurm.jobs import Job
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import SECOND_US
from jobtrail.events.selector import Selector
from jobtrail.events.workers import Use
from jobtrail.jobfiles.slurm.flags import Flags
from jobtrail.terminal.session import with_pool

_FLAGS = Flags("""
    a|allsteps o|format|fields= e|helpformat j|jobs= noconvert n|noheader p|parsable P|parsable2 i|pidformat v|verbose
    h|help|usage V|version
""")
_PID_FORMAT = "JobID,Nodelist,Pids"


def _measured(width: int, heading: str, figure: Callable[[Use], str]) -> Field[Job]:
    return Field(str(width), heading, lambda job: figure(job.run.use) if job.run.use else "")


def _extreme(width: int, heading: str, figure: Callable[[Use], str], place_width: int) -> list[Field[Job]]:
    """A highest or lowest figure, with its node and task. Of several nodes, it is not known which has it."""
    return [
        _measured(width, heading, figure),
        Field(str(place_width), f"{heading}Node", lambda job: facts.node_list(job) if job.run.use else ""),
        _measured(place_width, f"{heading}Task", lambda use: "0"),
    ]


def _blank(job: Job) -> str:
    return ""


def _unmeasured(items: str) -> list[Field[Job]]:
    """From names with their widths, like `MaxPages%8 AvePages%10`."""
    return [Field(width, heading, _blank) for heading, width in (item.split("%") for item in items.split())]


def _cpu_time(use: Use) -> str:
    return clock(use.cpu_us // SECOND_US)


def _tres(use: Use, *, peak: bool = False) -> str:
    amounts = {
        "cpu": _cpu_time(use),
        "gres/gpumem": None if use.gpu_memory_mib is None else f"{use.gpu_memory_mib}M",
        "gres/gpuutil": use.gpu_percent,
        "mem": f"{use.peak_memory_kib if peak else use.memory_kib}K",
    }
    return ",".join(f"{name}={amount}" for name, amount in amounts.items() if amount is not None)


def _tres_places(heading: str, figures: Callable[[Use], str]) -> list[Field[Job]]:
    """As `_extreme`, but the node and the task are given for each resource."""

    def at(job: Job, place: object) -> str:
        names = [item.partition("=")[0] for item in figures(job.run.use).split(",")] if job.run.use else []
        return ",".join(f"{name}={place}" for name in names)

    return [
        _measured(14, heading, figures),
        Field("18", f"{heading}Node", lambda job: at(job, facts.node_list(job))),
        Field("18", f"{heading}Task", lambda job: at(job, 0)),
    ]


# In Slurm's order.
_USUAL: list[Field[Job]] = [
    Field("-12", "JobID", lambda job: f"{job.id}.batch"),
    *_unmeasured("MaxVMSize%10 MaxVMSizeNode%14 MaxVMSizeTask%14 AveVMSize%10"),
    *_extreme(10, "MaxRSS", lambda use: f"{use.peak_memory_kib}K", 10),
    _measured(10, "AveRSS", lambda use: f"{use.memory_kib}K"),
    *_unmeasured("MaxPages%8 MaxPagesNode%12 MaxPagesTask%14 AvePages%10"),
    *_extreme(10, "MinCPU", _cpu_time, 10),
    _measured(10, "AveCPU", _cpu_time),
    Field("8", "NTasks", lambda job: 1),
    *_unmeasured("""
        AveCPUFreq%10 ReqCPUFreqMin%13 ReqCPUFreqMax%13 ReqCPUFreqGov%13 ConsumedEnergy%14
        MaxDiskRead%12 MaxDiskReadNode%15 MaxDiskReadTask%15 AveDiskRead%12
        MaxDiskWrite%12 MaxDiskWriteNode%16 MaxDiskWriteTask%16 AveDiskWrite%12
    """),
    _measured(14, "TRESUsageInAve", _tres),
    *_tres_places("TRESUsageInMax", partial(_tres, peak=True)),
    *_tres_places("TRESUsageInMin", partial(_tres, peak=True)),
    _measured(14, "TRESUsageInTot", _tres),
    *_unmeasured("""
        TRESUsageOutAve%15 TRESUsageOutMax%15 TRESUsageOutMaxNode%19 TRESUsageOutMaxTask%19
        TRESUsageOutMin%15 TRESUsageOutMinNode%19 TRESUsageOutMinTask%19 TRESUsageOutTot%15
    """),
]
_FIELDS: list[Field[Job]] = [
    *_USUAL,
    Field("20", "Nodelist", facts.node_list),
    *_unmeasured("ConsumedEnergyRaw%17 Pids%20 ReqCPUFreq%10"),
]


def main(arguments: list[str]) -> int:
    typed = Arguments("sstat", _FLAGS, arguments)
    if "helpformat" in typed:
        say_all(sorted((field.heading for field in _FIELDS), key=str.lower))
        return 0
    if not (named := [*typed.listed("jobs"), *split(typed.others)]):
        raise Invalid("You didn't give me any jobs to stat.")
    items = split([_PID_FORMAT]) if "pidformat" in typed else typed.listed("format")
    columns = [accounting.column(_FIELDS, item) for item in items or (field.heading for field in _USUAL)]
    if items and (blank := [column.field.heading for column in columns if column.field.value is _blank]):
        complain(f"sstat: note: not measured, and so left blank: {', '.join(blank)}")
    found = with_pool(partial(_running, named))
    rows = ([str(column.field.value(job)) for column in columns] for job in found)
    say_all(accounting.table(typed, columns, rows))
    return 0


async def _running(named: list[str], link: Link) -> list[Job]:
    """As in Slurm, a job that does not run is told of, and is no failure."""
    running: list[Job] = []
    for item in dict.fromkeys(named):
        typed_id, _, step = item.partition(".")
        selector = Selector(tuple(jobs.our_ids(typed_id)), states=("running", "stopping"))
        if step not in accounting.STEPS:
            complain(f"sstat: error: step {item[:80]} is not measured apart; {typed_id}.batch includes it")
        elif found := await jobs.find_known(link, selector, live_only=True):
            running += (job for run in found for job in run.each())
        else:
            complain(f"sstat: error: no steps running for job {typed_id}")
    return running
