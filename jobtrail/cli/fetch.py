"""`jobtrail fetch`."""

import sys
from collections import Counter
from typing import Unpack

import click

from jobtrail.cli import options
from jobtrail.client import Fetched, Pool
from jobtrail.client.keywords import Filters, Jobs
from jobtrail.terminal import output
from jobtrail.terminal.connection import with_pool
from jobtrail.terminal.exit_codes import FAILED

_MOST_NOTES_ALIKE = 5
_NOTES = {
    "fetched": "its outputs are here already",
    "in_place": "it writes straight to its own folder, so there is nothing to fetch",
    "none_yet": "it has no outputs yet; see `jobtrail why`",
    "none": "the file store has no outputs of it: it left none, or they have expired",
}


@click.command()
@options.selector
@click.option("--to", type=click.Path(file_okay=False), metavar="FOLDER", help="Default: each job's own folder.")
@options.as_json
def fetch(jobs: Jobs, to: str | None, as_json: bool, **filters: Unpack[Filters]) -> None:
    """Bring jobs' staged outputs and logs here.

    They come by themselves while the machine that submitted the jobs is in reach. Prints each file that it writes.
    Outputs that had come before only fill gaps.
    """
    rows = with_pool(lambda link: Pool(link).fetch(jobs, to=to, **filters))
    if as_json:
        output.json_lines(rows)
    else:
        _describe(rows)
    sys.exit(0 if all(row.status in ("fetched", "in_place") for row in rows) else FAILED)


def _describe(rows: list[Fetched]) -> None:
    noted: Counter[str] = Counter()
    for row in rows:
        for file in row.files:
            output.say(file)
        if not row.files:
            noted[row.status] += 1
            if noted[row.status] <= _MOST_NOTES_ALIKE:
                output.note(f"job {row.job}: {row.error or _NOTES[row.status]}")
    if unsaid := sum(max(0, count - _MOST_NOTES_ALIKE) for count in noted.values()):
        output.note(f"and {unsaid:,} more; --json has them all")
