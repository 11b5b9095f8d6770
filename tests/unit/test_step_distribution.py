"""Which nodes a step uses, and which ranks go to each."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobtrail.steps.distribution import Wish, counts, in_turns, nodes_of_ranks
from jobtrail.streams.messages import WorldTerms, packed_layout

ROOM = {"a": 4, "b": 4, "c": 1}


@pytest.mark.parametrize(
    ("wish", "expected"),
    [
        (Wish(1), {"a": 1}),
        (Wish(4), {"a": 2, "b": 1, "c": 1}),
        (Wish(8), {"a": 4, "b": 3, "c": 1}),
        (Wish(5, 2, 2), {"a": 3, "b": 2}),
        (Wish(2, 1, 2, ("c",)), {"a": 1, "c": 1}),
        (Wish(4, preferred={"a": 1, "b": 3}), {"a": 1, "b": 3}),
        (Wish(4, preferred={"a": 1, "c": 3}), {"a": 2, "b": 1, "c": 1}),
        (Wish(5, packs=True), {"a": 4, "b": 1}),
        (Wish(4, 3, packs=True), {"a": 2, "b": 1, "c": 1}),
        (Wish(10), None),
        (Wish(5, 1, 1), None),
        (Wish(1, required=("d",)), None),
    ],
)
def test_the_tasks_of_each_node(wish, expected):
    assert counts(wish, ROOM) == expected


@given(st.lists(st.integers(0, 6), min_size=1, max_size=6), st.integers(1, 20), st.integers(1, 6), st.booleans())
def test_tasks_are_placed_within_the_room_whenever_they_fit(rooms, tasks, nodes, packs):
    room, nodes = {f"n{at}": each for at, each in enumerate(rooms)}, min(nodes, tasks)
    placed = counts(Wish(tasks, nodes, nodes, packs=packs), room)
    roomiest = sorted(filter(None, rooms), reverse=True)[:nodes]
    assert bool(placed) == (len(roomiest) == nodes and sum(roomiest) >= tasks)
    if placed:
        assert (len(placed), sum(placed.values())) == (nodes, tasks)
        assert all(0 < count <= room[node] for node, count in placed.items())
        assert Counter(nodes_of_ranks(placed, 2)) == placed


@pytest.mark.parametrize(("block", "expected"), [(None, "aaaabbc"), (1, "abcabaa"), (2, "aabbcaa")])
def test_the_node_of_each_rank(block, expected):
    assert "".join(nodes_of_ranks({"a": 4, "b": 2, "c": 1}, block)) == expected


def test_a_list_of_nodes_is_repeated():
    assert "".join(in_turns("bab", 5)) == "babba"


def test_the_layout_of_a_wide_step_fits_a_packet():
    layout = [rank % 1000 for rank in range(100_000)]
    terms = WorldTerms("w", [], packed_layout(layout), 0)
    assert (terms.nodes_of_ranks, len(terms.layout) < 20_000) == (layout, True)
