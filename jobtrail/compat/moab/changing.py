"""What the commands that change jobs share. In PBS's, each id is tried, and the last failure is the exit code."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby

from jobtrail.client import dependents
from jobtrail.client.link import Link
from jobtrail.compat.moab import jobs
from jobtrail.compat.moab.command import BadChange, BadUsage, pbs_refusal
from jobtrail.compat.moab.jobs import Jobs
from jobtrail.compat.output import advise
from jobtrail.events.commands import Hold, Release
from jobtrail.events.errors import Refused
from jobtrail.events.selector import Selector
from jobtrail.events.spec import HoldKind
from jobtrail.jobfiles.model import Dependent
from jobtrail.jobfiles.pbs.alteration import Alteration
from jobtrail.jobfiles.pbs.options import Setting
from jobtrail.jobfiles.slurm.values import choice
from jobtrail.terminal.connection import with_pool

Change = Callable[[Link, Selector], Awaitable[Iterable[str]]]
"""Gives its notes."""

EVERY_HOLD: tuple[HoldKind, ...] = ("user", "admin", "system")
_HOLD_KINDS: dict[str, tuple[HoldKind, ...]] = {
    "u": ("user",), "o": ("admin",), "s": ("admin", "system"), "p": (), "n": (),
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
    """`u` is the owner's hold. PBS's other two are an admin's, and `s` is also the pool's own."""
    return {kind for letter in letters or "?" for kind in _HOLD_KINDS[choice(letter, *_HOLD_KINDS)]}


async def hold(kinds: Collection[HoldKind], link: Link, selector: Selector, reason: str = "") -> list[str]:
    """As in PBS without checkpoints, a running job runs on."""
    notes: list[str] = []
    for kind in ("admin", "user"):
        if kind in kinds:
            command = Hold(selector, stop=False, as_user=kind == "user", as_admin=kind == "admin", reason=reason)
            notes += (await link.send(command)).notes
    return notes


async def release(kinds: Collection[HoldKind], link: Link, selector: Selector, reason: str = "") -> list[str]:
    return list((await link.send(Release(selector, tuple(sorted(kinds)), reason=reason))).notes)


async def edit(
    link: Link, selector: Selector, settings_of: Callable[[Jobs], list[Setting]], reason: str, notes: Sequence[str] = ()
) -> list[str]:
    """With an edit for each spec among the jobs, as one may build on what a job has. The jobs keep `notes` too."""
    found = await _reached(link, selector)
    said, waiting = list(notes), list[Dependent]()
    for _, group in groupby([each for each in found if not each.has_ended] or found, lambda each: each.spec):
        alike = list(group)
        with _blaming_the_change():
            alteration = Alteration(settings_of(alike[0]), alike[0].spec, notes)
            said += alteration.notes
            waiting = alteration.dependents
            if command := alteration.edit(jobs.selector_of(alike), reason):
                said += (await link.send(command)).notes
    with _blaming_the_change():
        await dependents.make_wait(link, waiting, selector.ids or jobs.selector_of(found).ids)
    return list(dict.fromkeys(said))


@contextmanager
def _blaming_the_change() -> Iterator[None]:
    """And not the job's id, which is known to be good."""
    try:
        yield
    except Refused as refusal:
        if refusal.code in ("forbidden", "conflict"):
            raise
        raise BadChange(refusal.code, str(refusal)) from None


async def _reached(link: Link, selector: Selector) -> list[Jobs]:
    """The jobs that a command with this selector would reach: with no ids, the caller's own."""
    return await jobs.find(link, selector if selector.ids else Selector(users=(link.profile.user,)))
