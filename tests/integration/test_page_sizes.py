"""No legal text makes a page too large, or the views and snapshots larger than the commands that brought it."""

import asyncio
from functools import partial

import msgspec
import pytest
from msgspec.structs import replace

import jobtrail
from jobtrail.events import limits
from jobtrail.events.commands import Edit, Hold, Remove
from jobtrail.events.commit import Tip
from jobtrail.events.ids import Position, Span
from jobtrail.events.queries import HistoryQuery, JobsQuery, SummaryQuery, UsageQuery
from jobtrail.events.spec import SpecChange, Sweep
from jobtrail.projections import pages, texts
from jobtrail.projections.sqlite import fold, history, history_jobs, summary, usage
from jobtrail.projections.sqlite import jobs as job_pages
from jobtrail.services.admin.verify import views as audit
from jobtrail.services.core.where import Where
from jobtrail.services.projector import past_jobs, past_summary, where_filter
from jobtrail.services.projector.past import PastState
from jobtrail.services.runtime.replica import Replica
from tests.support.rig import jobs, spec
from tests.support.views import views

WIDE = "\U0001f600" * limits.REASON_CHARS
ESCAPED = "\x01" * limits.REASON_CHARS
SMALL_PAGE = 100_000


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(pages.PageRoom.__init__, "__defaults__", (SMALL_PAGE,))


async def every_page(read, query):
    found = []
    while True:
        found.append(page := await read(query))
        assert len(msgspec.json.encode(replace(page, selector=None))) <= SMALL_PAGE + 200
        if page.next is None:
            assert len(found) > 1
            return found
        assert page.next != query.after
        query = replace(query, after=page.next)


def the_present(rig):
    return PastState(rig.core, rig.now_us, Position(len(rig.commits), limits.HIGHEST_INDEX))


@pytest.mark.parametrize("source", ["present", "past", "where"])
async def test_pages_of_jobs_keep_to_their_bytes_and_lose_no_job(rig, tmp_path, small_pages, source):
    rig.submit(array="0-59:2")
    rig.do(Hold(jobs(1), reason=ESCAPED))
    rig.do(Remove(jobs("1.20-39"), reason=WIDE))
    rows = [(f"{index}{ESCAPED}",) for index in range(60)]
    rig.submit(spec(templated=True), sweep=Sweep(("x",), rows))
    for number in range(20):
        rig.submit(replace(spec(), argv=("echo", f"{number}{ESCAPED * 2}")))
    rig.submit(count=60)
    rig.do(Hold(jobs(23), reason=ESCAPED))

    async def read(query):
        if source == "past":
            return await past_jobs.page(database, the_present(rig), "", query)
        page = await job_pages.page(database, "", query, rig.now_us)
        return (
            await where_filter.filtered(page, Where("ClusterId < 23 || ProcId % 2 == 0", 0))
            if source == "where"
            else page
        )

    async with views(rig, tmp_path) as database:
        found = [(run, page.specs[run.spec]) for page in await every_page(read, JobsQuery()) for run in page.runs]
    assert sum(run.jobs.size for run, _ in found) == 30 + 60 + 20 + (30 if source == "where" else 60)
    assert [row for run, _ in found if run.sweep for row in run.sweep.rows] == rows
    assert [each.argv[1] for _, each in found if each.argv[1:]] == [f"{number}{ESCAPED * 2}" for number in range(20)]
    assert {run.reason for run, _ in found[:30]} == {f"held by root: {ESCAPED}", f"removed by root: {WIDE}"}


async def test_pages_of_history_keep_to_their_bytes_and_lose_no_event(rig, tmp_path, small_pages):
    rig.submit(array="0-59:2")
    rig.do(Edit(jobs(1), SpecChange(name="\x02" * 200)))
    rig.do(Remove(jobs(1, where=f'Owner != "{ESCAPED}"'), reason=WIDE))
    async with views(rig, tmp_path) as database:
        found = await every_page(partial(history.page, database, ""), HistoryQuery(types=("edited", "removed")))
    entries = [entry for page in found for entry in page.entries]
    assert [entry.jobs.first for entry in entries] == 2 * list(range(0, 60, 2))
    assert [entry.details for entry in entries[:30]] == 30 * [{"name": "\x02" * 200}]
    assert {(entry.reason, ESCAPED in entry.command.text) for entry in entries[30:]} == {(WIDE, True)}


@pytest.mark.parametrize("source", ["present", "past"])
async def test_pages_of_summaries_keep_to_their_bytes_and_lose_no_submission(rig, tmp_path, small_pages, source):
    rig.join(cpus=8)
    for number in range(1, 9):
        rig.submit(count=7)
        for index in range(7):
            rig.finish(f"{number}.{index}", None, "launch_failed", error=f"{min(index, 5)}{ESCAPED}")
    async with views(rig, tmp_path) as database:
        read = partial(summary.page, database, "")
        if source == "past":
            then = the_present(rig)
            read = partial(
                past_summary.page, partial(past_jobs.page, database, then, ""), partial(summary.names, database), then
            )
        rows = [row for page in await every_page(read, SummaryQuery()) for row in page.rows]
    assert [(row.submission, list(row.failures.values())) for row in rows] == [
        (n, [2, 1, 1, 1, 1]) for n in range(1, 9)
    ]
    assert all(ESCAPED[:900] in reason for row in rows for reason in row.failures)


async def test_long_names_of_groups_are_abbreviated_only_if_usage_has_no_room_for_them(rig, tmp_path, monkeypatch):
    rig.join(cpus=30)
    names = ["plain", *(f"{ESCAPED[:250]}{number}" for number in range(20))]
    for name in names:
        rig.submit(spec(group=name))
    rig.pass_time(60)
    rig.finish("1.0")
    async with views(rig, tmp_path) as database:
        whole = (await usage.answer(database, UsageQuery(("group",)), rig.now_us)).rows
        monkeypatch.setattr(usage, "_ANSWER_BYTES", 10_000)
        short = (await usage.answer(database, UsageQuery(("group",)), rig.now_us)).rows
    assert {row.key for row in whole} == {(name,) for name in names}
    assert (len({row.key for row in short}), short[-1].key) == (21, ("plain",))
    assert {row.cpu_ms for row in whole + short} == {60_000}
    assert len(msgspec.json.encode(short)) <= 10_000


async def test_one_users_many_labels_count_as_one_if_usage_has_no_room_for_them(rig, tmp_path, monkeypatch):
    rig.join(cpus=200)
    rig.add_users("ana")
    rig.submit(spec(group="plain"))
    labelled = [rig.submit(spec(group=f"g{number}"), actor="ana") for number in range(120)]
    rig.pass_time(60)
    for number in labelled[:110]:
        rig.finish(number)
    async with views(rig, tmp_path) as database:
        whole = (await usage.answer(database, UsageQuery(("group",)), rig.now_us)).rows
        monkeypatch.setattr(usage.limits, "USAGE_ROWS", 50)
        lumped = (await usage.answer(database, UsageQuery(("group",)), rig.now_us)).rows
    assert len(whole) == 121
    assert {row.key: row.cpu_ms for row in lumped} == {("many labels of ana",): 120 * 60_000, ("plain",): 60_000}


async def test_the_history_of_many_ids_in_some_states_has_just_those_jobs(rig, tmp_path, monkeypatch):
    monkeypatch.setattr(history_jobs, "_RUNS_AT_ONCE", 3)
    rig.submit(count=100)
    for index in range(10, 30):
        rig.do(Hold(jobs(f"1.{index}"), reason=str(index)))
    rig.do(Hold(jobs("1.50", "1.60-61")))

    async def spans(kind, *ids):
        page = await history.page(database, "", HistoryQuery(jobs(*ids, states=("held",)), (kind,)))
        return [str(entry.jobs) for entry in page.entries]

    async with views(rig, tmp_path) as database:
        assert await spans("submitted") == ["1.10-29", "1.50", "1.60-61"]
        assert await spans("submitted", "1.20-60") == ["1.20-29", "1.50", "1.60"]
        odd = [f"1.{index}" for index in range(1, 100, 2)]
        assert await spans("held", *odd) == [*odd[5:15], "1.61"]


@pytest.mark.parametrize(
    "command",
    [
        Edit(jobs(1), SpecChange(attributes=dict.fromkeys("ab", f'"{"x" * 8000}"'))),
        Hold(jobs(1), reason=WIDE),
        Remove(jobs(1), reason=WIDE),
    ],
    ids=["edit", "hold", "remove"],
)
async def test_a_long_text_is_stored_once_in_the_views(rig, tmp_path, command):
    async def size():
        [(used,)] = await database.rows("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
        return used

    rig.submit(array="0-1999:2")
    async with views(rig, tmp_path) as database:
        before, folded = await size(), len(rig.entries)
        rig.do(command)
        await fold.store(database, rig.entries[folded:], Tip())
        assert await size() - before < 1000 * 500


def test_a_long_reason_is_once_in_a_snapshot_and_once_in_memory(rig, tmp_path):
    rig.submit(array="0-2399:2")
    rig.do(Hold(jobs(1), reason=WIDE))
    assert Replica(Tip(), rig.state).save(tmp_path / "snapshot") < 1200 * 200
    loaded = Replica.load(tmp_path / "snapshot").state
    assert loaded == rig.state
    assert len({id(job.holds[0].reason) for _, _, job in loaded.queue.submissions[1].live.runs}) == 1


async def test_a_reason_that_looks_like_a_key_stays_itself_and_verify_compares_the_texts(rig, tmp_path):
    reasons = [WIDE, texts.Keys().short(WIDE)]
    for reason in reasons:
        rig.do(Hold(jobs(rig.submit()), reason=reason))
    (other := tmp_path / "other").mkdir()
    async with views(rig, tmp_path) as database, views(rig, other, batch=1) as doctored:
        page = await job_pages.page(database, "", JobsQuery(), rig.now_us)
        assert [(run.jobs, run.holds[0].reason) for run in page.runs] == [
            (Span(n, 0, 0), reasons[n - 1]) for n in (1, 2)
        ]
        assert audit.compare(doctored.path, database.path) == []
        await doctored.connection.executescript("UPDATE texts SET text = 'another'")
        [finding] = audit.compare(doctored.path, database.path)
    assert "the table `texts` has text = 'another'" in finding.cause


@pytest.mark.slow
async def test_one_users_text_breaks_no_listing_of_a_real_pool(idle_pool):
    async with jobtrail.connect(idle_pool.add_user("ana")) as ana, idle_pool.connect() as client:
        await ana.hold(await ana.submit(["true"], array="0-2999:2"), reason=ESCAPED)
        await ana.remove(await ana.submit(["true"], array="0-1199:2"), where=f'Owner != "{ESCAPED * 4}"')
        await ana.submit(["true"], array="0-1199:2", requirements=f'Name == "{ESCAPED * 4}"')
        at = (await client.history("3.0"))[-1].position
        listings = (
            client.queue(),
            client.queue(at=at),
            client.queue(where="ProcId >= 0"),
            client.history(type="removed"),
        )
        assert list(map(len, await asyncio.gather(*listings))) == [2100, 2100, 2100, 600]
        assert "does not answer" not in (await client.queue("3.0"))[0].reason
        with pytest.raises(jobtrail.Invalid, match="the limit for a query is 2,097,152"):
            await client.history(actor="x" * 3 * limits.MIB)
