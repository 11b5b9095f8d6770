"""What Slurm reads from its accounting database, which the peers' harness lacks; and the listings' variables."""

import getpass
import json
import os
import time

import pytest

from tests.support.slurm import Slurm
from tests.support.waiting import wait_until

USER = getpass.getuser()
POLICY = {
    "limits": {"matlab": 4},
    "groups": {"physics": {"quota": 6}, "physics.lhc": {"quota": 3, "budget_hours": 10}, "bio": {"members": ["ana"]}},
    "qos": {"fast": {"priority": 5, "max_time": "1h", "max_running": 3, "groups": ["physics"]}},
}


@pytest.fixture(scope="module")
def ended(shared_pool):
    """The id of a job that had steps, was requeued, and then failed."""
    shared_pool.run("shims", shims := shared_pool.work / "shims")
    script = f"""
        PATH={shims}:$PATH
        [ "$SLURM_RESTART_COUNT" ] || {{ touch ready; exec sleep 300; }}
        srun -Q true
        srun -Q -n1 -J second sh -c 'exit 2'
        exit 3
    """
    (shared_pool.work / "job.sh").write_text(f"#!/bin/sh\n#SBATCH -J twice -n 2 -t 10 --mem 2G -A physics\n{script}")
    with shared_pool.connect_sync() as client:
        client.apply_config(POLICY)
        job = shared_pool.run("submit", "job.sh").stdout.split()[0]
        wait_until((shared_pool.work / "ready").exists)
        client.requeue(job)
        client.wait(job)
    return job


@pytest.fixture
def slurm(shared_pool, ended, capsys, monkeypatch):
    return Slurm(shared_pool, capsys, monkeypatch)


def test_sacct_has_steps_and_with_duplicates_earlier_attempts(slurm, ended):
    line = f"sacct -nP -j {ended} -o JobID,JobName,State,ExitCode,DerivedExitCode,Restarts,AllocCPUS"
    latest = [
        f"{ended}|twice|FAILED|3:0|2:0|1|2",
        f"{ended}.batch|batch|FAILED|3:0|||2",
        f"{ended}.0|true|COMPLETED|0:0|||2",
        f"{ended}.1|second|FAILED|2:0|||1",
    ]
    earlier = [f"{ended}|twice|REQUEUED|0:15|0:0|0|2", f"{ended}.batch|batch|CANCELLED|0:15|||2"]
    assert slurm(line).splitlines() == latest
    assert slurm(f"{line} -D").splitlines() == earlier + latest
    assert slurm(f"{line} -DX").splitlines() == [earlier[0], latest[0]]
    assert slurm(f"{line} -s RQ").splitlines() == earlier
    assert slurm(f"sacct -nP -j {ended}.1,{ended}.batch -o State,ExitCode") == "FAILED|3:0\nFAILED|2:0"
    assert slurm(f"sacct -nP -j {ended} -o State") == "FAILED"

    (_, first_end), (second_submit, _) = (it.split("|") for it in slurm(f"sacct -nPD -j {ended} -o Submit,End").split())
    assert first_end == second_submit


def test_sacct_in_json(slurm, ended):
    first, second = json.loads(slurm(f"sacct --json -D -j {ended}"))["jobs"]
    assert (first["state"]["current"], first["exit_code"]["signal"]["name"]) == (["REQUEUED"], "TERM")
    assert (second["job_id"], second["time"]["limit"]["number"]) == (int(ended), 10)
    assert {"type": "mem", "name": "", "id": 2, "count": 2048} in second["tres"]["allocated"]
    endings = {step["step"]["name"]: step["exit_code"]["return_code"]["number"] for step in second["steps"]}
    assert endings == {"batch": 3, "true": 0, "second": 2}


@pytest.mark.parametrize(
    ("options", "is_found"),
    [
        ("-I 2", True),
        ("-I 3-1k", False),
        ("-i 1 -k 5 -K 20 -A physics", True),
        ("-k 5", False),
        (f"-u {os.getuid()} -g {os.getgid()}", True),
        ("-W none", False),
        ("-N nowhere", False),
        ("-s R", False),
        ("-s R -S now-1hour -E now", True),
        ("-s F,TO", True),
        ("-s F -S now-2hours -E now-1hour", False),
    ],
)
def test_sacct_filters(slurm, ended, options, is_found):
    assert slurm(f"sacct -nPX --name twice -o JobID {options}") == ended * is_found


def test_sacct_takes_every_field_and_unit(slurm, ended):
    names = slurm("sacct --helpformat").split()
    heading, *rows = slurm(f"sacct -P -D -j {ended} -o ALL").splitlines()
    assert (heading.split("|"), {row.count("|") for row in rows}) == (names, {len(names) - 1})
    sizes = f"sacct -nP -j {ended} -o ReqMem,ReqTRES"
    assert slurm(f"{sizes} --noconvert") == "2048M|billing=2,cpu=2,mem=2048M,node=1"
    assert slurm(f"{sizes} --units=T") == "0.00T|billing=2,cpu=2,mem=0.00T,node=1"
    assert slurm(f"sacct -B -j {ended}").splitlines()[:3] == [f"Batch Script for {ended}", "-" * 80, "#!/bin/sh"]


def test_a_raw_id_is_a_number_but_for_snakemake(slurm):
    array = slurm.submit("-H -a 3-4 -J tasks")
    raw = slurm(f"sacct -nP --array -j {array} -o JobIDRaw").split()
    assert [int(each) < 2**31 and slurm(f"sacct -nP -j {each} -o JobID") for each in raw] == [
        f"{array}_3",
        f"{array}_4",
    ]
    snakemakes = "sacct -X --parsable2 --noheader --format=JobIdRaw,State --name tasks"
    assert slurm(snakemakes) == f"{array}_3|PENDING\n{array}_4|PENDING"
    assert json.loads(slurm(f"sacct --json -j {array}"))["jobs"][0]["array"]["task"] == "0x18"


def test_variables_stand_for_options_that_are_not_given(slurm, monkeypatch):
    job = slurm.submit("-H -L matlab:2 -a 1,3,5,7,9,11 -J licensed")
    variables = {"SQUEUE_LICENSES": "matlab", "SQUEUE_FORMAT": "%j %W %K", "SLURM_BITSTR_LEN": "8"}
    for name, value in (variables | {"SLURM_TIME_FORMAT": "in %Y"}).items():
        monkeypatch.setenv(name, value)
    assert slurm("squeue -h") == "licensed matlab:2 1,3,..."
    assert slurm("squeue -h -L other") == ""
    year = time.strftime("in %Y")
    assert slurm("squeue -h -O SubmitTime:0") == slurm(f"sacct -nP -j {job} -o Submit") == year
    assert f"SubmitTime={year} " in slurm(f"scontrol show job {job}")


@pytest.mark.parametrize(
    "line", ["squeue -h -n", "squeue -h -u", "sacct -n --name", "sshare -n -A", "sacctmgr -n show user"]
)
def test_bytes_that_are_not_utf8_match_nothing(slurm, line):
    assert slurm(f"{line} caf\udce9") == ""


def test_sshare_shows_the_tree_of_groups(slurm):
    assert slurm("sshare -P -o Account,User,RawShares,GrpTRESMins -A physics,physics.lhc").splitlines() == [
        "Account|User|RawShares|GrpTRESMins",
        "physics||6|",
        f" physics|{USER}|1|",
        " physics.lhc||3|billing=600",
        f"  physics.lhc|{USER}|1|",
    ]
    used, unused = map(float, slurm("sshare -nPU -o FairShare -A physics,physics.lhc").split())
    assert used <= unused == 1
    [shown] = json.loads(slurm("sshare --json -U -A physics"))["shares"]["shares"]
    assert (shown["name"], shown["parent"], shown["type"]) == (USER, "physics", ["USER"])


@pytest.mark.parametrize(
    ("line", "printed"),
    [
        (f"sacctmgr -n -s list user {USER} format=account%256", "physics physics.lhc"),
        ("sshare -U --format Account%256 --noheader", "physics physics.lhc"),
        ("sacctmgr -nP show account format=account,org", "bio|bio physics|physics physics.lhc|physics root|root"),
        ("sacctmgr -nP show assoc where account=physics user= format=parentname,share,qos", "root|6|fast"),
        ("sacctmgr -nP show assoc account=physics withsub user= format=share,grptresmins", "6| 3|billing=600"),
        ("sacctmgr -nP show qos fast format=name,prio,maxwall,MaxJobsPerUser", "fast|5|01:00:00|3"),
        ("sacctmgr -nP show cluster format=cluster", "jobtrail"),
        ("sacctmgr -nP show resource format=name,count", "matlab|4"),
        ("sacctmgr -P show wckey", "WCKey|Cluster|User"),
        ("scontrol -o show licenses", "LicenseName=matlab Total=4 Used=0 Free=4 Reserved=0 Remote=no"),
        ("sprio -h -w -o %i,%S,%A,%F", "Weights,1,1,0"),
    ],
)  # fmt: skip
def test_the_policy_in_slurms_terms(slurm, line, printed):
    assert slurm(line).split() == printed.split()


def test_sacctmgr_in_json(slurm):
    [user] = json.loads(slurm(f"sacctmgr --json show user {USER} withassoc"))["users"]
    assert [each["account"] for each in user["associations"]] == ["root", "physics", "physics.lhc"]


def test_a_drain_is_told_of_with_its_author(slurm):
    node = slurm("sinfo -h -o %n")
    slurm(f"scontrol update NodeName={node} State=DRAIN Reason=fan")
    assert slurm("sinfo -hR -o '%E %u %t'") == f"fan {USER} drain"
    slurm(f"scontrol update NodeName={node} State=RESUME")
    assert slurm("sacctmgr -nP show event format=NodeName,State,Reason,User") == f"{node}|DRAIN|fan|{USER}"
    assert slurm("sacctmgr -n show event CondFlags=Open") == ""


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("sacct -u no-such-user", "Invalid user id: no-such-user"),
        ("sacct -i many", "--nnodes: 'many' is not a number"),
        ("sacct -B", "name the jobs with --jobs"),
        ("sshare -o luck", 'Invalid field requested: "luck"'),
        ("sacctmgr add user ana", "the pool's policy has all this"),
        ("sacctmgr show cats", "No valid entity"),
        ("sacctmgr show user format=luck", "Unknown field 'luck'"),
        ("sacctmgr show user luck=1", "Unknown condition: luck=1"),
    ],
)
def test_bad_input_is_named(slurm, line, words):
    done = slurm.run(line)
    assert (done.code, done.out, words in done.err) == (1, "", True)
