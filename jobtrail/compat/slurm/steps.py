"""What the tasks of a step start with: their variables, their limits and their container."""

import os
import resource
import shutil
from collections.abc import Sequence
from pathlib import Path

from jobtrail.compat.slurm import devices
from jobtrail.compat.slurm.devices import Device
from jobtrail.events.errors import Error
from jobtrail.events.spec import PROCESS_LIMITS
from jobtrail.jobfiles.slurm import containers, environment, values
from jobtrail.jobfiles.slurm.options import Options

_ALWAYS_KEPT = ("SLURM", "JOBTRAIL_")
_GPU_FLAGS = {"CUDA_VISIBLE_DEVICES": "--nv", "ROCR_VISIBLE_DEVICES": "--rocm"}


def variables(options: Options, step: int, count: int, cpus: int) -> dict[str, str]:
    """Those that all tasks share. `cpus` are the step's."""
    added, inherits, _ = environment.exported(options)
    kept = {
        name: value
        for name, value in os.environ.items()
        if inherits or name == "TMPDIR" or name.startswith(_ALWAYS_KEPT)
    }
    own: dict[str, object] = {
        "SLURM_STEP_ID SLURM_STEPID": step,
        "SLURM_STEP_NUM_TASKS SLURM_STEP_TASKS_PER_NODE": count,
        "SLURM_STEP_NUM_NODES": 1,
        "SLURM_STEP_NODELIST": os.environ.get("JOBTRAIL_NODE", ""),
        "SLURM_GTIDS": ",".join(map(str, range(count))),
        "JOBTRAIL_STEP": os.getpid(),
    }
    if "preserve-env" not in options:
        own["SLURM_NTASKS SLURM_NPROCS SLURM_TASKS_PER_NODE"] = count
    if each := options.text("cpus-per-task"):
        own |= {"SLURM_CPUS_PER_TASK": each, "SLURM_TRES_PER_TASK": f"cpu={each}"}
    if (each or "exact" in options or "SLURM_CPUS_PER_TASK" in os.environ) and "whole" not in options:
        own["SLURM_CPUS_ON_NODE"] = cpus
    for option, name in (("job-name", "SLURM_JOB_NAME"), ("gpus", "SLURM_GPUS")):
        if text := options.text(option):
            own[name] = text
    return kept | added | {name: str(value) for names, value in own.items() for name in names.split()}


def of_task(shared: dict[str, str], rank: int, gpus: Sequence[Device], of_step: Sequence[Device]) -> dict[str, str]:
    own = {name: value for name, value in shared.items() if name not in ("SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE")}
    if gpus:
        own |= {"SLURM_STEP_GPUS": ",".join(gpu.id for gpu in gpus), "SLURM_GPUS_ON_NODE": str(len(of_step))}
    return own | dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID"), str(rank)) | devices.variables(gpus)


def raise_other_limits(options: Options) -> None:
    """The tasks inherit our soft limits. For one that `--propagate` leaves out, they get the hard limit."""
    kept = (options.parsed("propagate", values.propagated) or "all").split(",")
    for name in () if "all" in kept else set(PROCESS_LIMITS).difference(kept):
        kind = getattr(resource, f"RLIMIT_{name.upper()}")
        _, hard = resource.getrlimit(kind)
        resource.setrlimit(kind, (hard, hard))


def container(options: Options, image: str, gpus: Sequence[Device]) -> list[str]:
    """The command that goes before a task's own."""
    if not (runtime := shutil.which("apptainer") or shutil.which("singularity")):
        raise Error("a step in a container needs Apptainer, and there is none on the job's PATH")
    here = Path.cwd()
    mounts = filter(None, (os.environ.get("TMPDIR"), *containers.mounts(options)))
    flags = [*sorted({_GPU_FLAGS[gpu.variable] for gpu in gpus}), *(f"--bind={here / mount}" for mount in mounts)]
    return [runtime, "--quiet", "exec", *flags, f"--pwd={options.text('container-workdir') or here}", "--", image]
