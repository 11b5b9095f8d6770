"""`qsub`."""

from functools import partial

from jobtrail.client.link import Link
from jobtrail.compat.moab import submitting
from jobtrail.compat.moab.command import UNAUTHORIZED, UNKNOWN_QUEUE, pbs_command
from jobtrail.compat.output import complain
from jobtrail.events.errors import Refused
from jobtrail.terminal.connection import with_pool
from jobtrail.terminal.output import say

_NOTE = "qsub: note: "


@pbs_command(f"qsub {submitting.USAGE}")
def main(arguments: list[str]) -> int:
    order = submitting.order_of(arguments, "pbs")
    return submitting.interact(order, _NOTE) if order.is_interactive else with_pool(partial(_submit, order))


async def _submit(order: submitting.Order, link: Link) -> int:
    try:
        number = await submitting.submit(link, order, _NOTE)
    except Refused as refusal:
        is_queue = "unknown_partition" in refusal.causes
        complain(f"qsub: submit error ({'Unknown queue MSG=' if is_queue else ''}{refusal})")
        if is_queue:
            return UNKNOWN_QUEUE
        return UNAUTHORIZED if refusal.code == "forbidden" else 1
    if not order.is_quiet:
        say(f"{number}[]" if order.draft.command.array else str(number))
    return await submitting.exit_code(link, number, _NOTE) if order.waits else 0
