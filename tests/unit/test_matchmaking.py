"""Requirements, rank, partitions and `--where`."""

import pytest

from jobtrail.events.commands import AddUser, Edit, Hold, Release, Submit
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.policy import Partition
from jobtrail.events.spec import JobSpec, SpecChange
from jobtrail.services.core.scheduler import placement
from tests.support.rig import Rig, jobs, spec


@pytest.fixture
def rig(rig):
    rig.add_users("ana")
    rig.join("n1", 2, {"memory_mib": 1000}, attributes={"Rack": "1"})
    rig.join("n10", 2, {"memory_mib": 8000}, attributes={"Rack": "2"})
    rig.join(
        "n2", 2, {"memory_mib": 4000}, attributes={"Rack": "2", "Start": 'TARGET.Owner == "ana" && Project =?= "x"'}
    )
    return rig


def test_both_sides_must_agree(rig):
    wish = spec(
        requirements="TARGET.Rack == MY.Wanted && Memory < 5000", attributes={"Wanted": "1 + 1", "Project": '"x"'}
    )
    rig.submit(wish)
    rig.submit(wish, "ana")
    assert (rig.job(1).node, rig.job(2).node) == (None, "n2")
    assert set(rig.why(1)) >= {
        "no node could ever run it: none meets all its needs",
        "1 node is ruled out: it fails the job's requirement `TARGET.Rack == MY.Wanted`",
        "1 node is ruled out: it fails the job's requirement `Memory < 5000`",
        '1 node is ruled out: it refuses the job by its requirement `TARGET.Owner == "ana"`',
    }


def test_rank_chooses_among_the_nodes_with_room(rig):
    rig.submit(spec(rank="Memory"), count=3)
    assert [rig.job(f"1.{index}").node for index in range(3)] == ["n10", "n10", "n1"]


def test_a_job_that_no_node_could_run_is_accepted_with_a_warning_and_runs_when_one_joins(rig):
    [note] = rig.do(Submit(spec(requirements="Rack == 3"))).notes
    assert note.startswith("no node could ever run it: each fails the job's requirement `Rack == 3`")
    rig.join("n3", attributes={"rack": "3"})
    assert rig.job(1).node == "n3"


def test_why_counts_nodes_by_what_they_lack_now(rig):
    rig.submit(spec(2, {"memory_mib": 5000}), count=2)
    assert set(rig.why("1.1")) >= {
        "1 node is too busy now to give it 2 CPUs",
        "1 node is too busy now to give it 5,000 MiB of memory",
        "2 nodes are ruled out: each has less than 5,000 MiB of memory",
    }


def test_a_node_that_reads_a_new_attribute_tells_waiting_jobs_apart(rig):
    for colour in ("red", "blue"):
        rig.submit(spec(4, attributes={"Colour": f'"{colour}"'}))
    rig.join("big", 8, attributes={"Requirements": 'Colour == "blue"'})
    assert rig.running() == ["2.0"]


def test_requirements_may_tell_the_jobs_of_an_array_apart(rig):
    rig.submit(spec(requirements="Rack == 2 - ProcId % 2"), count=6)
    assert [rig.job(f"1.{index}").node for index in range(5)] == ["n10", "n1", "n10", "n1", None]
    rig.do(Hold(jobs(1)))
    with pytest.raises(Invalid, match="1,000 jobs at most"):
        rig.submit(spec(requirements="ProcId > 0"), count=1_000_000)


def test_a_node_that_joins_later_cannot_tell_a_large_array_apart(rig):
    rig.submit(spec(4), count=5000)
    rig.join("picky", attributes={"Start": "ProcId == 0"})
    assert rig.running() == []


def test_arguments_of_any_kind_can_be_matched_on(rig):
    rig.submit(JobSpec(("echo", "\x80" * 3000, "--gpu"), "/", requirements='regexp("--gpu", Args)'))
    assert rig.running() == ["1.0"]


def test_a_requirement_on_the_time_is_read_again(rig):
    rig.submit(spec(requirements="time() > QDate + 600"))
    rig.pass_time(590)
    assert rig.running() == []
    rig.pass_time(80)
    assert rig.running() == ["1.0"]


def test_a_costly_search_is_spread_over_passes_and_holds_up_nobody(rig, monkeypatch):
    monkeypatch.setattr(placement, "WORK_PER_SEARCH", 0)
    rig.submit(spec(requirements="Rack == 1", priority=9), hold=True)
    rig.submit(hold=True)
    for number in range(30):
        rig.join(f"m{number:02}", attributes={"Rack": "7"})
    rig.do(Release(jobs(1, 2)))
    assert rig.running() == ["2.0"]
    rig.pass_time(1)
    assert rig.job(1).node == "n1"


def test_a_worker_without_root_takes_only_its_own_accounts_jobs(rig):
    rig.join("own", 8, only_for="ana")
    rig.submit(spec(4))
    rig.submit(spec(4), "ana")
    assert rig.running() == ["2.0"]
    assert "1 node is ruled out: it runs only the jobs of the Unix account ana" in rig.why(1)


def test_a_job_is_not_taken_for_the_one_before_it_once_its_owners_account_has_changed():
    rig = Rig()
    rig.add_users("ana", "ben")
    rig.join("own", 8, only_for="ana")
    assert rig.do(Submit(spec(), dry_run=True), "ben").blockers
    rig.do(AddUser("ben", unix_user="ana"))
    rig.submit(actor="ben")
    rig.submit()
    assert rig.running() == ["1.0"]


def test_partitions_confine_jobs_and_bound_their_time(rig):
    rig.apply(partitions={"short": Partition("n1", True, 60, 600), "long": Partition("n[10-19]", max_time_s=9000)})
    rig.submit(count=3)
    rig.submit(spec(partition="long"))
    assert [rig.job(job).node for job in ("1.0", "1.1", "1.2", "2.0")] == ["n1", "n1", None, "n10"]
    assert [(event.spec.partition, event.spec.time_limit_s) for event in rig.events("submitted")] == [
        ("short", 60),
        ("long", 9000),
    ]
    with pytest.raises(Refused, match="allows 10m at most"):
        rig.do(Edit(jobs("1.2"), SpecChange(time_limit_s=601)))
    with pytest.raises(Refused, match="the nearest is long"):
        rig.submit(spec(partition="lnog"))


@pytest.mark.parametrize("hosts", ["", "n[3-1]", "n*", "@all", "n[1-999999999]", "n[1-999]x[1-999]", "n[1-"])
def test_a_bad_host_list_is_refused(rig, hosts):
    with pytest.raises(Invalid, match=r"^partitions\.p\.hosts: "):
        rig.apply(partitions={"p": Partition(hosts)})


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (spec(requirements="Memory > "), r"--requirements: .*\b10\b"),
        (spec(attributes={"Owner": '"ana"'}), "set by jobtrail"),
        (spec(attributes={"a b": "1"}), "not a valid attribute name"),
    ],
)
def test_a_bad_expression_is_refused(rig, job, message):
    with pytest.raises(Invalid, match=message):
        rig.submit(job)


def test_where_selects_whole_runs_or_single_jobs_within_a_bound(rig):
    rig.submit(spec(9, attributes={"Stage": "1"}), count=5_000_000)
    rig.submit(spec(9, attributes={"Stage": "2"}), count=6)

    def chosen(where, *ids):
        return rig.do(Hold(jobs(*ids, where=where), dry_run=True)).jobs

    assert chosen("Stage == 1 && JobStatus == 1") == "1.0-4999999"
    assert chosen("Stage == 2 && ProcId % 4 < 2") == "2.0-1 2.4-5"
    assert chosen("NoSuchAttribute") == ""
    with pytest.raises(Invalid, match="too much work"):
        chosen("ProcId == -1", 1)
