import pytest

from jobtrail.events.catalog import WriterStarted
from jobtrail.events.commit import PART_BYTES, Chain, Draft, Tip
from jobtrail.events.errors import LogDamaged


def sealed(writer, tip, *hosts, now_us=10):
    draft = Draft(writer, tip, now_us)
    positions = [draft.add(WriterStarted(host)) for host in hosts]
    return list(draft.sealed()), positions


def test_a_large_decision_counts_only_with_its_last_part():
    parts, positions = sealed("a", Tip(), *["x" * (PART_BYTES // 2)] * 3)
    chain = Chain()
    read = [chain.extend(tip.sequence, stored) for tip, stored in parts]
    assert [len(entries) for entries in read] == [0, 0, 3]
    assert [entry.position for entry in read[-1]] == positions


def test_a_new_writer_voids_an_unfinished_decision():
    [(tip, first), _], _ = sealed("a", Tip(), "x" * PART_BYTES, "y")
    [(_, second)], _ = sealed("b", tip, "successor")
    chain = Chain()
    chain.extend(1, first)
    assert chain.settled == Tip()
    assert [entry.event.host for entry in chain.extend(2, second)] == ["successor"]


def test_time_never_decreases_though_the_clock_does():
    assert Draft("a", Tip(1, "", 500), now_us=100).time_us == 500


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"format":2', b'"format":3', "format 3"),
        (b"writer_started", b"from_the_future", "newer jobtrail"),
        (b'"previous":""', b'"previous":"00"', "hash chain breaks at commit 1"),
        (b"}]}", b"", "damaged"),
    ],
)
def test_a_reader_halts_on_what_it_cannot_trust(old, new, message):
    [(_, stored)], _ = sealed("a", Tip(), "host")
    with pytest.raises(LogDamaged, match=message):
        Chain().extend(1, stored.replace(old, new))
