"""The log on a real bus."""

import asyncio
import subprocess

import pytest
from msgspec.structs import replace

from jobtrail.events import subjects
from jobtrail.events.catalog import WriterStarted
from jobtrail.events.commit import PART_BYTES, Chain, Draft, Tip
from jobtrail.events.errors import LogDamaged
from jobtrail.events.profile import Profile
from jobtrail.events.transport.bus import connected
from jobtrail.events.transport.log import Fenced, Log
from jobtrail.services.admin.bus import nats_server, registry
from tests.support.harness import paused, read_all
from tests.support.waiting import wait_until_async


@pytest.fixture
async def log(bus):
    async with connected(bus.controller.log) as client:
        yield Log(client)


@pytest.fixture
async def rival(bus):
    async with connected(bus.controller.log) as client:
        yield Log(client)


def commits(tip, *words, writer="a", padding=0):
    """One decision, with an event for each word."""
    draft = Draft(writer, tip, 1)
    for word in words:
        draft.add(WriterStarted(word, reason="." * padding))
    return list(draft.sealed())


async def write(log, *words, tip=None, writer="a"):
    """A commit for each word. Gives the new tip."""
    tip = tip or Tip()
    for word in words:
        [(tip, stored)] = commits(tip, word, writer=writer)
        await log.append(tip.sequence, stored)
    return tip


async def words_in(log, chain=None):
    return [entry.event.host for entry in await read_all(log, chain)]


async def test_a_reader_gets_every_commit_in_order_from_any_checkpoint(log):
    words = [str(number) for number in range(300)]
    middle = await write(log, *words[:100])
    end = await write(log, *words[100:], tip=middle)
    assert await words_in(log) == words
    await log.check(middle)
    assert await words_in(log, chain := Chain(middle)) == words[100:]
    assert chain.tip == end


async def test_a_writer_that_has_been_overtaken_is_fenced(log, rival):
    tip = await write(log, "first")
    await log.confirm(tip)
    await write(rival, "taken", tip=tip, writer="b")
    with pytest.raises(Fenced):
        await write(log, "stale", tip=tip)
    with pytest.raises(Fenced):
        await log.confirm(tip)
    assert await words_in(log) == ["first", "taken"]


async def test_of_two_that_race_for_a_slot_one_wins(log, rival):
    chain = Chain()
    for _ in range(30):
        tries = {word: write(each, word, tip=chain.tip, writer=word) for word, each in (("a", log), ("b", rival))}
        results = dict(zip(tries, await asyncio.gather(*tries.values(), return_exceptions=True), strict=True))
        assert {type(result) for result in results.values()} == {Tip, Fenced}
        [winner] = await words_in(log, chain)
        assert results[winner] == chain.tip


async def test_the_same_bytes_again_are_stored_once_even_after_others_have_written(log, rival):
    tip = await write(log, "once")
    assert await write(log, "once") == tip
    await write(rival, "later", tip=tip, writer="b")
    assert await write(log, "once") == tip
    assert await words_in(log) == ["once", "later"]


async def test_an_append_whose_acknowledgement_is_late_is_stored_once(bus, log, caplog):
    with paused(bus.process.pid):
        writing = asyncio.create_task(write(log, "slow", "next"))
        await wait_until_async(lambda: "was not acknowledged" in caplog.text)
    await writing
    assert await words_in(log) == ["slow", "next"]


async def test_writer_and_reader_outlast_a_kill_of_the_bus(bus, log, rival):
    tip = await write(log, "before")
    assert await words_in(rival, chain := Chain()) == ["before"]
    bus.kill()
    writing = asyncio.create_task(write(log, "during", "after", tip=tip))
    bus.start()
    await writing
    assert await words_in(rival, chain) == ["during", "after"]


async def test_a_decision_in_parts_counts_once_it_is_whole_and_never_after_a_new_writer(log, rival):
    chain = Chain()
    *parts, (whole, stored) = commits(Tip(), "1", "2", "3", padding=PART_BYTES)
    for tip, part in parts:
        await log.append(tip.sequence, part)
        assert await words_in(rival, chain) == []
    await log.append(whole.sequence, stored)
    assert await words_in(rival, chain) == ["1", "2", "3"]

    (half, part), (end, rest) = commits(whole, "void", "void", padding=PART_BYTES)
    await log.append(half.sequence, part)
    assert (await words_in(rival, chain), chain.settled) == ([], whole)
    await write(rival, "new", tip=half, writer="b")
    with pytest.raises(Fenced):
        await log.append(end.sequence, rest)
    assert await words_in(rival, chain) == ["new"]
    assert await words_in(log) == ["1", "2", "3", "new"]


async def test_a_reader_halts_on_an_altered_commit(log):
    [(tip, stored)] = commits(Tip(), "true")
    await log.append(1, stored.replace(b"true", b"fake"))
    await write(log, "next", tip=tip)
    with pytest.raises(LogDamaged, match="hash chain breaks at commit 2"):
        await words_in(log)


async def test_a_reader_halts_on_a_gap(bus, log):
    checkpoint = await write(log, "1")
    await write(log, "2", "3", "4", tip=checkpoint)
    async with connected(bus.setup) as client:
        config = (await client.jsm().stream_info(subjects.LOG_STREAM)).config
        await client.jsm().update_stream(config, max_msgs=2)
    with pytest.raises(LogDamaged, match="gap: commit 2 is missing"):
        await words_in(log, Chain(checkpoint))


@pytest.fixture
async def unguarded(tmp_path):
    """A client of a server without the pool's rights, under which nobody can delete a commit."""
    port = registry.free_port("127.0.0.1")
    command = nats_server.find().path, "--jetstream", "--store_dir", tmp_path, "--net", "127.0.0.1", "--port", str(port)
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            async with connected(Profile((f"nats://127.0.0.1:{port}",), "", "", "_INBOX"), patience_s=30) as client:
                yield client
        finally:
            server.kill()


async def test_a_gap_within_one_fetch_is_named_and_nothing_behind_it_is_read(unguarded):
    log, chain, streams = Log(unguarded), Chain(), unguarded.jsm()
    await streams.add_stream(name=subjects.LOG_STREAM, subjects=[subjects.LOG])
    await write(log, "1", "2", "3", "4", "5")
    await streams.delete_msg(subjects.LOG_STREAM, 3)
    with pytest.raises(LogDamaged, match="gap: commit 3 is missing"):
        async for _ in log.read(chain, until=4):
            pass
    assert chain.tip.sequence == 2


async def test_a_reader_halts_on_a_commit_that_rotted_on_disk(bus, log):
    tip = await write(log, "first", "healthy", "last")
    bus.kill()
    [block] = bus.home.rglob(f"{subjects.LOG_STREAM}/msgs/*.blk")
    block.write_bytes(block.read_bytes().replace(b"healthy", b"rotting"))
    bus.start()
    async with connected(bus.controller.log) as client:
        with pytest.raises(LogDamaged):
            await Log(client).check(tip)  # for a bus that cuts its log short at the damage
            await words_in(Log(client))


async def test_a_log_that_is_behind_a_checkpoint_or_is_another_log_halts_all(log):
    tip = await write(log, "only")
    ahead = replace(tip, sequence=2)
    for attempt in (
        lambda: log.check(ahead),
        lambda: log.check(replace(tip, hash="of another log")),
        lambda: log.confirm(ahead),
        lambda: words_in(log, Chain(ahead)),
        lambda: write(log, "beyond", tip=ahead),
    ):
        with pytest.raises(LogDamaged, match="no longer has commit"):
            await attempt()
    assert await words_in(log) == ["only"]
