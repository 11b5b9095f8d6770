"""`sacct`."""

from collections.abc import Iterator
from functools import partial
from itertools import filterfalse

from jobtrail.client.link import Link
from jobtrail.compat.output import say_all
from jobtrail.compat.slurm import accounting, attempts, documents, facts, job_documents, jobs, usage
from jobtrail.compat.slurm.attempts import AttemptEvents, Part
from jobtrail.compat.slurm.columns import Column
from jobtrail.compat.slurm.command import split
from jobtrail.compat.slurm.jobs import Job
from jobtrail.compat.slurm.reporting import Report
from jobtrail.compat.slurm.sacct_fields import FIELDS
from jobtrail.compat.slurm.sacct_filters import Choice
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.ids import JobId
from jobtrail.events.queries import Script, ScriptQuery
from jobtrail.jobfiles.slurm import values
from jobtrail.jobfiles.slurm.flags import Flags
from jobtrail.terminal.connection import with_pool
from jobtrail.terminal.output import say, write_bytes

_REACHING_EARLIER_ATTEMPTS = ("duplicates", "states", "endtime", "nodelist", "ncpus", "nnodes", "reason")
_FLAGS = Flags(
    """
    A|account|accounts= X|allocations L|allclusters a|allusers array x|associations= B|batch-script b|brief
    M|clusters|cluster= c|completion C|constraints= delimiter= D|duplicates E|endtime= env-vars expand-patterns
    federation F|flags= o|format|fields= g|group|gid= e|helpformat|help-fields j|jobs= json? local l|long name=
    I|ncpus= i|nnodes= noconvert N|nodelist= n|noheader p|parsable P|parsable2 r|partition= q|qos= R|reason=
    S|starttime= s|states|state= K|timelimit-max= k|timelimit-min= T|truncate u|user|uid= units= use-local-uid
    v|verbose W|wckeys= whole-hetjob? yaml? h|help|usage V|version
    """,
    {"the pool's accounts are in its log": "f|file="},
)
_VARIABLES = {"SACCT_FORMAT": "format brief long"}
_FORMAT = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_FORMATS = {
    "brief": "JobID,State,ExitCode",
    "long": """
        JobID,JobIDRaw,JobName,Partition,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,MaxRSSNode,MaxRSSTask,
        AveRSS,MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,MinCPUTask,AveCPU,NTasks,AllocCPUS,Elapsed,
        State,ExitCode,AveCPUFreq,ReqCPUFreqMin,ReqCPUFreqMax,ReqCPUFreqGov,ReqMem,ConsumedEnergy,MaxDiskRead,
        MaxDiskReadNode,MaxDiskReadTask,AveDiskRead,MaxDiskWrite,MaxDiskWriteNode,MaxDiskWriteTask,AveDiskWrite,ReqTRES,
        AllocTRES,TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,TRESUsageInMaxTask,TRESUsageInMin,TRESUsageInMinNode,
        TRESUsageInMinTask,TRESUsageInTot,TRESUsageOutMax,TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutAve,
        TRESUsageOutTot
    """,
}
_NAMING_A_STEP = {"JobID", "JobIDRaw", "JobName"}
_TITLES = {"batch-script": "Batch Script for {}", "env-vars": "Environment used for {} (must be batch to display)"}
_RULE = "-" * 80


def main(arguments: list[str]) -> int:
    typed = Report("sacct", _FLAGS, arguments, _VARIABLES)
    typed.refuse_others()
    documents.check(typed)
    if "helpformat" in typed:
        accounting.list_fields(FIELDS)
    elif "batch-script" in typed or "env-vars" in typed:
        with_pool(partial(_print_stored, typed, Choice(typed)))
    elif documents.is_asked(typed):
        _dump(typed, Choice(typed))
    else:
        _list(typed, Choice(typed))
    return 0


def _list(typed: Report, choice: Choice) -> None:
    columns = _columns(typed)
    headings = {column.field.heading for column in columns}
    # Rows that nothing tells apart would only mislead a script that reads `-o State`.
    can_tell = bool(headings & _NAMING_A_STEP) or any("." in each for each in choice.named)
    with_steps = can_tell and "allocations" not in typed
    records = _records(typed, choice, with_steps=with_steps or "DerivedExitCode" in headings)
    if with_steps:
        records = (part for record in records for part in (record, *record.steps) if part.is_among(choice.named))
    say_all(accounting.table(typed, columns, (accounting.cells(columns, part) for part in records)))


def _dump(typed: Report, choice: Choice) -> None:
    records = _records(typed, choice, with_steps=True)
    with_steps = "allocations" not in typed
    documents.dump(typed, {"jobs": [job_documents.of_record(each, with_steps=with_steps) for each in records]})


def _columns(typed: Report) -> list[Column[Part]]:
    preset = [text for option, text in _FORMATS.items() if option in typed]
    items = split([*preset, *typed.listed("format")]) or split([_FORMAT])
    columns = [accounting.column(FIELDS, name) for item in items for name in _spelt_out(item)]
    if _is_snakemakes(typed):
        columns[0] = columns[0]._replace(field=columns[0].field._replace(value=lambda part: part.id))
    if len(columns) == len(items) and not preset:
        accounting.tell_of_blanks("sacct", columns)
    unit = values.choice(typed.get("units") or "", "", *usage.UNITS.lower()).upper()
    return [usage.with_unit(column, unit) for column in columns] if unit or "noconvert" in typed else columns


def _spelt_out(item: str) -> list[str]:
    name, percent, width = item.partition("%")
    return [field.heading + percent + width for field in FIELDS] if name.lower() == "all" else [item]


def _is_snakemakes(typed: Report) -> bool:
    """Snakemake looks a task up in this answer as `12_3`. With numbers, it would never find the jobs of its arrays."""
    return typed.listed("format") == ["JobIdRaw", "State"] and "name" in typed and "allocations" in typed


def _records(typed: Report, choice: Choice, *, with_steps: bool) -> Iterator[Part]:
    async def find(link: Link) -> tuple[list[Job], dict[JobId, AttemptEvents]]:
        found = await choice.jobs(link, with_steps=with_steps)
        return found, await attempts.events_by_job(link, found, with_steps=with_steps)

    found, events_by_job = with_pool(find)
    unfolded = "array" in typed or _is_snakemakes(typed)
    may_show_earlier = any(option in typed for option in _REACHING_EARLIER_ATTEMPTS)

    def stands_alone(job: Job) -> bool:
        """Whether each of its tasks has a line, as when each has earlier attempts of its own."""
        return unfolded or (may_show_earlier and bool(facts.restarts(job)))

    shared = jobs.folded(filterfalse(stands_alone, found))
    lines = (
        line
        for job in sorted([*shared, *filter(stands_alone, found)], key=lambda job: job.first)
        for line in job.lines(unfolded=stands_alone(job))
    )
    return (record for job in lines for record in _chosen(typed, choice, job, events_by_job.get(job.first, {})))


def _chosen(typed: Report, choice: Choice, job: Job, events: AttemptEvents) -> list[Part]:
    records = list(filter(choice.admits, (*attempts.earlier(job, events), attempts.latest(job, events))))
    records = records if "duplicates" in typed else records[-1:]
    return list(map(choice.truncated, records)) if "truncate" in typed else records


async def _print_stored(typed: Report, choice: Choice, link: Link) -> None:
    """Only a job's node can read its environment."""
    if not choice.named or ("batch-script" in typed and "env-vars" in typed):
        raise Invalid("give one of --batch-script and --env-vars, and name the jobs with --jobs")
    for job in (line for run in jobs.folded(await choice.jobs(link)) for line in run.lines(unfolded=False)):
        if "noheader" not in typed:
            say(_TITLES["batch-script" if "batch-script" in typed else "env-vars"].format(job.id), _RULE)
        write_bytes(await _script(link, job) if "batch-script" in typed and job.spec.script else b"NONE\n")


async def _script(link: Link, job: Job) -> bytes:
    try:
        return (await link.ask(ScriptQuery(str(job.first)), Script)).content
    except Refused as refusal:
        if refusal.code not in ("forbidden", "not_found"):
            raise
        return b"NONE\n"
