"""`scontrol update`, of jobs and of nodes."""

import re

from msgspec.structs import replace

from jobtrail import hosts
from jobtrail.client.link import Link
from jobtrail.client.pool import Pool
from jobtrail.compat.output import advise, complain
from jobtrail.compat.slurm import job_keys, jobs
from jobtrail.compat.slurm.changes import ENDED, UNKNOWN_ID, cause_of, change, named, report
from jobtrail.compat.slurm.command import split
from jobtrail.events.commands import Drain, Edit, Hold, Resume
from jobtrail.events.errors import Error, Invalid
from jobtrail.events.selector import Selector
from jobtrail.events.spec import FINAL_STATES
from jobtrail.jobfiles.slurm import values

_NEEDLESS = ("already_so", "already_ended", "already_being_removed")  # skips that Slurm passes over in silence
_ALONE = ("nice", "resetaccruetime", "reservation", "res", "skip")
_ENTITY = re.compile("(?i)job(id)?|node(name)?|partition(name)?|reservationname")
_IN_THE_POLICY = "a partition is part of the policy; change it with `jobtrail config apply`"


def settings_of(words: list[str]) -> dict[str, str]:
    """With the keys in lower case. `TimeLimit+=5` is read as `TimeLimit=+5`, and `job 12` as `job=12`."""
    if len(words) > 1 and _ENTITY.fullmatch(words[0]) and "=" not in words[1]:
        words = [f"{words[0]}={words[1]}", *words[2:]]
    settings = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not (key and (equals or key.lower() in _ALONE)):
            raise Invalid(f"Invalid input: {word[:80]}; write KEY=VALUE")
        settings[key.lower().rstrip("+-")] = key[-1] + value if key[-1] in "+-" else value
    return settings


async def update(settings: dict[str, str], link: Link) -> int:
    if host_list := settings.pop("nodename", None) or settings.pop("node", None):
        if host_list.upper() == "ALL":
            host_list = hosts.shown([node.name for node in await Pool(link).nodes()])
        advise(*(await link.send(_node_change(host_list, settings))).notes)
        return 0
    if listed := settings.pop("jobid", None) or settings.pop("job", None):
        return await _update_jobs(split([listed]), settings, link)
    if name := settings.pop("jobname", None) or settings.pop("name", None):
        if not (ids := await named(link, name, settings.pop("userid", None))):
            raise Error(f"No jobs with name '{name}'")
        return await _update_jobs(ids, settings, link)
    refuse_others(settings)
    raise Invalid("No valid entity in update command; give JobId=, JobName=, NodeName= or ReservationName=")


def refuse_others(settings: dict[str, str]) -> None:
    """Raises Invalid for the entities that no command changes."""
    if settings.keys() & {"partitionname", "partition"}:
        raise Invalid(_IN_THE_POLICY)
    if "stepid" in settings:
        raise Invalid("a step cannot be changed once it runs; change its job")


async def _update_jobs(ids: list[str], typed: dict[str, str], link: Link) -> int:
    if not ids:
        raise Invalid("too few arguments: name a job")
    if not (settings := job_keys.full_names({key: text for key, text in typed.items() if key != "userid"})):
        raise Invalid("No changes specified")
    advise(*(f"scontrol: note: {note}" for note in job_keys.notes(settings)))
    causes: dict[str, str] = {}
    if holds := settings.get("Priority") == "0":
        del settings["Priority"]
    if settings and job_keys.depend_on_the_job(settings):
        for listed, wanted in await _edits(ids, settings, causes, link):
            causes |= await _send([listed], wanted, link)
    elif settings:
        causes = await _send(ids, job_keys.edit(settings), link)
    if holds:
        causes |= await _send(ids, Hold(Selector(), stop=False, reason="scontrol update"), link)
    return report(causes)


async def _edits(
    ids: list[str], settings: dict[str, str], causes: dict[str, str], link: Link
) -> list[tuple[str, Edit]]:
    """One for each run of like jobs. An id that names no live job goes into `causes`."""
    edits: list[tuple[str, Edit]] = []
    for listed in ids:
        found = await jobs.find_known(link, Selector(tuple(jobs.our_ids(listed)))) or []
        if not (live := [job for job in found if job.run.state not in FINAL_STATES]):
            causes[listed] = ENDED if found else UNKNOWN_ID
        edits += ((job.id, job_keys.edit(settings, job)) for job in jobs.folded(live))
    return edits


async def _send(ids: list[str], wanted: Edit | Hold, link: Link) -> dict[str, str]:
    """Gives the cause for each job that was refused."""
    outcome, refusals = await change(link, ids, lambda ours: replace(wanted, selector=Selector(ours)))
    advise(*(f"scontrol: note: {note}" for note in outcome.notes))
    complain(*(f"{each.jobs}: {each.reason}" for each in outcome.skipped if each.code not in _NEEDLESS))
    return {job: cause_of(refusal) for job, refusal in refusals.items()}


def _node_change(host_list: str, settings: dict[str, str]) -> Drain | Resume:
    if others := settings.keys() - {"state", "reason"}:
        cause = "a node describes itself when it joins, so use State and Reason"
        raise Invalid(f"Update of this parameter is not supported: {min(others)[:80]}; {cause}")
    state = values.choice(settings.get("state", ""), "drain", "fail", "down", "resume", "undrain", "idle")
    reason = settings.get("reason", "")
    if state not in ("drain", "fail", "down"):
        return Resume(host_list, reason=reason)
    if not reason:
        raise Invalid("You must specify a reason when DOWNING or DRAINING a node. Request denied")
    return Drain(host_list, force=state == "down", reason=reason)
