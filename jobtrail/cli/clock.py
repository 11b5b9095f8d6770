"""`jobtrail clock`."""

import click

from jobtrail.cli import options
from jobtrail.client import Pool
from jobtrail.events.ids import SECOND_US
from jobtrail.events.wording import format_duration, format_skew, format_time
from jobtrail.rendering.text import localised
from jobtrail.terminal import output
from jobtrail.terminal.connection import with_pool


@click.group()
def clock() -> None:
    """Show and set the pool's time.

    The pool keeps its own, which a step of a machine's clock does not move.
    """


@clock.command()
@options.as_json
def show(as_json: bool) -> None:
    """Show the pool's time, and whose clocks disagree with it."""
    clocks = with_pool(lambda link: Pool(link).clocks())
    if as_json:
        output.json_lines([clocks])
        return
    output.say(localised(f"The pool's time is {format_time(clocks.time_us)}."))
    output.say(*(f"The clock of the {row.part} is {format_skew(row.skew_us)} it." for row in clocks.skewed))
    if not clocks.skewed:
        output.say(f"The clocks of all its parts agree with it ({clocks.parts:,} heard).")
    if clocks.set_in_us is not None:
        left = format_duration(clocks.set_in_us // SECOND_US)
        output.say(f"The pool follows the leading controller's clock in {left}, or at once on `jobtrail clock set`.")


@clock.command("set")
@options.changes
def set_clock(reason: str, dry_run: bool, as_json: bool) -> None:
    """Step the pool's time to the leading controller's clock.

    Jobs keep their age and the time that they have run. Begin times and reservations then count by the new time.
    """
    outcome = with_pool(lambda link: Pool(link).set_clock(reason=reason, dry_run=dry_run))
    output.outcome(outcome, "set", "the pool's clock", dry_run=dry_run, as_json=as_json)
