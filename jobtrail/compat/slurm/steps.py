"""What the tasks of a step start with: their variables, cores, limits and container."""

import os
import resource
import shutil
import socket
import subprocess
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from jobtrail import hosts, layout
from jobtrail.compat.slurm import devices, gpu_binding
from jobtrail.compat.slurm.devices import Device
from jobtrail.compat.slurm.step_size import Allotment, own_gpus
from jobtrail.events.dialects import SLURM_IDS_PER_ARRAY
from jobtrail.events.errors import Error
from jobtrail.events.spec import PROCESS_LIMITS
from jobtrail.jobfiles.slurm import containers, environment, values
from jobtrail.jobfiles.slurm.options import Options
from jobtrail.steps import surroundings
from jobtrail.streams.messages import Hello, Launch, TaskTerms

_ALWAYS_KEPT = ("SLURM", "JOBTRAIL_")
_NAMED_BY_OPTIONS = {
    "job-name": "SLURM_JOB_NAME",
    "gpus": "SLURM_GPUS",
    "distribution": "SLURM_DISTRIBUTION",
    "ntasks-per-node": "SLURM_NTASKS_PER_NODE",
}
_BY_TASK = {"cores", "core", "threads", "thread", "rank"}
_GPU_FLAGS = {"CUDA_VISIBLE_DEVICES": "--nv", "ROCR_VISIBLE_DEVICES": "--rocm"}


def launch(options: Options, argv: Sequence[str], number: int, step: Allotment, node: str, hello: Hello) -> Launch:
    """The terms for the step's tasks on one node."""
    job, held = surroundings.moved_to(hello, os.environ), step.held[node]
    known = own_gpus(job)
    gpus = [known[place] for place in held.gpus] if step.has_own_gpus else devices.shown_now(job)
    ranks = [rank for rank, name in enumerate(step.nodes_of_ranks) if name == node]
    cores = _cores(options, step, node, len(ranks), hello)
    tasks = []
    is_daemon = "external-launcher" in options
    bound = [gpus] * len(ranks) if is_daemon else gpu_binding.by_task(options, gpus, len(ranks), step.gpus_per_task)
    for local, (rank, given) in enumerate(zip(ranks, bound, strict=True)):
        own: dict[str, str | None] = {"SLURM_PROCID": str(rank), "SLURM_LOCALID": str(local)}
        own["SLURM_STEP_GPUS"] = ",".join(gpu.id for gpu in given) or None
        own["SLURM_GPUS_ON_NODE"] = str(len(gpus)) if given else None
        tasks.append(TaskTerms(rank, own | devices.variables(job, given), cores=cores[local]))
    if image := containers.image(options, "."):
        argv = [*_container(options, image, gpus, job), *argv]
    shared = _variables(options, job, number, step, node, ranks)
    return surroundings.launch_of(hello, argv, shared)._replace(tasks=tuple(tasks))


def _variables(
    options: Options, job: Mapping[str, str], number: int, step: Allotment, node: str, ranks: list[int]
) -> dict[str, str]:
    """Those that all the tasks of a node share."""
    added, inherits, _ = environment.exported(options)
    kept = {name: value for name, value in job.items() if inherits or name == "TMPDIR" or name.startswith(_ALWAYS_KEPT)}
    nodes, tasks = list(step.held), Counter(step.nodes_of_ranks)
    on_each = layout.folded_counts(tasks[name] for name in nodes)
    own: dict[str, object] = {
        "SLURM_STEP_ID SLURM_STEPID": number,
        "SLURM_STEP_NUM_TASKS": tasks.total(),
        "SLURM_STEP_TASKS_PER_NODE": on_each,
        "SLURM_STEP_NUM_NODES": len(nodes),
        "SLURM_STEP_NODELIST": hosts.shown(nodes),
        "SLURM_NODEID": nodes.index(node),
        "SLURMD_NODENAME": node,
        "SLURM_GTIDS": ",".join(map(str, ranks)),
    }
    is_only_here = nodes == [os.environ.get("JOBTRAIL_NODE")]
    if address := "127.0.0.1" if is_only_here else _own_address():  # scripts give it to PyTorch as MASTER_ADDR
        own["SLURM_LAUNCH_NODE_IPADDR SLURM_SRUN_COMM_HOST"] = address
    if "preserve-env" not in options:
        own |= {"SLURM_NTASKS SLURM_NPROCS": tasks.total(), "SLURM_TASKS_PER_NODE": on_each}
        own |= {"SLURM_NNODES": len(nodes)}
    if "overcommit" in options and "external-launcher" not in options:
        own["SLURM_OVERCOMMIT"] = 1
    if each := options.text("cpus-per-task"):
        own |= {"SLURM_CPUS_PER_TASK": each, "SLURM_TRES_PER_TASK": f"cpu={each}"}
    if (each or "exact" in options or "SLURM_CPUS_PER_TASK" in os.environ) and "whole" not in options:
        own["SLURM_CPUS_ON_NODE"] = len(step.held[node].cpus)
    for option, name in _NAMED_BY_OPTIONS.items():
        if text := options.text(option):
            own[name] = text
    return _by_name(_of_any_job(step)) | kept | added | _by_name(own)


@cache
def _own_address() -> str | None:
    with suppress(OSError, UnicodeError):
        return socket.gethostbyname(socket.gethostname())
    return None


def _of_any_job(step: Allotment) -> dict[str, object]:
    """For a job that is not Slurm's. Without these Open MPI 4 looks for no server, and each task is a world of one."""
    submission, _, index = os.environ["JOBTRAIL_JOB_ID"].partition(".")
    is_of_array = submission.isdecimal() and index.isdecimal() and int(index)
    return {
        "SLURM_JOB_ID SLURM_JOBID": int(submission) * SLURM_IDS_PER_ARRAY + int(index) if is_of_array else submission,
        "SLURM_NODELIST SLURM_JOB_NODELIST": os.environ.get("JOBTRAIL_NODES") or hosts.shown(list(step.places)),
        "SLURM_JOB_NUM_NODES": len(step.places),
    }


def _by_name(table: Mapping[str, object]) -> dict[str, str]:
    return {name: str(value) for names, value in table.items() for name in names.split()}


def _cores(options: Options, step: Allotment, node: str, tasks: int, hello: Hello) -> list[tuple[int, ...]]:
    """For each task of the node. None are given unless the job itself is bound to cores there.

    As in Slurm, tasks are bound if that is asked for, if they fill the job's CPUs, or if their step has a part alone.
    """
    held, each, job_cpus = step.held[node].cpus, step.cpus_per_task, step.places[node].cpus
    kinds = set(binding(options))
    has_own_part = ("exact" in options or "cpus-per-task" in options) and not step.shares_job
    is_wanted = bool(kinds & _BY_TASK) or (not kinds and (has_own_part or tasks * each == job_cpus))
    if not is_wanted or len(hello.cores) != job_cpus or tasks * each > len(held):
        return [()] * tasks
    return [tuple(hello.cores[place] for place in held[at * each : (at + 1) * each]) for at in range(tasks)]


def binding(options: Options) -> list[str]:
    """What `--cpu-bind` asks for."""
    words = (options.text("cpu-bind") or os.environ.get("SLURM_CPU_BIND", "")).lower().partition(":")[0].split(",")
    return [word for word in words if word not in ("", "q", "quiet", "v", "verbose")]


def raise_other_limits(options: Options) -> None:
    """The tasks inherit our soft limits. For one that `--propagate` leaves out, they get the hard limit."""
    kept = (options.parsed("propagate", values.propagated) or "all").split(",")
    for name in () if "all" in kept else set(PROCESS_LIMITS).difference(kept):
        kind = getattr(resource, f"RLIMIT_{name.upper()}")
        _, hard = resource.getrlimit(kind)
        resource.setrlimit(kind, (hard, hard))


def _container(options: Options, image: str, gpus: Sequence[Device], job: Mapping[str, str]) -> list[str]:
    """The command that goes before a task's own."""
    if not (runtime := shutil.which("apptainer") or shutil.which("singularity")):
        raise Error("a step in a container needs Apptainer, and there is none on the job's PATH")
    here = Path.cwd()
    mounts = filter(None, (job.get("TMPDIR"), *containers.mounts(options)))
    flags = [*sorted({_GPU_FLAGS[gpu.variable] for gpu in gpus}), *(f"--bind={here / mount}" for mount in mounts)]
    flags += _for_fewer_rights(runtime, image)
    return [runtime, "--quiet", "exec", *flags, f"--pwd={options.text('container-workdir') or here}", "--", image]


@cache
def _for_fewer_rights(runtime: str, image: str) -> list[str]:
    """For a node that is itself a container: its root may lack capabilities, and its users FUSE to mount an image."""

    def starts(*flags: str) -> bool:
        with suppress(OSError):
            trial = [runtime, "exec", *flags, "--", image, "/bin/sh", "-c", ":"]
            return not subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, check=False).returncode
        return False

    if os.geteuid() and os.access("/dev/fuse", os.R_OK | os.W_OK):
        return []
    flag = "--unsquash" if os.geteuid() else "--userns"
    return [flag] if not starts() and starts(flag) else []
