"""Heavy work is done in bounded stretches, and what changes during a pause is taken into account.

Work is counted, not timed: `make bench` has the milliseconds.
"""

import sys

import msgspec
import pytest

from jobtrail.events.catalog import Commanded
from jobtrail.events.commands import AddUser, Edit, Hold, Outcome, Part, Refusal, Remove, Submit
from jobtrail.events.errors import Refused
from jobtrail.events.ids import Position
from jobtrail.events.policy import UserPolicy
from jobtrail.events.spec import Dependency, Rules, SpecChange
from jobtrail.events.steps import finished
from jobtrail.projections.memory.receipts import Receipts
from jobtrail.services.core.commands import refusals
from jobtrail.services.core.commands.copies import SentCommand
from jobtrail.services.core.rules import periodic
from jobtrail.services.core.scheduler import passes
from jobtrail.services.core.state_machine import Core
from tests.support.rig import ADMIN, Rig, jobs, spec


def calls_in(work):
    """How many Python functions it calls."""
    calls = 0

    def count(*_):
        nonlocal calls
        calls += 1

    before = sys.gettrace()
    sys.settrace(count)
    try:
        work()
    finally:
        sys.settrace(before)
    return calls


def test_one_users_hopeless_jobs_do_not_lengthen_the_pass_that_starts_anothers(monkeypatch):
    monkeypatch.setattr(passes, "_MOST_STUCK_LINES", 10)

    def calls_to_start_a_job(hopeless):
        rig = Rig()
        rig.join()
        rig.add_users("zoe")
        rig.submit(spec(9), parts=tuple(Part(spec(10 + number)) for number in range(hopeless)))
        rig.pass_time(1)
        calls = calls_in(lambda: rig.submit(actor="zoe"))
        assert rig.running() == ["2.0"]
        return calls

    assert calls_to_start_a_job(500) < 1.5 * calls_to_start_a_job(50)


def paused(rig, command, actor=ADMIN):
    """Begins to decide it. Gives the function that decides the rest, and records it."""
    steps = rig.core.decide(sent := SentCommand(actor, command), rig.now_us)
    for _ in range(20):
        next(steps)

    def go_on():
        with rig.round() as draft:
            return rig.core.conclude(draft, sent, finished(steps))

    return go_on


def in_parts(job=None, **options):
    return Submit(spec(), parts=(Part(job or spec()),) * 99, **options)


def test_ranges_and_dependencies_add_up_and_do_not_multiply(rig):
    parents = [rig.submit(hold=True) for _ in range(300)]

    def cost(ranges, dependencies):
        job = spec(after=tuple(Dependency("ok", str(parent)) for parent in parents[:dependencies]))
        return calls_in(lambda: rig.submit(job, array=f"0-{2 * ranges - 1}:2"))

    assert cost(1000, 300) < 2 * (cost(1000, 1) + cost(1, 300))


def test_a_new_leader_looks_at_dependencies_a_part_at_a_time(rig):
    def first_round():
        rig.core = Core(rig.state)
        with rig.round(advances=False) as draft:
            return calls_in(lambda: rig.core.advance(draft))

    after = tuple(Dependency("each", str(rig.submit(array="0-999:2", hold=True))) for _ in range(20))
    rig.submit(spec(after=after), array="0-999:2")
    with_one = first_round()
    for _ in range(3):
        rig.submit(spec(after=after), array="0-999:2")
    assert first_round() < 2 * with_one


def test_a_paused_submit_takes_its_number_and_its_room_at_the_end(rig):
    rig.apply(users={ADMIN: UserPolicy(max_queued=201)})
    first, second = paused(rig, in_parts()), paused(rig, in_parts())
    assert (rig.submit(), first().submissions, rig.submit()) == (1, (2,), 3)
    with pytest.raises(Refused, match="has 102; 100 more do not fit"):
        second()


def test_a_paused_submit_is_judged_by_the_policy_at_its_end(rig):
    go_on = paused(rig, Submit(spec(time_limit_s=120), parts=(Part(spec()),) * 99))
    rig.apply(max_time_s=60)
    with pytest.raises(Refused, match="the pool allows 1m at most"):
        go_on()


def test_of_two_paused_submits_with_one_key_one_is_queued(rig):
    first, second = paused(rig, in_parts(key="k")), paused(rig, in_parts(key="k"))
    assert (first().submissions, second().submissions, list(rig.state.queue.submissions)) == ((1,), (1,), [1])


def test_a_paused_selection_leaves_out_the_jobs_that_have_ended_since(rig):
    rig.submit(array="0-1999:2")
    go_on = paused(rig, Hold(jobs(1, where="ProcId >= 0")))
    rig.do(Remove(jobs("1.0", "1.1998")))
    assert go_on().changed == 998
    assert rig.states(1) == ["removed", *["held"] * 998, "removed"]


def test_a_paused_dry_run_outlasts_its_jobs(rig):
    rig.submit(array="0-1999:2")
    go_on = paused(rig, Edit(jobs(1), SpecChange(priority=1), dry_run=True))
    rig.do(Remove(jobs(1)))
    assert 0 < go_on().changed < 1000


def test_one_users_costly_rule_delays_neither_anothers_nor_the_pools(rig):
    rig.add_users("ana")
    rig.submit(spec(rules=Rules(periodic_hold="ProcId < 0")), count=10_000_000)
    rig.submit(spec(rules=Rules(periodic_remove="true")), actor="ana")
    rig.apply(rules=Rules(periodic_remove="true"))
    for _ in range(3):
        with rig.round():
            pass
    assert not rig.state.queue.submissions


def test_a_rule_splits_a_submission_only_so_far(rig, monkeypatch):
    monkeypatch.setattr(periodic, "_MOST_SPLITS", 10)
    rig.submit(spec(rules=Rules(periodic_hold="ProcId % 2 == 0")), count=10_000_000)
    rig.pass_time(60)
    assert len(rig.state.queue.submissions[1].live.runs) <= 22
    assert "its rules split the submission" in rig.job("1.9999999").holds[0].reason


def test_after_a_restart_one_users_expressions_do_not_keep_anothers_job_waiting(rig):
    rig.add_users("ana")
    long = [" && ".join(f"Cpus > -{part}.{term}" for term in range(200)) for part in range(40)]
    rig.do(Submit(spec(9), parts=tuple(Part(spec(9, requirements=source)) for source in long)))
    rig.submit(spec(requirements="Cpus > 0"), actor="ana")
    rig.restart()
    rig.join()
    assert rig.running() == ["2.0"]


def refuse(rig, command, actor):
    with pytest.raises(Refused) as refused:
        rig.do(command, actor)
    with rig.round() as draft:
        rig.core.refuse(draft, SentCommand(actor, command), Refusal.of(refused.value))


def test_a_refusal_stands_for_every_copy_even_with_a_new_leader(rig):
    rig.do(AddUser("ana"))
    hold = Hold(jobs(1), id=f"{rig.now_us // 1000}-a")
    refuse(rig, hold, "ana")
    rig.submit(actor="ana")
    rig.restart()
    with pytest.raises(Refused, match="no submission 1"):
        rig.do(hold, "ana")
    assert (rig.states(1), len(rig.events("refused"))) == (["pending"], 1)


def test_a_copy_gets_the_same_warnings_even_from_a_new_leader(rig):
    rig.join(cpus=1)
    submit = Submit(spec(2), id=f"{rig.now_us // 1000}-a")
    first = rig.do(submit)
    rig.restart()
    assert first.blockers
    assert msgspec.json.encode(rig.do(submit)) == msgspec.json.encode(first)


def test_a_receipt_keeps_any_number_that_the_log_can():
    outcome, receipts = Outcome(blockers=({"code": "group_budget", "wanted": 2**70},)), Receipts()
    receipts.apply(Commanded("submit", outcome, id="1-a", actor="ana"), Position(1, 0), 0)
    assert receipts.find("ana", "1-a").reply.blockers == outcome.blockers


def test_a_refusal_that_the_log_is_spared_stands_too(rig):
    holds = [Hold(jobs(1), id=f"{rig.now_us // 1000}-{number}") for number in range(refusals.BURST + 1)]
    for hold in holds:
        refuse(rig, hold, ADMIN)
    rig.submit()
    with pytest.raises(Refused, match="no submission 1"):
        rig.do(holds[-1])
    assert len(rig.events("refused")) == refusals.BURST


def test_a_command_that_names_its_jobs_does_not_list_the_queue(rig):
    class Unlisted(dict):
        def __iter__(self):
            raise AssertionError("its cost would grow with the queue")

    rig.submit()
    listed = rig.state.queue.submissions
    rig.state.queue.submissions = Unlisted(listed)
    assert rig.do(Hold(jobs(1))).changed == 1
    rig.state.queue.submissions = listed
