"""`checkjob`."""

import shlex
from collections.abc import Iterator
from functools import partial

from jobtrail.classad.values import quoted
from jobtrail.client.link import Link
from jobtrail.client.pool import Pool
from jobtrail.compat.moab import markup, moab_xml, times
from jobtrail.compat.moab.command import BadUsage, MoabArguments, moab_command
from jobtrail.compat.moab.expressions import Conditions, Target, for_each
from jobtrail.compat.moab.jobs import Jobs
from jobtrail.compat.output import say_all
from jobtrail.events.commands import Edit
from jobtrail.events.errors import Refused
from jobtrail.events.selector import Selector
from jobtrail.events.spec import CPUS, DISK, GPUS, MEMORY, SpecChange
from jobtrail.jobfiles.slurm.values import choice
from jobtrail.terminal.connection import with_pool
from jobtrail.terminal.output import say

_USAGE = "checkjob [-A] [-l hard|soft|off] [-n NODE] [-q QOS] [-r RESERVATION] [-v] [--flags=future] [--xml] JOB..."


@moab_command(_USAGE)
def main(arguments: list[str]) -> int:
    typed = MoabArguments(arguments, "Al:n:q:r:v", "flags=")
    typed.flags("future", "complete", "completed")
    choice(typed.get("-l") or "hard", "hard", "soft", "off")  # the pool has limits of one level
    if not typed.others:
        raise BadUsage("no job is named")
    return with_pool(partial(_check, typed))


async def _check(typed: MoabArguments, link: Link) -> int:
    found: list[Jobs] = []

    async def show(target: Target) -> None:
        first = target.jobs[0]
        if typed.wants_xml:
            found.extend(target.jobs)
        elif "-A" in typed:
            say_all(line for job in target.jobs for line in _pairs(job))
        else:
            is_array = len(target.jobs) > 1 or len(first.indices) > 1
            notes = [] if is_array else await _why(link, first, "-v" in typed)
            notes += [await _access(link, target, *option) for option in typed.given if option[0] in ("-n", "-q", "-r")]
            lines = _array(target.jobs) if is_array else _single(first, "-v" in typed)
            say(*lines, *(f"NOTE:  {note}" for note in notes), "")

    code = await for_each(link, typed.others, Conditions([]), Selector(), show)
    if typed.wants_xml and (found or not code):
        markup.write(element for job in found for element in moab_xml.detailed(job))
    return code


async def _why(link: Link, job: Jobs, is_verbose: bool) -> list[str]:
    why = await Pool(link).why(job.row.id)
    return [] if why.state in ("running", "completed") else [why.summary, *(why.details if is_verbose else ())]


async def _access(link: Link, target: Target, option: str, name: str) -> str:
    """Whether the job could have a node, a QOS or a reservation. The pool is asked by the dry run of an edit."""
    on_the_node = f"({target.jobs[0].spec.requirements or 'true'}) && TARGET.Machine == {quoted(name)}"
    kind, change = {
        "-n": ("node", SpecChange(requirements=on_the_node)),
        "-q": ("qos", SpecChange(qos=name)),
        "-r": ("reservation", SpecChange(reservation=name)),
    }[option]
    try:
        outcome = await link.send(Edit(target.selector, change, dry_run=True))
        obstacles = [str(blocker.get("text")) for blocker in outcome.blockers]
    except Refused as refusal:
        if {"running", "stopping", "already_ended", "not_owner"} & {*refusal.causes}:
            return f"access to {kind} {name} is checked only for a waiting job that you may change"
        obstacles = [str(refusal)]
    return f"job cannot access {kind} {name} ({'; '.join(obstacles)})" if obstacles else f"job can access {kind} {name}"


def _pairs(job: Jobs) -> Iterator[str]:
    row = job.row
    facts = {
        "JOBNAME": row.name,
        "STATE": job.moab_state,
        "UNAME": row.owner,
        "ACCOUNT": row.group,
        "RCLASS": job.queue,
        "QOS": row.qos,
        "WCLIMIT": row.time_limit_s,
        "QUEUETIME": times.epoch(row.submitted),
        "STARTTIME": job.start and times.epoch(job.start),
        "COMPLETETIME": row.ended and times.epoch(row.ended),
        "EXITCODE": job.exit_status,
        "TASKS": row.cpus,
        "NODES": job.node_count,
        "TASKLIST": ",".join(job.places) or None,
        "PRIORITY": row.priority,
        "IWD": row.cwd,
    }
    pairs = "".join(f"{name}={value}".replace(";", "\\;") + ";" for name, value in facts.items() if value is not None)
    return (f"NAME={name};{pairs}" for name in job.ids())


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
    credentials = {"user": row.owner, "account": row.group, "class": job.queue, "qos": row.qos}
    yield "  ".join(["Creds:", *(f"{name}:{value}" for name, value in credentials.items() if value)])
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
        "Depend": job.depend,
        "Reservation": row.reservation,
        "Flags": "RESTARTABLE" if row.requeue else None,
        "StartCount": row.attempts,
        "StartPriority": str(row.priority),
        "Holds": ",".join(moab_xml.HOLDS[kind] for kind in row.holds),
    }
    yield ""
    yield from (f"{name + ':':<15} {value}" for name, value in facts.items() if value)
