"""The process that makes the controller's snapshot and the projector's checkpoints."""

import pytest
from msgspec.structs import replace

from jobtrail.events.commands import Submit
from jobtrail.events.transport.bus import connected
from jobtrail.events.transport.log import Log
from jobtrail.services.runtime import snapshots
from jobtrail.services.runtime.replica import Replica
from tests.support.rig import ADMIN, spec


async def store(rig, client):
    log = Log(client)
    for sequence, stored in enumerate(rig.commits, 1):
        await log.append(sequence, stored)
    return log


async def test_the_latest_snapshot_is_what_a_replay_gives(rig, bus, tmp_path):
    rig.submit(count=3)
    async with connected(bus.controller.log) as client:
        await store(rig, client)
    await snapshots.make("latest", bus.controller.log, tmp_path)
    saved = Replica.load(tmp_path / snapshots.FILE_NAME)
    assert (saved.chain.tip.sequence, saved.state) == (len(rig.commits), rig.state)


def test_specs_that_differ_in_their_arguments_or_in_more_or_in_nothing_come_back_as_they_were(rig, tmp_path):
    plain, other = spec(), replace(spec(), argv=("other",))
    specs = [plain, plain, other, replace(other, name="a"), replace(plain, priority=1), plain]
    for each in specs:
        rig.submit(each)
    Replica(state=rig.state).save(tmp_path / "saved")
    loaded = Replica.load(tmp_path / "saved").state.queue.submissions.values()
    assert [each for submission in loaded for each in submission.specs.values()] == specs


@pytest.mark.slow
async def test_a_checkpoint_is_made_after_enough_events_and_serves_only_later_commits(rig, bus, tmp_path):
    while len(rig.entries) < snapshots.EVENTS_PER_CHECKPOINT:
        with rig.round() as draft:
            for _ in range(500):
                rig.core.command(draft, ADMIN, Submit(spec(), hold=True))
    last = len(rig.commits)
    async with connected(bus.controller.log) as client:
        log = await store(rig, client)
        await snapshots.make("checkpoints", bus.controller.log, tmp_path)
        assert snapshots.last_checkpoint(tmp_path) == last
        assert (await snapshots.load_checkpoint(log, tmp_path, before=last + 1)).state.queue == rig.state.queue
        assert (await snapshots.load_checkpoint(log, tmp_path, before=last)).chain.tip.sequence == 0


async def test_a_failure_is_only_a_warning(bus, tmp_path, caplog):
    (file := tmp_path / "no folder").touch()
    await snapshots.make("latest", bus.controller.log, file)
    assert "no snapshot was made" in caplog.text
