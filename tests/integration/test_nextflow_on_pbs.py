"""What Nextflow's executors `pbs`, `pbspro` and `moab` run, and how they read the answers.

The directives, commands and rules are those of PbsExecutor, PbsProExecutor and MoabExecutor in its source. It reads
stderr with stdout, and its shell lines go through the shims.
"""

import getpass
import shlex
from collections.abc import Callable
from typing import NamedTuple
from xml.etree import ElementTree

import pytest

from tests.support.shims import Shell, run_command
from tests.support.waiting import wait_until

FILTER = "{ grep -E '(Job Id:|job_state =)' || true; }"
EVERY_SERVER = """$( qstat -B | grep -E -v '(^Server|^---)' | awk -v ORS=' ' '{print "@"$1}' )"""


def one_line(text):
    [job] = text.strip().split("\n")
    return job


def id_in_xml(text):
    return ElementTree.fromstring(text).find("job").get("JobID")


def states_of_pbs(text):
    meanings, states, job = {"R": "running", "Q": "pending", "H": "hold"}, {}, None
    for line in text.splitlines():
        if line.startswith("Job Id:"):
            job = line.removeprefix("Job Id:").strip()
        states[job] = meanings.get(line.partition("job_state =")[2].strip(), "unknown")
    return states


def states_of_moab(text):
    of_queues, of_jobs = {"active": "running", "eligible": "pending"}, {"UserHold": "hold", "Idle": "hold"}
    return {
        job.get("JobID"): of_queues.get(queue.get("option")) or of_jobs.get(job.get("State"))
        for queue in ElementTree.fromstring(text).findall("queue")
        if int(queue.get("count"))
        for job in queue.findall("job")
    }


class Executor(NamedTuple):
    prefix: str
    resources: list[str]
    submit: str
    job_id: Callable
    status: str
    states: Callable
    kill: Callable


TORQUES = ["-q long", "-l nodes=1:ppn=8", "-l walltime=01:00:00", "-l mem=0.5gb"]
EXECUTORS = {
    "pbs": Executor(
        "#PBS",
        [*TORQUES, "-P optics"],
        "qsub -N nf-align_1 .command.run",
        one_line,
        f"set -o pipefail; qstat -f -1 long | {FILTER}",
        states_of_pbs,
        lambda jobs: f"qdel {' '.join(jobs)}",
    ),
    "pbspro": Executor(
        "#PBS",
        ["-l select=1:ncpus=8:mem=512mb", "-l walltime=01:00:00", "-P optics"],
        "qsub -N nf-align_1 .command.run",
        one_line,
        f"set -o pipefail; qstat -f {EVERY_SERVER} | {FILTER}",
        states_of_pbs,
        lambda jobs: f"qdel {' '.join(jobs)}",
    ),
    "moab": Executor(
        "#MSUB",
        TORQUES,
        "msub --xml .command.run",
        id_in_xml,
        f"showq --xml -w user={getpass.getuser()}",
        states_of_moab,
        lambda jobs: f"mjobctl -c {','.join(jobs)}",
    ),
}


@pytest.fixture(scope="module")
def shell(shared_pool):
    return Shell(shared_pool)


@pytest.fixture
def run(shared_pool, tmp_path, monkeypatch, capsys):
    """Gives both streams of a command that succeeds."""
    monkeypatch.setenv("JOBTRAIL_HOME", str(shared_pool.home))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)

    def run(line):
        command, *arguments = shlex.split(line)
        code, (stdout, stderr) = run_command(shared_pool, command, arguments), capsys.readouterr()
        assert code == 0, stderr
        return stderr + stdout

    return run


def write_task(folder, executor, directives, body):
    lines = [f"{executor.prefix} {line}" for line in ("-N nf-align_1", "-j oe", *directives)]
    (folder / ".command.run").write_text("\n".join(["#!/bin/bash", *lines, f"NXF_CHDIR={folder}", body, ""]))


@pytest.mark.parametrize("executor", EXECUTORS.values(), ids=EXECUTORS)
def test_tasks_are_submitted_seen_and_killed(executor, shared_pool, shell, run, tmp_path):
    log = tmp_path / ".command.log"

    def submit(*cluster_options):
        write_task(tmp_path, executor, [f"-o {log}", *executor.resources, *cluster_options], "echo up; exec sleep 300")
        return executor.job_id(run(executor.submit))

    running = submit()
    wait_until(lambda: log.exists() and log.read_text().endswith("up\n"))
    expected = {running: "running", submit(): "pending", submit("-h -k oe"): "hold"}
    assert executor.states(shell(f"exec 2>&1; {executor.status}").stdout) == expected
    run(executor.kill(list(reversed(expected))))
    with shared_pool.connect_sync() as client:
        assert client.wait(list(expected), timeout=30).states == {"removed": 3}
        assert {(job.cpus, job.memory_mib, job.time_limit_s) for job in client.show(list(expected))} == {(8, 512, 3600)}


@pytest.mark.parametrize(
    ("name", "option", "index"), [("pbs", "-t", "PBS_ARRAYID"), ("pbspro", "-J", "PBS_ARRAY_INDEX")]
)
def test_the_tasks_of_an_array_have_its_id_with_their_index(name, option, index, shared_pool, run, tmp_path):
    executor = EXECUTORS[name]
    write_task(tmp_path, executor, [f"{option} 0-1", "-o /dev/null"], f'echo "$PBS_JOBID" > "$NXF_CHDIR/${index}"')
    array = executor.job_id(run(executor.submit))
    with shared_pool.connect_sync() as client:
        assert client.wait(array.removesuffix("[]"), timeout=30).ok
    assert [(tmp_path / task).read_text().strip() for task in "01"] == [
        array.replace("[]", f"[{task}]") for task in "01"
    ]
