"""DAGs in the pure core."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from jobtrail.client.dags import waiting_for
from jobtrail.events.commands import Edit, Hold, Release, Remove, Resubmit, Submit
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.ids import Span
from jobtrail.events.queries import JobRun
from jobtrail.events.spec import Dependency, SpecChange
from jobtrail.services.admin.verify.invariants import InvariantChecker
from jobtrail.services.core.commands.ended_jobs import Lookup
from tests.support.dags import dag, step
from tests.support.rig import ADMIN, Rig, jobs, spec
from tests.support.seeds import seeds


@pytest.fixture
def rig():
    rig = Rig()
    rig.join_many(1, cpus=8)
    yield rig
    checker = InvariantChecker()
    assert [finding for entry in rig.entries if (finding := checker.check(entry))] == []
    assert checker.state.queue == rig.state.queue


def exit_codes(rig):
    return [event.exit_code for event in rig.events("dag_ended")]


def argv(rig, job):
    return rig.state.queue.submissions[1].filled_spec(int(job.partition(".")[2]), rig.job(job)).argv


def test_a_diamond_runs_in_order_through_restarts(rig):
    rig.do(dag(step("D", "B", "C"), step("C", "A"), step("B", "A"), step("A")))
    assert rig.why("1.0")[0] == "waiting for the steps B, C to succeed"
    for running in (["1.3"], ["1.1", "1.2"], ["1.2"], ["1.0"]):
        rig.restart()
        assert (rig.running(), exit_codes(rig)) == (running, [])
        rig.finish(running[0])
    assert (exit_codes(rig), rig.state.queue.submissions) == ([0], {})


def test_a_failure_removes_what_follows_it_and_the_rest_goes_on(rig):
    rig.do(dag(step("A"), step("B", "A"), step("C", "B"), step("other")))
    rig.finish("1.0", 3)
    assert rig.states(1) == ["failed", "removed", "removed", "running"]
    assert {event.reason for event in rig.events("removed")} == {"the step A failed"}
    rig.finish("1.3")
    assert exit_codes(rig) == [1]


def test_a_post_script_decides_and_a_retry_runs_the_whole_step_again(rig):
    words = "x", "{dag.retry}", "{dag.return}", "{dag.job}"
    rig.do(dag(step("A", pre=True, post=True, retries=1, argv=words), step("B", "A")))
    for retry, verdict in enumerate((1, 0)):
        assert rig.why("1.1")[0] == "waiting for its step's PRE script to end"
        rig.finish("1.0")
        rig.finish("1.1", 7)
        assert argv(rig, "1.2") == ("x", str(retry), "7", "1.1")
        rig.finish("1.2", verdict)
    assert rig.job("1.3").state == "running"
    rig.finish("1.3")
    assert (rig.states(1), exit_codes(rig)) == (["completed", "failed", "completed", "completed"], [0])
    assert max(event.attempt.number for event in rig.events("matched")) == 2


def test_a_failed_pre_script_fails_its_step(rig):
    rig.do(dag(step("A", pre=True, post=True)))
    rig.finish("1.0", 1)
    assert (rig.states(1), exit_codes(rig)) == (["failed", "removed", "removed"], [1])


def test_a_retry_of_a_step_avoids_the_node_that_failed_it_and_stops_at_its_exit_code(rig):
    rig.join_many(1, first=2)
    rig.do(dag(step("A", retries=5, unless_exit=9)))
    first = rig.job(1).node
    rig.finish(1, 1)
    assert rig.job(1).node != first
    rig.finish(1, 9)
    assert exit_codes(rig) == [1]


@pytest.mark.parametrize(("exit_code", "abort_with"), [(4, 7), (0, 0)])
def test_an_abort_stops_everything(rig, exit_code, abort_with):
    rig.do(dag(step("A", abort_on=exit_code, abort_with=abort_with, retries=3), step("B", "A"), step("other")))
    rig.finish("1.0", exit_code)
    assert rig.states(1)[1:] == ["removed", "stopping"]
    rig.finish("1.2", None, "stopped")
    assert exit_codes(rig) == [abort_with]


@pytest.mark.parametrize("verdict", [0, 1])
def test_the_final_step_runs_last_and_decides(rig, verdict):
    rig.do(dag(step("F", is_final=True, argv=("x", "{dag.status}", "{dag.failed}")), step("A"), step("B", "A")))
    assert rig.running() == ["1.1"]
    rig.finish("1.1", 1)
    rig.restart()
    assert (rig.states(1), argv(rig, "1.0")) == (["running", "failed", "removed"], ("x", "2", "1"))
    rig.finish("1.0", verdict)
    assert exit_codes(rig) == [verdict]


def test_a_category_lets_so_many_go_by_their_priority(rig):
    rig.do(dag(*(step(f"s{n}", priority=n, category="io", category_most=2) for n in range(4))))
    rig.restart()
    assert (rig.running(), rig.why("1.0")[0]) == (["1.2", "1.3"], "its DAG lets 2 of the category io go at once")
    rig.finish("1.3")
    assert rig.running() == ["1.1", "1.2"]


def test_a_dag_that_cannot_go_on_is_held_whole_until_it_can(rig):
    rig.do(command := dag(step("A"), step("B", "A")))
    with pytest.raises(Refused, match="under way as 1"):
        rig.do(command)
    rig.finish("1.0", None, "launch_failed", error="no such file")
    assert [hold.why for job in ("1.0", "1.1") for hold in rig.job(job).holds] == ["launch_failed", "dag_stuck"]
    rig.restart()
    rig.do(Release(jobs("1.0")))
    assert rig.states(1) == ["running", "pending"]
    rig.finish("1.0", None, "launch_failed", error="no such file")
    rig.do(command)
    assert (rig.states(1), rig.running()) == (["removed", "removed"], ["2.0"])


def test_others_wait_for_a_dags_own_outcome(rig):
    rig.do(dag(step("A", post=True)))
    child = rig.submit(spec(after=(Dependency("ok", "1"),)))
    rig.finish("1.0", 1)
    assert rig.states(child) == ["pending"]
    rig.finish("1.1")
    assert rig.states(child) == ["running"]


def test_a_job_that_waits_for_a_dag_follows_it_when_it_is_submitted_again(rig):
    rig.do(command := dag(step("A")))
    child = rig.submit(spec(after=(Dependency("ok", "1"),)))
    rig.finish(1, 1)
    again = replace(command, dag=replace(command.dag, continues=1))
    with pytest.raises(Refused, match="cycle"):
        rig.do(waiting_for(again, (Dependency("ok", str(child)),), SpecChange()))
    rig.do(again)
    assert rig.why(child)[0] == "waiting for 1 (resubmitted as 3) to complete"
    rig.finish(3)
    assert rig.states(child) == ["running"]


@pytest.mark.parametrize("after", [(), (Dependency("any", "1"),)])
def test_what_a_whole_dag_waits_for_can_be_changed(rig, after):
    rig.finish(rig.submit(), 1)
    rig.do(waiting_for(dag(step("A")), (Dependency("ok", "1"),), SpecChange()))
    rig.pass_time(1)
    assert rig.states(2) == ["held", "held"]
    rig.do(Edit(jobs(2), SpecChange(after=after)))
    rig.pass_time(1)
    assert rig.states(2) == ["pending", "running"]


def test_a_retry_writes_a_spec_once_however_many_jobs_have_it(rig):
    rig.do(dag(step("A", jobs=6, retries=1)))
    for index in range(6):
        rig.pass_time(1)
        rig.finish(f"1.{index}", index % 2)
    assert [event.jobs for event in rig.events("reopened")] == [(Span(1, 0, 5),)]


def test_a_resubmit_is_tried_again_if_a_failure_has_spread_since_its_lookup(rig):
    rig.do(command := dag(step("A"), step("B", "A")))
    rig.finish("1.0", 1)
    runs = [
        JobRun(Span(1, at, at), state, ADMIN, 0, 0, 0, sweep=replace(command.sweep, rows=[command.sweep.rows[at]]))
        for at, state in enumerate(("failed", "pending"))
    ]
    found = [(run, command.spec) for run in runs]
    with pytest.raises(Refused, match="try once more"), rig.round() as draft:
        rig.core.command(draft, ADMIN, Resubmit(jobs(1)), Lookup(found, found))


def test_an_edit_cannot_take_a_step_out_of_its_order(rig):
    other = rig.submit()
    rig.do(dag(step("A"), step("B", "A")))
    with pytest.raises(Refused, match="waits for what its file says"):
        rig.do(Edit(jobs("2.1"), SpecChange(after=(Dependency("any", str(other)),))))
    rig.do(Edit(jobs("2.1"), SpecChange(after=(), priority=3)))
    assert rig.states(2) == ["running", "pending"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (dag(step("A", "B"), step("B", "A"), step("C")), "a cycle keeps these steps from ever running: A B"),
        (dag(step("A"), step("B"), step("A")), "named twice"),
        (dag(step("A", is_final=True), step("B", is_final=True)), "one final step"),
        (dag(step("A", jobs=0, pre=True)), "a script and no job"),
        (replace(dag(step("A")), dag=None), "every job of a DAG has a step"),
        (Submit(spec(), dag=dag(step("A")).dag), "every job of a DAG has a step"),
    ],
)
def test_a_faulty_dag_is_refused_whole(rig, command, cause):
    with pytest.raises(Invalid, match=cause):
        rig.do(command)
    assert rig.state.queue.submissions == {}


@pytest.mark.parametrize("seed", seeds(200, quick=12))
def test_whatever_happens_each_step_runs_as_its_file_says(rig, seed):
    chance, steps = random.Random(seed), []
    for number in range(chance.randint(2, 14)):
        parents = chance.sample([name for name, *_ in steps], min(len(steps), chance.randint(0, 3)))
        shape = {"jobs": chance.randint(1, 3), "pre": chance.random() < 0.3, "post": chance.random() < 0.3}
        limit = {"category": "c", "category_most": 2} if chance.random() < 0.5 else {}
        steps.append(step(f"s{number}", *parents, **shape, retries=chance.randint(0, 2), **limit))
    chance.shuffle(steps)
    rig.do(command := dag(*steps, step("final", is_final=True)))
    names = [name for name, *_ in command.sweep.rows]
    roles = [rig.state.queue.submissions[1].dag.terms.get(index) for index in range(len(names))]
    last_exit, disturbed = {}, False

    def has_succeeded(name):
        own = [index for index, each in enumerate(names) if each == name]
        deciding = [index for index in own if roles[index].role == "post"] or own
        return all(last_exit.get(index) == 0 for index in deciding)

    parents = {name: of for name, of, *_ in steps} | {"final": ()}
    while running := [int(job.partition(".")[2]) for job in rig.running()]:
        assert all(has_succeeded(parent) for index in running for parent in parents[names[index]])
        assert len({names[index] for index in running if roles[index].category}) <= 2
        assert names[running[0]] != "final" or rig.states(1).count("pending") + len(running) == 1
        index, event = chance.choice(running), chance.random()
        if event < 0.15:
            rig.restart()
        elif event < 0.2:
            rig.do(Hold(jobs(1), stop=False))
            rig.do(Release(jobs(1)))
        elif event < 0.22 and (waiting := [at for at, state in enumerate(rig.states(1)) if state == "pending"]):
            rig.do(Remove(jobs(f"1.{chance.choice(waiting)}")))
            disturbed = True
        else:
            last_exit[index] = int(chance.random() < 0.2)
            rig.finish(f"1.{index}", last_exit[index])
        rig.check()

    assert exit_codes(rig) == [0 if has_succeeded("final") else 1]
    tries = Counter(event.attempt.index for event in rig.events("matched"))
    for name, of, *_, terms in steps:
        first = names.index(name)
        assert tries[first] <= 1 + terms["retries"]
        if not disturbed:
            assert bool(tries[first]) == all(map(has_succeeded, of))
            assert has_succeeded(name) or tries[first] in (0, 1 + terms["retries"])
