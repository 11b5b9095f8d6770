"""The variables that are known when a job is submitted."""

import os
import re
import socket
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from jobtrail.events import limits
from jobtrail.events.errors import Invalid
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
    "SLURM_CONTAINER_ID": "container-id",
    "SLURM_CPU_FREQ_REQ": "cpu-freq",
    "SLURM_GPU_BIND": "gpu-bind",
    "SLURM_GPU_FREQ": "gpu-freq",
    "SLURM_GPUS_PER_SOCKET": "gpus-per-socket",
    "SLURM_MEM_BIND": "mem-bind",
    "SLURM_PROFILE": "profile",
    "SLURM_TRES_BIND": "tres-bind",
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


@lru_cache(maxsize=1)  # as the descriptor of --export-file can be read only once
def exported(options: Options) -> Export:
    export = options.parsed("export", _export) or Export({})
    if (of_file := options.parsed("export-file", _in_file)) is not None:
        return Export(of_file | export.variables, "export" in options and export.inherits, is_nil=True)
    return export


def _in_file(name: str) -> dict[str, str]:
    path = Path("/dev/fd", name) if name.isdecimal() else Path(name)
    try:
        with path.open("rb") as file:
            entries = file.read(limits.ENVIRONMENT_BYTES + 1).split(b"\0")
    except OSError as error:
        raise Invalid(f"cannot read {name[:200]}: {error.strerror}") from None
    pairs = [os.fsdecode(entry).partition("=") for entry in entries if entry.strip()]
    if not all(variable and equals for variable, equals, _ in pairs):
        raise Invalid(f"each entry of {name[:200]} must be NAME=VALUE, and end in a NUL")
    return {variable: value for variable, _, value in pairs}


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


def umask() -> int | None:
    """The one that SLURM_UMASK sets in place of the submitter's."""
    text = os.environ.get("SLURM_UMASK", "")
    return int(text, 8) if re.fullmatch("0?[0-7]{1,3}", text) else None


def that_follow(options: Options, amounts: Resources, tasks: int) -> dict[str, str]:
    """The spec's variables. They tell the node which options were given, and it keeps their values up to date."""
    found: dict[str, object] = {
        "SLURM_NTASKS": tasks if any(name in options for name in _COUNTS_OF_TASKS) else None,
        **{variable: options.parsed(name, values.positive) for variable, name in _COUNTS.items()},
        **{variable: options.text(name) for variable, name in _LISTS.items()},
        **{variable: options.parsed(name, values.size_mib) or None for variable, name in _SIZES.items()},
    }
    if "overcommit" in options:  # by this the node knows that SLURM_NTASKS is more than the job's tasks
        on_each = options.parsed("ntasks-per-node", values.positive)
        found["SLURM_OVERCOMMIT"] = 1
        found["SLURM_NTASKS"] = options.parsed("ntasks", values.positive) or (on_each and on_each * tasks)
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
        "SLURM_OOM_KILL_STEP": options.parsed("oom-kill-step", lambda text: text or 1),
    }
    if plane := re.fullmatch("plane=([0-9]+)", options.text("distribution") or ""):
        found |= {"SLURM_DISTRIBUTION": "plane", "SLURM_DIST_PLANESIZE": plane[1]}
    if array:
        step = array[1].first - array[0].first if array[0].size == 1 and len(array) > 1 else 1
        found |= zip(_OF_ARRAYS, (array[0].first, array[-1].last, sum(span.size for span in array), step), strict=True)
    return _as_texts(found)


def _as_texts(found: dict[str, object]) -> dict[str, str]:
    return {name: str(value) for name, value in found.items() if value is not None}
