"""The variables that are known when a job is submitted."""

import os
import re
import socket

from jobtrail.events.ids import Span
from jobtrail.jobfiles.slurm import values
from jobtrail.jobfiles.slurm.options import Options

_EXPORTED = re.compile(r"""(?:"[^"]*"|'[^']*'|[^,])+""")
_ECHOED = {
    "SLURM_CPUS_PER_TASK": "cpus-per-task",
    "SLURM_CPUS_PER_GPU": "cpus-per-gpu",
    "SLURM_NTASKS_PER_NODE": "ntasks-per-node",
    "SLURM_GPUS": "gpus",
    "SLURM_GPUS_PER_NODE": "gpus-per-node",
    "SLURM_GPUS_PER_TASK": "gpus-per-task",
    "SLURM_JOB_DEPENDENCY": "dependency",
    "SLURM_JOB_RESERVATION": "reservation",
    "SLURM_OPEN_MODE": "open-mode",
}
_SIZES = {"SLURM_MEM_PER_CPU": "mem-per-cpu", "SLURM_MEM_PER_GPU": "mem-per-gpu"}
_OF_ARRAYS = tuple(f"SLURM_ARRAY_TASK_{name}" for name in ("MIN", "MAX", "COUNT", "STEP"))
OF_STEPS = ("SLURM_STEP_ID", "SLURM_STEPID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_NODES", "SLURM_STEP_NODELIST")
OF_ONE_JOB = (*_ECHOED, *_SIZES, *_OF_ARRAYS, *OF_STEPS)

CLUSTER = "jobtrail"


def forget_outer_job() -> None:
    """Drops the variables that describe the job we run in, so that a job it submits does not inherit them."""
    for variable in OF_ONE_JOB:
        os.environ.pop(variable, None)


def exported(text: str) -> tuple[dict[str, str], bool]:
    """What `--export` sets, and whether the rest of the environment goes along."""
    variables, inherits = {}, not text
    for item in _EXPORTED.findall(text):
        name, equals, value = item.partition("=")
        if not name:
            raise values.not_a("NAME or NAME=VALUE", item)
        if equals:
            variables[name] = re.sub(r"""(?s)^(["'])(.*)\1$""", r"\2", value)
        elif name.upper() == "ALL":
            inherits = True
        elif name in os.environ:
            variables[name] = os.environ[name]
    return variables, inherits


def at_submit(options: Options, folder: str, array: list[Span]) -> dict[str, str]:
    found: dict[str, object] = {
        "SLURM_SUBMIT_DIR": folder,
        "SLURM_SUBMIT_HOST": socket.gethostname(),
        "SLURM_CLUSTER_NAME": CLUSTER,
        **{variable: options.text(name) for variable, name in _ECHOED.items()},
        **{variable: options.parsed(name, values.size_mib) for variable, name in _SIZES.items()},
    }
    if array:
        step = array[1].first - array[0].first if array[0].size == 1 and len(array) > 1 else 1
        found |= zip(_OF_ARRAYS, (array[0].first, array[-1].last, sum(span.size for span in array), step), strict=True)
    return {name: str(value) for name, value in found.items() if value is not None}
