"""A client that waits is told of the end, and asks next to nothing until then."""

import asyncio
import itertools
from contextlib import asynccontextmanager

import pytest

from jobtrail.client import Pool, watching
from jobtrail.client.link import Link
from jobtrail.events.catalog import Removed, WriterStarted
from jobtrail.events.commands import Hold, Remove
from jobtrail.events.commit import Chain, Draft, Entry, Tip
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.ids import JobId, Position, Span
from jobtrail.events.profile import find_profile
from jobtrail.events.queries import JobsQuery, Watching, WatchQuery
from jobtrail.events.selector import Selector
from jobtrail.events.spec import Dependency
from jobtrail.events.transport.bus import connected
from jobtrail.events.transport.log import Log
from jobtrail.projections.sqlite import jobs as jobs_view
from jobtrail.projections.sqlite import unsettled
from jobtrail.services.projector import open_requests, watches
from jobtrail.services.projector.watches import Watches
from tests.support.harness import read_all
from tests.support.rig import jobs, spec
from tests.support.views import views
from tests.support.waiting import PATIENCE_S, wait_until_async

PARKED = {"cpus": 9, "output": "/dev/null"}


class NotingLink(Link):
    """Notes the type of each query that was answered."""

    def __init__(self, *args):
        super().__init__(*args)
        self.answered = []

    async def ask(self, query, expected):
        answer = await super().ask(query, expected)
        self.answered.append(query.__struct_config__.tag)
        return answer


@asynccontextmanager
async def linked(pool):
    async with NotingLink(find_profile(pool.profile_path), PATIENCE_S).opened() as link:
        yield link, Pool(link)


@pytest.fixture
def no_renewal(monkeypatch):
    """So that only a word from the projector ends a wait."""
    monkeypatch.setattr(watching, "RENEWAL_S", 1000)


async def test_an_idle_wait_asks_nothing_while_other_jobs_run(shared_pool, no_renewal):
    async with linked(shared_pool) as (link, waiter), shared_pool.connect() as client:
        parked = await client.submit(["true"], count=3, **PARKED)
        waiting = asyncio.create_task(waiter.wait(parked))
        await wait_until_async(lambda: "watch" in link.answered)
        await client.remove(f"{parked.id}.0")
        assert (await client.wait(await client.submit(["sleep", "0.2"], output="/dev/null"), timeout=PATIENCE_S)).ok
        assert link.answered == ["summary", "watch"]
        await client.remove(f"{parked.id}.2")
        await wait_until_async(lambda: len(link.answered) == 4)
        await client.remove(f"{parked.id}.1")
        assert (await asyncio.wait_for(waiting, PATIENCE_S)).states == {"removed": 3}
        assert link.answered == ["summary", "watch", "summary", "watch", "summary"]


async def test_progress_is_told_and_a_timeout_has_the_latest_count(shared_pool, no_renewal):
    async with linked(shared_pool) as (link, client):
        parked, seen = await client.submit(["true"], count=3, **PARKED), []
        waiting = asyncio.create_task(client.wait(parked, progress=lambda tally: seen.append(tally.settled)))
        await wait_until_async(lambda: link.answered.count("watch") == 2)
        await client.remove(f"{parked.id}.0")
        await wait_until_async(lambda: seen[-1] == 1)
        with pytest.raises(TimeoutError, match="2 of 3 jobs have not ended"):
            await client.wait(parked, timeout=0.05)
        await client.remove(parked)
        await asyncio.wait_for(waiting, PATIENCE_S)
        assert seen[-1] == 3


async def test_a_wait_ends_when_its_jobs_leave_its_filter(shared_pool, no_renewal):
    async with linked(shared_pool) as (link, client):
        parked = await client.submit(["true"], count=3, hold=True, **PARKED)
        waiting = asyncio.create_task(client.wait(f"{parked.id}.0-1", state="held"))
        await wait_until_async(lambda: "watch" in link.answered)
        await client.release(f"{parked.id}.0-1")
        assert (await asyncio.wait_for(waiting, PATIENCE_S)).jobs == 0


@pytest.mark.slow
async def test_waits_take_none_of_a_users_turns_or_open_queries(shared_pool, no_renewal):
    count = open_requests.MOST_OPEN_OF_ONE_USER + 1
    async with linked(shared_pool) as (link, client):
        parked = await client.submit(["true"], count=count, **PARKED)
        waiting = asyncio.gather(*(client.wait(f"{parked.id}.{index}") for index in range(count)))
        await wait_until_async(lambda: link.answered.count("watch") == count)
        assert len(await client.queue(parked)) == count
        await client.remove(parked)
        assert [tally.settled for tally in await asyncio.wait_for(waiting, PATIENCE_S)] == [1] * count


async def test_a_watch_is_renewed_and_bad_ones_are_refused(shared_pool):
    async with linked(shared_pool) as (link, client):
        number = (await client.submit(["true"], count=2, **PARKED)).id
        query = WatchQuery("a" * 16, Selector(("last",)))
        answers = [await link.ask(query, Watching) for _ in range(2)]
        assert answers == [Watching(JobId(number, 1), is_new=True), Watching(JobId(number, 1), is_new=False)]
        for name in ("short", "a" * 16 + ".b", "a" * 16 + "\n"):
            with pytest.raises(Invalid, match="the name of a watch"):
                await link.ask(WatchQuery(name), Watching)
        with pytest.raises(Invalid, match="takes no `where`"):
            await link.ask(WatchQuery("b" * 16, Selector(where="true")), Watching)


async def test_a_wait_polls_if_its_watch_is_refused(shared_pool, monkeypatch):
    monkeypatch.setattr(watching, "POLL_S", 0.01)
    monkeypatch.setattr(watching, "WatchQuery", lambda _, *rest: WatchQuery("", *rest))
    async with linked(shared_pool) as (link, client):
        assert (await client.wait(await client.submit(["sleep", "0.1"], output="/dev/null"), timeout=PATIENCE_S)).ok
        assert set(link.answered) == {"summary"}


@pytest.mark.slow
@pytest.mark.parametrize("progress", [None, lambda tally: None])
async def test_a_wait_outlasts_the_projector(idle_pool, monkeypatch, progress):
    monkeypatch.setattr(watching, "RENEWAL_S", 0.2)
    async with linked(idle_pool) as (link, client):
        waiting = asyncio.create_task(client.wait(await client.submit(["true"]), progress=progress))
        await wait_until_async(lambda: link.answered.count("watch") > 3)
        assert link.answered.count("summary") <= 2
        idle_pool.kill("projector")
        await client.remove(1)
        assert (await asyncio.wait_for(waiting, PATIENCE_S)).states == {"removed": 1}


def removal(*span):
    return [Entry(Position(1, 0), 0, Removed((Span(*span),)))]


@pytest.mark.parametrize(("span", "told"), [((1, 1, 1), "b"), ((1, 1, 10**9), "bc"), ((1, 3, 4), ""), ((2, 0, 9), "")])
def test_only_the_watches_on_a_changed_job_end(span, told):
    kept = Watches()
    for index, subject in enumerate("abc"):
        kept.add("ana", subject, JobId(1, index))
    kept.note(removal(*span))
    assert "".join(kept.take_words(lambda actor: 0)) == told
    assert "".join(subject for subject in "abc" if subject not in kept) == told


def test_a_users_crowd_is_told_as_fast_as_its_queries_are_answered_and_delays_no_other_user():
    kept, job, most = Watches(), JobId(1, 0), watches.WORDS_AT_ONCE
    for number in range(3 * most):
        kept.add("ana", f"a{number}", job)
    kept.add("bo", "b", job)
    kept.note(removal(1, 0, 0))
    *anas, bos = kept.take_words(lambda actor: 0)
    assert (len(anas), bos) == (most, "b")
    assert [len(kept.take_words(lambda actor, busy=busy: busy)) for busy in (most - 2, 100)] == [2, 1]
    assert sum(kept.renew(f"a{number}") == job for number in range(3 * most)) == 2 * most - 3


def test_a_word_that_is_owed_outlasts_the_replacing_of_its_watch():
    kept = Watches()
    kept.add("ana", "a", None, range(1, 2))
    kept.tell_all()
    kept.add("ana", "a", None, range(1, 2))
    assert kept.take_words(lambda actor: 0) == ["a"]


def test_watches_are_bounded_for_each_user_and_lapse(monkeypatch):
    monkeypatch.setattr(watches, "MOST_OF_ONE_USER", 2)
    monkeypatch.setattr(watches, "MOST", 3)
    kept, lapsing, job = Watches(), Watches(lease_s=0), JobId(1, 0)
    for subject in "aab":
        kept.add("ana", subject, job)
    with pytest.raises(Refused, match="no room"):
        kept.add("ana", "c", job)
    kept.add("bo", "d", job)
    with pytest.raises(Refused, match="no room"):
        kept.add("bo", "e", job)
    for subject in "abcde":
        lapsing.add("ana", subject, job)
    assert lapsing.pause_s() is None
    assert kept.pause_s() is not None


async def test_the_watched_job_is_the_last_selected_one_that_is_unsettled(rig, tmp_path):
    for _ in range(3):
        rig.submit(count=10)
    rig.do(Remove(jobs("1.4-5", "1.9", "3")))
    rig.do(Hold(jobs("1.1-2", "2.0")))
    choices = [(), ("1",), ("3",), ("1.4-5",), ("1.0-4",), ("1.7",), ("1.1", "2.3-4", "3.0"), ("1.2-6", "3")]
    async with views(rig, tmp_path) as database:
        for ids, states in itertools.product(choices, [(), ("held",), ("pending",), ("removed",)]):
            selector = Selector(ids, states=states)
            page = await jobs_view.page(database, "", JobsQuery(selector, live_only=True), 0)
            expected = max((JobId(run.jobs.submission, run.jobs.last) for run in page.runs), default=None)
            assert await unsettled.last(database, selector) == expected, selector


async def test_a_job_that_the_system_holds_is_settled(rig, tmp_path):
    rig.submit()
    rig.submit(spec(after=(Dependency("notok", "1"),)))
    rig.join(cpus=1)
    rig.finish("1.0")
    assert [hold.kind for hold in rig.job("2.0").holds] == ["system"]
    async with views(rig, tmp_path) as database:
        assert await unsettled.last(database, Selector(("1", "2"))) is None


async def test_the_bus_announces_a_commit_and_a_read_goes_on_from_it(bus):
    async with connected(bus.controller.log) as writing, connected(bus.projector.log) as reading:
        log, chain, tip = Log(reading), Chain(), Tip()
        for count in (1, 3, 1):
            arrived = asyncio.Event()
            for _ in range(2):
                await log.announce(tip.sequence + 1, arrived.set)
            assert not arrived.is_set()
            for _ in range(count):
                draft = Draft("test", tip, 1)
                draft.add(WriterStarted("here"))
                [(tip, stored)] = draft.sealed()
                await Log(writing).append(tip.sequence, stored)
            await asyncio.wait_for(arrived.wait(), PATIENCE_S)
            assert len(await read_all(log, chain)) == count
