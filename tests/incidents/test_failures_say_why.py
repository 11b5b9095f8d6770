"""Retries, launch failures, memory and dependencies, as they went wrong in the field."""

import pytest

from jobtrail.events.commands import Drain, Edit, Hold, Release, Remove, Resubmit
from jobtrail.events.errors import Refused
from jobtrail.events.ids import Span
from jobtrail.events.queries import JobRun
from jobtrail.events.spec import Dependency, Rules, SpecChange
from jobtrail.projections.reasons import recorded_reason
from jobtrail.services.core.commands.ended_jobs import Lookup
from tests.support.rig import ADMIN, jobs, spec


def after(*dependencies, **fields):
    return spec(after=tuple(Dependency(*text.split(":")) for text in dependencies), **fields)


def resubmit(rig, number, index, job=None):
    with rig.round() as draft:
        originals = [(JobRun(Span(number, index, index), "failed", ADMIN, 0, 0, 0), job or spec())]
        return rig.core.command(draft, ADMIN, Resubmit(jobs(f"{number}.{index}")), Lookup(originals)).submissions[0]


def test_a_retry_backs_off_goes_elsewhere_and_the_last_error_is_the_reason(rig):
    rig.join("n1")
    rig.join("n2")
    rig.submit(spec(retries=3))
    for code, wait_s in ((1, 1), (2, 2), (3, 4)):
        rig.finish(1, code)
        assert rig.why(1)[0].startswith("backing off until")
        rig.pass_time(wait_s - 0.001)
        assert rig.running() == []
        rig.pass_time(0.001)
    rig.finish(1, 4, cpu_us=5, peak_memory_kib=6)
    endings = rig.events("requeued") + rig.events("failed")
    assert [(event.node, event.result.exit_code) for event in endings] == [("n1", 1), ("n2", 2), ("n1", 3), ("n2", 4)]
    assert endings[-1].reason == "exit code 4, after 4 attempts"


def test_a_retry_waits_for_a_busy_node_but_not_for_one_that_is_gone(rig):
    rig.join("n1", 1)
    rig.join("n2", 1)
    rig.submit(spec(retries=1))
    rig.submit()
    rig.finish(1, 1)
    rig.pass_time(5)
    assert rig.why(1)[0] == "waiting for another node than n1, where it has failed"
    assert rig.job(rig.submit()).node == "n1"
    rig.finish(3)
    rig.do(Drain("n2"))
    assert rig.job(1).node == "n1"


@pytest.mark.parametrize("ending", ["lost", "evicted"])
def test_the_nodes_fault_costs_no_retry(rig, ending):
    rig.join()
    rig.submit()
    rig.finish(1, 137, ending)
    assert (rig.job(1).state, rig.job(1).failures) == ("running", 0)


def test_a_task_that_cannot_be_launched_tries_other_nodes_and_ends_in_a_hold_with_the_error(rig):
    for number in range(5):
        rig.join(f"n{number}")
    rig.submit()
    for _ in range(2):
        for _ in range(3):
            rig.finish(1, None, "launch_failed", error="no such file")
        assert recorded_reason(rig.job(1)) == "held by rule:launch-failure: no such file"
        rig.do(Release(jobs(1)))
    assert len({event.node for event in rig.events("requeued")[:3]}) == 3


def test_a_persons_release_grants_a_new_budget(rig):
    rig.join()
    rig.submit(spec(retries=3, rules=Rules(on_exit_hold="NumRetries >= 3")))
    for _ in range(2):
        for _ in range(4):
            assert rig.states(1) == ["running"]
            rig.finish(1, 1)
            rig.pass_time(10)
        assert rig.states(1) == ["held"]
        rig.do(Release(jobs(1)))


def test_a_job_over_its_memory_gets_more_if_it_asked_and_is_then_held_by_a_named_rule(rig):
    rig.join(resources={"memory_mib": 300})
    rig.submit(spec(1, {"memory_mib": 100}, retry_memory_mib=9000))
    for used_mib in (101, 201, 301):
        rig.finish(1, 137, "over_memory", peak_memory_kib=used_mib * 1024)
    assert [event.allocations[0].resources["memory_mib"] for event in rig.events("matched")] == [100, 200, 300]
    assert recorded_reason(rig.job(1)).startswith(
        "held by rule:memory-limit: it used 301 MiB of memory, with a request of 300"
    )


def test_max_fails_of_zero_is_refused(rig):
    with pytest.raises(Refused, match="at least 1"):
        rig.submit(spec(max_fails=0))


def test_max_fails_holds_the_rest_of_an_array_until_a_release(rig):
    rig.join(cpus=1)
    rig.submit(spec(max_fails=2), count=6)
    rig.finish("1.0", 1)
    rig.finish("1.1", 9)
    assert rig.states(1) == ["failed"] * 2 + ["held"] * 4
    assert "the last was 1.1: exit code 9" in rig.job("1.5").holds[0].reason
    rig.do(Release(jobs(1)))
    rig.finish("1.2", 1)
    assert rig.running() == ["1.3"]


@pytest.mark.parametrize("long_before", [False, True])
@pytest.mark.parametrize(
    ("kind", "codes", "state"),
    [
        ("ok", (0, 0), "running"),
        ("ok", (0, 1), "held"),
        ("notok", (1, 0), "running"),
        ("notok", (0, 0), "held"),
        ("any", (1, 0), "running"),
    ],
)
def test_a_dependency_is_decided_by_the_recorded_outcome_at_any_age(rig, kind, codes, state, long_before):
    rig.join()
    rig.submit(count=2)
    rig.finish("1.0", codes[0])
    if not long_before:
        rig.submit(after(f"{kind}:last"))
        assert rig.why(2)[0].startswith("waiting for 1 to ")
    rig.restart()
    rig.finish("1.1", codes[1])
    if long_before:
        rig.pass_time(400 * 86_400)
        rig.restart()
        rig.submit(after(f"{kind}:1"))
    assert rig.states(2) == [state]


def test_a_dependency_that_cannot_be_met_holds_the_job_names_the_parent_and_follows_a_resubmit(rig):
    rig.join()
    rig.submit(count=2)
    rig.submit(after("ok:1"))
    rig.finish("1.1", 1)
    assert recorded_reason(rig.job(2)).startswith("held by rule:dependency: it waits for 1.1, which failed")
    rig.do(Release(jobs(2)))
    assert rig.states(2) == ["held"]

    rig.finish("1.0")
    assert resubmit(rig, 1, 1) == 3
    assert (rig.states(2), rig.why(2)) == (["pending"], ["waiting for 1 (resubmitted as 3) to complete"])
    rig.finish("3.1")
    assert (rig.states(2), rig.job(2).waited_us) == (["running"], 0)


def test_an_edit_drops_a_dependency_and_cannot_make_a_cycle(rig):
    rig.join()
    rig.submit(hold=True)
    rig.submit(after("ok:1"))
    with pytest.raises(Refused, match="would make a cycle"):
        rig.do(Edit(jobs(1), SpecChange(after=(Dependency("ok", "2"),))))
    rig.do(Remove(jobs(1)))
    rig.do(Edit(jobs(2), SpecChange(after=())))
    assert rig.states(2) == ["running"]


def test_arrays_can_wait_index_by_index(rig):
    rig.join()
    rig.submit(count=3)
    rig.submit(after("each:1"), count=3)
    rig.finish("1.2")
    rig.finish("1.0", 1)
    assert rig.states(2) == ["held", "pending", "running"]
    resubmit(rig, 1, 0)
    assert rig.why("2.0") == ["waiting for the job of its index in 1 (resubmitted as 3) to complete"]
    assert rig.why("2.1") == ["waiting for the job of its index in 1 to complete"]


@pytest.mark.parametrize(
    ("dependency", "message"),
    [
        ("ok:7", "no submission 7"),
        ("any:1.5", r"no job 1\.5"),
        ("each:1.0", "whole submission"),
        ("each:1", r"no job 1\.1"),
    ],
)
def test_an_id_that_never_existed_is_refused(rig, dependency, message):
    rig.submit()
    with pytest.raises(Refused, match=message):
        rig.submit(after(dependency), count=2)


def test_singletons_of_one_owner_and_name_run_in_turn(rig):
    rig.join()
    for name in "aaab":
        rig.submit(after("singleton", name=name))
    assert (rig.running(), rig.why(3)) == (["1.0", "4.0"], ["waiting for 1, which has the same name, to end"])
    rig.do(Hold(jobs(2)))
    rig.finish(1, 1)
    rig.do(Remove(jobs(2)))
    assert rig.running() == ["3.0", "4.0"]


def test_a_resubmitted_singleton_does_not_wait_for_the_job_that_waits_for_it(rig):
    rig.join()
    rig.submit(after("singleton"))
    rig.submit(after("ok:1"))
    rig.finish(1, 1)
    resubmit(rig, 1, 0, after("singleton"))
    assert rig.running() == ["3.0"]
