"""The pool's time on machines whose clocks the test sets."""

import pytest

from jobtrail.events.commands import SetClock, Submit
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import SECOND_US
from jobtrail.events.nodes import NodeSpec
from jobtrail.events.steps import finished
from jobtrail.events.transport.clock import PoolClock, Reading
from jobtrail.events.workers import Incarnation, Join, Report
from jobtrail.projections.memory import receipts
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.controller.clock_skew import PATIENCE_US, ClockSkews
from jobtrail.services.controller.timekeeping import ClockFile, start_clock
from jobtrail.services.core.commands.copies import SentCommand
from jobtrail.services.core.state_machine import Core
from tests.support.rig import START_US, Rig, spec

HOUR_US = 3600 * SECOND_US


class Machine:
    def __init__(self, skew_us=0):
        self.up_us, self.skew_us = 0, skew_us
        self.clock = PoolClock(uptime_us=lambda: self.up_us, wall_us=lambda: START_US + self.up_us + self.skew_us)


@pytest.fixture
def leader():
    machine = Machine()
    machine.clock.set(START_US)
    return machine


@pytest.mark.parametrize("step_us", [9 * HOUR_US, -9 * HOUR_US])
def test_a_step_is_no_time_gone_by_and_a_sleep_is(leader, step_us):
    leader.skew_us = step_us
    assert (leader.clock.now_us(), leader.clock.skew_us()) == (START_US, step_us)
    leader.up_us += 20 * HOUR_US
    assert leader.clock.now_us() == START_US + 20 * HOUR_US


def test_drift_is_followed(leader):
    for _ in range(100):
        leader.skew_us += SECOND_US // 2
        assert leader.clock.skew_us() == 0
    assert leader.clock.now_us() == START_US + 50 * SECOND_US


@pytest.mark.parametrize(
    ("own_h", "worker_h", "last_commit_h", "expected_h"),
    [
        (0, None, -30, 0),  # an outage has passed
        (-9, None, -1, -1),  # never before the log's end
        (9, 0, -1, 0),
        (-9, 0, -1, 0),
        (0, 9, -1, 0),  # one node cannot move the pool forward
    ],
)
def test_where_a_new_leader_takes_the_time_from(own_h, worker_h, last_commit_h, expected_h):
    clock, worker_clock = Machine(own_h * HOUR_US).clock, None if worker_h is None else Machine().clock
    if worker_clock:
        worker_clock.set(START_US + worker_h * HOUR_US)
    start_clock(clock, PoolState(), START_US + last_commit_h * HOUR_US, worker_clock)
    assert clock.now_us() == START_US + expected_h * HOUR_US


def test_the_saved_clock_is_good_until_the_machine_restarts(tmp_path):
    ClockFile(tmp_path).save(PoolClock(123, 456))
    kept = ClockFile(tmp_path).load()
    assert (kept.offset_us, kept.steps_us) == (123, 456)
    file = tmp_path / "clock"
    file.write_text(file.read_text().replace('"boot":"', '"boot":"another-'))
    assert ClockFile(tmp_path).load().offset_us is None


@pytest.mark.parametrize(("agreeing", "is_followed"), [(0, False), (1, False), (2, True)])
def test_the_pool_gives_in_to_a_steady_clock_that_most_parts_agree_with(leader, agreeing, is_followed):
    skews = ClockSkews(leader.clock, "leader")

    def is_due_after(time_us):
        leader.up_us += time_us
        for number in range(3):
            skews.note(f"node n{number}", Reading(START_US + leader.up_us + (number < agreeing) * leader.skew_us))
        skews.own_us()
        return skews.is_step_due()

    leader.skew_us = HOUR_US
    assert not (is_due_after(0) or is_due_after(PATIENCE_US - 1))
    leader.skew_us = 2 * HOUR_US
    assert not (is_due_after(1) or is_due_after(PATIENCE_US - 1))
    assert is_due_after(1) == is_followed
    assert [row.part for row in skews.clocks().skewed] == ["leader", *(f"node n{n}" for n in range(agreeing))]


def set_clock(rig, step_us):
    rig.core.skew_us = step_us
    with rig.round(advances=False) as draft:
        rig.core.command(draft, "root", SetClock())
    rig.now_us += step_us
    rig.restart()


@pytest.mark.parametrize("step_us", [9 * HOUR_US, -9 * HOUR_US])
def test_a_job_keeps_the_time_that_it_has_left_when_the_clock_is_set(rig, step_us):
    rig.join()
    rig.submit(spec(time_limit_s=100))
    rig.start(1)
    rig.pass_time(40)
    set_clock(rig, step_us)
    rig.pass_time(59)
    assert rig.states(1) == ["running"]
    rig.pass_time(2)
    assert rig.states(1) == ["stopping"]


def test_after_an_outage_of_unknown_length_a_limit_waits_for_word_from_the_node(rig):
    for name in ("alive", "rebooted"):
        rig.join(name, cpus=1)
    rig.submit(spec(time_limit_s=100), count=2)
    by_node = {rig.job(job).node: job for job in ("1.0", "1.1")}
    for job in by_node.values():
        rig.start(job)
    rig.core = Core(rig.replayed())
    rig.core.doubt_the_time()
    rig.pass_time(86_400)
    assert rig.states(1) == ["running", "running"]

    rig.hear("rebooted", Join(Incarnation("rebooted", 2), NodeSpec({"cpus": 1})))
    rig.report("rebooted")
    rig.report("alive", Report(rig.attempt(by_node["alive"])[1], 1))
    assert [event.node for event in rig.events("stopping")] == ["alive"]
    assert [event.node for event in rig.events("requeued")] == ["rebooted"]


def test_the_pool_does_not_step_across_a_reservation_by_itself_and_a_step_back_puts_it_off(rig):
    rig.join()
    rig.reserve(start_s=7200, duration_s=86_400, hosts="n1")
    for skew_h, may_follow in ((-9, True), (1, True), (3, False)):
        rig.core.skew_us = skew_h * HOUR_US
        assert rig.core.may_follow_wall_clock(rig.now_us) == may_follow
    for step_us, has_started in ((3 * HOUR_US, True), (-3 * HOUR_US, False)):
        set_clock(rig, step_us)
        assert [each.started for each in rig.reservations.values()] == [has_started]


def test_a_copy_is_not_applied_again_after_a_start_on_a_clock_that_is_ahead(monkeypatch):
    rig = Rig()

    def submit(number):
        sent = SentCommand("root", Submit(spec(), id=f"{START_US // 1000}-{number}"), age_s=60)
        with rig.round() as draft:
            rig.core.conclude(draft, sent, finished(rig.core.decide(sent, rig.now_us)))

    monkeypatch.setattr(receipts, "GENERATION_SIZE", 2)
    for number in range(9):
        if number == 6:
            rig.now_us += 9 * HOUR_US
            rig.restart()
        submit(number)
    with pytest.raises(Invalid, match="older than the outcomes that are kept"):
        submit(0)
