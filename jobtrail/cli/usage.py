"""`jobtrail usage`."""

from typing import Unpack

import click

from jobtrail.cli import options, spreadsheet
from jobtrail.client.accounting import PERIODS, Period, UsageOptions, UsageRow, usage_query, usage_rows
from jobtrail.events.wording import format_duration
from jobtrail.terminal import output
from jobtrail.terminal.connection import with_pool

_FIGURES = "CPU-HOURS", "GIB-HOURS", "GPU-HOURS", "ATTEMPTS", "COMPLETED", "FAILED", "MEAN-WAIT", "CPU-EFFICIENCY"
_PERIOD_FORMATS = {"hour": "%Y-%m-%d %H:%M", "day": "%Y-%m-%d", "week": "%Y-%m-%d", "month": "%Y-%m"}


@click.command()
@options.repeatable("--by", metavar="KEYS", help="Sum by some of user, group and node. Default: user.")
@click.option("--period", type=click.Choice(PERIODS), help="Also by this period of local time.")
@options.interval
@options.repeatable("--user", metavar="NAME", help="Only of this user.")
@options.repeatable("--group", metavar="NAME", help="Only of this group and its descendants.")
@options.repeatable("--node", metavar="NAME", help="Only on this node.")
@options.as_json
@options.as_csv
def usage(as_json: bool, as_csv: bool, **given: Unpack[UsageOptions]) -> None:
    """Sum CPU, memory and GPU hours, waits and efficiency.

    The hours are those that attempts held, running ones included. --since and --until widen to whole hours.
    With --by group it also gives what is left of each budget.
    """
    options.check_one_format(as_json, as_csv)
    query, period = usage_query(given), given.get("period")
    rows = with_pool(lambda link: usage_rows(link, query, period))
    if as_json:
        output.json_lines(rows)
    elif as_csv:
        spreadsheet.Sheet(UsageRow).add(rows)
    elif rows:
        keys = [period, *query.by] if period else query.by
        more = ["CHARGED"] if any(round(row.charged_hours - row.cpu_hours, 2) for row in rows) else []
        if any(row.balance_hours is not None for row in rows):
            more.append("BUDGET-LEFT")
        output.Table(*map(str.upper, keys), *_FIGURES, *more).add(_line(row, period, query.by, more) for row in rows)
    elif output.terminal_width():
        output.say("No such jobs have run.")


def _line(row: UsageRow, period: Period | None, keys: tuple[str, ...], more: list[str]) -> tuple[str, ...]:
    optional = {"CHARGED": row.charged_hours, "BUDGET-LEFT": row.balance_hours}
    return (
        *([format(row.period, _PERIOD_FORMATS[period])] if period else []),
        *(row[key] or "" for key in keys),
        *(f"{hours:.2f}" for hours in (row.cpu_hours, row.memory_gib_hours, row.gpu_hours)),
        *map(str, (row.attempts, row.completed, row.failed)),
        "" if row.mean_wait_s is None else format_duration(round(row.mean_wait_s)),
        "" if row.cpu_efficiency is None else f"{row.cpu_efficiency:.0%}",
        *("" if optional[name] is None else f"{optional[name]:.2f}" for name in more),
    )
