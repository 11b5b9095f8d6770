"""The guard around the bus's starts, on stores that a real server wrote and the tests then damage."""

import shutil
from contextlib import suppress

import anyio
import pytest

from jobtrail.events import subjects
from jobtrail.events.commit import Tip
from jobtrail.events.errors import LogDamaged
from jobtrail.events.transport.blobs import store_blob
from jobtrail.events.transport.bus import connected
from jobtrail.events.transport.log import Log
from jobtrail.projections.memory.jobs import Queue
from jobtrail.services.admin.backup import backup_file
from jobtrail.services.admin.backup.salvage import salvage
from jobtrail.services.admin.local import lone_bus
from jobtrail.services.admin.store import damage, guard, layout, mending, notes, records
from jobtrail.services.admin.store.guard import Guard
from jobtrail.services.admin.store.layout import Block, Stream
from jobtrail.services.admin.store.watch import Watch
from jobtrail.services.admin.verify import blobs
from jobtrail.services.runtime.home import Home
from tests.support.damage import flip
from tests.support.live_files import contents
from tests.support.pool import Bus
from tests.support.rig import Rig

pytestmark = pytest.mark.slow

LOG, BLOBS = Block("LOG", subjects.LOG_STREAM, 1), Block("LOG", subjects.BLOB_STREAM, 1)
CONTENTS = {subjects.blob("ana", f"{number:032x}"): f"content {number}".encode() * (number + 1) for number in range(4)}
FIELDS = {
    "length": 0,
    "high length": 2,
    "sequence": 4,
    "high sequence": 9,
    "time": 13,
    "subject's length": 20,
    "subject": 24,
    "headers' length": 36,
    "data": -10,
    "checksum": -1,
}
"""An offset into a record of the log, for each of its fields."""


@pytest.fixture(scope="module")
def commits():
    rig = Rig()
    for _ in range(4):
        rig.submit()
    return rig.commits


async def fill(bus, commits, contents):
    async with connected(bus.controller.log) as client:
        for sequence, stored in enumerate(commits, 1):
            await Log(client).append(sequence, stored)
        for subject, content in contents.items():
            await store_blob(client, subject, content)


def stopped_home(folder, commits, contents, *, crash):
    with Bus(folder) as bus:
        anyio.run(fill, bus, commits, contents)
        if not crash:
            bus.process.terminate()
            bus.process.wait()
    return bus.home


@pytest.fixture(scope="module")
def originals(tmp_path_factory, commits):
    return {
        end: stopped_home(tmp_path_factory.mktemp(end), commits, CONTENTS, crash=end == "crashed")
        for end in ("crashed", "down")
    }


@pytest.fixture(params=["crashed", "down"])
def home(request, originals, tmp_path):
    return Home(shutil.copytree(originals[request.param], tmp_path / "home"))


@pytest.fixture
def crashed(originals, tmp_path):
    return Home(shutil.copytree(originals["crashed"], tmp_path / "home"))


@pytest.fixture
def sealed(tmp_path):
    """A store whose log has a sealed block."""
    return Home(stopped_home(tmp_path, [bytes([letter]) * 900_000 for letter in b"abcdefghijkl"], {}, crash=True))


def damage_record(home, block, index, offset, mask=0x55):
    path = block.path(home.store)
    record = list(records.in_order(path.read_bytes()))[index]
    flip(path, (record.start if offset >= 0 else record.end) + offset, mask)


def start_and_read(home):
    """The number of commits that the bus has, and the blobs that it gives. It cuts some blocks only on a read."""

    async def read(profile):
        async with connected(profile) as client:
            log = Log(client)
            for sequence in range(2, await log.tail() + 2):
                with suppress(LogDamaged):
                    await log.chain_before(sequence)
            return await log.tail(), {subject: content async for subject, content in blobs.read_all(client, Queue())}

    with lone_bus.reached(home) as logins:
        return anyio.run(read, logins.service_profile("controller").log)


def salvaged(home):
    salvage([home.store], Tip(), file := home.path / "salvaged.zip", lambda *_: None)
    with backup_file.reading(file) as reader:
        return [stored for _, stored, _ in reader.commits()], dict(reader.blobs())


def is_kept(home, content):
    return any(content in held for _, held in contents(home.store))


def test_a_sound_store_starts_and_no_copy_stays(home, commits):
    assert start_and_read(home) == (len(commits), CONTENTS)
    assert [path for path in (home.store / layout.GUARD).rglob("*") if path.is_file() and path.name != "sealed"] == []


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize("index", [0, 2, 4])
def test_damage_to_a_commit_destroys_no_other_and_a_shorter_log_is_never_served(home, commits, index, field):
    check_damaged_commit(home, commits, index, FIELDS[field], 0x55)


def check_damaged_commit(home, commits, index, offset, mask):
    damage_record(home, LOG, index, offset, mask)
    try:
        assert start_and_read(home)[0] == len(commits)
    except LogDamaged as error:
        assert str(home.store / layout.GUARD) in str(error)
        with pytest.raises(LogDamaged):
            anyio.run(Guard(home.store, is_replicated=False).protect)
    assert all(is_kept(home, stored) for stored in commits if stored != commits[index])
    log, contents = salvaged(home)
    assert (log, contents) == (commits[: max(len(log), index)], CONTENTS)


@pytest.mark.parametrize("field", sorted(FIELDS.keys() - {"headers' length"}))
@pytest.mark.parametrize("index", [1, 3])
def test_damage_to_a_blob_destroys_no_other_and_halts_nothing(home, commits, index, field):
    check_damaged_blob(home, commits, index, FIELDS[field], 0x55)


@pytest.mark.parametrize("field", ["high length", "data"])
@pytest.mark.parametrize("index", [0, 3])
def test_a_mended_block_takes_the_damaged_blob_again(home, commits, index, field):
    start_and_read(home)  # so that the damage is in what has been noted
    damage_record(home, BLOBS, index, FIELDS[field])
    before, subject = BLOBS.path(home.store).read_bytes(), list(CONTENTS)[index]

    async def store_again(profile):
        async with connected(profile) as client:
            await store_blob(client, subject, CONTENTS[subject])

    with lone_bus.reached(home) as logins:
        anyio.run(store_again, logins.service_profile("controller").log)
    assert start_and_read(home) == (len(commits), CONTENTS)
    assert [(it.kind, it.copy_path(home.store).read_bytes()) for it in damage.recorded(home.store)] == [
        ("mended", before)
    ]


def test_a_sealed_block_of_blobs_is_mended_and_no_record_is_left_to_check(tmp_path, commits):
    contents = {subjects.blob("ana", f"{number:032x}"): bytes([65 + number]) * 900_000 for number in range(11)}
    home = Home(stopped_home(tmp_path, commits, contents, crash=True))
    damage_record(home, BLOBS, 1, FIELDS["data"])
    del contents[list(contents)[1]]
    assert start_and_read(home) == (len(commits), contents)
    noted, blocks = notes.load(home.store), Stream(home.store, "LOG", BLOBS.stream).blocks()
    assert len(blocks) > 1
    assert not any(notes.unchecked(block.path(home.store).read_bytes(), noted[block]) for block in blocks)


def test_a_running_bus_has_its_last_block_of_blobs_noted(crashed):
    anyio.run(Watch(Guard(crashed.store, is_replicated=False)).look)
    assert list(notes.load(crashed.store)) == [BLOBS]


def test_a_record_inside_a_damaged_blob_is_not_mended_into_a_blob(originals, tmp_path, commits):
    content = BLOBS.path(Home(originals["down"]).store).read_bytes()
    home = Home(stopped_home(tmp_path, commits, {subjects.blob("eve", "0" * 32): content}, crash=False))
    damage_record(home, BLOBS, 0, FIELDS["time"])
    assert start_and_read(home) == (len(commits), {})


def test_a_blob_whose_subject_has_grown_into_its_data_is_not_given_out(home, commits):
    check_damaged_blob(home, commits, 3, FIELDS["subject's length"], 0x02)


def check_damaged_blob(home, commits, index, offset, mask):
    damage_record(home, BLOBS, index, offset, mask)
    length, served = start_and_read(home)
    assert length == len(commits)
    assert served.items() <= CONTENTS.items()
    others = {subject: CONTENTS[subject] for number, subject in enumerate(CONTENTS) if number != index}
    assert others.items() <= served.items()
    assert others.items() <= salvaged(home)[1].items() <= CONTENTS.items()


@pytest.mark.parametrize("stream", [LOG.stream, BLOBS.stream])
@pytest.mark.parametrize("file", ["meta.inf", "meta.sum", "msgs/index.db"])
def test_damage_to_an_index_or_a_configuration_loses_nothing(originals, tmp_path, commits, stream, file):
    home = Home(shutil.copytree(originals["down"], tmp_path / "home"))
    flip(Stream(home.store, "LOG", stream).folder / file, 9)
    assert start_and_read(home) == (len(commits), CONTENTS)
    assert all(each.has_sound_meta() for each in layout.streams(home.store))
    assert len(damage.warnings(home.store)) == file.startswith("meta")


@pytest.mark.parametrize(
    "torn",
    [
        lambda record: record[:10],
        lambda record: record[:-1],
        lambda record: record[:100].ljust(len(record), b"\0"),
        lambda record: bytes(len(record)),
    ],
)
def test_a_torn_last_record_is_no_loss(crashed, commits, torn):
    content = (path := LOG.path(crashed.store)).read_bytes()
    *_, last = records.in_order(content)
    path.write_bytes(content[: last.start] + torn(content[last.start :]))
    assert start_and_read(crashed)[0] == len(commits) - 1
    assert damage.recorded(crashed.store) == []


def test_a_crash_between_the_cut_and_the_comparison_loses_nothing(crashed, commits):
    damage_record(crashed, LOG, 2, FIELDS["data"])
    anyio.run(Guard(crashed.store, is_replicated=False).protect)
    with Bus(crashed.path.parent):
        assert commits[3] not in LOG.path(crashed.store).read_bytes()
    with pytest.raises(LogDamaged, match="lost records of the log"):
        start_and_read(crashed)
    assert is_kept(crashed, commits[3])


def test_a_halt_outlasts_its_copy_and_damage_to_its_record(crashed):
    damage_record(crashed, LOG, 2, FIELDS["data"])
    with pytest.raises(LogDamaged):
        start_and_read(crashed)
    [found] = damage.recorded(crashed.store)
    found.copy_path(crashed.store).unlink()
    flip(next((crashed.store / layout.GUARD).rglob("*.json")), 0)
    with pytest.raises(LogDamaged):
        start_and_read(crashed)


@pytest.mark.parametrize("checksum", ["old", "new", "damaged"])
def test_first_seq_is_unset_though_a_crash_came_between_the_files_but_damage_is_not_hidden(tmp_path, checksum):
    spool, old, new = Stream(tmp_path, "SPOOL", subjects.SPOOL_STREAM), b'{"a":1,"first_seq":1}', b'{"a":1}'
    spool.folder.mkdir(parents=True)
    spool.meta_files[0].write_bytes(old)
    spool.meta_files[1].write_bytes(spool.meta_checksum({"old": old, "new": new, "damaged": b""}[checksum]))
    mending.unset_first_seq(spool)
    expected = (old, False) if checksum == "damaged" else (new, True)
    assert (spool.meta_files[0].read_bytes(), spool.has_sound_meta()) == expected


def linked(home):
    """The blocks that a start now protects by a hard link alone."""
    anyio.run(Guard(home.store, is_replicated=False).protect)
    return [block for block, copy in guard.pending(home.store) if copy.samefile(block.path(home.store))]


def test_a_noted_block_is_linked_and_once_it_differs_is_copied(sealed):
    with lone_bus.reached(sealed):
        assert list(notes.load(sealed.store)) == [LOG]
    assert linked(sealed) == [LOG]
    damage_record(sealed, LOG, 3, FIELDS["time"])
    with pytest.raises(LogDamaged, match="is kept as"):
        start_and_read(sealed)
    assert is_kept(sealed, b"e" * 900_000)


def test_a_noted_block_that_is_gone_halts_the_bus(sealed):
    with lone_bus.reached(sealed):
        pass
    LOG.path(sealed.store).unlink()
    with pytest.raises(LogDamaged, match="no copy"):
        start_and_read(sealed)


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_running_bus_has_only_sound_blocks_noted(sealed, is_damaged):
    if is_damaged:
        damage_record(sealed, LOG, 1, FIELDS["time"])
    anyio.run(Watch(Guard(sealed.store, is_replicated=False)).look)
    assert (LOG in notes.load(sealed.store), bool(damage.halting(sealed.store))) == (not is_damaged, is_damaged)


def test_blocks_that_a_flood_has_sealed_are_checked_once_it_has_passed(sealed, monkeypatch):
    monkeypatch.setattr("jobtrail.services.admin.store.watch._REST_PER_WORK", 0)
    watch = Watch(Guard(sealed.store, is_replicated=False))
    blocks = [block.path(sealed.store) for block in Stream(sealed.store, "LOG", LOG.stream).blocks()]
    for path in blocks:
        path.rename(path.with_suffix(".unwritten"))
    anyio.run(watch.look)
    for path in blocks:
        path.with_suffix(".unwritten").rename(path)
    anyio.run(watch.look)
    assert LOG not in notes.load(sealed.store)
    anyio.run(watch.look)
    assert LOG in notes.load(sealed.store)


def test_a_record_inside_a_blob_is_not_taken_for_another_blob(originals, tmp_path, commits):
    content = BLOBS.path(Home(originals["down"]).store).read_bytes()
    outer = {subjects.blob("eve", "0" * 32): content}
    assert salvaged(Home(stopped_home(tmp_path, commits, outer, crash=False)))[1] == outer
