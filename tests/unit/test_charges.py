"""What jobs are charged, and the quotas, limits, budgets and access lists that follow from the policy."""

import random
import re
import tomllib
from collections import Counter

import pytest

from jobtrail.events.commands import ApplyPolicy, Edit
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.nodes import Gpu
from jobtrail.events.policy import Group, Partition, Qos, UserPolicy
from jobtrail.events.spec import SpecChange
from jobtrail.jobfiles.policy import as_toml, policy_of, table_of
from tests.support.rig import jobs, spec

HOUR_S = 3600


def gpus(count):
    return tuple(Gpu(str(number)) for number in range(count))


def codes(rig, job):
    return [blocker.code for blocker in rig.blockers(job)]


@pytest.mark.parametrize(
    ("policy", "job", "charge"),
    [
        ({}, spec(2), 2),
        ({}, spec(1, {"gpus": 2}), 8),
        ({}, spec(1, {"memory_mib": 8192}), 4),
        ({}, spec(6, {"memory_mib": 8192}), 6),
        ({"default_memory_mib": 8192}, spec(), 1),
        ({"weights": {"gpus": 10, "memory": 0.25}}, spec(2, {"gpus": 1, "memory_mib": 4096}), 13),
        ({"partitions": {"p": Partition("n1", True, weights={"cpus": 3})}, "weights": {"cpus": 2}}, spec(2), 6),
        ({"partitions": {"p": Partition("n1", weights={"cpus": 3})}}, spec(2), 6),
        ({"qos": {"cheap": Qos(charge_factor=0.25)}}, spec(2, qos="cheap"), 0.5),
    ],
)
def test_a_job_is_charged_its_dominant_share_or_by_the_sites_weights(rig, policy, job, charge):
    rig.join(cpus=16, resources={"memory_mib": 32_768}, gpus=gpus(4))
    rig.apply(**policy)
    rig.submit(job)
    assert [row.charge for row in rig.standings().users] == [charge]
    rig.finish(1)
    assert [row.charge for row in rig.standings().users] == [0]


@pytest.mark.parametrize("order", ["priority", "learnt"])
def test_shares_of_gpus_converge_to_the_formula(rig, order):
    """Use goes as 1 / sqrt(factor), however many CPUs come with each GPU."""
    factors, cpus = {"a": 1, "b": 4, "c": 16}, {"a": 1, "b": 3, "c": 2}
    rig.add_users(*factors)
    rig.apply(half_life_s=HOUR_S, order=order, users={user: UserPolicy(factor) for user, factor in factors.items()})
    for number in range(14):
        rig.join(f"n{number}", 64, gpus=gpus(8))
    for user in "cba":
        rig.submit(spec(cpus[user], {"gpus": 1}), user, count=100_000)

    chance, totals = random.Random(0), Counter()
    for step in range(2500):
        rig.pass_time(15)
        rig.finish(chance.choice(list(chance.choice(list(rig.state.nodes.values())).attempts)).job)
        if step >= 1500:
            totals.update({row.user: row.gpus for row in rig.standings().users})
    shares = {user: total / totals.total() for user, total in totals.items()}
    assert shares == pytest.approx({"a": 4 / 7, "b": 2 / 7, "c": 1 / 7}, rel=0.02)


@pytest.mark.parametrize(
    ("policy", "code"),
    [
        ({"user_defaults": UserPolicy(max_gpus=2)}, "max_gpus"),
        ({"user_defaults": UserPolicy(max_memory_mib=2500)}, "max_memory"),
        ({"groups": {"g": Group(gpu_quota=2, accept_surplus=False)}}, "group_quota"),
        ({"groups": {"g": Group(memory_quota_mib=2500, accept_surplus=False)}}, "group_quota"),
        ({"qos": {"q": Qos(default=True, max_gpus=2)}}, "qos_limit"),
        ({"qos": {"q": Qos(default=True, max_running=2)}}, "qos_limit"),
        ({"groups": {"g": Group(budget_hours=10)}}, "group_budget"),
    ],
)
def test_a_bound_stops_the_third_job_and_says_so(rig, policy, code):
    rig.apply(**policy)
    rig.join(cpus=16, resources={"memory_mib": 32_768}, gpus=gpus(4))
    rig.submit(spec(1, {"gpus": 1, "memory_mib": 1000}, group="g", time_limit_s=HOUR_S), count=3)
    assert (rig.states(1), codes(rig, "1.2")) == (["running", "running", "pending"], [code])
    assert rig.why("1.2")
    rig.finish("1.0")
    assert rig.states(1)[2] == "running"


def test_a_budget_is_spent_by_a_groups_children_and_comes_back_with_its_period(rig):
    rig.apply(groups={"g": Group(budget_hours=5, budget_period="day"), "g.x": Group()})
    rig.join()
    rig.submit(spec(2, group="g.x", time_limit_s=2 * HOUR_S), count=2)
    rig.pass_time(HOUR_S)
    budget = rig.standings().groups[0].budget
    assert (budget.spent_hours, budget.promised_hours, budget.balance_hours) == (2, 2, 1)
    rig.finish("1.0")
    rig.restart()
    assert "the budget of g has 3 h of 5 h left until 2026-01-0" in rig.why("1.1")[0]

    cheap, endless = rig.submit(spec(group="g", time_limit_s=60)), rig.submit(spec(group="g"))
    assert rig.states(cheap) == ["running"]
    assert "needs a time limit" in rig.why(endless)[0]
    rig.finish(cheap)
    rig.pass_time(23 * HOUR_S - 1)
    assert rig.states(1)[1] == "pending"
    rig.pass_time(1)
    assert rig.states(1)[1] == "running"


@pytest.mark.parametrize("limit_s", [None, HOUR_S], ids=["had no limit", "is given more time"])
def test_a_budget_counts_a_job_that_runs_longer_than_it_promised(rig, limit_s):
    rig.join()
    rig.start(rig.submit(spec(group="g", time_limit_s=limit_s)))
    rig.apply(groups={"g": Group(budget_hours=10)})
    if limit_s:
        rig.do(Edit(jobs(1), SpecChange(time_limit_s=9 * HOUR_S)))
    rig.pass_time(8 * HOUR_S)
    assert codes(rig, rig.submit(spec(group="g", time_limit_s=3 * HOUR_S))) == ["group_budget"]
    rig.finish(1)
    assert rig.standings().groups[0].budget.balance_hours == 2


def test_a_higher_qos_goes_first_whatever_the_fair_share(rig):
    rig.add_users("ana", "ben")
    rig.apply(qos={"high": Qos(priority=1), "low": Qos(priority=-1)}, users={"ana": UserPolicy(1000)})
    for user, qos in (("ben", "low"), ("ben", None), ("ana", "high")):
        rig.submit(spec(qos=qos), user)
    rig.join(cpus=3)
    assert [event.attempt.submission for event in rig.events("matched")] == [3, 2, 1]


def test_a_qos_is_a_label_until_the_pool_has_one(rig):
    rig.submit(spec(qos="any"))
    rig.apply(qos={"debug": Qos(max_time_s=60)})
    rig.join()
    assert rig.states(1) == ["running"]
    with pytest.raises(Refused, match="there is no QOS 'debg'; the nearest is debug"):
        rig.submit(spec(qos="debg"))
    with pytest.raises(Refused, match="the QOS debug allows 1m at most"):
        rig.submit(spec(qos="debug", time_limit_s=61))


@pytest.mark.parametrize("option", ["qos", "partition", "group"])
def test_members_are_users_and_unix_groups(rig, option):
    rig.add_users("ana", "ben", "cy")
    members = ("ana", "@lab")
    rig.apply(
        qos={"x": Qos(members=members)},
        partitions={"x": Partition("n1", members=members)},
        groups={"x": Group(members=members)},
    )
    with rig.round() as draft:
        rig.core.note_unix_groups(draft, "ben", ("lab",))
    for user in ("ana", "ben"):
        rig.submit(spec(**{option: "x"}), user)
    with pytest.raises(Refused, match="cy"):
        rig.submit(spec(**{option: "x"}), "cy")
    with pytest.raises(Refused, match="cy"):
        rig.do(Edit(jobs(rig.submit(actor="cy")), SpecChange(**{option: "x"})), "cy")


def test_a_job_that_names_no_partition_stays_out_of_one_that_does_not_admit_it(rig):
    rig.add_users("ana")
    rig.apply(groups={"g": Group()}, partitions={"closed": Partition("n1", groups=("g",))})
    rig.join()
    outside, inside = rig.submit(actor="ana"), rig.submit(spec(group="g"), "ana")
    assert (rig.states(outside), rig.states(inside)) == (["pending"], ["running"])
    assert rig.blockers(outside)[0].objections[0].code == "partition_closed"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("weights.gpu = 2", "weights.gpu: it has no effect, as the pool has no such resource; did you mean gpus?"),
        ("weights.cpus = 0", "weights: with every weight 0"),
        ("weights.gpus = -1", "weights.gpus:"),
        ("groups.g.budget_period = 'day'", "groups.g.budget_period: it has no effect"),
        ("groups.g.budget_period = 'weekly'", "groups.g.budget_period: it must be one of day, week, month,"),
        ("groups.g.budget_hours = 0", "groups.g.budget_hours:"),
        ("groups.g.budget_hours = 5\ngroups.'g.x'.budget_hours = 9", 'groups."g.x".budget_hours: it has no effect'),
        ("qos.a.members = []", "qos.a.members: nobody could use it"),
        ("qos.a.preempts = true", "qos.a.preempts: it has no effect"),
        ("qos.a.preemptible = true", "qos.a.preemptible: it has no effect"),
        ("qos.a.preempts = ['b']", "qos.a.preempts: the policy has no QOS b"),
        ("qos.a.preempts = ['b']\nqos.b = {}", "qos.a.preempts: it has no effect on b"),
        ("qos.a = {preempts = ['a'], preemptible = true}", "qos.a.preempts: it is a cycle: a preempts a"),
        (
            "qos.a = {preempts = true, preemptible = true}\nqos.b = {preempts = true, preemptible = true}",
            "qos.a.preempts: it is a cycle",
        ),
        ("qos.a.preempts = true\nqos.b = {priority = 1, preemptible = true}", "qos.a.priority: it is below that of b"),
        ("qos.a.default = true\nqos.b.default = true", "qos.b.default: a is the default already"),
        ("preemption.reclaim = true", "preemption.reclaim: it has no effect"),
        ("preemption.grace = '5s'", "preemption.grace: it has no effect"),
        ("max_passed_over = '1h'", "max_passed_over: it has no effect"),
    ],
)
def test_what_could_have_no_effect_is_refused_by_key(rig, text, message):
    with pytest.raises(Invalid, match=f"^{re.escape(message)}"):
        rig.do(ApplyPolicy(policy_of(tomllib.loads(text))))


@pytest.mark.parametrize("defaults", [False, True])
def test_a_policy_with_all_of_it_can_be_shown_and_applied_again(rig, defaults):
    policy = policy_of(
        tomllib.loads("""
            order = "learnt"
            max_passed_over = "1d"
            weights = {gpus = 8, memory = 0.25}
            preemption = {reclaim = true, min_run = "10m", grace = "2m"}
            groups.g = {quota = 4, gpu_quota = 2, memory_quota = "1T", budget_hours = 1e3, budget_period = "week"}
            partitions.p = {hosts = "n1", members = ["@lab"], groups = ["g"], weights = {"gpus:a100" = 20}}
            qos.low = {preemptible = true, charge_factor = 0.5, min_run = "1m", max_memory = "4G"}
            qos.high = {preempts = ["low"], priority = 5}
        """)
    )
    rig.do(ApplyPolicy(policy))
    assert policy_of(tomllib.loads(as_toml(table_of(rig.state.policy, defaults=defaults)))) == policy
