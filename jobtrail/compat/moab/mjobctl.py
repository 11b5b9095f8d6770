"""`mjobctl`."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial

from jobtrail import units
from jobtrail.client.link import Link
from jobtrail.compat.moab import changing, jobs, markup, moab_xml, times
from jobtrail.compat.moab.changing import EVERY_HOLD, Change
from jobtrail.compat.moab.command import NOTE, BadUsage, MoabArguments, moab_command
from jobtrail.compat.moab.expressions import ALL, Conditions, Target, for_each
from jobtrail.compat.moab.jobs import Jobs
from jobtrail.compat.moab.modifying import Assignment
from jobtrail.compat.output import advise, say_all
from jobtrail.events.commands import Command, Remove, Requeue, SendSignal
from jobtrail.events.selector import Selector
from jobtrail.events.spec import HoldKind
from jobtrail.jobfiles.pbs.options import Setting
from jobtrail.jobfiles.pbs.values import SERVER
from jobtrail.jobfiles.slurm.values import choice
from jobtrail.rendering.text import noun_for
from jobtrail.terminal.connection import with_pool
from jobtrail.terminal.output import say

_USAGE = """mjobctl -c | -F | -R | -e | -h [HOLD] | -u [HOLD] | -N SIGNAL | -p PRIORITY [--flags=relative] JOBS
       mjobctl -m ATTRIBUTE{=|+=|-=}VALUE... JOBS
       mjobctl -q diag|hostlist|starttime [--flags=completed] [--xml] JOBS
JOBS: ids with commas between them, x:REGEX, r:FIRST-LAST or ALL; -n NAME and -w NAME=VALUE narrow them"""
_REFUSED = {
    "-C": "jobtrail takes no checkpoints",
    "-s -r": "the pool does not suspend jobs; hold or requeue them",
    "-S": "submit with msub",
    "-x": "only the scheduler starts jobs; raise the job's priority with -p",
}
_ACTIONS = ("-c", "-F", "-R", "-e", "-h", "-u", "-N", "-p", "-m", "-q")
_HOLDS: dict[str, tuple[HoldKind, ...]] = {
    "user": ("user",), "system": ("admin",), "batch": ("admin", "system"), "defer": ("admin", "system"),
    "all": EVERY_HOLD,
}  # fmt: skip
_DIAGNOSIS = "{:<18} {:>10} {:>4} {:>11} {:>8} {:>7} {:>7} {}"


@moab_command(_USAGE)
def main(arguments: list[str]) -> int:
    typed = MoabArguments(arguments, "cCeFhm:n:N:p:q:rRsSuw:x", "flags=")
    typed.refuse(_REFUSED)
    action = typed.action(_ACTIONS)
    forcing = ["-F"] if action == "-c" else []
    typed.allow("-n", "-w", "--flags", *forcing, beside=action)
    conditions = Conditions(typed.every("-w"))
    for name in typed.every("-n"):
        conditions.require("jobname", name)
    holds = _hold_types(typed) if action in ("-h", "-u") else None
    if not (typed.others or conditions.names):
        raise BadUsage("no job is named")
    words = typed.others or [ALL]
    if action == "-q":
        return with_pool(partial(_query, typed, words, conditions))
    change, done = _change(action, typed, holds)
    return with_pool(partial(_change_each, typed, words, conditions, change, done))


def _hold_types(typed: MoabArguments) -> set[HoldKind] | None:
    """Takes them off the operands, if they are there. ALL by itself is the jobs."""
    words = typed.others[0].lower().split(",") if typed.others else []
    if not (words and {*words} <= _HOLDS.keys()) or (typed.others == [ALL] and not typed.has_any("-w", "-n")):
        return None
    del typed.others[0]
    return _kinds(words)


def _kinds(words: Iterable[str]) -> set[HoldKind]:
    return {kind for word in words for kind in _HOLDS[choice(word, *_HOLDS)]}


def _change(action: str, typed: MoabArguments, holds: Collection[HoldKind] | None) -> tuple[Change, str]:
    """What to do, and what to say afterwards of each job."""
    reason, flags = typed.reason, typed.flags("relative", "force")

    def sending(command: Callable[..., Command]) -> Change:
        async def send(link: Link, selector: Selector) -> Iterable[str]:
            return (await link.send(command(selector, reason=reason))).notes

        return send

    match action:
        case "-c" | "-F":
            return sending(Remove), "job '{}' cancelled"
        case "-R" | "-e":
            return sending(partial(Requeue, ended=action == "-e")), "job '{}' requeued"
        case "-N":
            signal = units.parse_warning((typed.get("-N") or "").lower().removeprefix("signal=")).signal
            return sending(partial(SendSignal, signal=signal)), "job '{}' signalled"
        case "-h":
            return partial(changing.hold, holds or ["user"], reason=reason), "holds modified for job {}"
        case "-u":
            return partial(changing.release, holds or EVERY_HOLD, reason=reason), "holds modified for job {}"
        case "-p":
            priority = Assignment("priority", int("relative" in flags), typed.get("-p") or "")
            return partial(_modify, [priority], reason), "job '{}' system priority modified"
        case _:
            return partial(_modify, list(map(Assignment.of, typed.every("-m"))), reason), "job '{}' modified"


async def _modify(assignments: list[Assignment], reason: str, link: Link, selector: Selector) -> list[str]:
    def settings_of(job: Jobs) -> list[Setting]:
        return [setting for each in assignments for setting in each.settings(job)]

    idle = [f"{each.name} has no effect" for each in assignments if not each.has_effect]
    notes = await changing.edit(link, selector, settings_of, reason or "mjobctl", idle)
    for _, sign, text in (each for each in assignments if each.name == "hold"):
        if text.lower() == "none":
            notes += await changing.release(EVERY_HOLD, link, selector, reason)
        else:
            notes += await (changing.release if sign < 0 else changing.hold)(_kinds([text]), link, selector, reason)
    return notes


async def _change_each(
    typed: MoabArguments, words: list[str], conditions: Conditions, change: Change, done: str, link: Link
) -> int:
    changed: list[str] = []

    async def act(target: Target) -> None:
        advise(*(NOTE + note for note in await change(link, target.selector)))
        changed.append(target.name)
        if not typed.wants_xml:
            say(done.format(target.name))

    # Even an admin reaches other users' jobs only by naming them, or their owner.
    among = Selector(users=() if "user" in conditions.names else (link.profile.user,))
    code = await for_each(link, words, conditions, among, act)
    if typed.wants_xml:
        markup.write(markup.element("job", {"JobID": name}) for name in changed)
    return code


async def _query(typed: MoabArguments, words: list[str], conditions: Conditions, link: Link) -> int:
    layout = _LAYOUTS[choice(typed.get("-q") or "", *_LAYOUTS)]
    among = jobs.ended_within(jobs.COMPLETED_FOR) if typed.flags("completed") else Selector()
    found: list[Jobs] = []

    async def collect(target: Target) -> None:
        found.extend(target.jobs)

    code = await for_each(link, words, conditions, among, collect)
    if typed.wants_xml:
        markup.write(element for job in found for element in moab_xml.detailed(job))
    elif found:
        say_all(layout(found))
    return code


def _diagnoses(found: list[Jobs]) -> Iterator[str]:
    yield from (_DIAGNOSIS.format("JobID", "State", "Proc", "WCLimit", "User", "Opsys", "Class", "Features"), "")
    for job in found:
        cells = job.moab_state, job.row.cpus, times.span(job.row.time_limit_s), job.row.owner, "-", job.queue, "-"
        yield from (_DIAGNOSIS.format(name, *cells) for name in job.ids())


def _host_lists(found: list[Jobs]) -> Iterator[str]:
    return (",".join(job.places) for job in found for _ in job.indices)


def _start_times(found: list[Jobs]) -> Iterator[str]:
    for job in found:
        row, start = job.row, job.start or job.row.expected_start
        for name in job.ids():
            yield f"job {name} requires {row.cpus} {noun_for(row.cpus, 'proc')} for {times.span(row.time_limit_s)}"
            yield ""
            for what, time in (("start", start), ("completion", start and job.deadline(start))):
                date = f" on {times.date(time)}" if time else ""
                yield f"Estimated Rsv based {what} in {times.between(times.now(), time)}{date}"
            yield from ("", f"Best Partition: {SERVER}", "")


_LAYOUTS = {"diag": _diagnoses, "hostlist": _host_lists, "starttime": _start_times}
