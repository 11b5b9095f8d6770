"""Every free CPU once went to a group far over its quota, because its jobs had silently fallen into no group."""

import pytest

from jobtrail.events.commands import Requeue, Submit
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.nodes import Gpu
from jobtrail.events.policy import Group, UserPolicy
from tests.support.rig import jobs, spec

GROUPS = {
    "group_analysis": Group(2477, priority_factor=9),
    "group_production": Group(1650, priority_factor=10),
    "group_opport": Group(200, priority_factor=500),
    "group_legacy": Group(20, priority_factor=1000),
    "group_install": Group(1, priority_factor=99),
}
UNQUOTED = spec(attributes={"AccountingGroup": "group_production.ana"})


@pytest.fixture
def rig(rig):
    rig.add_users("ana", "ben")
    rig.apply(groups=GROUPS, quota_nodes="Counted =!= false")
    return rig


def used(rig):
    return {row.name: row.used for row in rig.standings().groups if row.used}


@pytest.mark.slow
def test_every_freed_cpu_goes_to_the_starved_group_until_it_has_its_quota(rig):
    for number, cpus in enumerate([8] * 531 + [4]):
        rig.join(f"n{number}", cpus)
    rig.join("spare", 9, attributes={"Counted": "false"})
    assert rig.standings().cpus == 4252
    assert {row.name: f"{row.effective_quota:.6g}" for row in rig.standings().groups} == {
        "group_analysis": "2422.31",
        "group_production": "1613.57",
        "group_opport": "195.584",
        "group_legacy": "19.5584",
        "group_install": "0.977921",
    }

    rig.submit(spec(group="group_analysis"), "ben", count=470)
    production = rig.submit(UNQUOTED, "ana", count=10_000)
    rig.submit(spec(group="group_analysis"), "ben", count=10_000)
    assert used(rig) == {"group_analysis": 470, "group_production": 3791}
    assert "groups that are served first: group_analysis" in rig.why(f"{production}.9999")

    for index in range(2423 - 470):
        rig.finish(f"{production}.{index}")
        assert used(rig)["group_analysis"] == 471 + index
    for index in range(2423 - 470, 3791):
        rig.finish(f"{production}.{index}")
    assert used(rig)["group_analysis"] / 4261 == pytest.approx(2477 / (2477 + 1650), abs=0.001)


def test_an_unquoted_group_is_read_as_the_group_and_charges_only_its_submitter(rig):
    rig.join()
    notes = rig.do(Submit(UNQUOTED), "ben").notes
    assert "has no quotes" in notes[0]
    assert "charged to ben, not to ana" in notes[1]
    assert rig.events("submitted")[0].spec.group == "group_production"
    assert [(row.user, row.group, row.used) for row in rig.standings().users] == [("ben", "group_production", 1)]


def test_an_unknown_group_is_refused_with_the_nearest_name(rig):
    with pytest.raises(Refused, match="no group 'group_prodution'; the nearest is group_production"):
        rig.submit(spec(group="group_prodution"))


def test_an_evicted_job_is_charged_to_nobody(rig):
    rig.join(gpus=(Gpu("0"),))
    rig.submit(spec(2, {"gpus": 1}, group="group_opport"), "ana")
    rig.do(Requeue(jobs(1)))
    assert used(rig) == {"group_opport": 2}
    rig.apply(groups=GROUPS, user_defaults=UserPolicy(max_running=0))
    rig.finish(1, 143, "stopped")
    assert used(rig) == {}
    assert rig.state.nodes["n1"].free == {"cpus": 4, "gpus": 1}


@pytest.mark.parametrize(
    ("groups", "key"),
    [
        ({"a": Group(10, share=0.5)}, "groups.a.share"),
        ({"a": Group(), "a.b": Group(5)}, 'groups."a.b".quota'),
        ({"a.b": Group(5)}, 'groups."a.b": its parent'),
        ({"a": Group(accept_surplus=False)}, "groups.a.accept_surplus"),
    ],
)
def test_a_setting_that_could_have_no_effect_is_refused_and_the_old_policy_stays(rig, groups, key):
    with pytest.raises(Invalid, match=f"^{key}"):
        rig.apply(groups=groups)
    assert rig.state.policy.groups == GROUPS
