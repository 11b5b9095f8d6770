"""What `sacct`, `sstat` and `seff` share.

In their fields, the usual width stands in place of the spellings. One below zero is flush left.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from jobtrail.compat.slurm.columns import Column, Field
from jobtrail.compat.slurm.command import Arguments
from jobtrail.compat.slurm.jobs import Job
from jobtrail.events.errors import Invalid
from jobtrail.rendering.text import safe

T = TypeVar("T")

STEPS = ("", "0", "batch")
"""Those that stand for the whole job, as steps are not measured apart."""

_ITEM = re.compile(r"(\w+)(?:%(-?[0-9]{1,4}))?")


def has_live_attempt(job: Job) -> bool:
    return job.run.state in ("running", "stopping")


def is_measured(job: Job) -> bool:
    """Whether the job's CPU time and peak memory are measurements, and of its latest attempt."""
    return job.run.use is not None if has_live_attempt(job) else bool(job.run.cpu_us or job.run.peak_memory_kib)


def column(fields: Sequence[Field[T]], item: str) -> Column[T]:
    """From the start of a field's name, and perhaps a width, like `jobid%20`."""
    match = _ITEM.fullmatch(item)
    named = [field for field in fields if match and field.heading.lower().startswith(match[1].lower())]
    if not (match and named):
        raise Invalid(f'Invalid field requested: "{item[:80]}"; --helpformat lists those that are supported')
    field = min(named, key=lambda field: len(field.heading))
    width = int(match[2] or field.spellings)
    return Column(field, abs(width), width > 0, " ")


def table(typed: Arguments, columns: list[Column[T]], rows: Iterable[list[str]]) -> Iterator[str]:
    is_parsable, delimiter = "parsable" in typed or "parsable2" in typed, typed.get("delimiter") or "|"

    def line(cells: list[str]) -> str:
        if is_parsable:
            return delimiter.join(cells + [""] * ("parsable2" not in typed))
        pairs = zip(columns, map(safe, cells), strict=True)
        return "".join(it.cell(f"{text[: it.width - 1]}+" if len(text) > it.width > 0 else text) for it, text in pairs)

    if "noheader" not in typed:
        yield line([column.field.heading for column in columns])
        if not is_parsable:
            yield line(["-" * column.width for column in columns])
    yield from map(line, rows)
