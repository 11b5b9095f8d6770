"""What qsub and msub share."""

from typing import NamedTuple

from jobtrail.client.files import draft_file
from jobtrail.client.link import Link
from jobtrail.client.pool import Pool
from jobtrail.client.submitting import Draft, Submitter
from jobtrail.compat.moab import jobs
from jobtrail.compat.moab.command import BadUsage
from jobtrail.compat.output import complain
from jobtrail.events.errors import Invalid
from jobtrail.jobfiles.model import read_text
from jobtrail.jobfiles.pbs.directives import Dialect, read_options
from jobtrail.jobfiles.pbs.job import job_file
from jobtrail.jobfiles.pbs.options import parse
from jobtrail.jobfiles.pbs.values import truth

USAGE = """[-a TIME] [-A ACCOUNT] [-C PREFIX] [-d FOLDER] [-e PATH] [-F ARGUMENTS] [-h] [-j oe|eo|n] [-K]
       [-l RESOURCES] [-n] [-N NAME] [-o PATH] [-p PRIORITY] [-q QUEUE] [-r y|n] [-S SHELL] [-t|-J INDICES]
       [-v VARIABLES] [-V] [-w FOLDER] [-W ATTRIBUTES] [-z] [SCRIPT]"""


class Order(NamedTuple):
    draft: Draft
    notes: list[str]
    is_quiet: bool
    waits: bool


def order_of(arguments: list[str], dialect: Dialect) -> Order:
    try:
        typed, others = parse(arguments)
    except Invalid as error:
        raise BadUsage(str(error)) from None
    path, *rest = others or ["-"]
    text, source = (read_text("/dev/stdin"), "STDIN") if path == "-" else (read_text(path), path)
    options = read_options(text, source, typed)
    blocks = options.parsed("block", truth)
    file = job_file(text, rest, options, dialect)
    return Order(draft_file(file), file.notes, "-z" in options, blocks or "-K" in options)


async def submit(link: Link, order: Order, note_prefix: str) -> int:
    submission = await Submitter(link).submit(order.draft)
    complain(*(f"{note_prefix}{note}" for note in (*order.notes, *submission.notes)))
    return submission.id


async def exit_code(link: Link, submission: int, note_prefix: str) -> int:
    """Waits for the jobs."""
    if (tally := await Pool(link).wait(submission)).ok:
        return 0
    if tally.held_by_system:
        held = [each for each in await jobs.named(link, str(submission)) if "system" in each.row.holds]
        complain(*(f"{note_prefix}job {next(each.ids())} is {each.row.reason}" for each in held[:1]))
    return tally.highest_exit_code or 1
