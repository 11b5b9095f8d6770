"""What each command does, through the pure core."""

import pytest
from msgspec.structs import replace

from jobtrail.events import limits
from jobtrail.events.commands import (
    Edit,
    Hold,
    Part,
    Release,
    Remove,
    Requeue,
    Resubmit,
    SendSignal,
    Submit,
)
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.ids import Position
from jobtrail.events.policy import Group
from jobtrail.events.spec import Signal, SpecChange, Sweep
from jobtrail.projections.memory import receipts
from tests.support.rig import jobs, spec


@pytest.mark.parametrize(
    ("array", "spans"),
    [("1-3", "1.1-3"), ("0,6,4-5", "1.0 1.4-6"), ("0-9:4", "1.0 1.4 1.8"), ("1-40%2", "1.1-40"), ("2,2", "1.2")],
)
def test_arrays(rig, array, spans):
    assert rig.do(Submit(spec(), array=array)).jobs == spans


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"array": "5-1"}, "ends before"),
        ({"array": "1-4%0"}, "throttle"),
        ({"array": "a"}, "not an array range"),
        ({"array": "0-2000000000:2"}, "separate ranges"),
        ({"count": 0}, "between 1 and"),
        ({"count": limits.JOBS_PER_SUBMISSION + 1}, "10,000,000"),
        ({"count": 2, "array": "1-2"}, "only one"),
        ({"sweep": Sweep(("a", "b"), [("1", "2"), ("3",)])}, "row 2"),
    ],
)
def test_a_bad_submit_records_nothing(rig, options, message):
    before = len(rig.entries)
    with pytest.raises(Invalid, match=message):
        rig.do(Submit(spec(), **options))
    assert len(rig.entries) == before


def test_a_million_jobs_are_one_event(rig):
    rig.submit(count=1_000_000)
    assert rig.do(Hold(jobs(1))).changed == 1_000_000
    assert sum(map(len, rig.commits)) < 2000


def test_a_large_sweep_spans_commits_and_each_job_keeps_its_row(rig):
    rig.submit(sweep=Sweep(("x",), [(f"{index:0100}",) for index in range(5000)]))
    assert len(rig.events("submitted")) > 1
    assert rig.state.queue.submissions[1].parameters(4321) == {"x": f"{4321:0100}"}


def test_a_sweep_cannot_fill_a_job_past_the_limit_nor_share_one_output_by_a_slip(rig):
    sweep = Sweep(("a",), [("x" * 60_000,)])
    with pytest.raises(Invalid, match="fill up to 300,000 bytes"):
        rig.submit(replace(spec(), argv=("{a}",) * 5, templated=True), sweep=sweep)
    rig.submit(sweep=sweep)
    for output, message in (("{a}" * 5, "fill up to"), ("{b}.log", "no column 'b'"), ("o" * 5000, "path is longer")):
        with pytest.raises(Invalid, match=message):
            rig.do(Edit(jobs(1), SpecChange(output=output)))


def test_a_small_edit_cannot_write_much_to_the_log(rig, monkeypatch):
    monkeypatch.setattr(limits, "SPECS_PER_COMMAND_BYTES", 10_000)
    for _ in range(3):
        rig.submit()
    with pytest.raises(Invalid, match="fewer submissions"):
        rig.do(Edit(jobs(all=True), SpecChange(output="o" * 4000)))


def test_a_cause_that_removed_nothing_is_refused(rig):
    with pytest.raises(Refused, match="nothing at 9:1 removed a job"):
        rig.do(Resubmit(cause=Position(9, 1)))


def test_a_key_submits_once_even_after_its_jobs_have_ended(rig):
    rig.join()
    rig.submit(key="k")
    rig.finish(1)
    rig.restart()
    assert (rig.submit(key="k"), rig.submit(key="other")) == (1, 2)


def test_an_id_is_for_one_command_and_a_bounded_time(rig, monkeypatch):
    def submit(token, count=1, age_s=0):
        return rig.do(Submit(spec(), count, id=f"{rig.now_us // 1000 - age_s * 1000}-{token}"))

    assert submit("a") == submit("a")
    with pytest.raises(Refused, match="different command"):
        submit("a", count=2)
    with pytest.raises(Invalid, match="clock"):
        submit("b", age_s=limits.COMMAND_ID_WINDOW_S + 1)

    with monkeypatch.context() as patch:
        patch.setattr(receipts, "GENERATION_SIZE", 1)
        submit("c", age_s=-1)
        submit("d", age_s=-2)
        with pytest.raises(Invalid, match="older than the outcomes"):
            submit("a")
    rig.restart()


def test_a_bulk_command_says_what_it_skipped_and_why(rig):
    rig.join(cpus=1)
    rig.submit(count=5)
    rig.finish("1.0")
    rig.do(Hold(jobs("1.4")))
    outcome = rig.do(Hold(jobs(1)))
    assert (outcome.changed, outcome.jobs) == (3, "1.1-3")
    assert {skip.reason: skip.jobs for skip in outcome.skipped} == {"already completed": "1.0", "already held": "1.4"}


def test_an_unknown_job_refuses_the_whole_command(rig):
    rig.submit()
    with pytest.raises(Refused, match=r"no job 1\.7"):
        rig.do(Remove(jobs("1.0", "1.7")))
    assert rig.states(1) == ["pending"]


def test_a_dry_run_changes_nothing(rig):
    rig.submit(count=3)
    assert rig.do(Remove(jobs("last"), dry_run=True)).changed == 3
    assert rig.states(1) == ["pending"] * 3


@pytest.mark.parametrize(
    ("command", "ending", "exit_code", "state"),
    [
        (Hold, "stopped", 0, "held"),
        (Hold, "exited", 0, "completed"),
        (Hold, "exited", 3, "failed"),
        (Requeue, "stopped", 0, "running"),
        (Requeue, "exited", 0, "completed"),
        (Remove, "stopped", 0, "removed"),
        (Remove, "exited", 0, "removed"),
    ],
)
def test_after_a_stop_its_reason_decides_and_an_earlier_exit_beats_all_but_a_removal(
    rig, command, ending, exit_code, state
):
    rig.join()
    rig.submit()
    rig.do(command(jobs(1)))
    assert rig.states(1) == ["stopping"]
    rig.finish(1, exit_code, ending)
    assert rig.states(1) == [state]


def test_a_release_during_the_stop_runs_the_job_again_only_once_it_is_gone(rig):
    rig.join()
    rig.submit()
    rig.do(Hold(jobs(1)))
    rig.do(Release(jobs(1)))
    assert (rig.job(1).state, rig.job(1).attempts) == ("stopping", 1)
    rig.finish(1, 0, "stopped")
    assert (rig.job(1).state, rig.job(1).attempts) == ("running", 2)


def test_a_hold_without_a_stop_lets_the_attempt_finish(rig):
    rig.join()
    rig.submit()
    rig.do(Hold(jobs(1), stop=False))
    assert rig.states(1) == ["running"]
    rig.finish(1)
    assert rig.states(1) == ["completed"]


def test_an_edit_lets_a_job_fit_and_a_running_job_takes_a_time_limit(rig):
    rig.join(cpus=2)
    rig.submit(spec(cpus=8))
    rig.do(Edit(jobs(1), SpecChange(resources={"cpus": 2})))
    rig.start(1)
    with pytest.raises(Refused, match="running"):
        rig.do(Edit(jobs(1), SpecChange(priority=1)))
    rig.do(Edit(jobs(1), SpecChange(time_limit_s=60)))
    rig.pass_time(59)
    assert rig.states(1) == ["running"]
    rig.pass_time(1)
    rig.finish(1, 0, "stopped")
    assert (rig.states(1), rig.events("failed")[0].reason) == (["failed"], "time limit of 1m reached")


def test_the_owner_of_a_running_job_changes_its_labels_but_not_its_group_or_limit(rig):
    rig.join(cpus=1)
    rig.add_users("ben")
    rig.submit(spec(notes=("old",)), "ben")
    rig.start(1)
    rig.do(Edit(jobs(1), SpecChange(name="new", attributes={"Note": "1"}, requeue=False, notes=("later",))), "ben")
    edited = rig.events("edited")[-1].spec
    assert (edited.name, edited.attributes, edited.notes) == ("new", {"Note": "1"}, ("old", "later"))
    for change, words in [
        (SpecChange(attributes={"AccountingGroup": '"physics"'}), "hold, edit and release"),
        (SpecChange(name="newer", priority=1), "hold, edit and release"),
        (SpecChange(name="newer", time_limit_s=60), "only an admin"),
    ]:
        with pytest.raises(Refused, match=words):
            rig.do(Edit(jobs(1), change), "ben")
    with pytest.raises(Invalid, match="Owner"):
        rig.do(Edit(jobs(1), SpecChange(attributes={"Owner": '"ana"'})), "ben")
    rig.finish(1)
    assert (rig.states(1), len(rig.events("edited"))) == (["completed"], 1)


def test_a_nested_group_is_found_by_its_last_part_if_no_other_ends_so(rig):
    names = ("physics", "physics.theory", "physics.lab", "bio", "bio.lab")
    rig.apply(groups=dict.fromkeys(names, Group()))
    rig.submit(spec(group="Theory"))
    assert rig.events("submitted")[-1].spec.group == "physics.theory"
    with pytest.raises(Refused, match="no group 'lab'"):
        rig.submit(spec(group="lab"))


def test_the_parts_of_a_submission_take_the_next_indices(rig):
    rig.submit(count=2, parts=(Part(spec(2), 1, hold=True), Part(spec(3, output="{node}.{index}"), 2)))
    orders = rig.join(cpus=5)
    assert rig.states(1) == ["running", "running", "held", "running", "pending"]
    assert orders.start[-1].spec.output == "n1.3"


def test_a_signal_reaches_only_running_jobs(rig):
    rig.join(cpus=1)
    rig.submit(count=2)
    outcome = rig.do(SendSignal(jobs(1), Signal(12)))
    assert (outcome.jobs, outcome.skipped[0].reason, len(rig.events("signalled"))) == ("1.0", "not running", 1)
