"""A listing asks for each page before its reader has done with the last."""

import asyncio

import pytest

from jobtrail.client import reading_ahead
from jobtrail.events.queries import JobsQuery
from jobtrail.projections.sqlite import jobs
from tests.support.views import views
from tests.support.waiting import wait_until_async


class ToViews:
    """In a link's place: it asks the views themselves, and notes where each page was to begin."""

    def __init__(self, database):
        self._database, self.asked = database, []

    async def ask(self, query, _):
        self.asked.append(query.after and query.after.submission)
        return await jobs.page(self._database, "", query, 0)


@pytest.mark.parametrize(("stale_s", "asked"), [(1000, [None, 2, 4]), (0, [None, 2, 2, 4, 4])])
async def test_each_page_comes_once_and_is_asked_for_anew_after_a_slow_reader(
    rig, tmp_path, monkeypatch, stale_s, asked
):
    monkeypatch.setattr(jobs, "_RUNS_PER_PAGE", 2)
    monkeypatch.setattr(reading_ahead, "_STALE_S", stale_s)
    for _ in range(5):
        rig.submit()
    async with views(rig, tmp_path) as database:
        link, listed, tasks = ToViews(database), [], asyncio.all_tasks()
        async for page in reading_ahead.job_pages(link, JobsQuery()):
            listed += [run.jobs.submission for run in page.runs]
            assert page.next is None or link.asked[-1] == page.next.submission
        await wait_until_async(lambda: asyncio.all_tasks() <= tasks)
    assert (listed, link.asked) == ([1, 2, 3, 4, 5], asked)
