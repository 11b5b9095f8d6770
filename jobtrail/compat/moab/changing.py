"""What the commands that change jobs share. In PBS's, each id is tried, and the last failure is the exit code."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from itertools import groupby

from jobtrail.client.link import Link
from jobtrail.compat.moab import jobs
from jobtrail.compat.moab.command import BadChange, BadUsage, pbs_refusal
from jobtrail.compat.moab.jobs import Jobs
from jobtrail.compat.output import advise
from jobtrail.events.commands import Edit, Hold, Release
from jobtrail.events.errors import Refused
from jobtrail.events.selector import Selector
from jobtrail.events.spec import HoldKind
from jobtrail.jobfiles.slurm.values import choice
from jobtrail.terminal.session import with_pool

Change = Callable[[Link, Selector], Awaitable[Iterable[str]]]
"""Gives its notes."""

EVERY_HOLD: tuple[HoldKind, ...] = ("user", "admin", "system")
_HOLD_KINDS: dict[str, tuple[HoldKind, ...]] = {
    "u": ("user",), "o": ("admin", "system"), "s": ("admin", "system"), "p": (), "n": (),
}  # fmt: skip


def change_each(command: str, named: Sequence[str], indices: str | None, change: Change) -> int:
    async def work(link: Link) -> int:
        code = 0
        for job in named:
            try:
                is_all = job.lower() == "all" and indices is None
                notes = await change(link, Selector(all=True) if is_all else Selector(jobs.ids_of(job, indices)))
            except Refused as refusal:
                code = pbs_refusal(command, job, refusal)
            else:
                advise(*(f"{command}: note: {note}" for note in notes))
        return code

    if not named:
        raise BadUsage("no job is named")
    return with_pool(work)


def hold_kinds(letters: str) -> set[HoldKind]:
    """`u` is the owner's hold. PBS's other two are an admin's."""
    return {kind for letter in letters or "?" for kind in _HOLD_KINDS[choice(letter, *_HOLD_KINDS)]}


async def hold(kinds: Collection[HoldKind], link: Link, selector: Selector, reason: str = "") -> list[str]:
    """As in PBS without checkpoints, a running job runs on."""
    notes: list[str] = []
    for kind in ("admin", "user"):
        if kind in kinds:
            notes += (await link.send(Hold(selector, stop=False, as_user=kind == "user", reason=reason))).notes
    return notes


async def release(kinds: Collection[HoldKind], link: Link, selector: Selector, reason: str = "") -> list[str]:
    """Only of the jobs that have such a hold. The pool lifts their others too, if the caller may."""
    if {*kinds} == {*EVERY_HOLD}:
        return list((await link.send(Release(selector, reason=reason))).notes)
    if not (held := [each for each in await _reached(link, selector) if {*kinds} & {*each.row.holds}]):
        return []
    notes = list((await link.send(Release(jobs.selector_of(held), reason=reason))).notes)
    if any({*each.row.holds} - {*kinds} for each in held):
        notes.append("every hold that you may lift is lifted, and not only those named")
    return notes


async def edit(link: Link, selector: Selector, edit_of: Callable[[Jobs, Selector], Edit | None]) -> list[str]:
    """With an edit for each spec among the jobs, as one may build on what a job has."""
    found = await _reached(link, selector)
    notes: list[str] = []
    for _, group in groupby([each for each in found if not each.has_ended] or found, lambda each: each.spec):
        alike = list(group)
        try:
            if command := edit_of(alike[0], jobs.selector_of(alike)):
                notes += (await link.send(command)).notes
        except Refused as refusal:
            if refusal.code in ("forbidden", "conflict"):
                raise
            raise BadChange(refusal.code, str(refusal)) from None
    return notes


async def _reached(link: Link, selector: Selector) -> list[Jobs]:
    """The jobs that a command with this selector would reach: with no ids, the caller's own."""
    return await jobs.find(link, selector if selector.ids else Selector(users=(link.profile.user,)))
