import pytest

from jobtrail.events.ids import SECOND_US
from jobtrail.events.nodes import NodeSpec
from jobtrail.events.policy import Policy
from jobtrail.projections.memory.run_times import RunTimes
from jobtrail.services.simulator.simulation import Arrival, Simulation
from tests.support.rig import START_US, spec

HOUR_S, DAY_S = 3600, 86_400
JOB = spec(time_limit_s=10 * HOUR_S)


@pytest.fixture
def rig(rig):
    """The jobs of `quick` have taken a minute, and those of `slow` an hour. Both have been idle since."""
    rig.add_users("quick", "slow")
    rig.apply(order="learnt", max_passed_over_s=HOUR_S)
    rig.join(cpus=2)
    for user, seconds in (("slow", HOUR_S), ("quick", 60)):
        rig.start(job := rig.submit(JOB, user))
        rig.pass_time(seconds)
        rig.finish(job)
    rig.pass_time(10 * DAY_S)
    return rig


@pytest.mark.parametrize(("waited_s", "first"), [(600, "quick"), (HOUR_S, "slow")])
def test_the_job_that_is_expected_to_be_short_goes_first_until_the_other_is_overdue(rig, waited_s, first):
    rig.submit(count=2)
    waiting = {"slow": rig.submit(JOB, "slow")}
    rig.pass_time(waited_s)
    waiting["quick"] = rig.submit(JOB, "quick")
    assert "expected to run for 1m" in " ".join(rig.why(waiting["quick"]))
    rig.restart()
    rig.finish("3.0")
    assert [user for user, job in waiting.items() if rig.states(job) == ["running"]] == [first]


def test_a_job_that_outruns_its_estimate_runs_to_its_own_limit(rig):
    rig.start(job := rig.submit(JOB, "quick"))
    assert rig.events("matched")[-1].estimate_s == 60
    rig.pass_time(10 * HOUR_S - 1)
    assert rig.states(job) == ["running"]


def test_an_estimate_lets_no_job_into_a_reservations_time(rig):
    rig.reserve(start_s=HOUR_S, hosts="n1", users=("slow",))
    assert rig.states(rig.submit(JOB, "quick")) == ["pending"]


def test_an_estimate_lets_no_job_delay_the_plan(rig):
    rig.start(rig.submit(spec(time_limit_s=5 * HOUR_S)))
    rig.submit(spec(2, time_limit_s=HOUR_S), "slow")
    rig.pass_time(HOUR_S)
    assert rig.states(rig.submit(JOB, "quick")) == ["pending"]


def test_what_is_kept_of_a_user_is_bounded():
    def size(runs):
        times = RunTimes()
        for number in range(runs):
            times.add(number % 2000, 60, number)
        return len(times.by_kind), max(map(len, times.by_kind.values())) <= 3, len(times.latest)

    assert size(4000) == size(20_000) == (1024, True, 3)


@pytest.mark.parametrize(
    "runs_s", [[600], [1, 1, 1, 4 * HOUR_S]], ids=["by cutting work small", "by teaching a false estimate"]
)
def test_no_user_gains_a_lasting_share(runs_s):
    """Each has eight days of work for the whole pool waiting. The fourth to the sixth day are counted."""
    cpus, work_s = 8, 8 * 8 * DAY_S
    runs = {"honest": [4 * HOUR_S], "gamer": runs_s}
    arrivals = [
        Arrival(START_US, user, JOB, [each * SECOND_US for each in pattern] * (work_s // sum(pattern)))
        for user, pattern in runs.items()
    ]
    Simulation(Policy(order="learnt"), {"n1": NodeSpec({"cpus": cpus})}, dict.fromkeys(runs, ()), START_US).run(
        arrivals
    )
    honest, gamer = (
        sum(
            each.durations_us[index]
            for index, at_us in each.starts_us.items()
            if 3 <= (at_us - START_US) / SECOND_US / DAY_S < 6
        )
        for each in arrivals
    )
    assert 0.4 < gamer / (gamer + honest) < 0.52
