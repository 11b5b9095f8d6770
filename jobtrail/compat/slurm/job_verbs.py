"""`scontrol`'s verbs for jobs: `hold`, `release`, `requeue`, `top` and their kin."""

import os
import signal
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from jobtrail.client.link import Link
from jobtrail.client.pool import Pool
from jobtrail.compat.output import complain
from jobtrail.compat.slurm import jobs
from jobtrail.compat.slurm.changes import DENIED, UNKNOWN_ID, cause_of, change, named, report
from jobtrail.compat.slurm.command import split
from jobtrail.events import limits
from jobtrail.events.commands import Command, Edit, Hold, Release, Requeue
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.selector import Selector
from jobtrail.events.spec import FINAL_STATES, SpecChange
from jobtrail.jobfiles.slurm.values import as_listed
from jobtrail.terminal.connection import with_pool
from jobtrail.terminal.output import say, write_bytes

_HOLDS: dict[str, Callable[..., Command]] = {
    "hold": partial(Hold, stop=False),
    "uhold": partial(Hold, stop=False, as_user=True, hands_over=True),
    "release": Release,
}
_PENDING = "Job is pending execution"
_STOP_PATIENCE_S = 30


def hold_or_release(verb: str, words: list[str]) -> int:
    pairs = [word.partition("=") for word in words]
    names = [value for key, _, value in pairs if key.lower() in ("name", "jobname")]
    others = [word for word in words if not word.lower().startswith(("name=", "jobname="))]
    return with_pool(partial(_hold_or_release, verb, _ids(others) if others or not names else [], names))


def requeue(verb: str, words: list[str]) -> int:
    takes_ended = "incomplete" not in map(str.lower, words)
    ids = _ids(word for word in words if word.lower() not in ("incomplete", "state=specialexit", "state=se"))
    own = {as_listed(os.environ.get(name, "")) for name in ("SLURM_JOB_ID", "SLURM_ARRAY_JOB_ID")}
    if "SLURM_ARRAY_TASK_ID" in os.environ:
        own.add(f"{os.environ.get('SLURM_ARRAY_JOB_ID')}_{os.environ['SLURM_ARRAY_TASK_ID']}")
    stops_itself = "JOBTRAIL_JOB_ID" in os.environ and own & {*map(as_listed, ids)}
    if stops_itself:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    code = with_pool(partial(_requeue, verb, ids, takes_ended))
    # A job that exits before its stop arrives has ended by itself, and would not run again.
    if stops_itself and code == 0:
        signal.sigtimedwait([signal.SIGTERM], _STOP_PATIENCE_S)
    return code


def top(words: list[str]) -> int:
    return with_pool(partial(_top, _ids(words)))


def wait_job(words: list[str]) -> int:
    """A job runs only once its nodes are ready, so there is nothing to wait for."""
    job = _ids(words)[0]
    found = with_pool(lambda link: jobs.find_known(link, _selector(job)))
    if any(each.state == "RUNNING" for each in found or ()):
        return 0
    complain(f"scontrol: Job {job} no longer running" if found else f"scontrol: Problem running job {job}")
    return 1


def write_script(words: list[str]) -> int:
    job, file = _ids(words[:1])[0], words[1:2]
    try:
        script = with_pool(lambda link: Pool(link).script(jobs.our_ids(job)[0]))
    except Refused as refusal:
        complain(f"job script retrieval failed: {DENIED if refusal.code == 'forbidden' else cause_of(refusal)}")
        return 1
    if file == ["-"]:
        write_bytes(script)
    else:
        (path := Path(*file or [f"slurm-{job}.sh"])).write_bytes(script)
        say(f"batch script for job {job} written to {path}")
    return 0


def _ids(words: Iterable[str]) -> list[str]:
    if not (ids := split(word.rpartition("=")[2] if word.lower().startswith("job") else word for word in words)):
        raise Invalid("too few arguments: name a job")
    return ids


def _selector(job: str) -> Selector:
    return Selector(tuple(jobs.our_ids(job)))


def _malformed(ids: list[str]) -> dict[str, str]:
    """As in Slurm, a word that is no id does not keep the other jobs from changing."""
    causes = {}
    for job in ids:
        try:
            jobs.our_ids(job)
        except Invalid:
            causes[job] = UNKNOWN_ID
    return causes


async def _apply(link: Link, ids: list[str], command: Callable[[tuple[str, ...]], Command]) -> dict[str, Refused]:
    return (await change(link, ids, command))[1] if ids else {}  # no ids would mean all jobs


async def _hold_or_release(verb: str, ids: list[str], names: list[str], link: Link) -> int:
    causes = _malformed(ids)
    ids = [job for job in ids if job not in causes]
    for name in names:
        ids += await named(link, name)
    refusals = await _apply(link, ids, lambda ours: _HOLDS[verb](Selector(ours), reason=f"scontrol {verb}"))
    causes |= {job: cause_of(refusal) for job, refusal in refusals.items()}
    for job in [job for job in ids if job not in causes and verb == "release"]:
        if any(each.reason == "JobHeldAdmin" for each in await jobs.find(link, _selector(job), live_only=True)):
            causes[job] = DENIED
    return report(causes, "slurm_suspend")


async def _requeue(verb: str, ids: list[str], takes_ended: bool, link: Link) -> int:
    reason, causes = f"scontrol {verb}", _malformed(ids)
    for job in [job for job in ids if job not in causes]:
        if {each.state for each in await jobs.find_known(link, _selector(job)) or ()} == {"PENDING"}:
            causes[job] = _PENDING
    ids = [job for job in ids if job not in causes]
    if verb == "requeue":
        refusals = await _apply(link, ids, lambda ours: Requeue(Selector(ours), ended=takes_ended, reason=reason))
    else:
        if takes_ended:  # first, as a hold takes only live jobs
            ended = partial(Requeue, ended=True, hold=True, reason=reason)
            await _apply(link, ids, lambda ours: ended(Selector(ours, states=tuple(sorted(FINAL_STATES)))))
        refusals = await _apply(link, ids, lambda ours: Hold(Selector(ours), reason=reason))
    for job, refusal in refusals.items():
        if takes_ended or "already_ended" not in refusal.causes:
            causes[job] = cause_of(refusal)
    return report(causes)


async def _top(ids: list[str], link: Link) -> int:
    """Gives each a priority above that of its owner's other waiting jobs."""
    causes = {}
    for job in reversed(ids):
        found = await jobs.find_known(link, _selector(job))
        if not found:
            causes[job] = UNKNOWN_ID
        elif not any(each.run.state == "pending" for each in found):
            is_held = any(each.run.state == "held" for each in found)
            causes[job] = "Job is in held state, pending scheduler release" if is_held else "Job is no longer pending"
        else:
            rivals = await jobs.find(link, Selector(users=(found[0].run.owner,), states=("pending",)), live_only=True)
            priority = min(max((each.spec.priority for each in rivals), default=0) + 1, limits.PRIORITY)
            raised = partial(Edit, change=SpecChange(priority=priority), reason="scontrol top")
            try:
                await link.send(raised(Selector(tuple(jobs.our_ids(job)), states=("pending",))))
            except Refused as refusal:
                causes[job] = cause_of(refusal)
    return report(causes)
