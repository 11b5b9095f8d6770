"""The variables that are known when a job is submitted."""

import os
import re
import socket
from typing import NamedTuple

from jobtrail.events.ids import Span
from jobtrail.events.spec import CPUS, Resources
from jobtrail.jobfiles import outer_job
from jobtrail.jobfiles.slurm import values
from jobtrail.jobfiles.slurm.options import Options

_EXPORTED = re.compile(r"""(?:"[^"]*"|'[^']*'|[^,])+""")
_SETTLED = {
    "SLURM_NTASKS_PER_CORE": "ntasks-per-core",
    "SLURM_NTASKS_PER_SOCKET": "ntasks-per-socket",
    "SLURM_NTASKS_PER_GPU": "ntasks-per-gpu",
    "SLURM_THREADS_PER_CORE": "threads-per-core",
    "SLURM_DISTRIBUTION": "distribution",
    "SLURM_EXPORT_ENV": "export",
    "SLURM_JOB_DEPENDENCY": "dependency",
    "SLURM_JOB_RESERVATION": "reservation",
}
_COUNTS = {
    "SLURM_CPUS_PER_TASK": "cpus-per-task",
    "SLURM_CPUS_PER_GPU": "cpus-per-gpu",
    "SLURM_NTASKS_PER_NODE": "ntasks-per-node",
}
_LISTS = {
    "SLURM_GPUS": "gpus",
    "SLURM_GPUS_PER_NODE": "gpus-per-node",
    "SLURM_GPUS_PER_TASK": "gpus-per-task",
    "SLURM_JOB_LICENSES": "licenses",
}
_SIZES = {"SLURM_MEM_PER_CPU": "mem-per-cpu", "SLURM_MEM_PER_GPU": "mem-per-gpu"}
_COUNTS_OF_TASKS = ("ntasks", "ntasks-per-node", "ntasks-per-gpu")
_OF_ARRAYS = tuple(f"SLURM_ARRAY_TASK_{name}" for name in ("MIN", "MAX", "COUNT", "STEP"))

CLUSTER = "jobtrail"


class Export(NamedTuple):
    """What `--export` says."""

    variables: dict[str, str]
    inherits: bool = True
    """Whether the rest of the environment goes along."""
    is_nil: bool = False
    """Whether not even a login shell stands in for that."""


def forget_outer_job() -> None:
    """Drops what describes a job that we run in, one of Slurm itself too, so that a new job does not inherit it."""
    for variable in list(filter(outer_job.is_of_slurm, os.environ)):
        del os.environ[variable]


def exported(options: Options) -> Export:
    return options.parsed("export", _export) or Export({})


def _export(text: str) -> Export:
    variables, keywords = {}, set()
    for item in _EXPORTED.findall(text):
        name, equals, value = item.partition("=")
        if not name:
            raise values.not_a("NAME or NAME=VALUE", item)
        if equals:
            variables[name] = re.sub(r"""(?s)^(["'])(.*)\1$""", r"\2", value)
        elif name.upper() in ("ALL", "NONE", "NIL"):
            keywords.add(name.upper())
        elif name in os.environ:
            variables[name] = os.environ[name]
    return Export(variables, not text or "ALL" in keywords, "NIL" in keywords)


def logs_in(options: Options) -> bool:
    export = exported(options)
    return "get-user-env" in options or not (export.inherits or export.is_nil)


def that_follow(options: Options, amounts: Resources, tasks: int) -> dict[str, str]:
    """The spec's variables. They tell the node which options were given, and it keeps their values up to date."""
    found: dict[str, object] = {
        "SLURM_NTASKS": tasks if any(name in options for name in _COUNTS_OF_TASKS) else None,
        **{variable: options.parsed(name, values.positive) for variable, name in _COUNTS.items()},
        **{variable: options.text(name) for variable, name in _LISTS.items()},
        **{variable: options.parsed(name, values.size_mib) or None for variable, name in _SIZES.items()},
    }
    if "cpus-per-task" in options:  # by this the node tells an edit from what --mincpus added
        found["SLURM_JOB_CPUS_PER_NODE"] = amounts[CPUS]
    return _as_texts(found)


def at_submit(options: Options, folder: str, array: list[Span]) -> dict[str, str]:
    """For the job's environment. A worker later than 0.1 replaces the dependency, the reservation and the array."""
    settings = (name for name in os.environ if name.startswith("SLURM_") and not outer_job.is_of_slurm(name))
    found: dict[str, object] = {
        **{name: os.environ[name] for name in settings},  # whatever --export says
        "SLURM_SUBMIT_DIR": folder,
        "SLURM_SUBMIT_HOST": socket.gethostname(),
        "SLURM_CLUSTER_NAME": CLUSTER,
        "SLURM_OPEN_MODE": options.parsed("open-mode", lambda text: text[:1].lower()),
        "SLURM_GET_USER_ENV": 1 if logs_in(options) else None,
        **{variable: options.text(name) for variable, name in _SETTLED.items()},
    }
    if array:
        step = array[1].first - array[0].first if array[0].size == 1 and len(array) > 1 else 1
        found |= zip(_OF_ARRAYS, (array[0].first, array[-1].last, sum(span.size for span in array), step), strict=True)
    return _as_texts(found)


def _as_texts(found: dict[str, object]) -> dict[str, str]:
    return {name: str(value) for name, value in found.items() if value is not None}
