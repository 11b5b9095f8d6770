"""Host lists, like `n[1-64],gpu[01-08]`. Names match exactly."""

import math
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby

from jobtrail.events.errors import Invalid

MOST_HOSTS = 100_000

_ITEM = re.compile(r"(?:[A-Za-z0-9_.-]|\[[0-9,-]+\])+")
_NUMBER = re.compile("([0-9]+)")
_LAST_DIGITS = re.compile("[0-9]{1,9}$")
_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")


@lru_cache(maxsize=256)
def expanded(hosts: str) -> frozenset[str]:
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException  # late: most pools never need it

    items = _ITEM.findall(hosts)
    try:
        # NodeSet also knows groups, wildcards and set operators, and would build a list of any size.
        if not items or _ITEM.sub("", hosts).strip(", "):
            raise ValueError
        if sum(map(_size, items)) > MOST_HOSTS:
            raise Invalid(f"a host list has at most {MOST_HOSTS:,} names")
        return frozenset(NodeSet(",".join(items), resolver=RESOLVER_NOGROUP))
    except Invalid:
        raise
    except (NodeSetException, ValueError):
        raise Invalid(f"{hosts[:200]!r} is not a host list; write n1, n1,n5 or n[1-64],gpu[01-08]") from None


def folded(names: Iterable[str]) -> str:
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

    return str(NodeSet.fromlist(list(names), resolver=RESOLVER_NOGROUP))


def shown(names: Sequence[str]) -> str:
    """A host list that expands to the names in their order. As Slurm does, it folds only a name's last digits."""
    if len(names) < 2:
        return "".join(names)
    items = []
    for stem, alike in groupby(names, lambda name: _LAST_DIGITS.sub("[]", name, count=1)):
        first, *others = alike
        if others and stem.endswith("[]"):
            items.append(f"{stem[:-2]}[{_as_ranges(name[len(stem) - 2 :] for name in (first, *others))}]")
        else:
            items += first, *others
    return ",".join(items)


def in_order(name: str) -> list[str | int]:
    """A sort key by which `n2` comes before `n10`."""
    return [int(part) if at % 2 else part for at, part in enumerate(_NUMBER.split(name))]


def _as_ranges(numbers: Iterable[str]) -> str:
    ranges: list[list[str]] = []
    for number in numbers:
        if ranges and number == str(int(ranges[-1][-1]) + 1).zfill(len(ranges[-1][0])):
            ranges[-1][1:] = [number]
        else:
            ranges.append([number])
    return ",".join(map("-".join, ranges))


def _size(item: str) -> int:
    brackets = (_RANGE.findall(inside) for inside in re.findall(r"\[(.*?)\]", item))
    return math.prod(sum(abs(int(last or first) - int(first)) + 1 for first, last in each) for each in brackets)
