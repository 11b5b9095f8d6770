"""`exec` in a running job, and the lease of an interactive job's client."""

import pytest

from jobtrail.events.commands import Attend, Drain, Exec, Hold, Part, Remove, Requeue, SetClock
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.ids import SECOND_US, AttemptId
from jobtrail.events.limits import CLIENT_SILENCE_S, EXEC_BYTES
from jobtrail.events.queries import JobsQuery
from jobtrail.events.workers import ExecOrder, Report
from jobtrail.projections.sqlite import jobs as job_views
from tests.support.rig import ADMIN, jobs, spec, wide
from tests.support.views import views

SESSION, OTHER = "s" * 16, "t" * 16
FIRST = AttemptId(1, 0, 1)


def interactive(cpus=1, session=SESSION):
    return spec(cpus, session=session, requeue=False)


@pytest.fixture
def rig(rig):
    rig.add_users("ana", "ben")
    rig.join_many(2)
    return rig


@pytest.fixture
def running(rig):
    rig.submit(wide(2), "ana")
    rig.start(1)
    return rig


def test_each_exec_is_ordered_on_the_head_until_a_report_counts_it(running):
    running.core.to_nudge.clear()
    running.do(Exec(jobs(1), SESSION, ("top",)), "ana")
    running.do(Exec(jobs(1), OTHER, reads="error"), "ana")
    assert running.core.to_nudge == {"n1"}
    orders = ExecOrder(FIRST, 1, "ana", SESSION, ("top",)), ExecOrder(FIRST, 2, "ana", OTHER, (), "error")
    running.restart()
    for done in range(3):
        assert running.report("n1", Report(FIRST, 1, execs=done)).execs == orders[done:]
    assert not running.report("n2", Report(FIRST, 1)).execs
    assert [event.actor for event in running.events("exec")] == ["ana", "ana"]


def test_ordinals_go_on_when_old_orders_are_forgotten(running):
    for _ in range(70):
        running.do(Exec(jobs(1), SESSION, ("true",)), "ana")
    assert [order.ordinal for order in running.report("n1", Report(FIRST, 1, execs=68)).execs] == [69, 70]
    assert len(running.state.nodes["n1"].attempts[FIRST].execs) < 70


def test_an_exec_waits_for_the_start_and_does_not_outlive_its_attempt(rig):
    rig.submit(spec(retries=1), "ana")
    rig.do(Exec(jobs(1), SESSION, ("top",)), "ana")
    assert not rig.report("n1", Report(FIRST)).execs and rig.report("n1", Report(FIRST, 1)).execs
    rig.finish(1, 1)
    rig.pass_time(2)
    node, second = rig.attempt(1)
    assert not rig.report(node, Report(second, 1)).execs


@pytest.mark.parametrize(
    ("actor", "what", "may"),
    [
        ("ben", {"argv": ("id",)}, False),
        ("ben", {"reads": "output"}, False),
        (ADMIN, {"argv": ("id",)}, False),
        (ADMIN, {"reads": "output"}, True),
    ],
)
def test_only_the_owner_runs_a_command_and_an_admin_may_read(running, actor, what, may):
    if may:
        running.do(Exec(jobs(1), SESSION, **what), actor)
    else:
        with pytest.raises(Refused) as refusal:
            running.do(Exec(jobs(1), SESSION, **what), actor)
        assert refusal.value.code == "forbidden"
    assert len(running.events("exec")) == may


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (Exec(jobs(2), SESSION, ("id",)), "name one running job; 2 has 2"),
        (Exec(jobs(3), SESSION, ("id",)), "not running"),
        (Exec(jobs(4), SESSION, ("id",)), "too old"),
        (Exec(jobs(9), SESSION, ("id",)), "there is no"),
        (Exec(jobs(1), "a.>", ("id",)), "name of a session"),
        (Exec(jobs(1), SESSION), "either a command"),
        (Exec(jobs(1), SESSION, ("id",), "output"), "either a command"),
        (Exec(jobs(1), SESSION, ("",), "output"), "either a command"),
        (Exec(jobs(1), SESSION, ("a\0",)), "NUL"),
        (Exec(jobs(1), SESSION, ("a" * EXEC_BYTES,)), "the limit is"),
    ],
)
def test_a_bad_exec_is_refused(running, command, message):
    running.join("old", 8)
    running.submit(spec(), "ana", count=2)
    running.submit(spec(), "ana", hold=True)
    running.submit(spec(8), "ana")
    with pytest.raises(Refused, match=message):
        running.do(command, "ana")
    assert not running.events("exec")


def test_an_interactive_job_goes_to_no_older_worker(rig):
    rig.join("a-old")
    rig.submit(interactive())
    assert rig.job(1).node == "n1"


@pytest.mark.parametrize(
    "options",
    [{"count": 2}, {"array": "5"}, {"parts": (Part(spec()),)}, {"job": spec(), "parts": (Part(interactive()),)}],
)
def test_an_interactive_job_is_a_single_one(rig, options):
    with pytest.raises(Invalid, match="single job"):
        rig.submit(**{"job": interactive()} | options)


def test_being_interactive_is_given_as_why_a_job_does_not_start_again(rig):
    rig.start(job := rig.submit(interactive()))
    for command in (Hold, Requeue):
        with pytest.raises(Refused) as refusal:
            rig.do(command(jobs(job)))
        assert refusal.value.causes == ("interactive",)
    rig.do(Drain("n1", force=True))
    rig.finish(job, 143, "stopped")
    assert rig.events("failed")[0].reason.endswith("; an interactive job does not start again")


@pytest.mark.parametrize("state", ["pending", "held", "running", "stopping"])
async def test_silence_removes_an_interactive_job_with_that_as_its_ending(rig, tmp_path, state):
    rig.submit(interactive(5 if state == "pending" else 1), "ana", hold=state == "held")
    if state == "stopping":
        rig.do(Drain("n1", force=True))
    rig.pass_time(CLIENT_SILENCE_S - 1)
    assert rig.states(1) == [state]
    rig.pass_time(5)
    assert len(rig.events("removed")) == 1
    if rig.running():
        assert rig.report("n1", Report(FIRST, 1)).stop == (FIRST,)
        rig.finish(1, 143, "stopped")
        assert rig.events("stopped")[0].why.code == "client_lost"
    async with views(rig, tmp_path) as database:
        [run] = (await job_views.page(database, ADMIN, JobsQuery(), rig.now_us)).runs
    assert (run.state, run.ending) == ("removed", "client_lost")


def test_only_its_own_client_keeps_a_job_and_that_is_not_in_the_log(rig):
    rig.submit(interactive(), "ana")
    rig.submit(interactive(session=OTHER), "ana")
    rig.submit(spec(), "ana")
    for _ in range(10):
        rig.pass_time(CLIENT_SILENCE_S - 1)
        logged = len(rig.entries)
        rig.do(Attend(SESSION), "ana")
        rig.do(Attend(OTHER), "ben")
        assert len(rig.entries) == logged
    assert [rig.states(number) for number in (1, 2, 3)] == [["running"], ["stopping"], ["running"]]


def freeze(rig):
    rig.now_us += 3600 * SECOND_US


def take_over(rig):
    freeze(rig)
    rig.restart()


def step_clock(rig):
    rig.core.skew_us = 3600 * SECOND_US
    with rig.round(advances=False) as draft:
        rig.core.command(draft, ADMIN, SetClock())
    freeze(rig)


@pytest.mark.parametrize("gap", [freeze, take_over, step_clock])
def test_time_in_which_no_client_could_be_heard_is_no_silence(rig, gap):
    rig.submit(interactive())
    gap(rig)
    rig.pass_time(CLIENT_SILENCE_S - 3)
    assert rig.states(1) == ["running"]
    rig.pass_time(5)
    assert rig.states(1) == ["stopping"]


@pytest.mark.parametrize("end", [lambda rig: rig.finish(1), lambda rig: rig.do(Remove(jobs(1)))])
def test_a_job_that_has_ended_otherwise_is_no_longer_watched(rig, end):
    rig.submit(interactive())
    end(rig)
    rig.pass_time(2 * CLIENT_SILENCE_S)
    assert all(event.actor == ADMIN for event in rig.events("removed")) and rig.core.due_us is None
