"""What `condor_hold`, `condor_release` and `condor_rm` share: how they name jobs, and what they say of each name."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from jobtrail.client.link import FOLLOW_S, Link
from jobtrail.compat.htcondor import wording
from jobtrail.compat.htcondor.connection import with_pool
from jobtrail.compat.htcondor.jobs import HELD, ID, REMOVED
from jobtrail.compat.htcondor.options import COMMON, Options
from jobtrail.compat.htcondor.restrictions import Restriction, as_expression, selectors_for
from jobtrail.compat.htcondor.store import Store
from jobtrail.compat.output import complain
from jobtrail.events.commands import Edit, JobsCommand
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.ids import SECOND_US, merged
from jobtrail.events.queries import JobsPage, JobsQuery
from jobtrail.events.selector import Selector
from jobtrail.events.spec import FINAL_STATES, SpecChange
from jobtrail.terminal import output

_OPTIONS = ("a|ll", "c|onstraint EXPR", "rea|son TEXT", *COMMON)
_OWN_OPTIONS = {"hold": ["s|ubcode N"], "remove": ["f|orcex"]}
_IN_FLIGHT = 50
_NOT_FOUND = "Job {job} not found"


class Action(NamedTuple):
    """One of the three commands: its words, and what it sends."""

    name: str
    verb: str
    done: str
    needless: str
    """What is said of a job that is so already."""
    command: Callable[..., JobsCommand]
    subcode: int = 0
    is_forced: bool = False


class _Target(NamedTuple):
    words: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()

    def __str__(self) -> str:
        """As it follows "all jobs"."""
        if self.constraints:
            return f" matching constraint ({' && '.join(self.constraints)})"
        if len(self.words) > 1:
            return f" matching constraint ({' || '.join(map(as_expression, self.words))})"
        return "".join(f" in cluster {word}" if ID.fullmatch(word) else f' of user "{word}"' for word in self.words)

    @property
    def job(self) -> str | None:
        return next((word for word in self.words if "." in word and ID.fullmatch(word)), None)


def act(action: Action, arguments: list[str]) -> int:
    usage = f"{action.name} [OPTIONS] CLUSTER.PROC | CLUSTER | USER ..."
    options = Options(arguments, usage, [*_OPTIONS, *_OWN_OPTIONS.get(action.verb, ())])
    clusters = tuple(word for word in options.words if ID.fullmatch(word) and "." not in word)
    targets = [_Target((word,)) for word in options.words if word not in clusters]
    if clusters:
        targets.append(_Target(clusters))
    if constraints := options.values("constraint"):
        targets.append(_Target(constraints=tuple(constraints)))
    if bool(targets) == ("all" in options):
        raise Invalid("can't mix -all with other constraints" if targets else "You did not specify any jobs")
    for target in targets:
        Restriction(target.words, target.constraints)  # a bad expression changes nothing
    if "forcex" in options:
        action = action._replace(is_forced=True, done="removed locally (remote state unknown)")
    if subcode := options.number("subcode"):
        action = action._replace(subcode=subcode)
    reason = options.last("reason") or f"via {action.name}"
    return with_pool(partial(_act_on_all, action, targets or [_Target()], reason))


async def _act_on_all(action: Action, targets: list[_Target], reason: str, link: Link) -> int:
    """Acts on each target, and gives the exit code. As in HTCondor, single jobs fail it only if they all fail."""
    problems: list[str | None] = []
    for start in range(0, len(targets), _IN_FLIGHT):
        batch = targets[start : start + _IN_FLIGHT]
        problems += await asyncio.gather(*(_act(link, action, target, reason) for target in batch))
    of_jobs = [problem for target, problem in zip(targets, problems, strict=True) if target.job]
    if failed := bool(of_jobs) and all(of_jobs):
        complain("")
    for target, problem in zip(targets, problems, strict=True):
        if not problem:
            output.say(f"Job {target.job} {action.done}" if target.job else f"All jobs{target} have been {action.done}")
        elif target.job:
            complain(problem.format(job=target.job))
        elif await _is_queue_empty(link):  # which is no failure, so that a script can clean up in any case
            complain(f"{action.name}:0:There are no jobs in the queue")
        else:
            failed = True
            wording.complain(f"Couldn't find/{action.verb} all jobs{target}")
    return int(failed)


async def _is_queue_empty(link: Link) -> bool:
    return not (await link.ask(JobsQuery(Selector(), live_only=True), JobsPage)).runs


async def _act(link: Link, action: Action, target: _Target, reason: str) -> str | None:
    """What went wrong, if anything did."""
    if action.is_forced:
        return await _force(link, target)
    dismissed = action.verb == "remove" and await _dismiss(link, target)
    unheld = await _unheld(link, target) if action.subcode else []
    problems = [await _send(link, action, selector, reason) for selector in await _selectors(link, target)]
    if unheld and None in problems:
        await _set_subcode(link, unheld, action.subcode)
    if dismissed or None in problems:
        return next((problem for problem in problems if problem == _denied(action)), None)
    return problems[0] if problems else _NOT_FOUND


async def _selectors(link: Link, target: _Target) -> list[Selector]:
    if target.constraints:  # judged here, so that it selects the jobs that condor_q lists for it
        runs = await Restriction((), target.constraints).queued(link)
        return list(selectors_for(merged(run.span for run in runs)))
    if not target.words:
        return [Selector(all=True, all_users=True)]
    return [Selector((word,)) if ID.fullmatch(word) else Selector(users=(word,)) for word in target.words]


async def _send(link: Link, action: Action, selector: Selector, reason: str) -> str | None:
    try:
        outcome = await link.send(action.command(selector, reason=reason))
    except Refused as refusal:
        if refusal.code not in ("forbidden", "not_found", "conflict"):
            raise
        return _denied(action) if refusal.code == "forbidden" else _NOT_FOUND
    for note in outcome.notes:
        wording.warn(note)
    if outcome.changed:
        return None
    were_removed = all(skip.code == "already_ended" and skip.facts["state"] == "removed" for skip in outcome.skipped)
    return _NOT_FOUND if were_removed else action.needless


async def _unheld(link: Link, target: _Target) -> list[str]:
    runs = await Restriction(target.words, [*target.constraints, f"JobStatus != {HELD}"]).queued(link)
    return [str(span) for span in merged(run.span for run in runs)]


async def _set_subcode(link: Link, jobs: list[str], subcode: int) -> None:
    """Gives held jobs an attribute that has the subcode until their state changes, as a hold has no such number."""
    for selector in selectors_for(jobs):
        query = JobsQuery(selector, live_only=True)
        while True:  # a job cannot be edited while it is being stopped
            runs = [run for run, _ in await link.runs(query)]
            if not any(run.state == "stopping" for run in runs):
                break
            await asyncio.sleep(FOLLOW_S)
        if held := [run for run in runs if run.state == "held"]:
            since_s = max(run.entered_us for run in held) // SECOND_US
            source = f"JobStatus != {HELD} ? undefined : EnteredCurrentStatus > {since_s} ? 0 : {subcode}"
            change = SpecChange(attributes={"HoldReasonSubCode": source})
            await link.send(Edit(Selector(selector.ids, states=("held",)), change))


def _denied(action: Action) -> str:
    return f"Permission denied to {action.verb} job {{job}}"


async def _dismiss(link: Link, target: _Target) -> bool:
    """Takes the ended jobs that `leave_in_queue` keeps off condor_q's list. Gives whether there were any."""
    store = Store(link.profile)
    if not store.kept().indices:
        return False
    runs = await Restriction(target.words, target.constraints).queued(link)
    with store.changing_kept() as kept:
        ended = kept.among(run.span for run in runs if run.jobs.state in FINAL_STATES or run.status == REMOVED)
        kept.discard(ended)
    return bool(ended)


async def _force(link: Link, target: _Target) -> str | None:
    """What is wrong with a `-forcex`, if anything. A removed job leaves by itself, so one that has counts as done."""
    restriction = Restriction(target.words, target.constraints)
    queued = await restriction.queued(link)
    if await _dismiss(link, target) or any(run.status == REMOVED for run in queued):
        return None
    if queued:
        return "Job {job} not in `X' state to be forcibly removed"
    return None if await restriction.ended(link) else _NOT_FOUND
