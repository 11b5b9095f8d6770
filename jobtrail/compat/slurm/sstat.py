"""`sstat`."""

from functools import partial

from jobtrail.client.link import Link
from jobtrail.compat.output import complain, say_all
from jobtrail.compat.slurm import accounting, attempts, facts, jobs, usage
from jobtrail.compat.slurm.attempts import BATCH, Part
from jobtrail.compat.slurm.columns import Field
from jobtrail.compat.slurm.command import split
from jobtrail.compat.slurm.jobs import Job
from jobtrail.compat.slurm.reporting import Report
from jobtrail.events.errors import Invalid
from jobtrail.events.selector import Selector
from jobtrail.jobfiles.slurm.flags import Flags
from jobtrail.terminal.connection import with_pool

_FLAGS = Flags("""
    a|allsteps o|format|fields= e|helpformat j|jobs= noconvert n|noheader p|parsable P|parsable2 i|pidformat v|verbose
    h|help|usage V|version
""")
_PID_FORMAT = "JobID,Nodelist,Pids"

_USUAL = """
    JobID%-12 MaxVMSize%10 MaxVMSizeNode%14 MaxVMSizeTask%14 AveVMSize%10 MaxRSS%10 MaxRSSNode%10 MaxRSSTask%10
    AveRSS%10 MaxPages%8 MaxPagesNode%12 MaxPagesTask%14 AvePages%10 MinCPU%10 MinCPUNode%10 MinCPUTask%10 AveCPU%10
    NTasks%8 AveCPUFreq%10 ReqCPUFreqMin%13 ReqCPUFreqMax%13 ReqCPUFreqGov%13 ConsumedEnergy%14 MaxDiskRead%12
    MaxDiskReadNode%15 MaxDiskReadTask%15 AveDiskRead%12 MaxDiskWrite%12 MaxDiskWriteNode%16 MaxDiskWriteTask%16
    AveDiskWrite%12 TRESUsageInAve%14 TRESUsageInMax%14 TRESUsageInMaxNode%18 TRESUsageInMaxTask%18 TRESUsageInMin%14
    TRESUsageInMinNode%18 TRESUsageInMinTask%18 TRESUsageInTot%14 TRESUsageOutAve%15 TRESUsageOutMax%15
    TRESUsageOutMaxNode%19 TRESUsageOutMaxTask%19 TRESUsageOutMin%15 TRESUsageOutMinNode%19 TRESUsageOutMinTask%19
    TRESUsageOutTot%15
"""
FIELDS: list[Field[Part]] = accounting.fields(
    f"{_USUAL} Nodelist%20 ConsumedEnergyRaw%17 Pids%20 ReqCPUFreq%10",
    {
        "JobID": lambda part: f"{part.job.id}.{part.step or BATCH}",
        "NTasks": lambda part: part.tasks,
        "Nodelist": lambda part: facts.node_list(part.job) if part.step == BATCH else part.node_list,
        **usage.MEASURED,
    },
)


def main(arguments: list[str]) -> int:
    typed = Report("sstat", _FLAGS, arguments)
    if "helpformat" in typed:
        accounting.list_fields(FIELDS)
        return 0
    if not (named := [*typed.listed("jobs"), *split(typed.others)]):
        raise Invalid("You didn't give me any jobs to stat.")
    items = split([_PID_FORMAT]) if "pidformat" in typed else typed.listed("format")
    columns = [accounting.column(FIELDS, item) for item in items or _USUAL.split()]
    if items:
        accounting.tell_of_blanks("sstat", columns)
    if "noconvert" in typed:
        columns = [usage.with_unit(column, "") for column in columns]
    found = with_pool(partial(_running, named, "allsteps" in typed))
    say_all(accounting.table(typed, columns, (accounting.cells(columns, part) for part in found)))
    return 0


async def _running(named: list[str], wants_all: bool, link: Link) -> list[Part]:
    """As in Slurm, a job or a step that does not run is told of, and is no failure."""
    running: list[Part] = []
    for item in dict.fromkeys(named):
        typed_id, _, step = item.partition(".")
        selector = Selector(tuple(jobs.our_ids(typed_id)), states=("running", "stopping"))
        found = await jobs.find_known(link, selector, live_only=True, with_steps=True) or []
        chosen = [part for run in found for job in run.each() for part in _steps(job, step, wants_all)]
        if not chosen:
            cause = f"StepId={item[:80]} not found running." if found else f"No steps running for job {typed_id}"
            complain(f"sstat: error: {cause}")
        running += chosen
    return running


def _steps(job: Job, named: str, wants_all: bool) -> list[Part]:
    """By default the first numbered one, or else the batch step, for which a job with no script stands in."""
    numbered = [step for step in attempts.live_steps([job]) if step.step != BATCH]
    whole = attempts.latest(job, {})
    batch = whole.steps[0] if job.is_batch else whole._replace(step=BATCH, tasks=1)
    if named:
        return [step for step in (batch, *numbered) if step.step == named]
    return [batch, *numbered] if wants_all else numbered[:1] or [batch]
