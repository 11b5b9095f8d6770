"""`scancel`."""

from functools import partial

from msgspec.structs import replace

from jobtrail.client.link import Link
from jobtrail.compat.output import complain
from jobtrail.compat.slurm import filters, jobs
from jobtrail.compat.slurm.changes import DENIED, UNKNOWN_ID, change
from jobtrail.compat.slurm.command import Arguments, split
from jobtrail.events.commands import Command, Remove, SendSignal
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.selector import Selector
from jobtrail.events.spec import JobState, Signal
from jobtrail.jobfiles.slurm.flags import Flags
from jobtrail.jobfiles.slurm.values import signal_number
from jobtrail.terminal.session import with_pool

_FLAGS = Flags("""
    A|account= b|batch M|clusters|cluster= ctld f|full H|hurry me n|name|jobname= w|nodelist= p|partition= Q|quiet
    s|signal= t|states|state= u|user= v|verbose help|usage V|version
""")
_STATES: dict[str, tuple[JobState, ...]] = {"PENDING": ("pending", "held"), "RUNNING": ("running",), "SUSPENDED": ()}
_KILL = 9
_DENIED_EXIT = 210


def main(arguments: list[str]) -> int:
    typed = Arguments("scancel", _FLAGS, arguments)
    ids = split(word for other in typed.others for word in other.split())
    for each in ids:
        if each.partition(".")[0].replace("_", "").isdigit() and "." in each:
            raise Invalid(f"Invalid job id {each[:80]}: steps cannot be cancelled; an array's task is like 12_3")
        jobs.our_ids(each)
    if typed.others and not ids:  # as from `scancel --me "$JOB"`, which must not come to mean every job
        raise Invalid("No job identification provided")
    return with_pool(partial(_cancel, typed, ids))


async def _cancel(typed: Arguments, ids: list[str], link: Link) -> int:
    number = signal_number(typed.get("signal") or "") if "signal" in typed else _KILL
    states = filters.states_of(typed)
    if "states" in typed and not (states and states <= set(_STATES)):
        raise Invalid(f"Invalid job state specified; the states are {', '.join(_STATES)}")
    if states == {"SUSPENDED"}:
        return 0
    wanted = tuple(ours for state in sorted(states) for ours in _STATES[state])
    selector = replace(filters.selector_of(typed, link, []), states=wanted)
    if not (ids or selector):
        raise Invalid("No job identification provided")

    if "verbose" in typed:
        complain(*(f"scancel: {'Terminating' if number == _KILL else f'Signal {number} to'} job {one}" for one in ids))
    try:
        _, refusals = await change(link, ids, lambda ours: _command(typed, replace(selector, ids=ours), number))
    except Refused as refusal:
        if refusal.code != "conflict":  # which says that none of the jobs is running
            raise
        return 0
    for job, refused in refusals.items():
        if refused.code == "not_found" and not jobs.is_unknown_job(refused):
            raise refused
        if refused.code == "forbidden" or "verbose" in typed:
            cause = {"forbidden": DENIED, "not_found": UNKNOWN_ID}.get(refused.code, str(refused))
            complain(f"scancel: error: Kill job error on job id {job}: {cause}")
    return _DENIED_EXIT if any(refused.code == "forbidden" for refused in refusals.values()) else 0


def _command(typed: Arguments, selector: Selector, number: int) -> Command:
    if number == _KILL:
        return Remove(selector, reason="scancel")
    to_all = "full" in typed
    return SendSignal(selector, Signal(number, to_all, to_steps=not to_all and "batch" not in typed), reason="scancel")
