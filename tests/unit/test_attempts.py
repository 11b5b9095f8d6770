"""Attempts in the pure core: their phases, their shares, their output files, and the workers that may get them."""

import pytest

from jobtrail.events import blockers, reasons
from jobtrail.events.catalog import Completed, Matched, ShareEnded
from jobtrail.events.commands import Edit, Hold, Release, Remove, Requeue
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import AttemptId
from jobtrail.events.nodes import Allocation, NodeSpec
from jobtrail.events.queries import UsageQuery
from jobtrail.events.spec import SpecChange, Transfer
from jobtrail.events.versions import ABILITIES, Software
from jobtrail.events.workers import Incarnation, Join, Report, Result
from jobtrail.projections.sqlite import usage
from jobtrail.services.admin.verify.invariants import InvariantChecker
from tests.support.rig import jobs, spec, wide
from tests.support.views import views

HUNG = Result("launch_failed", failed_in="prolog", timed_out=True)


def tell(rig, job, pid=None, result=None, phase=None):
    node, attempt = rig.attempt(job)
    return rig.report(node, Report(attempt, pid, result, phase=phase))


def assignment(rig, job):
    [given] = rig.report(rig.job(job).node).start
    return given


def test_the_phases_only_go_forward(rig):
    rig.join()
    rig.submit()
    seen = [rig.job(1).phase]
    for pid, phase in ((None, "stage_in"), (None, "prolog"), (7, "stage_in"), (7, "epilog"), (7, "stage_out")):
        tell(rig, 1, pid, phase=phase)
        seen.append(rig.job(1).phase)
    assert seen == ["prolog", "stage_in", "stage_in", "run", "epilog", "epilog"]


@pytest.mark.parametrize(("limit_s", "prolog_s"), [(None, 600), (2, 10), (60, 60), (3600, 600)])
def test_the_node_is_told_each_deadline(rig, limit_s, prolog_s):
    rig.apply(transfer_timeout_s=50)
    rig.join()
    rig.submit(spec(time_limit_s=limit_s))
    assert assignment(rig, 1).timeouts_s == {"prolog": prolog_s, "stage_in": 50, "stage_out": 50, "epilog": 600}


def test_a_hung_launch_tries_another_node_and_then_meets_its_limit(rig):
    rig.join("n1")
    rig.join("n2")
    rig.submit(spec(time_limit_s=60))
    first = rig.job(1).node
    tell(rig, 1, result=HUNG)
    assert (rig.job(1).node != first, rig.job(1).failures) == (True, 0)
    tell(rig, 1, result=HUNG)
    [failed] = rig.events("failed")
    assert failed.why == reasons.TimeLimit(60, "prolog")
    assert failed.reason == "time limit of 1m reached while entering its folder and opening its files"


def test_a_hung_launch_within_its_limit_is_held_and_frees_its_cpu(rig):
    rig.join(cpus=1)
    rig.submit(spec(time_limit_s=3600))
    rig.submit()
    tell(rig, 1, result=HUNG)
    [hold] = rig.job(1).holds
    assert (hold.why, "took more than 10m" in hold.reason, rig.running()) == ("launch_failed", True, ["2.0"])


@pytest.mark.parametrize(
    "result",
    [
        Result("exited", 0, error="no room", run_us=5, failed_in="stage_out"),
        Result("exited", 0, run_us=5, failed_in="stage_out", timed_out=True),
        Result("launch_failed", error="cannot transfer the output 'x'", run_us=5),  # as a worker of 0.1 says it
    ],
)
def test_a_job_whose_outputs_are_not_back_is_held_and_does_not_run_again(rig, result):
    rig.join("n1")
    rig.join("n2")
    rig.submit(spec(retries=3, transfer=Transfer()))
    tell(rig, 1, 7, result)
    rig.pass_time(3600)
    job = rig.job(1)
    assert (job.state, job.attempts, job.ending, job.exit_code) == ("held", 1, "stage_out_failed", result.exit_code)


def test_an_epilog_that_fails_costs_the_job_nothing(rig):
    rig.join()
    rig.submit()
    tell(rig, 1, 7, Result("exited", 0, failed_in="epilog", timed_out=True))
    [completed] = rig.events("completed")
    assert completed.reason.startswith("removing its scratch folder took more than 10m")


def test_only_a_removal_stops_a_stage_out(rig):
    rig.join()
    rig.submit(spec(time_limit_s=10))
    tell(rig, 1, 7, phase="stage_out")
    rig.pass_time(60)
    assert rig.job(1).state == "running"
    rig.do(Hold(jobs(1)))
    assert tell(rig, 1, 7, phase="stage_out").stop == ()
    rig.do(Remove(jobs(1)))
    assert tell(rig, 1, 7, phase="stage_out").stop == (AttemptId(1, 0, 1),)


def run_again(rig):
    """Gives the files that the next attempt adds to."""
    rig.start(1)
    rig.do(Requeue(jobs(1)))
    rig.finish(1, 143, "stopped")
    return assignment(rig, 1).appends_to


@pytest.mark.parametrize(
    ("fields", "first", "second"),
    [
        ({}, (), ("out", "err")),
        ({"dialect": "pbs"}, (), ("out", "err")),
        ({"dialect": "slurm"}, (), ()),
        ({"dialect": "htcondor"}, (), ()),
        ({"dialect": "slurm", "appends": True}, ("out", "err"), ("out", "err")),
    ],
)
def test_a_restart_keeps_the_output_or_begins_it_anew(rig, fields, first, second):
    rig.join()
    rig.submit(spec(output="out", error="err", **fields))
    assert (assignment(rig, 1).appends_to, run_again(rig)) == (first, second)


def test_a_file_that_no_attempt_has_written_is_begun_anew(rig):
    rig.join("n1")
    rig.join("n2")
    rig.submit(spec(output="out", error="err.{node}"))
    tell(rig, 1, result=Result("launch_failed", error="no folder"))
    assert assignment(rig, 1).appends_to == ()
    node = rig.job(1).node
    assert (run_again(rig), rig.job(1).node) == (("out", f"err.{node}"), node)

    rig.start(1)
    rig.do(Hold(jobs(1)))
    rig.finish(1, 143, "stopped")
    rig.do(Edit(jobs(1), SpecChange(output="other")))
    rig.do(Release(jobs(1)))
    assert assignment(rig, 1).appends_to == (f"err.{node}",)


async def test_every_share_is_taken_counted_and_released(rig, tmp_path):
    rig.join("n1")
    rig.join("n2")
    rig.submit(wide(2), hold=True)
    attempt, shares = AttemptId(1, 0, 1), (Allocation("n1", {"cpus": 1}), Allocation("n2", {"cpus": 3}))
    with rig.round(advances=False) as draft:
        rig.core.command(draft, "root", Release(jobs(1)))
        draft.add(Matched(attempt, "n1", shares))
    state = rig.replayed()
    assert ([node.free["cpus"] for node in state.nodes.values()], state.usage.loads["root"].cpus) == ([3, 1], 4)

    rig.now_us += 60_000_000
    with rig.round(advances=False) as draft:
        for node in ("n1", "n2"):
            draft.add(ShareEnded(attempt, node, Result("exited", 0), actor=f"node:{node}"))
        draft.add(Completed(attempt, "n1", Result("exited", 0), actor="node:n1"))
    rig.restart()
    assert ([node.free["cpus"] for node in rig.state.nodes.values()], rig.state.usage.loads["root"].cpus) == ([4, 4], 0)
    assert list(filter(None, map(InvariantChecker().check, rig.entries))) == []
    async with views(rig, tmp_path) as database:
        sums = await usage.answer(database, UsageQuery(by=("node",)), rig.now_us)
    assert sorted((row.key, row.cpu_ms, row.attempts) for row in sums.rows) == [(("n1",), 60e3, 1), (("n2",), 180e3, 0)]


def test_a_worker_gets_only_the_jobs_that_it_says_it_can_run(rig):
    rig.hear(
        "plain", Join(Incarnation("plain", 1), NodeSpec({"cpus": 4}), software=Software("9.0", ("scripts", "new")))
    )
    rig.submit(spec(transfer=Transfer()))
    rig.submit()
    assert rig.running() == ["2.0"]
    assert rig.blockers(1) == [blockers.NoSuitableNode((blockers.LacksAbility("transfer"),))]
    rig.join("old")
    assert rig.job(1).node == "old"
    assert [node.row().version for node in rig.state.nodes.values()] == ["9.0", "0.1.0"]


def test_a_container_job_waits_for_a_node_whose_worker_can_run_containers(rig):
    rig.join("plain", software=Software("9.0", ABILITIES))
    rig.submit(spec(container="tools.sif"))
    rig.submit()
    assert rig.running() == ["2.0"]
    assert rig.blockers(1) == [blockers.NoSuitableNode((blockers.LacksAbility("containers"),))]
    rig.join("able", software=Software("9.0", (*ABILITIES, "containers")))
    assert rig.job(1).node == "able"


@pytest.mark.parametrize("version", ["", "1\n2", "9" * 65])
def test_a_version_is_short_printable_text(rig, version):
    with pytest.raises(Invalid, match="version"):
        rig.hear("n1", Join(Incarnation("n1", 1), NodeSpec({"cpus": 1}), software=Software(version, ())))
