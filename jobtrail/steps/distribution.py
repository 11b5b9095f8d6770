"""Which of a job's nodes a step uses, and which tasks go to each."""

from collections.abc import Mapping, Sequence
from itertools import cycle, islice
from typing import NamedTuple


class Wish(NamedTuple):
    """What a step asks for."""

    tasks: int
    least_nodes: int = 1
    most_nodes: int | None = None
    required: tuple[str, ...] = ()
    """Nodes that it must have."""
    preferred: Mapping[str, int] = {}
    """How many tasks it would like on each node, if there is room for that."""
    packs: bool = False
    """Whether it fills one node before the next."""


def counts(wish: Wish, room: Mapping[str, int]) -> dict[str, int] | None:
    """The tasks for each node, which has room for so many. They are as even as that allows. None if they do not fit."""
    if wish.preferred and not wish.packs and all(room.get(node, 0) >= tasks for node, tasks in wish.preferred.items()):
        return dict(wish.preferred)
    if not all(room.get(node) for node in wish.required):
        return None
    others = [node for node, tasks in room.items() if tasks and node not in wish.required]
    most = min(wish.most_nodes or wish.tasks, wish.tasks)
    for candidates in (others, sorted(others, key=lambda node: -room[node])):
        chosen = [*wish.required, *candidates][:most]
        if len(chosen) >= wish.least_nodes and sum(room[node] for node in chosen) >= wish.tasks:
            given = (_packed if wish.packs else _even)(wish, chosen, room)
            return {node: given[node] for node in room if given.get(node)}
    return None


def _even(wish: Wish, chosen: Sequence[str], room: Mapping[str, int]) -> dict[str, int]:
    """The tightest take their turn first and, of equals, the last: so the first nodes get the odd tasks."""
    left, given = wish.tasks, {}
    for done, node in enumerate(sorted(chosen, key=lambda node: -room[node])[::-1]):
        given[node] = min(room[node], left // (len(chosen) - done))
        left -= given[node]
    return given


def _packed(wish: Wish, chosen: Sequence[str], room: Mapping[str, int]) -> dict[str, int]:
    left, given, least = wish.tasks, {}, max(wish.least_nodes, len(wish.required))
    for done, node in enumerate(chosen, 1):
        given[node] = min(room[node], left - max(0, least - done))
        left -= given[node]
    return given


def nodes_of_ranks(tasks: Mapping[str, int], block: int | None) -> list[str]:
    """The node of each rank. The nodes take turns of `block` ranks; with None, each has all of its own at once."""
    left, nodes = dict(tasks), list[str]()
    while left:
        for node, count in list(left.items()):
            taken = min(count, block or count)
            nodes += [node] * taken
            left[node] -= taken
            if not left[node]:
                del left[node]
    return nodes


def in_turns(nodes: Sequence[str], tasks: int) -> list[str]:
    """The node of each rank, by a list that is repeated as needed."""
    return list(islice(cycle(nodes), tasks))
