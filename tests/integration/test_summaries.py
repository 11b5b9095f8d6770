"""A summary of a past moment is the one that was given then, and that of a whole submission reads no job."""

from functools import partial

import pytest
from msgspec.structs import replace

from jobtrail.events import limits
from jobtrail.events.commands import Edit, Hold, Remove
from jobtrail.events.ids import Position
from jobtrail.events.queries import SummaryQuery
from jobtrail.events.selector import Selector
from jobtrail.events.spec import SpecChange
from jobtrail.projections.sqlite import summary
from jobtrail.projections.summaries import SUBMISSIONS_PER_PAGE
from jobtrail.services.projector import past_jobs, past_summary
from jobtrail.services.projector.past import PastState
from tests.support.rig import jobs, spec
from tests.support.views import views


async def every_row(read, query):
    page = await read(query)
    return page.rows + (await every_row(read, replace(query, after=page.next)) if page.next else [])


async def now_and_at_now(rig, folder, query):
    """The rows from SQLite's tallies, and those from the code that answers `--at`."""
    then = PastState(rig.core, rig.now_us, Position(len(rig.commits), limits.HIGHEST_INDEX))
    async with views(rig, folder) as database:
        read_jobs, read_names = partial(past_jobs.page, database, then, ""), partial(summary.names, database)
        return (
            await every_row(partial(summary.page, database, ""), query),
            await every_row(partial(past_summary.page, read_jobs, read_names, then), query),
        )


@pytest.fixture
def mixed(rig):
    """Submissions with ties among their failures, long and short, and jobs in each way that is counted apart."""
    rig.join(cpus=30)
    rig.submit(count=9)
    rig.do(Hold(jobs("1.0"), stop=False, reason="after this attempt"))
    for index, exit_code in enumerate((9, 8, 7, 6, 5, 4, 3, 3, 0)):
        rig.finish(f"1.{index}", exit_code)
    rig.submit(count=8)
    for index in range(7):
        rig.finish(f"2.{index}", None, "launch_failed", error=f"{7 - index} {'long ' * 50}")
    rig.submit(spec(name="before"), count=4, hold=True)
    rig.do(Edit(jobs("3.0-1"), SpecChange(name="after")))
    rig.do(Remove(jobs("3.3")))
    return rig


@pytest.mark.parametrize("live_only", [False, True])
@pytest.mark.parametrize(
    "selector",
    [Selector(), Selector(("1", "3")), Selector(("1.2-7", "2.1-6")), Selector(states=("failed", "held"))],
    ids=["all", "submissions", "spans", "states"],
)
async def test_now_and_at_now_agree(mixed, tmp_path, selector, live_only):
    now, at_now = await now_and_at_now(mixed, tmp_path, SummaryQuery(selector, live_only=live_only))
    assert now
    assert at_now == now
    assert [list(row.failures) for row in at_now] == [list(row.failures) for row in now]


async def test_a_summary_counts_and_ranks(mixed, tmp_path):
    (failed, held, renamed), _ = await now_and_at_now(mixed, tmp_path, SummaryQuery())
    assert (failed.states["failed"], failed.states["completed"], failed.highest_exit_code) == (8, 1, 9)
    assert [(reason[-1], count) for reason, count in failed.failures.items()] == [
        ("3", 2), ("4", 1), ("5", 1), ("6", 1), ("7", 1)
    ]  # fmt: skip
    assert (held.held_by_system, len(held.failures), held.highest_exit_code) == (7, 5, None)
    assert (renamed.name, renamed.states["held"], renamed.held_by_system) == ("before", 3, 0)


@pytest.mark.parametrize("live_only", [False, True])
async def test_they_agree_over_more_than_a_page(rig, tmp_path, live_only):
    for _ in range(SUBMISSIONS_PER_PAGE + 2):
        rig.submit(hold=True)
    rig.do(Remove(jobs(2)))
    now, at_now = await now_and_at_now(rig, tmp_path, SummaryQuery(live_only=live_only))
    assert len(now) == SUBMISSIONS_PER_PAGE + (1 if live_only else 2)
    assert at_now == now


async def test_the_summary_of_a_submission_takes_as_many_steps_whatever_its_size(rig, tmp_path):
    rig.submit(array="0-9:2")
    rig.submit(array="0-9999:2")
    rig.submit()
    async with views(rig, tmp_path) as database:

        async def steps_for(number):
            steps = []
            await database.connection.set_progress_handler(lambda: steps.append(None), 1)
            await summary.page(database, "", SummaryQuery(Selector((number,))))
            return len(steps)

        small, large = await steps_for("1"), await steps_for("2")
    assert 0 < large < 2 * small
