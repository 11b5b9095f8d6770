"""Nodes whose jobs differ only in the sweep's values."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple, TypeVar

from jobtrail.events.spec import JobSpec
from jobtrail.jobfiles.dagman.table import Column

T = TypeVar("T")

EVERY_VARIABLE = ("*",)


class Kind(NamedTuple):
    """So many consecutive jobs of each node of a batch."""

    spec: JobSpec
    jobs: int = 1
    hold: bool = False
    getenv: tuple[str, ...] = ()
    """The patterns for the submitter's variables that they get."""


class Batch(NamedTuple):
    nodes: list[int]
    """Their indices in the graph."""
    kinds: list[Kind]
    columns: list[Column | None]
    """As in `Table`."""


def grouped(items: Iterable[T], keys: Iterable[Hashable]) -> list[list[T]]:
    """The items that have the same key, in the order of their first."""
    groups: dict[Hashable, list[T]] = defaultdict(list)
    for item, key in zip(items, keys, strict=True):
        groups[key].append(item)
    return list(groups.values())
