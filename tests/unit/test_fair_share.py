import random
from collections import Counter

import pytest

from jobtrail.events.commands import Hold, Remove, Submit
from jobtrail.events.errors import Refused
from jobtrail.events.ids import SECOND_US
from jobtrail.events.nodes import Gpu
from jobtrail.events.policy import Group, UserPolicy
from jobtrail.projections.memory.usage import Account
from tests.support.rig import jobs, spec

DAY_S = 86_400


def used(rig):
    return {row.name: row.used for row in rig.standings().groups if row.used}


@pytest.mark.parametrize(
    ("account", "days", "usage"),
    [(Account(0, 10), 1, 5), (Account(0, 10), 2, 2.5), (Account(100), 2, 75.125), (Account(0, 10), 30, 0.5)],
)
def test_usage_halves_in_a_half_life(account, days, usage):
    assert account.usage(days * DAY_S * SECOND_US, DAY_S) == pytest.approx(usage)


def test_free_cpus_are_dealt_in_inverse_proportion_to_usage_times_factor(rig):
    rig.add_users("a", "b", "c")
    rig.apply(users={"a": UserPolicy(10), "b": UserPolicy(20), "c": UserPolicy(40)})
    for user in "abc":
        rig.submit(actor=user, count=100)
    rig.join(cpus=70)
    assert [(row.user, row.used, round(7 * row.share)) for row in rig.standings().users] == [
        ("a", 40, 4),
        ("b", 20, 2),
        ("c", 10, 1),
    ]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("command", [Remove, Hold])
@pytest.mark.parametrize("ends", [["1", "2.0", "2.1"], ["2.0", "1", "2.1"], ["2.0", "2.1", "1"]])
def test_who_is_next_does_not_depend_on_which_stopped_job_ends_first(rig, ends, command, restarts):
    rig.add_users("ana", "ben")
    rig.apply(half_life_s=5)
    rig.join("plain", 4)
    rig.join("gpu", 1, gpus=(Gpu("0"),))
    on_the_gpu = spec(1, {"gpus": 1})
    rig.submit(on_the_gpu, "ana")
    rig.submit(actor="ben", count=2)
    rig.pass_time(12)
    of_ana, of_ben = rig.submit(on_the_gpu, "ana"), rig.submit(on_the_gpu, "ben")

    rig.do(command(jobs(1, 2)))
    if restarts:
        rig.restart()
    for job in ends:
        rig.finish(job, ending="stopped")
    assert (rig.states(of_ana), rig.states(of_ben)) == (["pending"], ["running"])
    assert {each.stopping_charge for each in rig.core.negotiator.backlog.submitters.values()} == {0}


def test_shares_converge_to_the_formula(rig):
    """Once usage equals use, a share of 1 / (usage * factor) makes use go as 1 / sqrt(factor)."""
    factors = {"a": 1, "b": 4, "c": 16}
    rig.add_users(*factors)
    rig.apply(half_life_s=3600, users={user: UserPolicy(factor) for user, factor in factors.items()})
    for number in range(7):
        rig.join(f"n{number}", 30)
    for user in "cba":  # the least entitled takes the whole pool first
        rig.submit(actor=user, count=100_000)

    chance, totals = random.Random(0), Counter()
    for step in range(3000):
        rig.pass_time(10)
        rig.finish(chance.choice(list(chance.choice(list(rig.state.nodes.values())).attempts)).job)
        if step >= 2500:
            totals.update({row.user: row.used for row in rig.standings().users})

    for row in rig.standings().users:
        got = totals[row.user] / totals.total()
        assert got == pytest.approx(row.share, rel=0.02)
        assert got == pytest.approx({"a": 4 / 7, "b": 2 / 7, "c": 1 / 7}[row.user], rel=0.02)


def test_a_jobs_own_priority_does_not_reach_past_its_owner(rig):
    rig.add_users("ana", "ben")
    rig.join(cpus=2)
    rig.submit(spec(priority=1000), "ana", count=9)
    rig.submit(actor="ben")
    assert "users that are served first, by fair share: ben (1 in all)" in rig.why("1.5")
    assert "3 of the jobs of ana come before it" in rig.why("1.5")
    rig.finish("1.0")
    assert rig.running() == ["1.1", "2.0"]


def test_a_label_that_is_no_group_buys_no_share(rig):
    rig.add_users("ana", "ben")
    for label in "wxyz":
        rig.submit(spec(group=label), "ana", count=100)
    rig.submit(actor="ben", count=100)
    rig.join(cpus=100)
    assert [(row.user, row.used) for row in rig.standings().users] == [("ana", 50), ("ben", 50)]


def test_a_user_whose_jobs_cannot_run_is_not_ahead(rig):
    rig.add_users("ana")
    rig.join(cpus=1)
    rig.submit(spec(99), "ana")
    rig.submit(count=2)
    assert not any("served first" in line for line in rig.why("2.1"))


def test_an_exclusive_job_takes_a_node_that_its_limit_allows(rig):
    rig.apply(user_defaults=UserPolicy(max_cpus=8))
    rig.join("a", 64)
    rig.join("b", 8)
    rig.submit(spec(exclusive=True))
    assert rig.job(1).node == "b"


def test_a_job_that_waits_for_two_things_keeps_neither_idle(rig):
    rig.apply(groups={"g": Group(4, accept_surplus=False)}, limits={"m": 1})
    rig.join(cpus=8)
    rig.submit(spec(1, {"m": 1}))
    rig.submit(spec(group="g"))
    rig.submit(spec(4, {"m": 1}, group="g"))
    rig.submit(spec(group="g"), count=5)
    assert used(rig)["g"] == 4


def test_static_quotas_come_first_and_shares_divide_the_rest(rig):
    groups = {"a": Group(40), "b": Group(share=0.9), "c": Group(share=0.6), "a.x": Group(share=0.25), "a.y": Group(20)}
    rig.apply(groups=groups)
    rig.join(cpus=100)
    quotas = {row.name: row.effective_quota for row in rig.standings().groups}
    assert quotas == pytest.approx({"a": 40, "a.x": 5, "a.y": 20, "b": 36, "c": 24})


@pytest.mark.parametrize(
    ("changed", "wanting", "expected"),
    [
        ({}, ["a.x", "a.y", "b", "c"], {"a": 60, "a.x": 20, "a.y": 40, "b": 30, "c": 10}),
        ({}, ["a.x", "b", "c"], {"a": 60, "a.x": 60, "b": 30, "c": 10}),
        ({}, ["b", "c", "zero"], {"b": 75, "c": 25}),
        ({"b": Group(30, accept_surplus=False)}, ["b", "zero"], {"b": 30, "zero": 70}),
        ({"a": Group(60, accept_surplus=False)}, ["a.x"], {"a": 60, "a.x": 60}),
        ({"a": Group(10)}, ["b", None], {"b": 38, "<none>": 62}),
    ],
    ids=["all busy", "siblings first", "by quota", "no surplus", "a cap covers the subtree", "no group"],
)
def test_surplus(rig, changed, wanting, expected):
    groups = {"a": Group(60), "a.x": Group(20), "a.y": Group(40), "b": Group(30), "c": Group(10), "zero": Group()}
    rig.apply(groups=groups | changed)
    for group in wanting:
        rig.submit(spec(group=group), count=200)
    rig.join(cpus=100)
    assert used(rig) == pytest.approx(expected, abs=0.5 if None not in wanting else 1)


def test_quota_that_waiting_jobs_cannot_use_is_lent(rig):
    rig.apply(groups={"a": Group(3), "b": Group(1)})
    rig.submit(spec(1, {"gpus": 1}, group="a"), count=9)
    rig.submit(spec(group="b"), count=9)
    rig.join(cpus=4)
    assert used(rig) == {"b": 4}


def test_a_new_policy_takes_effect_at_once(rig):
    rig.apply(groups={"a": Group(1, accept_surplus=False)})
    rig.join(cpus=4)
    rig.submit(spec(group="A"), count=9)
    assert rig.why("1.1")[0] == "the quota of a, which takes no surplus, is reached: 1 of 1 CPU in use"
    rig.apply(groups={"a": Group(3, accept_surplus=False)})
    assert used(rig) == {"a": 3}


def test_members_and_require_group(rig):
    rig.add_users("ana", "ben")
    rig.apply(require_group=True, groups={"a": Group(1, members=("ana",)), "a.analysis": Group(1)})
    assert rig.submit(spec(group="a.analysis"), "ana") == 1
    for job, message in ((spec(), "only jobs with a --group"), (spec(group="a.analysis"), "not a member")):
        with pytest.raises(Refused, match=message):
            rig.submit(job, "ben")
    for unknown in ("a.analysys", "a.theory", "a."):
        with pytest.raises(Refused, match="the nearest is a"):
            rig.submit(spec(group=unknown), "ana")
    assert rig.submit(spec(group="a.ana"), "ana") == 2


def test_limits_on_a_user(rig):
    rig.add_users("ana")
    rig.apply(user_defaults=UserPolicy(max_queued=5, max_running=3), users={"ana": UserPolicy(max_cpus=2)})
    rig.join(cpus=8)
    rig.submit(count=5)
    rig.submit(actor="ana", count=5)
    assert rig.running() == ["1.0", "1.1", "1.2", "2.0", "2.1"]
    assert rig.why("1.3")[0] == "max_running for root is reached: 3 of 3 jobs in use"
    with pytest.raises(Refused, match="may have 5 jobs in the queue"):
        rig.submit()
    rig.finish("1.0")
    assert rig.submit() == 3


def test_a_licence_counts_over_the_pool_and_small_jobs_do_not_starve_a_large_one(rig):
    rig.apply(limits={"matlab": 3})
    rig.join("n1", 2)
    rig.join("n2", 2)
    rig.submit(spec(1, {"matlab": 1}), count=9)
    rig.submit(spec(1, {"matlab": 3}, priority=1))
    assert rig.running() == ["1.0", "1.1", "1.2"]
    rig.finish("1.0")
    assert rig.why("1.3")[0] == "the room under the pool's limit on matlab is being saved for 2.0"
    rig.finish("1.1")
    rig.finish("1.2")
    assert rig.running() == ["2.0"]
    assert "limit on matlab is 3, and the job needs 4" in rig.do(Submit(spec(1, {"matlab": 4}))).notes[0]
