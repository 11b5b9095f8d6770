"""One node that failed every job was often free, got each retry, and made hundreds of good jobs fail."""

import random
from collections import Counter
from heapq import heappop, heappush

import pytest

from jobtrail.events.commands import Resume
from jobtrail.events.commit import Draft, Tip
from jobtrail.events.ids import SECOND_US
from jobtrail.events.policy import BlackHoles
from jobtrail.events.workers import Heartbeat, Report, Result
from tests.support.rig import Rig, spec
from tests.support.seeds import seeds


class Tape(Draft):
    def __init__(self, now_us):
        super().__init__("test", Tip(), now_us)
        self.events = []

    def add(self, event):
        self.events.append(event)
        return super().add(event)


def simulate(
    seed,
    *,
    nodes=100,
    cpus=4,
    jobs=10_000,
    holes=0,
    broken=0.0,
    retries=2,
    failure_s=(1, 300),
    singly=False,
    sound_s=0,
    bad_inputs=(),
):
    """Good jobs take 1 to 10 minutes. Gives every event, and which nodes were holes and which jobs broken."""
    chance, rig = random.Random(seed), Rig()
    names = [f"n{number:03}" for number in range(nodes)]
    bad_nodes, bad_jobs = set(chance.sample(names, holes)), set(chance.sample(range(jobs), round(broken * jobs)))
    bad_jobs.update(bad_inputs)
    for name in names:
        rig.join(name, cpus)
    for _ in range(jobs if singly else 1):
        rig.submit(spec(retries=retries), count=1 if singly else jobs)
    core, now_us, ends = rig.core, rig.now_us, []
    events = fresh = rig.events("matched")
    while core.state.queue.submissions:
        for match in (event for event in fresh if event.type == "matched"):
            fails = (match.node in bad_nodes and now_us >= rig.now_us + sound_s * SECOND_US) or (
                match.attempt.submission - 1 if singly else match.attempt.index
            ) in bad_jobs
            seconds = chance.uniform(*failure_s) if fails else chance.uniform(60, 600)
            heappush(ends, (now_us + round(seconds * SECOND_US), match.attempt, match.node, int(fails)))
        now_us = max(now_us, min(due for due in (core.due_us, ends[0][0] if ends else None) if due is not None))
        tape = Tape(now_us)
        while ends and ends[0][0] <= now_us:
            _, attempt, node, code = heappop(ends)
            core.hear(
                tape,
                node,
                Heartbeat(core.state.nodes[node].incarnation, (Report(attempt, None, Result("exited", code)),)),
            )
        core.advance(tape)
        events += (fresh := tape.events)
    return events, bad_nodes, bad_jobs


def of_type(events, kind):
    return [event for event in events if event.type == kind]


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "cpus", "failure_s"), [(0, 4, (1, 300)), (1, 1, (1, 2))])
def test_five_holes_among_a_hundred_nodes_fail_no_job(seed, cpus, failure_s):
    events, holes, _ = simulate(seed, cpus=cpus, holes=5, failure_s=failure_s)
    assert len(of_type(events, "completed")) == 10_000
    assert {event.node for event in of_type(events, "node_quarantined")} == holes
    assert not of_type(events, "node_resumed")
    taken = Counter(event.node for event in of_type(events, "matched"))
    assert max(taken[hole] for hole in holes) <= cpus + 10


@pytest.mark.parametrize(("seed", "retries"), [(2, 2), pytest.param(3, 0, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_fifth_of_the_jobs_being_broken_quarantines_nothing(seed, retries):
    events, _, broken = simulate(seed, broken=0.2, retries=retries)
    assert not of_type(events, "node_quarantined")
    assert {event.attempt.index for event in of_type(events, "failed")} == broken
    assert Counter(event.attempt.number for event in of_type(events, "failed"))[retries + 1] >= 0.98 * len(broken)
    assert len(of_type(events, "completed")) == 8000


@pytest.mark.parametrize("seed", seeds(4, quick=2))
@pytest.mark.parametrize(
    "how", [{"singly": True}, {"sound_s": 700}], ids=["jobs submitted one by one", "nodes that break later"]
)
def test_one_retry_is_enough(seed, how):
    events, holes, _ = simulate(seed, nodes=12, jobs=400, holes=2, retries=1, failure_s=(1, 2), **how)
    assert of_type(events, "failed") == []
    assert {event.node for event in of_type(events, "node_quarantined")} == holes


def test_jobs_submitted_one_by_one_without_retries_lose_only_a_few():
    events, holes, _ = simulate(0, nodes=4, cpus=1, jobs=100, holes=1, retries=0, failure_s=(1, 2), singly=True)
    assert len(of_type(events, "failed")) <= 5
    assert {event.node for event in of_type(events, "node_quarantined")} == holes


@pytest.mark.parametrize("retries", [0, 2])
def test_a_job_that_began_before_its_node_broke_does_not_clear_it(retries):
    events, holes, _ = simulate(
        1, nodes=10, cpus=8, jobs=400, holes=1, retries=retries, failure_s=(10, 20), singly=True, sound_s=600
    )
    assert {event.node for event in of_type(events, "node_quarantined")} == holes
    assert len(of_type(events, "failed") + of_type(events, "requeued")) <= 6


def test_a_script_that_is_mended_quarantines_nothing(suspect):
    for code in [0] * 30 + [1] * 3 + [0] * 30:
        suspect.finish(suspect.submit(), code)
        suspect.pass_time(30)
    assert (suspect.events("node_quarantined"), suspect.events("completed")[-1].node) == ([], "bad")


def test_a_script_that_fails_everywhere_quarantines_nothing_and_is_not_stranded():
    events, _, _ = simulate(4, nodes=5, jobs=100, broken=1)
    assert (len(of_type(events, "failed")), of_type(events, "node_quarantined")) == (100, [])


def test_without_retries_the_victims_are_few_and_are_named():
    events, [hole], _ = simulate(5, nodes=4, cpus=1, jobs=40, holes=1, retries=0, failure_s=(1, 2))
    first = of_type(events, "node_quarantined")[0]
    victims = [index for span in first.failed for index in range(span.first, span.last + 1)]
    assert victims == [event.attempt.index for event in of_type(events, "failed")]
    assert len(victims) == 3
    assert f"jobtrail resubmit --state failed --node {hole}" in first.reason


@pytest.mark.parametrize("seed", seeds(3, quick=1))
@pytest.mark.parametrize("singly", [False, True])
@pytest.mark.parametrize(("cpus", "failure_s"), [(1, (0.1, 0.2)), (4, (1, 2)), (8, (1, 120))])
@pytest.mark.parametrize(
    "bad_inputs",
    [range(8), range(100, 104), range(80, 120), range(150, 200), [*range(60, 66), *range(130, 136)]],
    ids=["the first", "a few", "many", "the rest", "two stretches"],
)
@pytest.mark.slow
def test_neighbours_with_bad_inputs_quarantine_no_node(seed, singly, cpus, failure_s, bad_inputs):
    events, _, broken = simulate(
        seed, nodes=4, cpus=cpus, jobs=200, retries=0, failure_s=failure_s, singly=singly, bad_inputs=bad_inputs
    )
    assert of_type(events, "node_quarantined") == []
    assert len(of_type(events, "failed")) == len(broken)
    assert all("on trial" in event.reason for event in of_type(events, "requeued"))
    assert len(of_type(events, "requeued")) <= cpus + 8, "only trials, and what one node had at once, run twice"


@pytest.mark.parametrize("seed", seeds(3, quick=1))
@pytest.mark.parametrize("sound_s", [0, 1500])
@pytest.mark.parametrize("cpus", [1, 4])
def test_a_trial_shows_a_black_hole_and_costs_no_job(seed, sound_s, cpus):
    events, holes, _ = simulate(
        seed, nodes=4, cpus=cpus, jobs=200, holes=1, retries=0, failure_s=(1, 2), sound_s=sound_s
    )
    assert {event.node for event in of_type(events, "node_quarantined")} == holes
    assert len(of_type(events, "failed")) <= cpus + 2


@pytest.mark.parametrize("singly", [False, True])
def test_a_job_that_fails_while_its_node_awaits_a_verdict_goes_again(singly):
    events, holes, _ = simulate(
        0, nodes=12, jobs=300, holes=1, retries=0, failure_s=(1, 120), sound_s=700, singly=singly
    )
    assert {event.node for event in of_type(events, "node_quarantined")} == holes
    assert len(of_type(events, "failed")) <= 5 < len(of_type(events, "failed") + of_type(events, "requeued"))


@pytest.mark.parametrize(("nodes", "cpus", "jobs"), [(4, 16, 64), (2, 32, 60), (3, 8, 24)])
def test_a_node_that_fails_its_whole_share_needs_no_trial_when_no_job_is_left(nodes, cpus, jobs):
    events, holes, _ = simulate(0, nodes=nodes, cpus=cpus, jobs=jobs, holes=1, retries=0, failure_s=(1, 2))
    assert {event.node for event in of_type(events, "node_quarantined")} == holes


@pytest.mark.parametrize("bad_inputs", [range(4, 12), range(12, 32), range(10, 40)])
def test_bad_inputs_in_an_array_that_starts_at_once_quarantine_no_node(bad_inputs):
    events, _, _ = simulate(0, nodes=4, cpus=16, jobs=64, retries=0, failure_s=(1, 2), bad_inputs=bad_inputs)
    assert of_type(events, "node_quarantined") == []


@pytest.mark.parametrize("seed", range(4))
def test_one_bad_value_in_a_grid_of_parameters_quarantines_no_node(seed):
    bad_inputs = range(100, 116, 2)
    events, _, _ = simulate(seed, nodes=2, cpus=1, jobs=130, retries=0, failure_s=(300, 350), bad_inputs=bad_inputs)
    assert of_type(events, "node_quarantined") == []


def test_a_trial_is_proof_once_it_has_far_outlived_the_failures(suspect):
    rig = suspect
    rig.submit(count=100)
    for _ in range(30):
        rig.finish(rig.running()[0])
    while not rig.events("requeued"):
        rig.pass_time(1)
        rig.finish(max(attempt.job for attempt in rig.state.nodes["bad"].attempts), 1)
    rig.finish(min(attempt.job for attempt in rig.state.nodes["good"].attempts))
    assert (len(rig.events("failed")), rig.job("1.99").node) == (3, "good")
    rig.pass_time(7.9)
    assert rig.events("node_quarantined") == []
    rig.pass_time(0.2)
    assert [event.node for event in rig.events("node_quarantined")] == ["bad"]


def run(rig, bad, rounds):
    """Each round ends every running job, and then a minute passes."""
    for _ in range(rounds):
        for job in sorted(rig.running(), key=lambda job: rig.job(job).node not in bad):
            rig.finish(job, int(rig.job(job).node in bad))
        rig.pass_time(60)


@pytest.fixture
def suspect(rig):
    rig.add_users("ana")
    rig.join("bad", 3)
    rig.join("good", 4)
    return rig


def test_the_event_carries_the_evidence_and_lost_attempts_are_given_back(suspect):
    rig = suspect
    rig.join("worse", 1)
    rig.submit(spec(retries=1), count=30)
    rig.report("bad", *(Report(attempt, 1, Result("exited", 127)) for attempt in rig.state.nodes["bad"].attempts))
    run(rig, {"bad"}, 4)
    [event] = rig.events("node_quarantined")
    assert [(str(each.attempt), each.error, each.succeeded_elsewhere) for each in event.evidence] == [
        (f"1.{index}#1", "exit code 127", True) for index in range(3)
    ]
    assert rig.state.nodes["bad"].row().state == "quarantined"


def test_a_failure_on_a_quarantined_node_costs_nothing_and_probes_come_ever_later(suspect):
    rig = suspect
    rig.submit(spec(retries=1), count=3000)
    run(rig, {"bad"}, 75)
    probes = [entry.time_us // (60 * SECOND_US) for entry in rig.entries if entry.event.type == "node_probed"]
    assert [later - earlier for earlier, later in zip(probes, probes[1:], strict=False)] == [20, 40]  # noqa: RUF007
    assert [event.blame for event in rig.events("requeued")][-3:] == ["node"] * 3
    run(rig, set(), 85)
    assert rig.state.nodes["bad"].row().state == "up"
    assert "succeeded" in rig.events("node_resumed")[0].reason


def test_a_node_that_works_for_others_is_closed_to_one_user(suspect):
    rig = suspect
    rig.submit()
    rig.finish(1)
    rig.submit(spec(retries=1), "ana", count=100)
    run(rig, {"bad"}, 4)
    row = rig.state.nodes["bad"].row()
    assert (row.state, row.closed_to, row.jobs) == ("up", ["ana"], 0)
    assert rig.why("2.99")[0] == "bad has room, but is quarantined; `jobtrail node list` says why"
    assert rig.job(rig.submit()).node == "bad"
    rig.do(Resume("bad"))
    assert rig.state.nodes["bad"].row().jobs == 3


def test_jobs_of_separate_submissions_are_evidence_too(suspect):
    for _ in range(3):
        suspect.submit(spec(retries=1))
        run(suspect, {"bad"}, 2)
    assert [event.node for event in suspect.events("node_quarantined")] == ["bad"]


@pytest.mark.parametrize(
    ("policy", "quarantined"), [(BlackHoles(), 1), (BlackHoles(max_share=1), 2), (BlackHoles(False), 0)]
)
def test_only_a_share_of_the_pool_is_ever_quarantined(suspect, policy, quarantined):
    rig = suspect
    rig.apply(black_holes=policy)
    rig.join("bad2", 3)
    rig.submit(spec(retries=5), count=100)
    run(rig, {"bad", "bad2"}, 8)
    assert len(rig.events("node_quarantined")) == quarantined


def test_bad_scripts_that_began_beside_good_ones_cost_their_node_nothing(rig):
    rig.join("b", 30)
    far = [rig.submit() for _ in range(30)]
    rig.join("a", 8)
    near = [rig.submit() for _ in range(8)]
    rig.pass_time(10)
    for bad, others in zip(near[0:6:2], (far[:26], far[26:28], far[28:]), strict=True):
        rig.finish(bad, 1)
        rig.pass_time(1)
        for job in others:
            rig.finish(job)
    for good in (near[1], near[3], *near[5:]):
        rig.finish(good)
    assert not rig.events("node_quarantined")
