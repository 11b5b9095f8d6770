"""Lays the batches of a DAG out as the rows and the parts of one submission."""

from collections.abc import Iterator, Sequence
from itertools import repeat

import msgspec

from jobtrail.events import dags, limits
from jobtrail.events.commands import Part, Submit
from jobtrail.events.dags import Dag, StepRow
from jobtrail.events.errors import Invalid
from jobtrail.events.spec import Sweep
from jobtrail.jobfiles.dagman.batches import EVERY_VARIABLE, Batch
from jobtrail.jobfiles.dagman.table import column_name
from jobtrail.jobfiles.htcondor.job import inherited

_LEAST_ROW_BYTES = len('["a","",""],')


def command(dag: Dag, steps: Sequence[StepRow], batches: list[Batch]) -> Submit:
    """Raises Invalid."""
    total = sum(len(batch.nodes) * kind.jobs for batch in batches for kind in batch.kinds)
    if total * _LEAST_ROW_BYTES > limits.COMMAND_BYTES:
        raise Invalid(f"the DAG has {total:,} jobs, which are too many for one submission; split it")
    width = max(len(batch.columns) for batch in batches)
    heads = [step.texts() for step in steps]
    rows: list[tuple[str, ...]] = []
    parts: list[Part] = []
    for batch in sorted(batches, key=lambda batch: batch.nodes[0]):
        parts += _parts(batch, len(rows))
        rows += _rows(batch, heads, width)
    if len(parts) > limits.PARTS:
        raise Invalid(f"a DAG has at most {limits.PARTS:,} kinds of job, not {len(parts):,}; split it")
    # The command's own spec always has the environment, which is empty if no job wants it.
    own = parts.pop(next((at for at, part in enumerate(parts) if part.has_environment), 0))
    sweep = Sweep((*dags.COLUMNS, *map(column_name, range(width))), rows)
    submit = Submit(spec=own.spec, hold=own.hold, sweep=sweep, parts=tuple(parts), dag=dag)
    if (size := len(msgspec.json.encode(submit))) > limits.COMMAND_BYTES:
        raise Invalid(
            f"the DAG takes {size:,} bytes, and the limit of a submission is {limits.COMMAND_BYTES:,}; shorten its "
            "names and VARS, let more nodes share a submit file, or split it"
        )
    return submit


def environment(batches: list[Batch]) -> tuple[dict[str, str], bool, list[str]]:
    """The variables that `getenv` picks for any job, whether some job wants them all, and a note if jobs get more."""
    wishes = {kind.getenv for batch in batches for kind in batch.kinds} - {()}
    lists = sorted(wishes - {EVERY_VARIABLE})
    picked = {name: value for patterns in lists for name, value in inherited(patterns).items()}
    note = "the jobs of a DAG share one environment, so a list in getenv also gets what other nodes and scripts get"
    return picked, EVERY_VARIABLE in wishes, [note] if len(wishes) > 1 else []


def _parts(batch: Batch, start: int) -> Iterator[Part]:
    size = sum(kind.jobs for kind in batch.kinds)
    end = start + size * len(batch.nodes)
    for kind in batch.kinds:
        if kind.jobs == size:
            array = _range(start, end - start)
        else:
            array = ",".join(_range(first, kind.jobs) for first in range(start, end, size))
        yield Part(kind.spec, hold=kind.hold, array=array, has_environment=bool(kind.getenv))
        start += kind.jobs


def _range(first: int, count: int) -> str:
    return f"{first}-{first + count - 1}" if count > 1 else str(first)


def _rows(batch: Batch, heads: Sequence[tuple[str, ...]], width: int) -> list[tuple[str, ...]]:
    size, count = sum(kind.jobs for kind in batch.kinds), len(batch.nodes)
    numbers = list(map(str, range(size))) * count
    columns = [
        *zip(*(heads[index] for index in batch.nodes for _ in range(size)), strict=True),
        *(numbers if column is None else [word for word in column for _ in range(size)] for column in batch.columns),
        *(repeat("", size * count) for _ in range(width - len(batch.columns))),
    ]
    return list(zip(*columns, strict=True))
