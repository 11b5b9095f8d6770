"""The schedule gives what the manual says of a run, whatever the seed."""

import pytest

from tests.faults.kinds import HARMS, KINDS, VICTIMS
from tests.faults.schedule import schedule

SEEDS = (1, 2, 19)


def kinds_of(episode):
    return {(fault.victim, fault.harm) for fault in episode}


def test_a_seed_fixes_the_faults():
    assert schedule(1, 200) == schedule(1, 200) != schedule(2, 200)


@pytest.mark.parametrize("seed", SEEDS)
def test_ten_faults_have_every_harm_and_an_overlap(seed):
    episodes = schedule(seed, 10)
    assert sum(map(len, episodes)) == 10
    assert {fault.harm for episode in episodes for fault in episode} == set(HARMS)
    assert max(map(len, episodes)) > 1


def test_the_short_run_has_every_victim():
    assert {fault.victim for episode in schedule(19, 10) for fault in episode} == set(VICTIMS)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_thousand_have_every_kind_alone_and_in_overlaps(seed):
    episodes = schedule(seed, 1000)
    alone, overlaps = [each for each in episodes if len(each) == 1], [each for each in episodes if len(each) > 1]
    assert set().union(*map(kinds_of, alone)) == set().union(*map(kinds_of, overlaps)) == set(KINDS)
    assert {len(episode) for episode in overlaps} == {2, 3, 4}
    assert len(alone) == 1000 - sum(map(len, overlaps)) < 200
    for together in (
        {("leading controller", "clock ahead"), ("leading controller", "killed")},
        {("standby", "clock back"), ("leading controller", "killed")},
        {("standby", "killed"), ("leading controller", "killed")},
        {("bus leader", "killed"), ("bus follower", "killed")},
    ):
        assert any(together <= kinds_of(episode) for episode in overlaps), together


def test_faults_can_be_narrowed_kept_apart_and_drawn_out():
    episodes = schedule(1, 4, only="worker clock|whole bus", alone=True, least_s=9)
    assert {episode[0].least_s for episode in episodes} == {9}
    assert [len(episode) for episode in episodes] == [1] * 4
    assert {episode[0].kind for episode in episodes} == {"worker clock ahead", "worker clock back", "whole bus killed"}
