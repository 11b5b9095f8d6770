"""`msub`."""

from functools import partial

from jobtrail.client.link import Link
from jobtrail.compat.moab import markup, submitting
from jobtrail.compat.moab.command import NOTE, moab_command
from jobtrail.terminal.connection import with_pool
from jobtrail.terminal.output import say


@moab_command(f"msub [--xml] {submitting.USAGE}")
def main(arguments: list[str]) -> int:
    order = submitting.order_of(arguments, "moab")
    return submitting.interact(order, NOTE) if order.is_interactive else with_pool(partial(_submit, order))


async def _submit(order: submitting.Order, link: Link) -> int:
    number = await submitting.submit(link, order, NOTE)
    if order.wants_xml and not order.is_quiet:
        markup.write([markup.element("job", {"JobID": number})])
    elif not order.is_quiet:
        say("", str(number))
    if not order.waits:
        return 0
    code = await submitting.exit_code(link, number, NOTE)
    if not order.wants_xml:
        say(f"Job {number} {'did not complete' if code else 'completed'}")
    return code
