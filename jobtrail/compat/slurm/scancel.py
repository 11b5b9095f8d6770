"""`scancel`."""

import asyncio
import re
import sys

from msgspec.structs import replace

from jobtrail.client.link import Link
from jobtrail.compat.output import complain
from jobtrail.compat.slurm import filters, inputs, jobs
from jobtrail.compat.slurm.changes import DENIED, UNKNOWN_ID, change
from jobtrail.compat.slurm.command import Arguments, split
from jobtrail.compat.slurm.jobs import Job
from jobtrail.events.commands import Command, Remove, SendSignal
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.ids import SECOND_US, now_us
from jobtrail.events.selector import Selector
from jobtrail.events.spec import JobState, Signal
from jobtrail.events.workers import StepRecord
from jobtrail.jobfiles.slurm import values
from jobtrail.jobfiles.slurm.flags import Flags
from jobtrail.rendering.text import safe
from jobtrail.terminal.connection import with_pool

_FLAGS = Flags("""
    A|account= b|batch M|clusters|cluster= c|cron ctld f|full H|hurry i|interactive me n|name|jobname= w|nodelist=
    p|partition= q|qos= Q|quiet R|reservation= sibling= s|signal= t|states|state= u|user= v|verbose wckey= help|usage
    V|version
""")
_STATES: dict[str, tuple[JobState, ...]] = {"PENDING": ("pending", "held"), "RUNNING": ("running",)}
_LOOKED_UP = ("interactive", "reservation", "wckey")  # for which no selector will do
_STEP = re.compile("batch|[0-9]{1,9}")
_KILL = 9
_DENIED_EXIT = 210
_NO_STEP_EXIT = 225
_PATIENCE_US = 10 * SECOND_US
_POLL_S = 0.25
_ENDED = "Job/step already completing or completed"


def main(arguments: list[str]) -> int:
    typed = _with_inputs(arguments)
    named = split(word for other in typed.others for word in other.split())
    if typed.others and not named:  # as from `scancel --me "$JOB"`, which must not come to mean every job
        raise Invalid("No job identification provided")
    ids_by_step: dict[str, list[str]] = {} if named else {"": []}
    for each in named:
        job, dot, step = each.partition(".")
        if dot and not _STEP.fullmatch(step):
            raise Invalid(f"Invalid job id {each[:80]}")
        jobs.our_ids(job)
        ids_by_step.setdefault(step, []).append(job)
    orders = [(ids, _signal(typed, step)) for step, ids in ids_by_step.items()]

    async def cancel_all(link: Link) -> int:
        return max([await _cancel(typed, ids, signal, link) for ids, signal in orders])

    return with_pool(cancel_all)


def _signal(typed: Arguments, step: str) -> Signal | None:
    """None if the job is to be removed. A numbered step is cancelled by KILL, and its job goes on."""
    number = values.signal_number(typed.get("signal") or "") if "signal" in typed else _KILL
    if step.isdecimal():
        return Signal(number, to_steps=True, step=int(step))
    to_all, to_script = "full" in typed, "batch" in typed or step == "batch"
    return None if number == _KILL else Signal(number, to_all, to_steps=not (to_all or to_script))


def _with_inputs(arguments: list[str]) -> Arguments:
    """With the options that variables give, and with the hosts in place of a file of them."""
    typed = Arguments("scancel", _FLAGS, arguments)
    given = [(name, value) for name, value, _ in inputs.options(_FLAGS, inputs.SCANCEL) if name not in typed]
    for name, value in typed.given:
        given.append((name, values.hosts_in_file(value) if name == "nodelist" and "/" in value else value))
    return Arguments("scancel", _FLAGS, [*(_FLAGS.spelt(*each) for each in given), "--", *typed.others])


async def _cancel(typed: Arguments, ids: list[str], signal: Signal | None, link: Link) -> int:
    states = filters.states_of(typed)
    if "states" in typed and (not states or "ALL" in map(str.upper, typed.listed("states"))):
        raise Invalid("Invalid job state specified; the states are PENDING, RUNNING and SUSPENDED")
    wanted = tuple(ours for state in sorted(states) for ours in _STATES.get(state, ()))
    selector = replace(filters.selector_of(typed, link, []), states=wanted)
    if ("states" in typed and not wanted) or "sibling" in typed:  # no job that could be cancelled is such a one
        return 0
    if not (ids or selector or "reservation" in typed or "wckey" in typed):
        raise Invalid("No job identification provided")
    is_filtered = bool(selector)
    if any(name in typed for name in _LOOKED_UP) and not (ids := await _chosen(typed, ids, selector, link)):
        return 0

    is_verbose = "verbose" in typed and "quiet" not in typed
    kind, suffix = ("job", "") if not signal or signal.step is None else ("step", f".{signal.step}")
    if is_verbose:
        verb = f"Signal {signal.number} to" if signal and signal.number != _KILL else "Terminating"
        complain(*(f"scancel: {verb} {kind} {one}{suffix}" for one in ids))
    cancelled_step = signal.step if signal and "signal" not in typed else None  # Slurm does not check for a --signal
    try:
        before = await _running(link, selector, ids) if cancelled_step is not None else []
        _, refusals = await change(link, ids, lambda ours: _command(replace(selector, ids=ours), signal))
    except Refused as refusal:
        if refusal.code != "conflict":  # which says that none of the jobs is running
            raise
        return 0
    code = 0
    for job, refused in refusals.items():
        if refused.code == "not_found" and not jobs.is_unknown_job(refused):
            raise refused
        is_denied, has_ended = refused.code == "forbidden", "already_ended" in refused.causes
        is_gone = has_ended or refused.code == "not_found"
        has_failed = is_denied or (signal is not None and is_gone and not is_filtered and "quiet" not in typed)
        if has_failed or is_verbose:
            what = f"job step id {job}{suffix}" if suffix else f"job id {job}"
            complain(f"scancel: error: Kill job error on {what}: {_cause(refused, signal)}")
        code = max(code, _DENIED_EXIT if is_denied else int(has_failed))
    if cancelled_step is not None and not refusals:
        for job in await _without_step(link, before, cancelled_step):
            complain(f"scancel: error: Kill job error on job step id {job}: {UNKNOWN_ID}")
            code = _NO_STEP_EXIT
    return code


def _cause(refused: Refused, signal: Signal | None) -> str:
    """In Slurm's words, if it has any."""
    if refused.code == "forbidden":
        return DENIED
    if "already_ended" in refused.causes:
        return UNKNOWN_ID if signal else _ENDED
    return UNKNOWN_ID if refused.code == "not_found" else str(refused)


async def _running(link: Link, selector: Selector, ids: list[str]) -> list[Job]:
    selector = replace(selector, ids=tuple(ours for each in ids for ours in jobs.our_ids(each)))
    found = await jobs.find_known(link, selector, live_only=True, with_steps=True) or ()
    return [job for run in found if run.run.state == "running" for job in run.each()]


async def _without_step(link: Link, before: list[Job], number: int) -> list[str]:
    """The ids of the jobs that had no such step running, by how they were `before` the signal.

    A step that has just begun is not listed yet, so for an unlisted one it waits for the node's next report.
    """

    def record(job: Job) -> StepRecord | None:
        return next((step for step in job.run.use.steps if step.number == number), None) if job.run.use else None

    def measured_us(job: Job) -> int:
        return (job.run.started_us or 0) + job.run.use.run_us if job.run.use else 0

    lacking = [job.id for job in before if (step := record(job)) and step.run_us is not None]
    unlisted = [job.id for job in before if not record(job)]
    signalled_us = now_us()
    while unlisted and now_us() < signalled_us + _PATIENCE_US:
        await asyncio.sleep(_POLL_S)
        still = [job for job in await _running(link, Selector(), unlisted) if not record(job)]
        lacking += [job.id for job in still if measured_us(job) > signalled_us]
        unlisted = [job.id for job in still if job.id not in lacking]
    return lacking


async def _chosen(typed: Arguments, ids: list[str], selector: Selector, link: Link) -> list[str]:
    """The ids of the jobs that pass the other filters too, and that the user confirms."""
    if ids:
        selector = replace(selector, ids=tuple(ours for each in ids for ours in jobs.our_ids(each)))
    elif not selector.users:  # as for a command
        selector = replace(selector, users=(link.profile.user,))
    return [
        job.id
        for job in jobs.folded(await jobs.find_known(link, selector, live_only=True) or ())
        if ("reservation" not in typed or job.spec.reservation in typed.listed("reservation"))
        and ("wckey" not in typed or job.attribute("WCKey") in typed.listed("wckey"))
        and ("interactive" not in typed or _is_confirmed("Signal" if "signal" in typed else "Cancel", job))
    ]


def _is_confirmed(verb: str, job: Job) -> bool:
    while True:
        print(
            safe(f"{verb} job_id={job.id} name={job.spec.title} partition={job.partition} [y/n]? "), end="", flush=True
        )
        if (answer := sys.stdin.buffer.readline()[:1].lower()) in (b"y", b"n", b""):
            return answer == b"y"


def _command(selector: Selector, signal: Signal | None) -> Command:
    return SendSignal(selector, signal, reason="scancel") if signal else Remove(selector, reason="scancel")
