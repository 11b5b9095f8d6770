"""Endings, holds, blockers and skips are codes with facts."""

import pytest

from jobtrail.events import blockers, reasons
from jobtrail.events.commands import Drain, Edit, Hold, Release, Remove, Requeue, Submit
from jobtrail.events.errors import Refused
from jobtrail.events.ids import SECOND_US
from jobtrail.events.policy import UserPolicy
from jobtrail.events.spec import Dependency, SpecChange
from jobtrail.events.workers import Report, Result
from tests.support.rig import jobs, spec


@pytest.mark.parametrize(
    ("command", "result", "why"),
    [
        (None, Result("exited", 0), reasons.Exited(0)),
        (None, Result("exited", 3), reasons.Exited(3)),
        (None, Result("exited", 137, 9), reasons.KilledBySignal(9)),
        (None, Result("over_memory", 137, 9, peak_memory_kib=300 * 1024), reasons.OutOfMemory(300, 100)),
        (None, Result("launch_failed", error="no such file"), reasons.LaunchFailed("no such file")),
        (None, Result("lost", error="its shepherd died"), reasons.LostWithNode("its shepherd died")),
        (None, Result("evicted", 143, 15), reasons.Evicted("node:n1")),
        (None, Result("stopped"), reasons.NotStarted()),
        (Hold(jobs(1)), Result("stopped", 0), reasons.StoppedForHold("root")),
        (Hold(jobs(1)), Result("exited", 0), reasons.Exited(0)),
        (Requeue(jobs(1)), Result("stopped", 143, 15), reasons.StoppedForRequeue("root")),
        (Drain("n1", force=True), Result("stopped", 143, 15), reasons.Evicted("root")),
        (Remove(jobs(1)), Result("exited", 0), reasons.StoppedForRemoval("root")),
    ],
)
def test_how_an_attempt_ended(rig, command, result, why):
    rig.join(resources={"memory_mib": 1000})
    rig.submit(spec(resources={"memory_mib": 100}))
    node, attempt = rig.attempt(1)
    if command:
        rig.do(command)
    rig.report(node, Report(attempt, 1, result))
    assert [entry.event.why for entry in rig.entries if hasattr(entry.event, "result")] == [why]


def test_a_user_cannot_pass_words_off_as_an_ending(rig):
    rig.join()
    rig.submit()
    rig.do(Hold(jobs(1), reason="time limit of 1m reached; it used 9 MiB of memory"))
    rig.finish(1, 143, "stopped")
    assert (rig.job(1).ending, [hold.why for hold in rig.job(1).holds]) == ("held", ["requested"])


def test_no_blocker_hides_another(rig):
    rig.apply(user_defaults=UserPolicy(max_running=1))
    rig.join(cpus=2)
    rig.submit()
    begin_us = rig.now_us + 3600 * SECOND_US
    rig.submit(spec(2, begin_us=begin_us, after=(Dependency("ok", "1"), Dependency("any", "1"))), hold=True)
    everything = [
        blockers.AwaitsJobs("ok", "1"),
        blockers.AwaitsJobs("any", "1"),
        blockers.BeginTime(begin_us),
        blockers.MaxRunning("root", 1, 1, 1),
        blockers.NodesBusy("cpus", 2),
    ]
    assert rig.blockers(2) == everything
    rig.do(Release(jobs(2)))
    assert rig.blockers(2) == everything
    rig.finish(1)
    assert rig.blockers(2) == [blockers.BeginTime(begin_us)]


def test_a_job_that_no_node_could_run_says_so_first(rig):
    rig.join()
    outcome = rig.do(Submit(spec(99, begin_us=rig.now_us + SECOND_US)))
    assert [blocker.code for blocker in rig.blockers(1)] == ["no_suitable_node", "begin_time"]
    [warned] = outcome.blockers
    assert warned["objections"] == [{"code": "too_small", "resource": "cpus", "amount": 99}]


def test_skips_and_refusals_have_codes(rig):
    rig.add_users("ana")
    rig.join(cpus=1)
    rig.submit(count=3)
    rig.finish("1.0")
    outcome = rig.do(Edit(jobs(1), SpecChange(priority=1)))
    assert [(skip.code, skip.facts, skip.jobs) for skip in outcome.skipped] == [
        ("already_ended", {"state": "completed"}, "1.0"),
        ("running", {}, "1.1"),
    ]
    for selector, causes in ((jobs("1.2"), ("not_owner",)), (jobs(9), ("unknown_job",))):
        with pytest.raises(Refused) as refusal:
            rig.do(Remove(selector), "ana")
        assert refusal.value.causes == causes
