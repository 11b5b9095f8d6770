"""`jobtrail config import` of a slurm.conf and of a `sacctmgr dump`."""

import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

from jobtrail.events.policy import Group, Partition, Qos, UserPolicy
from jobtrail.jobfiles.policy import policy_of
from jobtrail.program import main

CONF = """\
ClusterName=lake
AccountingStoragePass=secret
killwait = 45   # seconds
PriorityDecayHalfLife=7-0
SchedulerType=sched/builtin
Licenses=Matlab:20,ansys
PropagateResourceLimitsExcept=MEMLOCK
DefMemPerCPU=2000
NodeName=DEFAULT CPUs=32
NodeName=n[01-08] Feature=old
NodeName=g[1-2] Features=new,ib Gres=gpu:4
NodeSet=recent Feature=new
PartitionName=DEFAULT MaxTime=2-00:00:00 State=UP OverSubscribe=NO
partitionname=short nodes=ALL default=yes \\
    maxtime=90 DefaultTime=10:30
PartitionName=gpu Nodes=recent,\\
    n08 AllowGroups=ml,staff TRESBillingWeights="CPU=1.0,Mem=0.25G,GRES/gpu=8"
PartitionName=theory Nodes=n[01-04] AllowAccounts=theory MaxTime=INFINITE State=DOWN
"""
DUMP = """\
# To edit this file start with a cluster line
Cluster - 'lake':Fairshare=1:QOS='normal':MaxSubmitJobs=1000
QOS - 'normal':Description='Usual: for all'
QOS - 'high':Priority=10:UsageFactor=2.000000:MaxWallDurationPerJob=1-00:00:00:MaxTRESPerUser=cpu=64,node=2
Parent - 'root'
User - 'root':DefaultAccount='root':AdminLevel='Administrator':Fairshare=1
Account - 'physics':Description='a # b':Fairshare=30:MaxJobs=50
Account - 'bio':Fairshare=10:GrpTRES=cpu=100,gres/gpu=4,gres/gpu:a100=2:GrpTRESMins=cpu=60000
Parent - 'physics'
Account - 'theory':Fairshare=1:QOS='+high'
Parent - 'theory'
User - 'ana':Fairshare=2:GrpTRES=cpu=16,mem=64G
User - 'ben':Fairshare=1:MaxJobs=5
Parent - 'bio'
User - 'cy':Fairshare=2147483647
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*texts):
        for number, text in enumerate(texts):
            Path(str(number)).write_bytes(text.encode(errors="surrogateescape"))
        return CliRunner().invoke(main, ["config", "import", *map(str, range(len(texts)))])

    return run


def imported(result):
    assert result.exit_code == 0, result.output
    return policy_of(tomllib.loads(result.stdout)), result.stderr


def test_a_licence_that_cannot_be_read_is_left_out_alone(run):
    policy, remarks = imported(run("ClusterName=lake\nLicenses=matlab:20,ansys@db:4,comsol\n"))
    assert policy.limits == {"matlab": 20, "comsol": 1}
    assert "ansys@db:4" in remarks


def test_a_slurm_conf_gives_partitions_and_the_pools_settings(run):
    policy, remarks = imported(run(CONF))
    assert policy.partitions == {
        "short": Partition("g[1-2],n[01-08]", default=True, default_time_s=660, max_time_s=5400),
        "gpu": Partition(
            "g[1-2],n08", max_time_s=172_800, members=("@ml", "@staff"), weights={"cpus": 1, "memory": 0.25, "gpus": 8}
        ),
        "theory": Partition("n[01-04]", groups=("theory",)),
    }
    assert (policy.kill_grace_s, policy.half_life_s, policy.backfill) == (45, 7 * 86_400, False)
    assert (policy.limits, policy.propagate_except) == ({"matlab": 20, "ansys": 1}, ("memlock",))
    assert policy.groups == {"theory": Group(members=())}
    left_out = (
        "line 2: AccountingStoragePass",
        "line 8: DefMemPerCPU",
        "line 10: NodeName=n[01-08]",
        "line 13: PartitionName=DEFAULT OverSubscribe",
        "line 18: PartitionName=theory State",
    )
    assert [remarks.count(f"{what} is not carried over") for what in left_out] == [1] * len(left_out)
    assert "secret" not in remarks


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("30", 1800), ("30:00", 1800), ("4:00:00", 14_400), ("2-0", 172_800), ("1-2:30", 95_400), ("unlimited", None)],
)
def test_every_form_of_time(run, text, seconds):
    policy, remarks = imported(run(f"PartitionName=p Nodes=n1 MaxTime={text}"))
    assert (policy.partitions["p"].max_time_s, remarks) == (seconds, "")


def test_included_files_are_read_once_and_a_missing_one_is_named(run):
    Path("lake.conf").write_text("PartitionName=p Nodes=n1 LLN=YES\nInclude 0\n")
    policy, remarks = imported(run("ClusterName=lake\ninclude /no/such/folder/%c.conf\nInclude gone.conf"))
    assert policy.partitions == {"p": Partition("n1")}
    assert "line 2: lake.conf, line 1: PartitionName=p LLN is not carried over" in remarks
    assert "Include 0 is not carried over: 0 has been read already" in remarks
    assert "line 3: Include gone.conf is not carried over: there is no such file" in remarks


@pytest.mark.parametrize(
    ("line", "remark"),
    [
        ("PartitionName=p Nodes=n1 MaxTime=soon", "p MaxTime is not carried over: 'soon' is not minutes"),
        ("PartitionName=p Nodes=n1 MaxTime=5 DefaultTime=9", "p DefaultTime is not carried over"),
        ("PartitionName=p Nodes=ALL", "p is not carried over: it has no nodes"),
        ("PartitionName=a/b Nodes=n1", "is not a valid partition name"),
        ("PartitionName=p Nodes=n1 AllowGroups=caf\udce9", "is not valid UTF-8"),
        ("PartitionName=p Nodes=n1 stray", "it is not KEY=VALUE"),
        ("PriorityDecayHalfLife=0", "always forgotten"),
        ("Account - 'a.b'", "would make it the child"),
        ("User - 'caf\udce9'", "is not a valid user name"),
        ("Account - a\nParent - a\nUser - 'caf\udce9'", "is not a valid user name"),
    ],
)
def test_what_cannot_be_had_is_listed(run, line, remark):
    assert remark in imported(run(line))[1]


def test_a_dump_gives_groups_users_and_qos(run):
    policy, remarks = imported(run(DUMP))
    assert policy.groups == {
        "physics": Group(share=0.75, members=()),
        "physics.theory": Group(share=1.0, members=("ana", "ben")),
        "bio": Group(quota=100, gpu_quota=4, accept_surplus=False, members=("cy",), budget_hours=1000),
    }
    assert policy.user_defaults == UserPolicy(max_queued=1000)
    assert policy.users == {
        "ana": UserPolicy(max_running=50, max_cpus=16, max_memory_mib=65_536),
        "ben": UserPolicy(priority_factor=4, max_running=5),
    }
    assert policy.qos == {
        "normal": Qos(default=True),
        "high": Qos(priority=10, members=("ana", "ben"), charge_factor=2, max_time_s=86_400, max_cpus=64),
    }
    for what in ("QOS high MaxTRESPerUser node", "root AdminLevel", "bio GrpTRES gres/gpu:a100", "cy Fairshare"):
        assert f"{what} is not carried over" in remarks
    assert "sbatch -A physics.theory" in remarks


def test_a_user_in_two_accounts_gets_the_higher_limit(run):
    accounts = "Account - a\nAccount - b\nParent - a\nUser - ana:MaxJobs=2\nParent - b\nUser - ana:MaxJobs=9"
    policy, remarks = imported(run(accounts))
    assert (policy.users, "most generous" in remarks) == ({"ana": UserPolicy(max_running=9)}, True)


def test_with_the_dump_a_partition_admits_its_accounts(run):
    policy, remarks = imported(run(CONF, DUMP))
    assert (policy.partitions["theory"].groups, "empty group" in remarks) == (("physics.theory",), False)


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        ([CONF, CONF], "go together"),
        ([CONF + DUMP], "both"),
        (["Parent - 'lost'"], "line 1: the parent lost"),
        ([DUMP + "Cluster - 'sea'"], "second cluster"),
    ],
)
def test_a_bad_file_prints_no_policy(run, texts, cause):
    result = run(*texts)
    assert (result.exit_code != 0, result.stdout, cause in result.stderr) == (True, "", True)
