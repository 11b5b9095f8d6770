"""DAG files on a real pool: against the recorded answers of the real DAGMan, and through HTCondor's commands."""

import asyncio
import re
from pathlib import Path

import pytest

from tests.peers import dag_cases
from tests.peers.dag_cases import CASES
from tests.support.htcondor import Condor


@pytest.fixture
def condor(shared_pool, capsys, monkeypatch, tmp_path):
    with Condor(shared_pool, capsys, monkeypatch, tmp_path) as condor:
        yield condor


def events(log):
    return re.findall(r"^(\d{3}) \(", Path(log).read_text(), re.MULTILINE)


def submit(condor, arguments):
    return re.search(r"^1 job\(s\) submitted to cluster (\d+)\.$", condor(f"condor_submit_dag {arguments}"), re.M)[1]


async def test_the_same_runs_as_under_dagman(shared_pool):
    outcomes = await asyncio.gather(*(dag_cases.run_here(shared_pool, case) for case in CASES))
    assert dict(zip(CASES, outcomes, strict=True)) == dag_cases.recorded()["outcomes"]


def test_the_logs_of_the_dag_and_of_its_nodes(condor):
    Path("work").mkdir()
    Path("work/a.sub").write_text("shell = exit $(code)\nlog = $(JOB).log\nqueue\n")
    Path("work/flow.dag").write_text(
        'JOB A a.sub\nJOB B a.sub\nJOB C a.sub\nVARS ALL_NODES code="0"\nVARS B code="3"\nRETRY B 1 UNLESS-EXIT 9\n'
        "PARENT A CHILD B\nPARENT B CHILD C\n"
    )
    submit(condor, "-UseDagDir -MaxIdle 5 -import_env work/flow.dag")
    assert condor("condor_wait -wait 60 work/flow.dag.dagman.log") == "All jobs done.\n"
    assert events("work/flow.dag.dagman.log") == ["000", "005"]
    assert "(return value 1)" in Path("work/flow.dag.dagman.log").read_text()
    assert (events("work/A.log"), events("work/B.log")) == (["000", "001", "005"], ["000", "001", "005"] * 2)
    assert not Path("work/C.log").exists()

    submit(condor, "-force -usedagdir work/flow.dag")
    condor("condor_wait -wait 60 work/flow.dag.dagman.log")
    assert events("work/A.log") == ["000", "001", "005"] * 2


def test_a_dag_is_listed_held_and_removed_as_one(condor):
    Path("a.sub").write_text("executable = /bin/true\nrequest_cpus = 99\nqueue\n")
    for name in ("flow.dag", "other.dag"):
        Path(name).write_text("JOB A a.sub\nJOB B a.sub\nPARENT A CHILD B\n")
    first, second = submit(condor, "-priority -3 flow.dag"), submit(condor, "-batch-name mine other.dag")
    assert re.findall(r"^\S+ +(\S+) .* 2 \d+\.0-1$", condor("condor_q"), re.M) == [f"flow.dag+{first}", "mine"]
    condor(f"condor_hold {first}")
    listed = condor(f"condor_q -constraint DAGManJobId=={first} -af DAGNodeName JobStatus JobPrio")
    assert listed == "A 5 -3\nB 5 -3\n"
    condor(f"condor_rm {first} {second}")
    assert condor("condor_wait -wait 60 flow.dag.dagman.log") == "All jobs done.\n"


def test_what_submits_nothing(condor):
    Path("flow.dag").write_text("JOB A none NOOP\n")
    assert "-no_submit given" in condor("condor_submit_dag -no_submit flow.dag")
    for arguments, cause in {
        "-AlwaysRunPost flow.dag": "-alwaysrunpost is not supported",
        "flow.dag flow.dag": "give one DAG file",
        "-priority high flow.dag": "-priority needs a whole number",
        "absent.dag": "absent.dag: cannot read it",
    }.items():
        code, stdout, stderr = condor.run(f"condor_submit_dag {arguments}")
        assert (code, stdout, cause in stderr) == (1, "", True), stderr
    assert not Path("flow.dag.dagman.log").exists()
