"""The parts of `jobtrail.mpi` that need no MPI. tests/mpi runs real programs."""

import itertools
import re
import select
import socket
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobtrail.mpi import pmi, pmix
from jobtrail.mpi.pmi import PmiServer, process_mapping
from jobtrail.mpi.pmix import PmixServer
from jobtrail.mpi.pmix_hub import PmixHub
from jobtrail.mpi.pmix_messages import Kind, Message, decode, framed, take_frames
from jobtrail.steps.worlds import Worlds
from jobtrail.streams import messages

INIT, FINALIZE = b"cmd=init pmi_version=1 pmi_subversion=1\n", b"cmd=finalize\n"


@given(st.lists(st.integers(0, 4), min_size=1, max_size=8), st.integers(1, 30))
def test_a_mapping_reads_back_as_its_layout(pattern, size):
    layout = list(itertools.islice(itertools.cycle(pattern), size))
    blocks = [map(int, block) for block in re.findall(r"\((\d+),(\d+),(\d+)\)", process_mapping(layout))]
    period = [first + node for first, width, count in blocks for node in range(width) for _ in range(count)]
    order = list(dict.fromkeys(layout))
    assert [order[node] for node in itertools.islice(itertools.cycle(period), size)] == layout


def test_the_usual_layouts_of_a_wide_step_have_short_mappings():
    assert process_mapping([rank // 64 for rank in range(6400)]) == "(vector,(0,100,64))"
    assert process_mapping([rank % 100 for rank in range(6450)]) == "(vector,(0,100,1))"


def test_a_mapping_too_long_for_clients_is_left_out():
    server = PmiServer([node for node in range(400) for _ in range(1 + node * node % 7)] + [0, 5], "w")
    assert b"rc=-1" in server.receive(0, b"cmd=get kvsname=w key=PMI_process_mapping\n")[0][1]


def test_ranks_exchange_values_however_their_bytes_are_cut():
    server = PmiServer([0, 1], "w")
    sent = INIT + b"cmd=put kvsname=w key=k value=a b=\xff\ncmd=barrier_in\n"
    replies = [reply for byte in sent for reply in server.receive(0, bytes([byte]))]
    assert [(rank, line.split()[0]) for rank, line in replies] == [(0, b"cmd=response_to_init"), (0, b"cmd=put_result")]
    assert server.receive(1, b"cmd=barrier_in\ncmd=get kvsname=w key=k\ncmd=barrier_in\n") == [
        (0, b"cmd=barrier_out rc=0\n"),
        (1, b"cmd=barrier_out rc=0\n"),
        (1, b"cmd=get_result rc=0 msg=success value=a b=\xff\n"),
    ]


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (b"cmd=init pmi_version=2 pmi_subversion=0\n", "unsupported"),
        (b"mcmd=spawn\nnprocs=1\nendcmd\n", "unsupported"),
        (b"cmd=lookup_name service=s\n", "unsupported"),
        (b"cmd=put kvsname=w\n", "malformed"),
        (b"\xff\x00 hello\n", "malformed"),
        (b"x" * 5000, "malformed"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_what_cannot_be_served_fails_the_step_and_gets_no_answer(sent, cause):
    server = PmiServer([0, 0], "w")
    assert server.receive(1, sent) == server.receive(1, b"\n" + INIT) == []
    assert (server.failure.cause, server.failure.rank) == (cause, 1)


def test_the_store_is_bounded(monkeypatch):
    monkeypatch.setattr(pmi, "_MOST_STORED_BYTES", 10_000)
    server = PmiServer([0], "w")
    server.receive(0, (b"cmd=put key=same value=" + b"v" * 1000 + b"\n") * 20)
    assert server.failure is None
    server.receive(0, b"".join(b"cmd=put key=%d value=%b\n" % (key, b"v" * 1000) for key in range(20)))
    assert server.failure.cause == "unsupported"


def test_the_first_abort_is_kept():
    server = PmiServer([0, 0], "w")
    server.receive(1, INIT + b"cmd=abort exitcode=-3\n")
    server.receive(0, INIT + b"cmd=abort exitcode=9\n")
    server.exited(1)
    assert (server.failure.cause, server.failure.rank, server.failure.exit_code) == ("aborted", 1, -3)


@pytest.mark.parametrize(
    ("history", "deserter"),
    [
        ("exit0 exit1", None),
        ("init0 init1 finalize0 exit0 finalize1 exit1", None),
        ("init0 init1 finalize0 exit0 exit1", None),  # nobody is left to wait
        ("init0 init1 exit1", 1),
        ("init0 exit1", 1),
        ("exit1 init0", 1),
        ("init0 init1 finalize0 finalize1 init0 init1 exit0", 0),
    ],
)
def test_a_rank_deserts_only_if_another_would_wait_for_it(history, deserter):
    server = PmiServer([0, 1], "w")
    for word in history.split():
        if word.startswith("exit"):
            server.exited(int(word[-1]))
        else:
            server.receive(int(word[-1]), INIT if word.startswith("init") else FINALIZE)
    assert (server.failure and server.failure.rank) == deserter


def fence(hub, node, data, nodes=(), ranks=()):
    replies = hub.receive(node, Message(Kind.FENCE, nodes=nodes, ranks=ranks, data=data).encode())
    return {receiver: decode(reply).data for receiver, reply in replies}


def test_fences_complete_in_order_and_apart_from_those_of_other_ranks():
    hub = PmixHub(3)
    assert fence(hub, 2, b"c") == fence(hub, 2, b"C") == fence(hub, 0, b"a") == {}
    assert fence(hub, 1, b"x", (1, 2), (4, 7)) == {}
    assert fence(hub, 1, b"b") == dict.fromkeys(range(3), b"abc")
    assert fence(hub, 2, b"y", (1, 2), (4, 7)) == {1: b"xy", 2: b"xy"}
    assert fence(hub, 1, b"B") == {}
    assert fence(hub, 0, b"A") == dict.fromkeys(range(3), b"ABC")


def test_a_fetch_goes_to_the_ranks_node_and_its_answer_comes_back():
    hub = PmixHub(3)
    [(owner, asked)] = hub.receive(0, Message(Kind.FETCH, 9, rank=5, nodes=(2,)).encode())
    [(asker, answer)] = hub.receive(owner, decode(asked)._replace(kind=Kind.ANSWER, data=b"address").encode())
    assert (owner, asker, decode(answer).request, decode(answer).data) == (2, 0, 9, b"address")


@pytest.mark.parametrize(
    "message", [b"", b"\xff" * 40, bytes(40), Message(Kind.FETCH).encode(), Message(Kind.FENCE, nodes=(2,)).encode()]
)
def test_a_bad_message_fails_the_step(message):
    hub = PmixHub(2)
    assert hub.receive(1, message) == []
    assert (hub.failure.cause, hub.failure.node) == ("malformed", 1)


def test_frames_are_taken_only_when_whole():
    unread, taken = bytearray(), []
    for byte in framed(b"one") + framed(b"") + framed(b"three"):
        unread.append(byte)
        taken += take_frames(unread)
    assert (taken, unread) == ([b"one", b"", b"three"], b"")


@pytest.mark.parametrize(
    ("name", "layout", "own", "cause"),
    [
        ("", [0, 1], 0, "name"),
        ("w", [0, 0], 0, "every node"),
        ("w", [0, 2], 0, "every rank"),
        ("w", [0, 1], 2, "no node"),
    ],
)
def test_a_bad_step_is_refused(tmp_path, name, layout, own, cause):
    with pytest.raises(ValueError, match=cause):
        PmixServer(name, ["a", "b"], layout, own, tmp_path)


UNHEARD_ONCE_THE_LINK_IS_CLOSED = """
import io, os, sys
class StandardError(io.TextIOBase):
    def write(self, text):
        os.fstat(int(sys.argv[2]))
        return os.write(2, text.encode())
sys.stderr = StandardError()
"""
"""Makes the host lose every race with its parent, which reads what it has written as soon as the link closes."""


def test_a_node_without_libpmix_says_so_once_a_task_connects(tmp_path, monkeypatch):
    monkeypatch.setattr(pmix, "_RUN_HOST", UNHEARD_ONCE_THE_LINK_IS_CLOSED + pmix._RUN_HOST)
    hub = PmixHub(1)
    with closing(PmixServer("w", ["a"], [0], 0, tmp_path, libraries=["libabsent.so"])) as server:
        assert server.requests() == []
        port = int(server.variables(0)["PMIX_SERVER_URI4"].rpartition(":")[2])
        with socket.create_connection(("127.0.0.1", port)):
            while not hub.failure:
                assert select.select([server], [], [], 60)[0]
                for request in server.requests():
                    hub.receive(0, request)
    assert hub.failure.cause == "no_server"
    assert "libabsent.so" in hub.failure.text
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("names", [["a.one", "a.two", "b"], ["n2", "gpu_a", "n1"], ["a,b", "[c]", "é"]], ids=str)
def test_any_names_tell_nodes_apart(tmp_path, names):
    seen = set()
    for node in range(3):
        with closing(PmixServer("w", names, [0, 1, 2], node, tmp_path)) as server:
            seen.add(server.variables(node)["PMIX_HOSTNAME"])
    assert len(seen) == 3
    assert all(re.fullmatch("[a-z0-9_]+", name) for name in seen)


def test_a_fence_larger_than_a_packet_travels_in_pieces():
    worlds, parts = Worlds(["a", "b"]), {"a": b"a" * 3_000_000, "b": b"b" * 3_000_000}
    got = {node: bytearray() for node in parts}
    for node, data in parts.items():
        for request in messages.in_pieces(messages.Kind.PMIX_REQUEST, framed(Message(Kind.FENCE, data=data).encode())):
            for receiver, reply in worlds.answer(node, request):
                assert len(reply.payload) <= messages.CHUNK_BYTES
                got[receiver] += reply.payload
    assert [decode(frame).data for each in got.values() for frame in take_frames(each)] == [
        b"".join(parts.values())
    ] * 2
