"""The pool's time on machines whose clocks the test sets."""

import pytest

from jobtrail.events.clock import PoolClock, Reading
from jobtrail.events.commands import SetClock
from jobtrail.events.ids import SECOND_US
from jobtrail.projections.state import PoolState
from jobtrail.services.controller.skews import PATIENCE_US, Skews
from jobtrail.services.controller.timekeeping import ClockFile, start_clock
from tests.support.rig import START_US, spec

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
    ("own_h", "witness_h", "last_commit_h", "expected_h"),
    [
        (0, None, -30, 0),  # an outage has passed
        (-9, None, -1, -1),  # never before the log's end
        (9, 0, -1, 0),
        (-9, 0, -1, 0),
        (0, 9, -1, 0),  # one node cannot move the pool forward
    ],
)
def test_where_a_new_leader_takes_the_time_from(own_h, witness_h, last_commit_h, expected_h):
    clock, witness = Machine(own_h * HOUR_US).clock, None if witness_h is None else Machine().clock
    if witness:
        witness.set(START_US + witness_h * HOUR_US)
    start_clock(clock, PoolState(), START_US + last_commit_h * HOUR_US, witness)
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
    skews = Skews(leader.clock, "leader")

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


@pytest.mark.parametrize("step_us", [9 * HOUR_US, -9 * HOUR_US])
def test_a_job_keeps_the_time_that_it_has_left_when_the_clock_is_set(rig, step_us):
    rig.join()
    rig.submit(spec(time_limit_s=100))
    rig.start(1)
    rig.pass_time(40)
    rig.core.skew_us = step_us
    with rig.round(advances=False) as draft:
        rig.core.command(draft, "root", SetClock())
    rig.now_us += step_us
    rig.restart()
    rig.pass_time(59)
    assert rig.states(1) == ["running"]
    rig.pass_time(2)
    assert rig.states(1) == ["stopping"]
