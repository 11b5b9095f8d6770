"""What a task takes along from the process that starts it, and what it gets from its own node."""

import os
import resource
from collections.abc import Mapping, Sequence
from pathlib import Path

from jobtrail.events.spec import PROCESS_LIMITS
from jobtrail.mpi.variables import as_given, of_servers
from jobtrail.streams.messages import Hello, Launch

_OF_A_NODE = """
    JOBTRAIL_NODE JOBTRAIL_CPUS JOBTRAIL_MEMORY_MIB JOBTRAIL_SCRATCH JOBTRAIL_RELAY HOSTNAME
    CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES HIP_VISIBLE_DEVICES
    JOBTRAIL_CUDA_VISIBLE_DEVICES JOBTRAIL_ROCR_VISIBLE_DEVICES JOBTRAIL_HIP_VISIBLE_DEVICES
    SLURMD_NODENAME SLURM_TOPOLOGY_ADDR SLURM_CPUS_ON_NODE SLURM_GPUS_ON_NODE SLURM_JOB_GPUS
    PBS_NODENUM PBS_NODEFILE PBS_GPUFILE _CONDOR_SCRATCH_DIR _CONDOR_JOB_AD _CONDOR_MACHINE_AD _CONDOR_AssignedGPUs
""".split()  # noqa: SIM905


def moved_to(hello: Hello, environment: Mapping[str, str]) -> dict[str, str]:
    """An environment of this node, as it would be on the agent's."""
    there, outer = hello.environment, of_servers(environment)
    environment = {name: value for name, value in environment.items() if name not in outer}
    if there.get("JOBTRAIL_NODE") == os.environ.get("JOBTRAIL_NODE"):
        return environment
    is_scratch = environment.get("TMPDIR") == os.environ.get("JOBTRAIL_SCRATCH")
    names = [*_OF_A_NODE, *(["TMPDIR"] if is_scratch else [])]
    if launchers := environment.get("JOBTRAIL_LAUNCHERS"):
        names += as_given(environment)
        if "PATH" in environment:
            environment["PATH"] = environment["PATH"].replace(launchers, there.get("JOBTRAIL_LAUNCHERS", launchers))
    kept = {name: value for name, value in environment.items() if name not in names}
    return kept | {name: there[name] for name in names if name in there}


def launch_of(hello: Hello, argv: Sequence[str], environment: Mapping[str, str]) -> Launch:
    """For one task with just that environment, and with our folder, umask and limits."""
    variables: dict[str, str | None] = dict.fromkeys(hello.environment.keys() - environment.keys())
    variables |= {name: value for name, value in environment.items() if hello.environment.get(name) != value}
    os.umask(umask := os.umask(0o077))
    kinds = (getattr(resource, f"RLIMIT_{name.upper()}") for name in PROCESS_LIMITS)
    limits = tuple((kind, resource.getrlimit(kind)[0]) for kind in kinds)
    cwd = str(Path.cwd())
    if cwd == os.environ.get("JOBTRAIL_SCRATCH"):
        cwd = hello.environment.get("JOBTRAIL_SCRATCH", cwd)
    return Launch(argv=tuple(argv), variables=variables, cwd=cwd, umask=umask, soft_limits=limits)
