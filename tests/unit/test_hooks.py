"""What the failures of a site's hooks mean for nodes and jobs."""

import pytest

from jobtrail.events.commands import Drain, Resume
from jobtrail.events.nodes import NodeSpec
from jobtrail.events.workers import Health, Heartbeat, HookFailure, Incarnation, Join, Report, Result
from tests.support.rig import Rig, spec

SICK = Health(HookFailure("health_check", 1, "scratch is not mounted"))


@pytest.fixture
def rig():
    rig = Rig()
    rig.join("n1")
    return rig


def check(rig, health):
    rig.hear("n1", Heartbeat(Incarnation("n1", 1), health=health))
    return rig.state.nodes["n1"].row()


def fail_prolog(rig, job):
    node, attempt = rig.attempt(job)
    result = Result("launch_failed", failed_in="prolog", hook_failure=HookFailure("prolog", None, "mounting"))
    rig.report(node, Report(attempt, None, result))


def test_a_failed_prolog_costs_the_job_nothing_however_many_nodes_have_one(rig):
    for name in range(2, 13):
        rig.join(f"n{name}")
    job = rig.submit(spec(requeue=False))
    for _ in range(12):
        fail_prolog(rig, job)
    waiting = rig.job(job)
    assert (waiting.state, waiting.failures, waiting.node_faults, waiting.failed_on) == ("pending", 0, 0, ())
    reasons = {node.row().reason for node in rig.state.nodes.values()}
    assert reasons == {"drained, as its prolog passed its deadline: mounting"}
    assert rig.events("requeued")[0].reason == "not launched on n1: its prolog passed its deadline: mounting"


def test_a_failed_epilog_drains_the_node_before_its_next_job_and_the_result_stands(rig):
    first, second = rig.submit(spec(4)), rig.submit(spec(4))
    rig.finish(first, hook_failure=HookFailure("epilog", 3, "x" * 9000))
    assert rig.states(first) + rig.states(second) == ["completed", "pending"]
    assert rig.state.nodes["n1"].row().reason == "drained, as its epilog failed with exit code 3: " + "x" * 500


def test_a_node_is_out_for_as_long_as_its_health_check_fails(rig):
    assert [check(rig, health).state for health in (SICK, SICK, None, Health(), Health())] == [
        *["drained"] * 3,
        *["up"] * 2,
    ]
    assert (len(rig.events("node_drained")), len(rig.events("node_resumed"))) == (1, 1)
    assert rig.replayed() == rig.state


def test_a_node_that_is_sick_when_it_joins_gets_no_job():
    rig = Rig()
    job = rig.submit()
    rig.hear("n1", Join(Incarnation("n1", 1), NodeSpec({"cpus": 1}), health=SICK))
    assert rig.states(job) == ["pending"]


@pytest.mark.parametrize("admin_first", [True, False])
def test_a_passing_check_does_not_undo_an_admins_drain(rig, admin_first):
    steps = [lambda: rig.do(Drain("n1")), lambda: check(rig, SICK)]
    for step in steps if admin_first else reversed(steps):
        step()
    assert check(rig, Health()).reason == "drained by root"


def test_a_check_that_drains_its_node_again_with_the_reason_that_it_finds_can_still_pass(rig):
    rig.do(Drain("n1", reason=check(rig, SICK).drain_reason))
    assert check(rig, Health()).state == "up"


def test_a_passing_check_does_not_undo_a_prologs_drain(rig):
    job = rig.submit()
    check(rig, SICK)
    fail_prolog(rig, job)
    assert check(rig, Health()).state == "drained"
    rig.do(Resume("n1"))
    assert rig.states(job) == ["running"]
