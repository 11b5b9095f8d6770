"""Jobs that must never start twice, and requests that change from one attempt to the next."""

import pytest

from jobtrail.events.commands import Drain, Edit, Hold, Release, Requeue
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.spec import Rules, SpecChange
from jobtrail.events.workers import Report, Result, Use
from tests.support.rig import Rig, jobs, spec

GROWS = {"memory_mib": "ifThenElse(isUndefined(MemoryUsage), 60, MemoryUsage * 4)"}


@pytest.fixture
def rig():
    rig = Rig()
    for name in ("n1", "n2"):
        rig.join(name, resources={"memory_mib": 4000, "disk_mib": 4000})
    return rig


def lose(rig, job):
    with rig.round() as draft:
        rig.core.expire(draft, rig.job(job).node)


def evict(rig, job):
    rig.do(Drain(rig.job(job).node, True))
    rig.finish(job, 143, "stopped")


@pytest.mark.parametrize(
    ("mishap", "ending"),
    [
        (lose, "node_lost"),
        (evict, "evicted"),
        (lambda rig, job: rig.finish(job, 143, "evicted"), "evicted"),
        (lambda rig, job: rig.finish(job, 137, "over_memory"), "out_of_memory"),
        (lambda rig, job: rig.finish(job, 137, "stopped", over_disk_mib=9), "out_of_disk"),
        (lambda rig, job: rig.finish(job, 0, failed_in="stage_out", error="no file"), "stage_out_failed"),
        (lambda rig, job: rig.finish(job, 3), "exited"),
    ],
)
def test_a_job_that_has_started_fails_where_another_would_go_again(rig, mishap, ending):
    job = rig.submit(spec(requeue=False, rules=Rules(on_exit_remove="false")))
    rig.start(job)
    mishap(rig, job)
    [failed] = rig.events("failed")
    assert (failed.why.code, len(rig.events("matched")), rig.events("held")) == (ending, 1, [])
    assert failed.reason.endswith("; with --no-requeue it does not start again")


def test_a_lost_node_may_have_started_the_job_unheard(rig):
    lose(rig, job := rig.submit(spec(requeue=False)))
    assert rig.states(job) == ["failed"]


def test_a_job_that_is_known_not_to_have_started_goes_elsewhere(rig):
    node, attempt = rig.attempt(job := rig.submit(spec(requeue=False)))
    rig.report(node, Report(attempt, None, Result("launch_failed", error="no folder")))
    assert (rig.job(job).state, rig.job(job).attempts) == ("running", 2)


@pytest.mark.parametrize("command", [Hold, Requeue])
def test_a_command_that_promises_another_start_is_refused(rig, command):
    rig.start(job := rig.submit(spec(requeue=False)))
    with pytest.raises(Refused, match="running with --no-requeue"):
        rig.do(command(jobs(job)))
    assert rig.states(job) == ["running"]


def test_it_cannot_have_retries(rig):
    with pytest.raises(Invalid, match="never start twice"):
        rig.submit(spec(requeue=False, retries=1))


def test_an_expression_gives_the_request_anew_after_each_attempt(rig):
    job = rig.submit(spec(resources={"memory_mib": 60}, requests=GROWS))
    for used_mib in (70, 300):
        rig.finish(job, 137, "over_memory", peak_memory_kib=used_mib * 1024)
        rig.do(Release(jobs(job)))
    assert [event.allocations[0].resources["memory_mib"] for event in rig.events("matched")] == [60, 280, 1200]
    assert rig.events("edited")[0].reason.endswith("MemoryUsage * 4)` now gives memory_mib 280")
    assert rig.replayed() == rig.state


@pytest.mark.parametrize("source", ["Nothing * 2", "-5", '"much"', "1e300", "true"])
def test_an_expression_that_gives_no_amount_leaves_the_request(rig, source):
    job = rig.submit(spec(resources={"memory_mib": 60}, requests={"memory_mib": source}, retries=1))
    rig.finish(job, 1)
    assert (len(rig.events("requeued")), rig.events("edited")) == (1, [])


def test_an_edit_replaces_the_expression(rig):
    job = rig.submit(spec(resources={"memory_mib": 60}, requests=GROWS), hold=True)
    rig.do(Edit(jobs(job), SpecChange(resources={"memory_mib": 99})))
    rig.do(Release(jobs(job)))
    rig.finish(job, 137, "over_memory", peak_memory_kib=100 * 1024)
    assert [event.spec.resources["memory_mib"] for event in rig.events("edited")] == [99]


def test_a_rule_holds_only_the_job_of_an_array_that_uses_too_much_and_its_request_follows(rig):
    rules = Rules(periodic_hold="MemoryUsage > RequestMemory / 2")
    number = rig.submit(spec(resources={"memory_mib": 60}, requests=GROWS, rules=rules), count=2)
    (node, modest), (_, greedy) = rig.attempt(f"{number}.0"), rig.attempt(f"{number}.1")
    reports = [Report(attempt, 1, use=Use(0, 1, mib * 1024, 1)) for attempt, mib in ((modest, 10), (greedy, 40))]
    rig.report(node, *reports)
    logged = len(rig.entries)
    rig.report(node, *reports)
    assert len(rig.entries) == logged
    rig.pass_time(6)
    assert rig.states(number) == ["running", "stopping"]
    assert "MemoryUsage = 40" in rig.events("held")[0].reason
    rig.finish(f"{number}.1", 143, "stopped", peak_memory_kib=40 * 1024, run_us=1)
    assert [event.spec.resources["memory_mib"] for event in rig.events("edited")] == [160]


def test_figures_that_have_grown_old_are_none(rig):
    node, attempt = rig.attempt(job := rig.submit())
    rig.report(node, Report(attempt, 1, use=(use := Use(5, 1, 1, 1))))
    assert rig.core.live_use.of(job, 0, rig.job(job), rig.now_us) == use
    rig.pass_time(30)
    assert rig.core.live_use.of(job, 0, rig.job(job), rig.now_us) is None
