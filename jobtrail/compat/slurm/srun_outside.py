"""`srun` outside the job of its step. It runs itself inside a new job, or inside the one that it names."""

import os
import shutil
import signal
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from jobtrail import interpreter
from jobtrail.client import sessions
from jobtrail.client.environment import SET_BY_THE_WORKER
from jobtrail.client.files import draft_file
from jobtrail.client.link import Link
from jobtrail.client.rows import Ending
from jobtrail.client.submitting import Draft
from jobtrail.compat.output import complain
from jobtrail.compat.slurm import allocation, failures, inputs, jobs
from jobtrail.compat.slurm.allocation import Waiting
from jobtrail.compat.slurm.srun import FLAGS, IDLE
from jobtrail.events.errors import Error, Invalid, Refused
from jobtrail.events.selector import Selector
from jobtrail.jobfiles import outer_job
from jobtrail.jobfiles.model import JobFile
from jobtrail.jobfiles.slurm import environment
from jobtrail.jobfiles.slurm.flags import names
from jobtrail.jobfiles.slurm.options import OF_CONTAINERS, SBATCH, Option, Options
from jobtrail.steps import surroundings
from jobtrail.streams.messages import Hello, Launch
from jobtrail.terminal.connection import with_pool
from jobtrail.terminal.console import OwnConsole

_FILES = ("input", "output", "error")
_CONTAINERS = names(OF_CONTAINERS)
_FOR_BOTH = ("cpus-per-task", "distribution", "gpus-per-task", "ntasks", "ntasks-per-node", "open-mode", "quiet")
_HONOURED_BY_STEPS = ("cpu-bind",)
_ONLY_FOR_THE_JOB = {*names(" ".join(SBATCH.words)), "immediate"}.difference(
    _FILES, _CONTAINERS, _FOR_BOTH, _HONOURED_BY_STEPS, ["overcommit", "wait"]
)
_PLAIN = {
    *_ONLY_FOR_THE_JOB, *_CONTAINERS, *_FOR_BOTH, *names(" ".join(IDLE.values())), "disable-status", "exact",
    "kill-on-bad-exit", "overlap", "pty", "quit-on-interrupt", "unbuffered",
}  # fmt: skip
"""The options with which one task needs no `srun` beside it."""
_OF_ONE_TASK: dict[str, str | None] = {
    "SLURM_STEPID": "0",  # with SLURM_STEP_ID too, Open MPI 4 would look for a server, and abort
    **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_TASKS_PER_NODE"), "1"),
    **dict.fromkeys(("SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_NODES", "SLURM_STEP_TASKS_PER_NODE"), "1"),
}
_OF_THE_FOLDER = ("SLURM_REMOTE_CWD", "SLURM_WORKING_DIR")
_ERRNO_FOR_SHELL_CODE = {127: 2, 126: 13}
_OF_THE_NODE = ("HOSTNAME", "TMPDIR", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")


def run(typed: Sequence[Option], job: str | None, argv: Sequence[str]) -> int:
    if os.environ.get("SLURM_CLUSTER_NAME", environment.CLUSTER) != environment.CLUSTER:
        environment.forget_outer_job()  # one of Slurm itself, whose id means nothing here
    job = job or os.environ.get("SLURM_JOB_ID")
    return _in_job(job, typed, argv) if job else _in_new_job(typed, argv)


def _in_new_job(typed: Sequence[Option], argv: Sequence[str]) -> int:
    inherited = inputs.options(FLAGS, inputs.SRUN_OUTSIDE)
    given = [*inherited, *typed]
    layers = ([each for each in layer if each.name not in _FILES] for layer in (inherited, typed))
    options = Options("srun", *layers, honoured=_HONOURED_BY_STEPS)
    file = allocation.job_for(options, argv, argv[0])
    spec = file.command.spec
    is_plain = spec.tasks == 1 and not spec.spread and all(each.name in _PLAIN for each in given)
    if is_plain:
        file = _with_spec(file, argv=tuple(argv if spec.container else allocation.found(argv, spec.cwd)))
    else:
        file = _around_srun(file, options, given)
    environment.forget_outer_job()
    for name in _OF_THE_FOLDER:  # the job starts there, so its srun must not change to it again
        os.environ.pop(name, None)
        file.env.pop(name, None)
    draft = draft_file(file)
    if "test-only" in options:
        return with_pool(partial(_try_out, draft))
    console = Waiting("srun", options, wants_terminal="pty" in options)
    return console.exit_code(lambda: console.serve(lambda link: _run(link, console, draft, is_plain)))


def _in_job(job: str, typed: Sequence[Option], argv: Sequence[str]) -> int:
    """Runs a step in a running job, with our environment and folder."""
    options = Options("srun", typed)
    if len(ids := jobs.our_ids(job)) > 1:
        raise Invalid(f"--jobid names one job, not {job[:80]}")
    added, inherits, _ = environment.exported(options)
    given = [each for each in typed if each.name not in ("jobid", "export")]
    if not inherits:  # by their names alone, as every user can read the command
        given.append(Option("export", ",".join(("NONE", *added))))
    command = _srun(given, argv)
    launch = surroundings.launch_of(Hello({}, []), command, _callers_variables(job) | added)
    console = OwnConsole(lambda text: complain(f"srun: error: {text}"), wants_terminal="pty" in options)

    async def enter(link: Link) -> Ending:
        found = await jobs.find_known(link, selector := Selector(tuple(ids)))
        if not found:
            raise Error(f"Unable to confirm allocation for job {job}: Invalid job id specified")
        if len(found) == 1 and found[0].state != "RUNNING":
            raise Error(f"Slurm job {job} {'has not started' if found[0].state == 'PENDING' else 'has expired'}")
        return await sessions.enter(link, selector, console, command, launch=launch._replace(argv=()))

    return console.serve(enter)


def _callers_variables(job: str) -> dict[str, str]:
    """Without those that describe a node, or another job."""
    others = {*_OF_THE_NODE, *SET_BY_THE_WORKER, *outer_job.variables(os.environ)}
    if job != os.environ.get("SLURM_JOB_ID"):
        others.update(filter(outer_job.is_of_slurm, os.environ))
    return {name: value for name, value in os.environ.items() if name and "=" not in name and name not in others}


def _around_srun(file: JobFile, options: Options, given: Sequence[Option]) -> JobFile:
    """The job, with an `srun` of the step's options as its command. That starts the tasks' containers too."""
    spec = file.command.spec
    left_out = _ONLY_FOR_THE_JOB - ({"nodelist", "nodefile"} if options.text("distribution") == "arbitrary" else set())
    of_step = [each for each in given if each.name not in left_out]
    requirements = spec.requirements
    if spec.container:
        requirements = " && ".join(filter(None, (requirements, "TARGET.HasContainer =?= true")))
        if not file.inherit_env:
            file.env.setdefault("PATH", os.environ.get("PATH", os.defpath))
    return _with_spec(
        file, argv=_srun(of_step, spec.argv), container=None, container_mounts=(), requirements=requirements
    )


def _srun(given: Sequence[Option], argv: Sequence[str]) -> tuple[str, ...]:
    """Our shim is preferred, as it keeps the job's libraries and Python settings from our Python."""
    options = (FLAGS.spelt(name, value) for name, value, _ in given)
    shim = shutil.which("srun")
    if shim and os.access(shim, os.R_OK):
        with Path(shim).open("rb") as file:
            if os.fsencode(sys.executable) in file.read(16384):
                return str(Path(shim).absolute()), *options, "--", *argv
    return *interpreter.command(), "-m", "jobtrail.compat", "srun", *options, "--", *argv


def _with_spec(file: JobFile, **changes: object) -> JobFile:
    return file._replace(command=replace(file.command, spec=replace(file.command.spec, **changes)))


async def _try_out(draft: Draft, link: Link) -> int:
    try:
        await link.send(replace(draft.command, must_fit=True, dry_run=True))
    except Refused as refusal:
        failures.report("srun", "Unable to allocate resources", refusal)
        return failures.exit_code(refusal)
    complain("srun: the job would be accepted; nothing was submitted")
    return 0


async def _run(link: Link, console: Waiting, draft: Draft, is_plain: bool) -> Ending:
    argv = draft.command.spec.argv  # with which the task counts as a step's, for `scancel --signal`
    ending = await console.run(link, draft, Launch(argv=argv, variables=_OF_ONE_TASK) if is_plain else None)
    code = ending.exit_code
    if code:
        [job] = await jobs.find(link, Selector((ending.job,)))
        run = job.run
        if ending.reason and run.ending == "exited":
            console.error(f"execve(): {ending.reason}")
            code = _ERRNO_FOR_SHELL_CODE.get(code, code)
        elif ending.reason:
            console.error(ending.reason)
        elif is_plain:
            how = signal.strsignal(run.signal) if run.signal else f"Exited with exit code {code}"
            console.error(f"{run.node}: task 0: {how}")
    return Ending(ending.job, code)
