"""The two ends of a session, over packets that are lost, repeated and late."""

import random

import pytest
import uvloop

from jobtrail.streams.caller import Peer
from jobtrail.streams.channel import RESET, WINDOW_BYTES, Channel
from jobtrail.streams.messages import CHUNK_BYTES, Kind, Message
from tests.support.seeds import seeds


class Pair:
    def __init__(self):
        self.now_s = 0.0
        self.under_way = [], []
        """To each end."""
        self.ends = [Channel(self.under_way[1 - at].append, lambda: self.now_s) for at in (0, 1)]

    def settle(self, seconds=0.05):
        self.now_s += seconds
        for _ in range(2):
            for end, packets in zip(self.ends, self.under_way, strict=True):
                while packets:
                    end.receive(packets.pop(0))
                end.advance()


def taken(end, **how):
    return list(iter(lambda: end.take(**how), None))


@pytest.mark.parametrize("seed", seeds(200, quick=20))
def test_every_message_arrives_once_and_in_the_order_of_its_lane(seed):
    dice, pair = random.Random(seed), Pair()
    sent, got = ([], []), ([], [])
    for number in range(600):
        at = dice.randrange(2)
        end, packets = pair.ends[at], pair.under_way[at]
        match dice.choice(["send", "send", "deliver", "deliver", "repeat", "lose", "take", "wait"]):
            case "send" if end.has_room:
                kind = dice.choice([Kind.OUTPUT, Kind.OUTPUT, Kind.SIGNAL])
                sent[at].append(Message(kind, dice.randbytes(dice.choice([0, 1, 40_000])), number))
                end.send(sent[at][-1])
            case "deliver" if packets:
                end.receive(packets.pop(dice.choice([0, 0, 0, -1])))
            case "repeat" if packets:
                end.receive(dice.choice(packets))
            case "lose":
                del packets[: dice.choice([1, 100])]
            case "take":
                got[1 - at].extend(taken(end, bulk_too=dice.random() < 0.5))
            case "wait":
                pair.now_s += dice.random()
        end.advance()
    for _ in range(3):
        pair.settle(2)
    for at, end in enumerate(pair.ends):
        got[1 - at].extend(taken(end))
        assert end.is_delivered
    for at in (0, 1):
        assert sorted(got[at], key=lambda each: each.kind) == sorted(sent[at], key=lambda each: each.kind)


def test_a_reader_that_stalls_stops_the_writer_but_not_a_signal():
    pair = Pair()
    writer, reader = pair.ends
    chunks = 0
    while writer.has_room:
        writer.send(Message(Kind.INPUT, bytes(CHUNK_BYTES)))
        pair.settle()
        chunks += 1
    assert chunks == WINDOW_BYTES // CHUNK_BYTES
    writer.send(signal := Message.of(Kind.SIGNAL, 2))
    pair.settle(10)
    assert (taken(reader, bulk_too=False), writer.has_room, writer.is_delivered) == ([signal], False, True)

    assert len(taken(reader)) == chunks
    reader.advance()
    pair.under_way[0].clear()  # word of the room is lost, and comes again
    pair.settle(2)
    pair.settle()
    assert writer.has_room


def test_a_writer_that_ignores_the_window_costs_bounded_memory():
    pair = Pair()
    for _ in range(300):
        pair.ends[0].send(Message(Kind.INPUT, bytes(CHUNK_BYTES)))
    pair.settle(0)
    assert 100 < len(taken(pair.ends[1])) <= 128


def test_only_an_empty_packet_is_a_reset():
    end = Pair().ends[0]
    end.receive(b"noise")
    assert not (end.is_reset or end.has_heard)
    end.receive(RESET)
    assert end.is_reset


def test_a_peer_goes_on_under_uvloop_when_a_resend_is_due_at_once(monkeypatch):
    async def send_twice():
        peer = Peer(sent.append)
        for _ in range(2):
            peer.send(Message(Kind.INPUT, b"x"))
        peer.close()

    sent = []
    monkeypatch.setattr(Channel, "advance", lambda self: 0)
    uvloop.run(send_twice())
    assert sent[-1] == RESET
