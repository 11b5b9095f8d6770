"""`checkjob`."""

import shlex
from collections.abc import Iterator
from functools import partial

from jobtrail.client.link import Link
from jobtrail.client.pool import Pool
from jobtrail.compat.moab import jobs, times
from jobtrail.compat.moab.command import Arguments, BadUsage, moab_command, moab_refusal
from jobtrail.compat.moab.jobs import Jobs
from jobtrail.events.errors import Refused
from jobtrail.events.spec import CPUS, DISK, GPUS, MEMORY
from jobtrail.terminal.output import say
from jobtrail.terminal.session import with_pool

_HOLDS = {"user": "User", "admin": "System", "system": "Batch"}


@moab_command("checkjob [-v] JOB...")
def main(arguments: list[str]) -> int:
    typed = Arguments(arguments, "v")
    if not typed.others:
        raise BadUsage("no job is named")
    return with_pool(partial(_check, typed.others, "-v" in typed))


async def _check(named: list[str], is_verbose: bool, link: Link) -> int:
    code = 0
    for job in named:
        try:
            found = await jobs.named(link, job)
        except Refused as refusal:
            code = moab_refusal(job, refusal)
            continue
        if len(found) > 1 or len(found[0].indices) > 1:
            say(*_array(found), "")
            continue
        why = await Pool(link).why(found[0].row.id)
        notes = [] if why.state in ("running", "completed") else [why.summary, *(why.details if is_verbose else ())]
        say(*_single(found[0], is_verbose), *(f"NOTE:  {note}" for note in notes), "")
    return code


def _array(found: list[Jobs]) -> Iterator[str]:
    number = found[0].run.jobs.submission
    yield from (f"job {number}", "", f"AName: {found[0].row.name}", "Job Array Info:", f"  Name: {number}")
    for each in found:
        first, last = each.indices[0], each.indices[-1]
        indices = f"{first}-{last}" if last > first else str(first)
        yield f"  {indices} : {number}[{indices}] : {each.moab_state}"
    yield ""
    yield f"  Sub-jobs:  {sum(len(each.indices) for each in found):>10}"
    for title, states in (("Active", "RE"), ("Eligible", "Q"), ("Blocked", "HW"), ("Completed", "C")):
        yield f"    {title + ':':<11}{sum(len(each.indices) for each in found if each.pbs_state in states):>8}"


def _single(job: Jobs, is_verbose: bool) -> Iterator[str]:
    row = job.one(job.indices[0])
    yield from (f"job {next(job.ids())}", "", f"AName: {row.name}")
    yield f"State: {'Hold' if row.holds and not job.is_active else job.moab_state}"
    if job.has_ended:
        code = "" if job.exit_status is None else f"Completion Code: {job.exit_status}   "
        yield f"{code}Time: {times.date(row.ended)}"
    yield f"Creds:  user:{row.owner}" + f"  account:{row.group}" * bool(row.group) + f"  class:{job.queue}"
    yield f"WallTime:   {times.span(job.elapsed_s)} of {times.span(row.time_limit_s)}"
    yield f"SubmitTime: {times.date(row.submitted)}"
    yield f"  (Time Queued  Total: {times.between(row.submitted, job.start or row.ended or times.now())})"
    yield ""
    if job.start:
        yield f"StartTime: {times.date(job.start)}"
    yield from (f"Total Requested Tasks: {row.cpus}", "", f"Req[0]  TaskCount: {row.cpus}  Partition: ALL")
    sizes = (("MEM", job.asked.get(MEMORY)), ("DISK", job.asked.get(DISK)))
    amounts = [f"{name}: {-(-mib // job.asked[CPUS])}M" for name, mib in sizes if mib]
    yield "  ".join(("Dedicated Resources Per Task: PROCS: 1", *amounts))
    if job.node_count > 1:
        yield f"NodeCount:  {job.node_count}"
    if row.node:
        yield from ("", "Allocated Nodes:", "".join(f"[{node}:{cpus}]" for node, cpus in job.places.items()))
    facts = {
        "IWD": row.cwd,
        "Executable": shlex.join(row.argv),
        "OutputFile": is_verbose and row.stdout,
        "ErrorFile": is_verbose and row.stderr,
        "GPUs": job.asked.get(GPUS),
        "Requirements": row.requirements,
        "Depend": ",".join(row.after),
        "StartCount": row.attempts,
        "StartPriority": str(row.priority),
        "Holds": ",".join(_HOLDS[kind] for kind in row.holds),
    }
    yield ""
    yield from (f"{name + ':':<15} {value}" for name, value in facts.items() if value)
