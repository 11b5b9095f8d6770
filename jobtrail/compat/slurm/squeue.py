"""`squeue`."""

from collections.abc import Iterator
from functools import partial

from jobtrail.client.link import Link
from jobtrail.compat.output import complain, say_all
from jobtrail.compat.slurm import attempts, documents, facts, filters, job_documents, jobs, squeue_fields
from jobtrail.compat.slurm.columns import sort
from jobtrail.compat.slurm.command import split
from jobtrail.compat.slurm.jobs import STATE_CODES, Job
from jobtrail.compat.slurm.reporting import Report
from jobtrail.events.errors import Invalid
from jobtrail.jobfiles.slurm.flags import Flags
from jobtrail.terminal.connection import with_pool

_FLAGS = Flags("""
    A|account|accounts= a|all r|array array-unique M|clusters|cluster= expand-patterns federation o|format= O|Format=
    hide i|iterate= j|jobs|job? json? L|licenses|license= local l|long me n|name|names= noconvert
    w|nodelist|node|nodes= h|noheader notme only-job-state p|partition|partitions= P|priority q|qos= R|reservation=
    sibling S|sort= start t|states|state= s|steps|step? u|user|users= v|verbose yaml? help|usage V|version
""")
_VARIABLES = {
    "SLURM_CLUSTERS": "clusters",
    "SQUEUE_ACCOUNT": "account",
    "SQUEUE_ARRAY": "array",
    "SQUEUE_FORMAT": "format Format long start steps only-job-state",
    "SQUEUE_FORMAT2": "Format format long start steps only-job-state",
    "SQUEUE_LICENSES": "licenses",
    "SQUEUE_NAMES": "name",
    "SQUEUE_PARTITION": "partition",
    "SQUEUE_QOS": "qos",
    "SQUEUE_SORT": "sort start steps",
    "SQUEUE_STATES": "states start",
    "SQUEUE_USERS": "user me notme",
}
_LIVE = {"PENDING", "RUNNING", "COMPLETING"}
# The first whose option is given.
_FORMATS = {
    "only-job-state": "%.18i %.2t",
    "start": "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R",
    "long": "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R",
}
_FORMAT = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
_STEP_FORMAT = "%.15i %.8j %.9P %.8u %.9M %N"


def main(arguments: list[str]) -> int:
    typed = Report("squeue", _FLAGS, arguments, _VARIABLES)
    if not ("jobs" in typed or "steps" in typed):
        typed.refuse_others()
    named = split([*typed.listed("jobs"), *typed.listed("steps"), *typed.others])
    if typed.others and not named:
        raise Invalid("Invalid job id: the list is empty")
    if malformed := [each for each in named if not each[0].isdecimal()]:
        raise Invalid(f"Invalid job id: {malformed[0][:80]}")
    documents.check(typed)
    return typed.repeat(partial(_list, typed, named))


def _list(typed: Report, named: list[str]) -> int:
    ids = [each.partition(".")[0] for each in named]
    if (found := with_pool(partial(_find, typed, ids))) is None and len(ids) == 1 and "steps" not in typed:
        complain("slurm_load_jobs error: Invalid job id specified")
        return 1
    rows = (found or []) if "array" in typed else jobs.folded(found or [])
    if "steps" in typed:
        _list_steps(typed, rows, named)
    elif not documents.is_asked(typed):
        _list_jobs(typed, rows)
    elif "only-job-state" in typed:
        states = [{"job_id": each.id, "state": [each.state]} for job in rows for each in job.each()]
        documents.dump(typed, {"jobs": states})
    else:
        documents.dump(typed, job_documents.of_queue(_lines(typed, rows)))
    return 0


def _list_jobs(typed: Report, rows: list[Job]) -> None:
    usual = next((text for option, text in _FORMATS.items() if option in typed), _FORMAT)
    fields = [*squeue_fields.OF_JOBS, squeue_fields.MEMORY_IN_MIB] if "noconvert" in typed else squeue_fields.OF_JOBS
    layout = typed.layout(fields, usual, "squeue: error: Invalid job format specification")
    rows.sort(key=lambda job: (job.partition, STATE_CODES[job.state], bool(job.run.holds), -job.priority))
    sort(rows, fields, typed.get("sort") or ("S" if "start" in typed else ""))
    typed.print_preamble()
    say_all(layout.lines(_lines(typed, rows), header="noheader" not in typed))


def _lines(typed: Report, rows: list[Job]) -> Iterator[Job]:
    return (line for job in rows for line in job.lines(unfolded="array" in typed))


def _list_steps(typed: Report, rows: list[Job], named: list[str]) -> None:
    steps = [step for step in attempts.live_steps(rows) if step.is_among(named)]
    if documents.is_asked(typed):
        documents.dump(typed, job_documents.of_steps(steps))
        return
    layout = typed.layout(squeue_fields.OF_STEPS, _STEP_FORMAT, "squeue: error: Invalid job step format specification")
    sort(steps, squeue_fields.OF_STEPS, typed.get("sort") or "P,i")
    typed.print_preamble()
    say_all(layout.lines(steps, header="noheader" not in typed))


async def _find(typed: Report, ids: list[str], link: Link) -> list[Job] | None:
    states = (filters.states_of(typed) or ({"PENDING"} if "start" in typed else _LIVE)) & STATE_CODES.keys()
    recent = [] if ids or states <= _LIVE else [filters.recent()]
    selector = filters.selector_of(typed, link, ids, *recent)
    found, unknown = await filters.find(link, selector, live_only=states <= _LIVE, with_steps="steps" in typed)
    if unknown.nodes:
        raise Invalid(f"Invalid node name {unknown.nodes[0][:80]}")
    complain(*(f"squeue: error: Invalid user: {name[:80]}" for name in unknown.users))
    reservations, licenses = typed.listed("reservation"), set(typed.listed("licenses"))
    return found and [
        job
        for job in found
        if job.state in states
        and not ("notme" in typed and job.run.owner == link.profile.user)
        and (not reservations or job.spec.reservation in reservations)
        and (not licenses or any(each.partition(":")[0] in licenses for each in facts.licenses(job).split(",")))
    ]
