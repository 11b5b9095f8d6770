"""Steps on two real workers: `srun`, `pbsdsh`, and the rsh that MPI's launchers call."""

import os
import shlex
import signal
import sys

import psutil
import pytest

from tests.support.pool import LocalPool
from tests.support.processes import is_alive
from tests.support.shims import Shell
from tests.support.steps import Allocation
from tests.support.waiting import wait_until

WHERE = "sh -c 'echo $SLURM_PROCID $JOBTRAIL_NODE'"
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    with LocalPool(tmp_path_factory.mktemp("pool")) as pool:
        pool.up("--no-worker")
        pool.workers = {node: pool.start("worker", "--name", node, "--cpus", 16) for node in ("n1", "n2")}
        yield Shell(pool)


@pytest.fixture(scope="module")
def job(shell):
    with Allocation(shell, "sbatch -N2 --ntasks-per-node=2") as job:
        yield job


@pytest.fixture(scope="module")
def pbs_job(shell):
    with Allocation(shell, "qsub -V -l nodes=2:ppn=2") as job:
        yield job


def pids_in(job, *names):
    """Once tasks have written them."""
    paths = [job.folder / name for name in names]
    wait_until(lambda: all(path.exists() and path.read_text().endswith("\n") for path in paths))
    return [int(path.read_text()) for path in paths]


def nodes_of(lines):
    return " ".join(line.split()[1] for line in lines)


def test_each_task_has_its_rank_its_nodes_folder_a_label_and_the_input(job):
    show = 'echo $SLURMD_NODENAME $SLURM_NODEID $SLURM_LOCALID $SLURM_GTIDS $(cat); test -d "$TMPDIR"; echo $TMPDIR >&2'
    done = job.run(f"echo fed | srun -l sh -ec '{show}'")
    assert done.lines == ["0: n1 0 0 0,1 fed", "1: n1 0 1 0,1 fed", "2: n2 1 0 2,3 fed", "3: n2 1 1 2,3 fed"]
    assert (done.code, len({line.split()[1] for line in done.err.splitlines()})) == (0, 2)


@pytest.mark.parametrize(
    ("options", "nodes"),
    [
        ("-m cyclic", "n1 n2 n1 n2"),
        pytest.param("-n3", "n1 n1 n2", marks=slow),
        pytest.param("-n2 -m block,Pack", "n1 n1", marks=slow),
        pytest.param("-n5 -O -m plane=2", "n1 n1 n2 n2 n1", marks=slow),
        pytest.param("-m arbitrary -w n2,n1,n2", "n2 n1 n2", marks=slow),
        pytest.param("-r1 -N1", "n2 n2", marks=slow),
        pytest.param("-x n1 -n1", "n2", marks=slow),
    ],
)
def test_distribution(job, options, nodes):
    assert nodes_of(job(f"srun {options} {WHERE}")) == nodes


@slow
def test_each_task_may_have_files_of_its_own(job):
    job("for t in 0 1; do echo in$t >in$t; done; srun -n2 -i in%t -o out-%N-%t cat")
    assert [(job.folder / name).read_text() for name in ("out-n1-0", "out-n2-1")] == ["in0\n", "in1\n"]


@slow
def test_one_task_may_have_the_input_or_the_output(job):
    assert job("echo fed | srun -l -i 2 cat; srun -l -o 3 echo said") == ["2: fed", "3: said"]


def test_the_first_bad_exit_may_end_the_rest(job):
    done = job.run("srun -K sh -c '[ $SLURM_PROCID = 3 ] || exec sleep 300; exit 5'")
    assert (done.code, done.err) == (5, "srun: error: n2: task 3: Exited with exit code 5\n")


def test_a_signal_reaches_every_task(job):
    task = 'trap "echo got $SLURM_PROCID; kill \\$!; exit" USR1; sleep 300 & echo $$ >trapping$SLURM_PROCID; wait'
    finish = job.start(f"srun -n2 sh -c '{task}' & echo $! >signalled; wait $!")
    srun, *_ = pids_in(job, "signalled", "trapping0", "trapping1")
    psutil.Process(srun).send_signal(signal.SIGUSR1)
    assert finish().lines == ["got 0", "got 1"]


@slow
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_term_from_another_session_reaches_each_task_once(job, send):
    name = send.__name__
    (job.folder / "count.py").write_text(
        "import os, signal, sys\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, heeded := {signal.SIGTERM, signal.SIGUSR1})\n"
        "while True:\n"
        "    print(os.getpid(), file=open(sys.argv[1] + os.environ['SLURM_PROCID'], 'a'), flush=True)\n"
        "    if signal.sigwait(heeded) == signal.SIGUSR1:\n"
        "        break\n"
    )
    finish = job.start(f"setsid srun -n2 {sys.executable} count.py {name} & echo $! >{name}; wait $!")
    srun, *_ = pids_in(job, name, f"{name}0", f"{name}1")

    def terms():
        return [len((job.folder / f"{name}{rank}").read_text().split()) - 1 for rank in range(2)]

    send(srun, signal.SIGTERM)
    wait_until(lambda: all(terms()))
    os.kill(srun, signal.SIGUSR1)
    assert (finish().code, terms()) == (0, [1, 1])


@slow
def test_a_low_limit_of_open_files_holds_for_the_tasks_but_not_for_their_number(job):
    assert job("ulimit -Sn 64; srun -O -n60 -l sh -c 'ulimit -Sn' | cut -d: -f2") == [" 64"] * 60


def test_a_killed_srun_ends_its_tasks_everywhere(job):
    job.start("srun -n2 sh -c 'echo $$ >doomed$SLURM_PROCID; exec sleep 300' & echo $! >killed; wait")
    srun, *tasks = pids_in(job, "killed", "doomed0", "doomed1")
    psutil.Process(srun).kill()
    wait_until(lambda: not any(map(is_alive, tasks)))


@slow
def test_a_task_dies_with_its_shepherd_while_its_worker_is_stopped(shell):
    task = "trap '' TERM HUP; echo $$ $PPID >orphan; exec sleep 300"
    job = shell(f"sbatch --parsable -N2 --no-requeue --wrap {shlex.quote(f'srun -n1 -w n2 sh -c {shlex.quote(task)}')}")
    written = shell.pool.work / "orphan"
    pid, agent = map(int, wait_until(lambda: written.exists() and written.read_text().split()))
    worker = psutil.Process(shell.pool.workers["n2"].pid)
    worker.suspend()
    try:
        psutil.Process(agent).parent().kill()
        wait_until(lambda: not is_alive(pid))
    finally:
        worker.resume()
    shell(f"scancel {job.stdout}", check=False)


@slow
def test_a_farm_of_steps_fills_both_nodes_and_no_more(job):
    task = "echo $JOBTRAIL_NODE; echo $$ >>farm; until [ -e harvest ]; do sleep 0.05; done"
    finish = job.start(f"touch farm told; for i in 1 2 3 4 5; do srun -n1 sh -c '{task}' 2>>told & done; wait")
    farm, told = job.folder / "farm", job.folder / "told"
    wait_until(
        lambda: told.exists() and "temporarily disabled" in told.read_text() and farm.read_text().count("\n") > 3
    )
    assert farm.read_text().count("\n") == 4
    (job.folder / "harvest").touch()
    assert finish().lines in (["n1"] * 3 + ["n2"] * 2, ["n1"] * 2 + ["n2"] * 3)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("-n5", "the step asks for 5 CPUs; the job has 4"),
        pytest.param("-N3", "Only allocated 2 nodes asked for 3", marks=slow),
        pytest.param("-N1 -n3", "the step asks for 3 CPUs; the job has 2 on 1 of its nodes", marks=slow),
        pytest.param("-w n7", "the step asks for the node n7; the job has n1,n2", marks=slow),
        pytest.param("-G1", "the step asks for 1 GPUs; the job has 0", marks=slow),
    ],
)
def test_a_step_that_is_too_large_is_refused_with_both_figures(job, options, said):
    done = job.run(f"srun {options} echo ran")
    assert (done.code, done.out, said in done.err) == (1, "", True)


def test_tasks_meet_through_pmi_and_a_deserter_fails_the_step(job):
    ask = "ask() { echo cmd=$* >&$PMI_FD; read reply <&$PMI_FD; }; ask init pmi_version=1"
    meet = "ask put key=$PMI_RANK value=$JOBTRAIL_NODE; ask barrier_in; ask get key=$((1 - PMI_RANK))"
    leave = "echo $PMI_RANK ${reply##*=}; ask barrier_in; [ $PMI_RANK = 1 ] || ask barrier_in"
    done = job.run(f"srun -n2 bash -c '{ask}; {meet}; {leave}'")
    assert (done.code, done.lines) == (1, ["0 n2", "1 n1"])
    assert "rank 1 on n2 exited without calling MPI_Finalize" in done.err


@slow
def test_a_step_within_a_step_does_not_inherit_its_servers(job):
    assert job("srun -n1 srun --mpi=none -n2 sh -c 'env | grep -c -e ^PMI -e btl_vader; true'") == ["0", "0"]


@slow
@pytest.mark.parametrize("node", ["n1", "n2"])
def test_a_step_outlasts_a_killed_worker(shell, job, node):
    task = f"echo before; echo $$ >up-{node}; until [ -e go-{node} ]; do sleep 0.05; done; seq 50000; touch said-{node}"
    finish = job.start(f"srun -n1 -w n2 sh -c '{task}; exit 4'")
    pids_in(job, f"up-{node}")
    pool = shell.pool
    pool.workers[node].kill()
    pool.workers[node].wait()
    (job.folder / f"go-{node}").touch()
    wait_until((job.folder / f"said-{node}").exists)
    pool.workers[node] = pool.start("worker", "--name", node, "--cpus", 16)
    done = finish()
    assert (done.code, done.out.split()) == (4, ["before", *map(str, range(1, 50001))])


@pytest.mark.parametrize(
    ("options", "copies"),
    [
        ("", ["n1 0 0", "n1 0 1", "n2 1 2", "n2 1 3"]),
        pytest.param("-u -o", ["n1 0 0", "n2 1 2"], marks=slow),
        pytest.param("-c 5 --", ["n1 0 0", "n1 0 0", "n1 0 1", "n2 1 2", "n2 1 3"], marks=slow),
        pytest.param("-n 3", ["n2 1 3"], marks=slow),
        pytest.param("-h n2", ["n2 1 2"], marks=slow),
    ],
)
def test_pbsdsh_runs_a_copy_for_each_slot(pbs_job, options, copies):
    assert pbs_job(f"pbsdsh {options} sh -c 'echo $JOBTRAIL_NODE $PBS_NODENUM $PBS_VNODENUM' --help") == copies


@slow
def test_pbsdsh_sets_the_variables_that_it_is_given(pbs_job):
    assert pbs_job.run("pbsdsh -E -e STAGE=fit,HOME -n 2 sh -c 'echo $STAGE'").out == "fit\n"


@slow
def test_pbsdsh_may_run_one_copy_after_another(pbs_job):
    done = pbs_job.run("pbsdsh -s -v -u sh -c 'echo $PBS_TASKNUM >&2; exit $PBS_VNODENUM'")
    assert done.code == 2
    assert done.err.replace("pbsdsh: ", "").splitlines() == [
        *("spawned task 0 on n1", "2", "task 0 exit status 0"),
        *("spawned task 2 on n2", "3", "task 2 exit status 2"),
    ]


@slow
@pytest.mark.parametrize(
    ("line", "code", "said"),
    [
        ("pbsdsh", 2, "no program is given"),
        ("pbsdsh -u -n 1 true", 2, "-n does not go with -u"),
        ("pbsdsh -c 0 true", 2, "-c takes a number from 1"),
        ("pbsdsh -h n7 true", 1, "'n7' is not a node of this job, which has n1,n2"),
        ("pbsdsh -n 2 absent", 254, "task 2 on n2: absent: No such file"),
        ("jobtrail-rsh n7 true", 255, "'n7' is not a node of this job, which has n[1-2]"),
        ("jobtrail-rsh n2", 255, "usage"),
    ],
)
def test_bad_calls_name_their_cause(pbs_job, line, code, said):
    done = pbs_job.run(line)
    assert (done.code, said in done.err) == (code, True)


@slow
def test_rsh_joins_its_words_and_waits_for_what_detaches(pbs_job):
    detached = "'(while kill -0 $$ 2>/dev/null; do :; done; sleep 0.1; echo $JOBTRAIL_NODE >detached) >&- 2>&- &'"
    assert pbs_job(f"$HYDRA_LAUNCHER_EXEC n2 {detached} exit 3; echo $?; cat detached $HYDRA_HOST_FILE") == [
        *("3", "n1:2", "n2", "n2:2")
    ]


@slow
def test_a_killed_rsh_ends_what_has_detached(pbs_job):
    pbs_job.start("jobtrail-rsh n2 'setsid sleep 300 & echo $! >daemon' & echo $! >rsh; wait")
    rsh, daemon = pids_in(pbs_job, "rsh", "daemon")
    psutil.Process(rsh).kill()
    wait_until(lambda: not is_alive(daemon))


@slow
def test_the_launchers_variables_are_defaults_that_no_further_job_inherits(pbs_job):
    submit = "sbatch -Q --wait -o inner --wrap 'env | grep -e HYDRA -e _MCA_ -e launchers -e ^PMI'"
    assert pbs_job(f"HYDRA_LAUNCHER=fork srun -n1 -w n2 {submit} >/dev/null; cat inner") == ["HYDRA_LAUNCHER=fork"]
    show = "printenv HYDRA_LAUNCHER HYDRA_ENV"
    submit = f"HYDRA_LAUNCHER=fork jobtrail run --nodes 2 -- {show}"
    assert pbs_job(submit) == ["fork", "none"]


@slow
def test_a_running_step_is_listed_measured_signalled_and_cancelled_alone(shell):
    def ask(line):
        return shell(line).stdout.strip()

    holder = "import os, time; kept = b'x' * (int(os.environ['SLURM_PROCID']) * 80 << 20); time.sleep(300)"
    trap = 'trap "touch got.$SLURM_PROCID" USR1; touch up.$SLURM_PROCID; while :; do sleep 0.05; done'
    with Allocation(shell, "sbatch -N2") as job:
        [number] = job("srun -N1 -n1 printenv SLURM_JOB_ID")
        holding = job.start(
            f"srun -J holder sh -c 'touch holding; exec \"$@\"' sh {sys.executable} -c {shlex.quote(holder)}"
        )
        wait_until((job.folder / "holding").exists)
        trapping = job.start(f"srun --overlap sh -c {shlex.quote(trap)}")
        wait_until(lambda: len(list(job.folder.glob("up.*"))) == 2)
        shell(f"scancel -s USR1 {number}.2")
        wait_until(lambda: len(list(job.folder.glob("got.*"))) == 2)
        shell(f"scancel {number}.2")
        assert trapping().code == 137

        def peak_kib():  # the large task is not on the head
            return int(ask(f"sstat -nP -o MaxRSS -j {number}.1").removesuffix("K") or 0)

        wait_until(lambda: peak_kib() > 80 << 10)
        listing = f"sacct -nP -o JobName,State,NTasks,NodeList -j {number}.0,{number}.1,{number}.2"
        expected = ["printenv|COMPLETED|1|n1", "holder|RUNNING|2|n[1-2]", "sh|CANCELLED|2|n[1-2]"]
        wait_until(lambda: ask(listing).split() == expected)
        assert ask("scontrol liststeps n2").split()[2:] == [number, "1"]
        shell(f"scancel {number}.1")
        assert holding().code == 137
    wait_until(lambda: not ask(f"squeue -h -j {number}"))
    state, peak = ask(f"sacct -nP -o State,MaxRSS -j {number}.1").split("|")
    assert (state, 80 << 10 < int(peak.removesuffix("K")) < 160 << 10) == ("CANCELLED", True)
    assert ask(f"sacct -nX -o State -j {number}") == "COMPLETED"
    assert "signal KILL to step 1" in ask(f"jobtrail history {number}")
