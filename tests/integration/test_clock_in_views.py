"""The views across steps of the pool's clock."""

import pytest

from jobtrail.events.catalog import ClockSet, CommandRefused, PolicyApplied, SpoolOpened
from jobtrail.events.commands import Hold
from jobtrail.events.commit import Draft, Tip
from jobtrail.events.errors import Invalid
from jobtrail.events.formats import protocol
from jobtrail.events.ids import SECOND_US, Span
from jobtrail.events.policy import Policy, UserPolicy
from jobtrail.events.queries import EventsQuery, HistoryQuery, JobsQuery
from jobtrail.events.transport.bus import connected
from jobtrail.events.transport.clock import PoolClock
from jobtrail.events.transport.log import Log
from jobtrail.projections.memory.state import apply
from jobtrail.projections.sqlite import history
from jobtrail.projections.sqlite import jobs as job_pages
from jobtrail.services.projector import past, raw_events
from jobtrail.services.projector.pool_time import PoolTime
from tests.support.rig import START_US, jobs
from tests.support.views import views

HOUR_US = 3600 * SECOND_US


def commit(rig, *events):
    """Stores the events as they are, and starts a controller on the log."""
    draft = Draft("test", rig._chain.tip, rig.now_us)
    for event in events:
        apply(rig.state, event, draft.add(event), draft.time_us)
    for tip, stored in draft.sealed():
        rig.commits.append(stored)
        rig.entries += rig._chain.extend(tip.sequence, stored)
    rig.now_us = tip.time_us
    rig.restart()


@pytest.mark.parametrize("batch", [1, 3, 7, 10_000])
async def test_a_step_moves_live_jobs_as_it_does_in_memory(rig, tmp_path, batch):
    rig.join(cpus=2)
    rig.submit()
    rig.finish("1.0")
    rig.submit(count=6)
    for step_us, ending in ((5 * HOUR_US, "2.0"), (-7 * HOUR_US, "2.1")):
        rig.pass_time(60)
        rig.start(ending)
        rig.do(Hold(jobs("2.5")))
        commit(rig, ClockSet(step_us))
        rig.finish(ending)
        rig.submit()
    async with views(rig, tmp_path, batch) as database:
        stored = await database.runs(Span(number, 0, 9) for number in range(1, 5))
        page = await job_pages.page(database, "", JobsQuery(), rig.now_us)
    live = rig.state.queue.submissions
    for number, submission in live.items():
        for first, last, job in submission.live.runs:
            assert stored[number].get(first) == stored[number].get(last) == job
    submitted = {run.jobs.submission: run.submitted_us for run in page.runs}
    assert submitted == {1: START_US} | {number: each.submitted_us for number, each in live.items()}
    assert stored[2].get(0).ended_us == START_US + 60 * SECOND_US + 5 * HOUR_US


@pytest.fixture
def stepped(rig):
    """Submissions 1 to 4 at hours 1 to 4, a step back to 1:30, and 5 and 6 at hours 2 and 2:30."""
    for _ in range(4):
        rig.pass_time(3600)
        rig.submit()
    commit(rig, ClockSet(-5 * HOUR_US // 2))
    for _ in range(2):
        rig.pass_time(1800)
        rig.submit()
    return rig


def hour(hours):
    return None if hours is None else START_US + int(hours * HOUR_US)


async def test_since_and_until_mean_the_latest_occurrence_of_a_time(stepped, tmp_path):
    async def submitted(since, until):
        query = HistoryQuery(types=("submitted",), since_us=hour(since), until_us=hour(until))
        return [entry.jobs.submission for entry in (await history.page(database, "", query, stepped.now_us)).entries]

    async with views(stepped, tmp_path) as database:
        assert await submitted(2, None) == [5, 6]
        assert await submitted(None, 2) == [1, 2, 3, 4, 5]
        assert await submitted(1.2, 1.7) == [2, 3, 4]
        assert await submitted(3, 3) == [3]
        assert await submitted(4, 2) == [4, 5]
        assert await submitted(5, None) == []
        assert await submitted(0, 5) == [1, 2, 3, 4, 5, 6]
        with pytest.raises(Invalid, match="--since is later"):
            await submitted(2, 3)


async def store(rig, client):
    for sequence, stored in enumerate(rig.commits, 1):
        await Log(client).append(sequence, stored)


async def test_at_means_the_latest_occurrence_of_a_time(stepped, bus, tmp_path):
    async with views(stepped, tmp_path) as database, connected(bus.controller.log) as client:
        await store(stepped, client)
        for hours, submissions in ((1.2, 1), (1.7, 4), (2, 5), (3.5, 3)):
            then = await past.Past(client, tmp_path).at(
                await past.moment_of(database, hour(hours), stepped.now_us), "ana"
            )
            assert (len(then.core.state.queue.submissions), then.time_us) == (submissions, hour(hours))
        for hours, message in ((5, "in the future"), (-1, "begins later")):
            with pytest.raises(Invalid, match=message):
                await past.moment_of(database, hour(hours), stepped.now_us)


async def test_a_reader_of_protocol_1_gets_nothing_that_came_later(rig, bus, tmp_path):
    user = UserPolicy(max_stored_mib=1)
    policy = Policy(max_time_s=60, users={"root": user}, user_defaults=user)
    commit(rig, CommandRefused("hold", "invalid", id="1-a", digest="d"), PolicyApplied(policy, ("max_time_s",)))
    commit(rig, SpoolOpened(1), ClockSet(-HOUR_US))
    del rig.commits[-1], rig.entries[-1]  # so that the log ends with what is left out
    async with views(rig, tmp_path) as database, connected(bus.controller.log) as client:
        await store(rig, client)
        old, new = [await raw_events.page(client, EventsQuery(), spoken) for spoken in (1, 2)]
        rest = await raw_events.page(client, EventsQuery(old.entries[-1].position), 1)
        assert await raw_events.newest(database, 1) == old.entries[-1].position
    assert (new.entries, old.entries[-1], rest.entries, rest.more) == (rig.entries, rig.entries[-3], [], False)
    for name in (b"clock_set", b"spool_opened", b'"id"', b"digest", b'"max_time_s":', b"max_stored_mib"):
        assert name in protocol.encoded(new, 2)
        assert name not in protocol.encoded(old, 1)


@pytest.mark.parametrize("told_us", [START_US, START_US - HOUR_US], ids=["from the log", "from the leader first"])
def test_the_projectors_time_follows_a_step_once(told_us):
    clock = PoolClock()
    clock.set(told_us)
    time = PoolTime(clock)
    time.follow(Tip(9, "", START_US - HOUR_US), -HOUR_US)
    assert round((time.now_us() - START_US) / HOUR_US) == -1
