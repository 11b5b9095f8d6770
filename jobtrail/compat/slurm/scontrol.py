"""`scontrol`."""

import os
import signal
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from jobtrail import hosts
from jobtrail.client.link import Link
from jobtrail.client.pool import Pool
from jobtrail.compat.output import complain, say_all
from jobtrail.compat.slurm import jobs, updates
from jobtrail.compat.slurm.changes import DENIED, UNKNOWN_ID, change
from jobtrail.compat.slurm.command import Arguments, split
from jobtrail.events.commands import Command, Hold, Release, Requeue
from jobtrail.events.errors import Error, Invalid, Refused
from jobtrail.events.selector import Selector
from jobtrail.events.spec import FINAL_STATES
from jobtrail.jobfiles.slurm.flags import Flags
from jobtrail.jobfiles.slurm.values import as_listed, hostnames
from jobtrail.terminal.output import say, write_bytes
from jobtrail.terminal.session import with_pool

_FLAGS = Flags("a|all M|clusters|cluster= d|details json? yaml? o|oneliner Q|quiet h|help|usage V|version")
_NEEDLESS = ("already_so", "already_ended", "already_being_removed")  # skips that Slurm passes over in silence
_CHANGES: dict[str, Callable[..., Command]] = {
    "hold": partial(Hold, stop=False),
    "uhold": partial(Hold, stop=False, as_user=True, hands_over=True),
    "release": Release,
    "requeue": partial(Requeue, ended=True),
    "requeuehold": Hold,
}
_VERBS = (*_CHANGES, "show", "update", "ping", "write")
_ENTITIES = (
    "jobs", "jobid", "nodes", "partitions", "reservations", "configuration", "hostnames", "hostlist", "hostlistsorted",
    "steps", "licenses", "burstbuffer", "federation", "frontend", "topology",
)  # fmt: skip
_STOP_PATIENCE_S = 30


def main(arguments: list[str]) -> int:
    typed = Arguments("scontrol", _FLAGS, arguments)
    verb, words = _keyword(typed.others, _VERBS)
    if verb == "show":
        return _show(typed, words)
    if verb == "update":
        return with_pool(partial(_update, updates.settings_of(words)))
    if verb == "write":
        return _write(words)
    if verb == "ping":
        is_up = with_pool(lambda link: Pool(link).status()).controller is not None
        say(f"Slurmctld(primary) at jobtrail is {'UP' if is_up else 'DOWN'}")
        return 0 if is_up else 1
    ids = _ids(word.rpartition("=")[2] if word.lower().startswith("job") else word for word in words)
    own = {as_listed(os.environ.get(name, "")) for name in ("SLURM_JOB_ID", "SLURM_ARRAY_JOB_ID")}
    stops_itself = verb.startswith("requeue") and "JOBTRAIL_JOB_ID" in os.environ and own & {*map(as_listed, ids)}
    if stops_itself:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    code = with_pool(partial(_change, verb, ids))
    # A job that exits before its stop arrives has ended by itself, and would not run again.
    if stops_itself and code == 0:
        signal.sigtimedwait([signal.SIGTERM], _STOP_PATIENCE_S)
    return code


def _keyword(words: list[str], known: Iterable[str]) -> tuple[str, list[str]]:
    """The first word, which may be abbreviated, and the rest."""
    typed = words[0].lower() if words else ""
    if not (matches := [each for each in known if typed and each.startswith(typed)]):
        raise Invalid(f"invalid keyword, or one that is not supported: {typed[:80]!r}; use {', '.join(known)}")
    if typed not in matches and len({each[:3] for each in matches}) > 1:
        raise Invalid(f"{typed!r} is ambiguous; it could be {' or '.join(matches)}")
    return min(matches, key=len), words[1:]


def _ids(words: Iterable[str]) -> list[str]:
    if not (ids := split(words)):
        raise Invalid("too few arguments: name a job")
    return ids


async def _change(verb: str, ids: list[str], link: Link) -> int:
    reason = f"scontrol {verb}"
    if verb == "requeuehold":  # first those that have ended, as a hold takes only live jobs
        ended = partial(Requeue, ended=True, hold=True, reason=reason)
        await change(link, ids, lambda ours: ended(Selector(ours, states=tuple(sorted(FINAL_STATES)))))
    _, refusals = await change(link, ids, lambda ours: _CHANGES[verb](Selector(ours), reason=reason))
    causes = {job: _cause(refusal) for job, refusal in refusals.items()}
    if verb == "release":
        for job in (job for job in ids if job not in causes):
            found = await jobs.find(link, Selector(tuple(jobs.our_ids(job))), live_only=True)
            if any(each.reason == "JobHeldAdmin" for each in found):
                causes[job] = DENIED
    return _report(causes, "slurm_suspend")


def _write(words: list[str]) -> int:
    _, names = _keyword(words, ["batch_script"])
    job, file = _ids(names[:1])[0], names[1:2]
    try:
        script = with_pool(lambda link: Pool(link).script(jobs.our_ids(job)[0]))
    except Refused as refusal:
        complain(f"job script retrieval failed: {DENIED if refusal.code == 'forbidden' else _cause(refusal)}")
        return 1
    if file == ["-"]:
        write_bytes(script)
    else:
        (path := Path(*file or [f"slurm-{job}.sh"])).write_bytes(script)
        say(f"batch script for job {job} written to {path}")
    return 0


def _cause(refusal: Refused) -> str:
    if jobs.is_unknown_job(refusal):
        return UNKNOWN_ID
    if {"no_requeue", "interactive", "never_twice", "dag_step"}.intersection(refusal.causes):
        return "Requested operation is presently disabled"
    if "not_owner" in refusal.causes:
        return "Invalid user id"
    if {"admin_hold", "admin_only"}.intersection(refusal.causes):
        return DENIED
    return "Job has already finished" if "already_ended" in refusal.causes else str(refusal)


def _report(causes: dict[str, str], call: str) -> int:
    for job, cause in causes.items():
        complain(f"{cause} for job {job}")
        if call:
            complain(f"{call} error: {cause}")
    return int(bool(causes))


async def _update(settings: dict[str, str], link: Link) -> int:
    if host_list := settings.pop("nodename", None) or settings.pop("node", None):
        complain(*(await link.send(updates.node_change(host_list, settings))).notes)
        return 0
    if not (named := settings.pop("jobid", None) or settings.pop("job", None)):
        raise Invalid("No valid entity in update command; give JobId= or NodeName=")
    ids = _ids([named])
    if updates.is_relative(by := settings.get("timelimit", "")):
        found = await jobs.find(link, Selector(tuple(one for job in ids for one in jobs.our_ids(job))), live_only=True)
        if len(limits := {job.spec.time_limit_s for job in found}) != 1:
            raise Error("a time limit can be raised or lowered only for live jobs that have the same one")
        settings["timelimit"] = updates.moved_limit(limits.pop(), by)
    wanted = updates.job_edit(settings)
    outcome, refusals = await change(link, ids, lambda ours: replace(wanted, selector=Selector(ours)))
    left_out = [f"{each.jobs}: {each.reason}" for each in outcome.skipped if each.code not in _NEEDLESS]
    complain(*(f"scontrol: note: {note}" for note in (*outcome.notes, *left_out)))
    return _report({job: _cause(refusal) for job, refusal in refusals.items()}, "")


def _show(typed: Arguments, words: list[str]) -> int:
    entity, names = _keyword([*words[0].split("=", 1), *words[1:]] if words else [], _ENTITIES)
    if entity == "hostnames":
        if not (folded := ",".join(names) or os.environ.get("SLURM_JOB_NODELIST")):
            raise Invalid("host list is empty")
        say_all(hostnames(folded))
        return 0
    if entity.startswith("hostlist"):
        listed = hostnames(",".join(names))
        say(hosts.shown(listed if entity == "hostlist" else sorted(listed, key=hosts.in_order)))
        return 0
    from jobtrail.compat.slurm.show import show  # late, as start-up time counts

    return with_pool(partial(show, typed, entity, names))
