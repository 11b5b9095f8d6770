"""`srun`, inside a job. It starts its tasks itself, and needs no pool."""

import getpass
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from jobtrail.compat.output import complain
from jobtrail.compat.slurm import devices, steps, tasks
from jobtrail.compat.slurm.command import Arguments
from jobtrail.compat.slurm.devices import Device
from jobtrail.compat.slurm.ledger import Ledger
from jobtrail.events.errors import Error, Invalid
from jobtrail.jobfiles.slurm import containers, filenames, resources, values
from jobtrail.jobfiles.slurm.flags import Flags, names
from jobtrail.jobfiles.slurm.options import NOTED, OF_CONTAINERS, REFUSED, Option, Options

_OF_THE_JOB = """
    A|account= C|constraint= p|partition= reservation= t|time= mem= mem-per-cpu= mem-per-gpu= cpus-per-gpu= no-requeue
    get-user-env?
"""
_OF_GPUS = ("gpus", "gpus-per-node", "gpus-per-task", "gres")
_ONLY_FOR_STEPS = ("O|overcommit", "container-workdir=")
_FLAGS = Flags(
    f"""
    D|chdir= c|cpus-per-task= e|error= exact exclusive? export= G|gpus= gpus-per-node= gpus-per-task= gres= i|input=
    J|job-name= K|kill-on-bad-exit? l|label mpi= w|nodelist= N|nodes= n|ntasks= ntasks-per-node|tasks-per-node=
    open-mode= o|output= overlap E|preserve-env Q|quiet u|unbuffered v|verbose W|wait= whole
    propagate? h|help|usage V|version {" ".join(_ONLY_FOR_STEPS)} {OF_CONTAINERS} {_OF_THE_JOB}
    {" ".join(NOTED.values())}
    """,
    {cause: words for cause, words in REFUSED.items() if words not in _ONLY_FOR_STEPS}
    | {"a step has no terminal": "pty? x11?", "run one srun for each program": "multi-prog"},
)
_CANNOT = "Unable to create step for job"


def main(arguments: list[str]) -> int:
    typed = Arguments("srun", _FLAGS, arguments, anywhere=False)
    if not typed.others:
        raise Invalid("No command given to execute.")
    if not {"SLURM_JOB_ID", "JOBTRAIL_JOB_ID"} <= os.environ.keys():
        raise Error("srun works only inside a job; submit the command with `sbatch --wait --wrap`")
    options = Options("srun", [Option(*each) for each in typed.given if each[0] != "cpu-bind"])
    count = (
        options.parsed("ntasks", values.positive)
        or options.parsed("ntasks-per-node", values.positive)
        or values.positive(os.environ.get("SLURM_NTASKS", "1"))
    )
    image = containers.image(options, options.text("chdir") or ".")
    _check(options, count)
    steps.raise_other_limits(options)
    cpus, gpus_per_task = _cpus(options, count), _gpus_per_task(options, count)
    ledger = Ledger(f"{os.environ['JOBTRAIL_JOB_ID']}-{os.environ.get('JOBTRAIL_ATTEMPT')}")
    gpus = _allocate(options, ledger, cpus, count * gpus_per_task)
    step = ledger.next_step()
    if folder := options.text("chdir"):
        os.chdir(folder)
        os.environ["PWD"] = str(Path.cwd())

    argv = [*(steps.container(options, image, gpus) if image else ()), *typed.others]
    shared = steps.variables(options, step, count, cpus)
    opened = cache(lambda path, flags: os.open(path, flags, 0o666))
    started = []
    for rank in range(count):
        given = gpus[rank * gpus_per_task : (rank + 1) * gpus_per_task] if gpus_per_task else gpus
        own = steps.of_task(shared, rank, given, gpus)
        source, output, error = (_file(options, name, step, rank) for name in ("input", "output", "error"))
        writing = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if _appends(options, output, error) else os.O_TRUNC)
        output_fd = opened(output, writing) if output else 1
        error_fd = opened(error, writing) if error else output_fd if output else 2
        started.append(tasks.Task(own, os.open(source, os.O_RDONLY) if source else 0, output_fd, error_fd))
    all_or_none = options.parsed("kill-on-bad-exit", lambda text: values.choice(text, "", "0", "1")) in ("", "1")
    return tasks.run(argv, started, label="label" in options, all_or_none=all_or_none)


def _check(options: Options, count: int) -> None:
    options.parsed("nodes", resources.check_one_node)
    options.parsed("open-mode", lambda text: values.choice(text, "append", "truncate"))
    if set(options.parsed("nodelist", values.hostnames) or ()) - {os.environ.get("JOBTRAIL_NODE")}:
        raise Error(f"{_CANNOT} {os.environ['SLURM_JOB_ID']}: Requested node configuration is not available")
    if options.text("mpi") not in (None, "none"):
        if count > 1:  # each would take itself for the only rank
            raise Invalid("--mpi is not supported with several tasks: srun offers no PMI, so start them with mpirun")
        options.note("mpi", "has no effect: one task needs no PMI")
    if options.text("wait") not in (None, "0"):
        options.note("wait", "has no effect: srun waits for every task")
    for name in names(_OF_THE_JOB):
        if name in options:
            options.note(name, "has no effect: a step has what its job has")
    if "quiet" not in options:
        complain(*(f"srun: note: {note}" for note in options.notes))


def _cpus(options: Options, count: int) -> int:
    usual = values.positive(os.environ.get("SLURM_CPUS_PER_TASK", "1"))
    cpus = count * (options.parsed("cpus-per-task", values.positive) or max(1, min(usual, _job_cpus() // count)))
    if cpus > _job_cpus() and "overcommit" not in options:
        raise Error(f"{_CANNOT} {os.environ['SLURM_JOB_ID']}: More processors requested than permitted")
    return _job_cpus() if "whole" in options else min(cpus, _job_cpus())


def _job_cpus() -> int:
    # Not SLURM_CPUS_ON_NODE: Snakemake clears most SLURM_ variables before it calls srun.
    return values.positive(os.environ.get("JOBTRAIL_CPUS", "1"))


def _gpus_per_task(options: Options, count: int) -> int:
    """The job's own `--gpus-per-task` holds for a step that says nothing of GPUs, if there are enough."""
    if any(name in options for name in _OF_GPUS):
        return resources.gpus_in(options.parsed("gpus-per-task", resources.gpus) or {})
    each = resources.gpus_in(resources.gpus(os.environ.get("SLURM_GPUS_PER_TASK") or "0"))
    return each if each * count <= len(devices.shown_now()) else 0


def _allocate(options: Options, ledger: Ledger, cpus: int, gpus: int) -> list[Device]:
    """Waits until other steps leave room, and gives the step's GPUs. `gpus` is what its tasks ask for one by one."""
    job = os.environ["SLURM_JOB_ID"]
    is_nested = "JOBTRAIL_STEP" in os.environ
    known = devices.shown_now() if is_nested else devices.of_the_job()
    asked = options.parsed("gpus", resources.gpus) or options.parsed("gpus-per-node", resources.gpus)
    gpus = gpus or resources.gpus_in(asked or options.parsed("gres", resources.counted) or {})
    if gpus > len(known):
        raise Error(f"{_CANNOT} {job}: Invalid generic resource (gres) specification")

    # A step inside another would wait for ever for what that one holds.
    places: Sequence[int] = range(gpus)
    if not (is_nested or "overlap" in options):
        waiting = f"srun: Job {job} step creation temporarily disabled, retrying (Requested nodes are busy)"
        notice = [] if "quiet" in options else [waiting]
        places = ledger.take((cpus, _job_cpus()), (gpus, len(known)), lambda: complain(*notice))
    if gpus or (options.text("gres") or "").lower() == "none":
        return [known[place] for place in places]
    return devices.shown_now()


def _file(options: Options, name: str, step: int, rank: int) -> str | None:
    """None is srun's own stream."""
    pattern = options.text(name) or "all"
    if pattern in ("all", "none", "0"):
        return None if pattern == "all" or pattern == str(rank) else os.devnull
    job, index = os.environ["SLURM_JOB_ID"], os.environ.get("SLURM_ARRAY_TASK_ID", filenames.NO_INDEX)
    known = {
        "j": job,
        "J": f"{job}.{step}",
        "A": os.environ.get("SLURM_ARRAY_JOB_ID", job),
        "a": index,
        "b": index[-1],
        "s": str(step),
        "t": str(rank),
        "n": "0",
        "N": os.environ.get("JOBTRAIL_NODE", ""),
        "r": os.environ.get("SLURM_RESTART_COUNT", "0"),
        "u": os.environ.get("SLURM_JOB_USER") or getpass.getuser(),
        "x": options.text("job-name") or os.environ.get("SLURM_JOB_NAME", ""),
    }
    return filenames.filled(pattern, known)


def _appends(options: Options, *paths: str | None) -> bool:
    if mode := options.text("open-mode") or os.environ.get("SLURM_OPEN_MODE"):
        return mode.lower().startswith("a")
    is_the_jobs = (os.path.samestat(Path(path).stat(), os.fstat(1)) for path in paths if path and Path(path).exists())
    return any(is_the_jobs)
