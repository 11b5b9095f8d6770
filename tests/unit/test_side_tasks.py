"""What a server's guard and a supervisor do on the side must not end them."""

import asyncio
import sys
from contextlib import asynccontextmanager

import anyio
import pytest

from jobtrail.events.profile import Profile
from jobtrail.services.admin.archiving import schedule
from jobtrail.services.admin.archiving.logins import ArchiverProfile
from jobtrail.services.admin.bus import guard_logins
from jobtrail.services.admin.local import notifier_switch, supervisor
from jobtrail.services.runtime.home import Home

PROFILE = Profile(servers=(), user="log:projector", password="", inbox_prefix="")
ARCHIVER = ArchiverProfile(PROFILE, PROFILE, PROFILE)
FAULTS = [ValueError("a damaged seed"), ExceptionGroup("in a task", [AssertionError()])]


async def is_tried_again(monkeypatch, module, fault, side_task):
    """`module` meets the fault whenever it connects."""
    tries = []

    @asynccontextmanager
    async def connected(profile):
        tries.append(profile)
        if len(tries) == 2:
            scope.cancel()
            await asyncio.Event().wait()
        raise fault
        yield

    monkeypatch.setattr(module, "connected", connected)
    with anyio.move_on_after(10) as scope:
        await side_task
    return len(tries) == 2


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_guard_outlasts_any_fault_in_deciding_logins(monkeypatch, tmp_path, fault):
    monkeypatch.setattr(guard_logins, "_COPY_PERIOD_S", 0)
    standing_by = guard_logins.keep_standing_by(guard_logins.GuardProfile(PROFILE, ""), tmp_path)
    assert await is_tried_again(monkeypatch, guard_logins, fault, standing_by)


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_supervisor_outlasts_any_fault_in_the_archivers_schedule(monkeypatch, fault):
    monkeypatch.setattr(supervisor, "_LONGEST_PAUSE_S", 0)
    assert await is_tried_again(monkeypatch, schedule, fault, supervisor._follow_archive_schedule(ARCHIVER))


async def test_an_archivers_run_that_cannot_start_is_a_failure_with_a_cause(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "deleted-python"))
    assert "No such file" in await schedule._run_in_a_process(ARCHIVER)


@pytest.mark.parametrize("is_unreadable", [False, True])
async def test_a_supervisor_follows_the_policy_without_the_controllers_head(monkeypatch, tmp_path, is_unreadable):
    answers = [True, False, False]

    async def wants_notifier(_):
        return answers.pop()

    if is_unreadable:
        (tmp_path / "controller" / "head").mkdir(parents=True)
    monkeypatch.setattr(notifier_switch, "_POLL_S", 0.001)
    monkeypatch.setattr(notifier_switch, "_wants_notifier", wants_notifier)
    with anyio.fail_after(30):
        await notifier_switch._until(Home(tmp_path), PROFILE, wanted=True)
    assert answers == []
