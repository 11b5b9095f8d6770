"""The other schedulers' interactive commands, on a real pool of 8 CPUs."""

import re
import shlex
import signal
import subprocess
import termios
from contextlib import contextmanager, suppress

import pytest

from jobtrail import Refused
from tests.support.pool import LocalPool
from tests.support.shims import Shell
from tests.support.terminal import Terminal
from tests.support.waiting import PATIENCE_S, wait_until

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def shell(shared_pool):
    shell = Shell(shared_pool)
    shell.env["SHELL"] = "/bin/sh"
    return shell


@pytest.fixture(scope="module")
def client(shared_pool):
    with shared_pool.connect_sync() as client:
        yield client


@contextmanager
def running(client, script="exec sleep 300", output="/dev/null", **options):
    job = client.submit(["sh", "-c", script], output=output, **options)
    wait_until(lambda: client.show(job)[0].started)
    try:
        yield job.id
    finally:
        with suppress(Refused):  # it may end by itself at any moment
            client.remove(job)
        client.wait(job)


@contextmanager
def started(shell, line):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(shlex.split(line), cwd=shell.pool.work, env=shell.env, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def on_terminal(shell, line):
    return Terminal(shlex.split(line), size=(30, 100), cwd=shell.pool.work, env=shell.env)


def last(client):
    return client.show("last")[0]


def test_srun_runs_one_task_as_a_job(shell, client):
    script = "tr a-z A-Z; echo $SLURM_NTASKS $SLURM_STEPID $SLURM_CPUS_PER_TASK $SLURM_JOB_NAME; exit 7"
    done = shell(f"SLURM_TIMELIMIT=5 SLURM_CPUS_PER_TASK=3 srun -c 2 sh -c '{script}'", input="hi\n", check=False)
    job = last(client)
    assert (done.returncode, done.stdout) == (7, "HI\n1 0 2 sh\n")
    assert done.stderr == f"srun: error: {job.node}: task 0: Exited with exit code 7\n"
    assert (job.state, job.interactive) == ("failed", True)
    assert shell(f"sacct -nP -o Timelimit,AllocCPUS -j {job.id.removesuffix('.0')}").stdout == "00:05:00|2\n"


def test_srun_runs_several_tasks_and_keeps_exported_values_out_of_the_log(shell, client):
    done = shell("srun -n 2 -l --export=ALL,WORD=secret sh -c 'echo $SLURM_PROCID $WORD $(cat)'", input="in")
    assert (sorted(done.stdout.splitlines()), done.stderr) == (["0: 0 secret in", "1: 1 secret in"], "")
    assert last(client).state == "completed"
    assert "secret" not in repr(last(client))


@slow
@pytest.mark.parametrize(
    ("line", "code", "out", "err"),
    [
        ("srun no-such-program", 2, "", "execve(): no-such-program: No such file"),
        ("srun -n 2 no-such-program", 2, "", "execve(): no-such-program: No such file"),
        ("srun sh -c 'kill -9 $$'", 137, "", "task 0: Killed"),
        ("srun sh -c 'scancel $SLURM_JOB_ID; sleep 300'", 143, "", "removed"),
        ("srun -c 9 true", 1, "", "Unable to allocate resources: Requested node configuration is not available"),
        ("SLURM_EXIT_ERROR=9 srun -d afterok:99999 true", 9, "", "Job dependency problem"),
        ("srun -t never true", 255, "", "Invalid --time"),
        ("srun --jobid 99999 true", 1, "", "Unable to confirm allocation for job 99999"),
        ("srun -O -n 9 sh -c 'echo $SLURM_CPUS_ON_NODE' | uniq -c | xargs", 0, "9 1\n", ""),
        ("echo x > in; srun -i in -o out.%t -e err sh -c 'cat; echo y >&2' && cat out.0 err", 0, "x\ny\n", ""),
        ("mkdir d; echo 'echo ${PWD##*/}' > d/x; chmod +x d/x; srun -D d x; srun -lD d x", 0, "d\n0: d\n", ""),
        ("A=1 B=2 srun --export=B sh -c 'echo $A$B'", 0, "2\n", ""),
        ("PYTHONHOME=/nowhere srun -l printenv PYTHONHOME", 0, "0: /nowhere\n", ""),
        ("s=$(which srun); PATH=/usr/bin:/bin $s -l echo hi", 0, "0: hi\n", ""),
        ("SLURM_CLUSTER_NAME=other SLURM_JOB_ID=1 SLURM_NTASKS=4 srun echo hi", 0, "hi\n", ""),
        ("srun -c 2 srun -n 2 -c 1 printenv PMI_SIZE", 0, "2\n2\n", ""),
        ("salloc no-such-program", 1, "", 'Unable to run command "no-such-program"'),
        ("salloc --no-shell true", 1, "", "does not go with a command"),
        ("salloc --container-image=debian true", 1, "", "give it to srun"),
        ("salloc -K sh -c 'scancel $SLURM_JOB_ID; exec sleep 300'", 1, "", "has been revoked"),
        ("qsub -x /dev/null", 1, "", "the script is empty"),
        ("echo true | qsub -x", 2, "", "-x needs -I"),
        ("qsub -I -x", 2, "", "-x needs a script or a command"),
        ("qsub -I -t 1-3", 1, "", "not an array"),
        ("condor_submit -i 'environment=A=$(Cluster)'", 1, "", "$(Cluster) cannot be in"),
        ("condor_ssh_to_job 99999 true", 1, "", "No such job: 99999.0"),
        ("condor_ssh_to_job -ssh sftp 1", 1, "", "-ssh is not supported"),
        ("condor_tail me", 1, "", "is not a job"),
    ],
)  # fmt: skip
def test_endings_and_refusals(shell, client, line, code, out, err):
    done = shell(line, check=False)
    assert (done.returncode, done.stdout) == (code, out), done.stderr
    assert err in done.stderr if err else not done.stderr
    wait_until(lambda: not client.queue())


@slow
def test_srun_says_that_it_waits(shell, client):
    with running(client, cpus=8) as blocker:
        hasty = shell("SLURM_EXIT_IMMEDIATE=5 srun --immediate true", check=False)
        assert (hasty.returncode, last(client).state) == (5, "removed")
        assert hasty.stderr.startswith("srun: error: Unable to allocate resources: Requested nodes are busy")
        assert shell("srun -Q -I2 true", check=False).stderr.count("\n") == 1

        with started(shell, "srun true") as interrupted:
            assert "queued" in interrupted.stderr.readline()
            interrupted.send_signal(signal.SIGINT)
            assert (interrupted.wait(PATIENCE_S), last(client).state) == (130, "removed")

        with started(shell, "srun echo hi") as patient:
            job = re.fullmatch(r"srun: job (\d+) queued and waiting for resources\n", patient.stderr.readline())[1]
            client.remove(blocker)
            assert patient.stdout.read() == "hi\n"
            assert patient.stderr.read() == f"srun: job {job} has been allocated resources\n"


@slow
@pytest.mark.parametrize("options", ["", "-l"])
def test_a_signal_reaches_a_task_once(shell, client, options):
    counter = """if True:
        import signal
        wanted = {signal.SIGUSR1, signal.SIGUSR2}
        signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
        print("ready", flush=True)
        while True:
            print(signal.Signals(signal.sigwait(wanted)).name, flush=True)
    """
    with started(shell, f"srun {options} python3 -c {shlex.quote(counter)}") as srun:
        assert "ready" in srun.stdout.readline()
        for _ in range(10):  # a second copy may merge with the first
            srun.send_signal(signal.SIGUSR1)
            assert "SIGUSR1" in srun.stdout.readline()
        shell(f"scancel --signal=USR2 {last(client).id.removesuffix('.0')}")
        assert "SIGUSR2" in srun.stdout.readline()
        srun.terminate()
        assert (srun.stdout.read(), srun.wait(PATIENCE_S)) == ("", 143)


@pytest.mark.parametrize(
    "line",
    [
        "srun --pty sh",
        *(pytest.param(line, marks=slow) for line in ("srun --pty -n 2 sh", "qsub -I", "msub -I", "condor_submit -i")),
    ],
)
def test_a_shell_on_a_terminal(shell, line):
    with on_terminal(shell, line) as terminal:
        terminal.type("stty size; sh -c 'echo sleep$((1+1)); exec sleep 300'\n")
        terminal.expect(r"(?s)30 100.*sleep2")
        terminal.type("\x03")
        terminal.expect(r"\^C")
        terminal.type("exit 4\n")
        assert terminal.process.wait(PATIENCE_S) == 4
        assert termios.tcgetattr(terminal.fd) == terminal.modes_before


@slow
def test_srun_enters_a_job_with_the_callers_environment_and_folder(shell, client):
    with running(client, cpus=2, env={"OWN": "job"}) as job:
        script = "sh -c 'echo $JOBTRAIL_JOB_ID $OWN $WORD ${PWD##*/}; ls'"
        done = shell(
            f"mkdir there; cd there; touch file; OWN=caller srun --jobid {job} --export=ALL,WORD=hush {script}"
        )
        assert done.stdout == f"{job}.0 caller hush there\nfile\n"
        done = shell(f"OWN=caller SLURM_JOB_ID={job} srun --export=WORD=hush sh -c 'echo $OWN$WORD'")
        assert done.stdout == "hush\n"
        assert "the job has 2" in shell(f"srun --jobid {job} -n 3 true", check=False).stderr
        assert "hush" not in shell(f"jobtrail history --json {job}").stdout

        # From inside a job: its own id is a step, which needs no login, and another's is entered.
        own = "JOBTRAIL_HOME=/nowhere srun --jobid=$SLURM_JOB_ID printenv SLURM_STEP_ID"
        shell(f"sbatch --wait -o inside --wrap '{own}; srun --jobid={job} printenv JOBTRAIL_JOB_ID SLURM_JOB_ID'")
        assert shell("cat inside").stdout == f"0\n{job}.0\n{job}\n"
    assert "has expired" in shell(f"srun --jobid {job} true", check=False).stderr


def test_salloc_runs_its_command_here_and_its_steps_there(shell, client):
    script = "echo $SLURM_NTASKS ${JOBTRAIL_JOB_ID-here}; unset WORD; srun sh -c 'echo $JOBTRAIL_JOB_ID$WORD'; exit 5"
    done = shell(f"WORD=old salloc -n 2 sh -c {shlex.quote(script)}", check=False)
    job = last(client)
    assert (done.returncode, done.stdout, job.state) == (5, f"2 here\n{job.id}\n{job.id}\n", "completed")
    number = job.id.removesuffix(".0")
    assert done.stderr.splitlines() == [
        f"salloc: Granted job allocation {number}",
        f"salloc: Nodes {job.node} are ready for job",
        f"salloc: Relinquishing job allocation {number}",
    ]


@slow
def test_the_shell_of_salloc_outlasts_ctrl_c_and_its_job(shell, client):
    with on_terminal(shell, "salloc") as terminal:
        job = terminal.expect(r"Granted job allocation (\d+)\s")[1]
        terminal.type("srun sh -c 'echo step$((1+1)); exec sleep 300'\n")
        terminal.expect("step2")
        terminal.type("\x03")
        terminal.expect("task 0: Interrupt")
        assert client.show(job)[0].state == "running"
        client.remove(job)
        terminal.expect(f"Job allocation {job} has been revoked")
        terminal.type("srun true; kill -9 $$\n")
        terminal.expect("has expired")
        assert terminal.process.wait(PATIENCE_S) == 0


@slow
def test_salloc_with_no_shell_leaves_its_job_running(shell, client):
    job = re.search(r"Granted job allocation (\d+)", shell("salloc --no-shell -c 8").stderr)[1]
    assert shell(f"srun --jobid={job} printenv SLURM_CPUS_PER_TASK").stdout == "8\n"
    for line in ("salloc --no-shell", "salloc true"):
        with started(shell, line) as waiting:
            assert "salloc: Pending job allocation" in waiting.stderr.readline()
            waiting.terminate()
            assert (waiting.wait(PATIENCE_S), last(client).state) == (143, "removed")
    client.remove(job)
    client.wait(job)


@slow
def test_srun_and_salloc_span_nodes(tmp_path):
    with LocalPool(tmp_path) as pool:
        pool.up("--no-worker")
        for name in ("n1", "n2"):
            pool.start_worker(name, "--cpus", 1)
        shell, task = Shell(pool), "sh -c 'echo $SLURM_PROCID $SLURMD_NODENAME $(cat)' | sort"
        for line in (f"srun -N 2 {task}", f"salloc -N 2 srun {task}"):
            assert shell(line, input="in").stdout == "0 n1 in\n1 n2 in\n"


def test_qsub_runs_a_command(shell):
    done = shell("qsub -I -l nodes=1:ppn=2 -x 'echo $PBS_ENVIRONMENT $PBS_NP; cat; exit 3'", input="in\n", check=False)
    words = r"qsub: waiting for job (\d+) to start\nqsub: job \1 ready\n\n{}\nqsub: job \1 completed\n"
    assert re.fullmatch(words.format("PBS_INTERACTIVE 2\nin\n"), done.stdout)
    assert done.returncode == 3


@slow
def test_qsub_reads_a_scripts_directives_and_runs_it_only_with_x(shell):
    (shell.pool.work / "job.pbs").write_text("#PBS -N named\n#PBS -I\necho script $1\n")
    assert "\nshell named\n\n" in shell("qsub job.pbs", input="echo shell $PBS_JOBNAME").stdout
    assert "\nscript one\n" in shell("msub -I -x job.pbs one").stdout
    noted = shell("qsub -I -q label -k oe -- /bin/echo 'a  b'")
    assert ("\na  b\n" in noted.stdout, noted.stderr) == (True, "")
    assert "use qsub or `jobtrail run`" in shell("jobtrail submit job.pbs", check=False).stderr


@slow
def test_condor_submit_gives_a_shell_with_the_files_of_one_job(shell):
    lines = "executable = missing", "arguments = $(Cluster)", "transfer_input_files = given", "max_retries = 2"
    (shell.pool.work / "job.sub").write_text("\n".join((*lines, "log = job.log", "request_cpus = 2", "queue 3")))
    done = shell("echo hi > given; condor_submit -interactive job.sub", input="ls; cp given made; echo $JOBTRAIL_CPUS")
    assert re.search(r"1 job\(s\) submitted.*\nWaiting.*\nWelcome to slot1@.*!\ngiven\n2\n$", done.stdout)
    assert shell("condor_wait job.log && cat made").stdout == "All jobs done.\nhi\n"


def test_condor_tail_and_condor_ssh_to_job(shell, client):
    script = "seq 1000; echo err >&2; mkfifo gate; cat gate"
    with running(client, script, cwd=shell.pool.work, output="tailed", error="tailed.err") as job:
        wait_until((shell.pool.work / "gate").exists)
        with started(shell, f"condor_tail -follow -maxbytes 9 {job}") as following:
            assert shell(f"condor_tail -stderr {job}.0").stdout == "err\n"
            assert shell(f"condor_tail -no-stdout -maxbytes 5 {job} tailed").stdout == "1000\n"
            assert following.stdout.read(9) == "999\n1000\n"
            shell(f"condor_ssh_to_job {job} echo -n '$JOBTRAIL_JOB_ID' '> gate'", check=False)  # which ends it
            assert (following.stdout.read(), following.wait(PATIENCE_S)) == (f"{job}.0", 0)


@slow
def test_condor_ssh_to_job_waits_if_asked_and_gives_a_terminal(shell, client):
    with running(client, cpus=8) as blocker:
        job = client.submit(["sh", "-c", "seq 1000; exec sleep 300"], cwd=shell.pool.work).id
        assert "not running yet" in shell(f"condor_ssh_to_job {job}", check=False).stderr
        with on_terminal(shell, f"condor_ssh_to_job -auto-retry -shells /no/shell,/bin/sh {job}") as terminal:
            terminal.expect("Waiting for job to start")
            client.remove(blocker)
            terminal.type("stty size; exit 4\n")
            terminal.expect("(?s)Welcome to slot1@.*30 100")
            assert terminal.process.wait(PATIENCE_S) == 4
    assert len(shell(f"condor_tail {job}").stdout) == 1024
    client.remove(job)
