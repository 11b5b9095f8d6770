"""Which of its step's GPUs on a node each task sees, by `--gpu-bind` and the options that imply one."""

import os
import re
from collections.abc import Sequence
from typing import TypeVar

from jobtrail.events.errors import Invalid
from jobtrail.jobfiles.slurm import values
from jobtrail.jobfiles.slurm.options import Options

T = TypeVar("T")

_IN_TRES = re.compile(r"(?:^|\+)gres/gpu:([^+]*)")
_ENTRY = re.compile(r"((?:0x)?[0-9a-f]{1,16})(?:\*([0-9]{1,7}))?")


def by_task(options: Options, gpus: Sequence[T], tasks: int, gpus_per_task: int) -> list[list[T]]:
    binding = _asked(options) or (f"per_task:{gpus_per_task}" if gpus_per_task else "none")
    kind, _, terms = re.sub("^verbose,?", "", binding.lower()).partition(":")
    if not gpus or kind in ("", "none", "closest"):  # as no GPU is known to be closer than another
        return [list(gpus)] * tasks
    try:
        places = _places(kind.removesuffix("_gpu"), terms, len(gpus), tasks)
        if any(not each or max(each) >= len(gpus) for each in places):
            raise Invalid(f"it leaves a task without a GPU, as the step has {len(gpus)} on its node, counted from 0")
    except Invalid as error:
        raise Invalid(f"Invalid --gpu-bind specification: {error}") from None
    return [[gpus[place] for place in each] for each in places]


def _asked(options: Options) -> str | None:
    """The step's own options go before the job's."""
    own = [options.text(name) for name in ("gpu-bind", "tres-bind", "ntasks-per-gpu")]
    of_job = [os.environ.get(name) for name in ("SLURM_GPU_BIND", "SLURM_TRES_BIND", "SLURM_NTASKS_PER_GPU")]
    for gpu_bind, tres_bind, tasks in (own,) if "gpus-per-task" in options else (own, of_job):
        in_tres = _IN_TRES.search(tres_bind or "")
        if binding := gpu_bind or (in_tres[1] if in_tres else tasks and f"single:{tasks}"):
            return binding
    return None


def _places(kind: str, terms: str, gpus: int, tasks: int) -> list[list[int]]:
    if kind == "single":
        return [[task // values.positive(terms) % gpus] for task in range(tasks)]
    if kind == "per_task":
        each = min(values.positive(terms), gpus)
        return [[(task * each + at) % gpus for at in range(each)] for task in range(tasks)]
    if kind not in ("map", "mask"):
        raise values.not_a("none, closest, single:N, per_task:N, map_gpu:LIST or mask_gpu:LIST", kind)
    listed: list[list[int]] = []
    for entry in terms.split(","):
        if not (match := _ENTRY.fullmatch(entry)):
            raise values.not_a("a number, or one that is repeated like 0*4", entry)
        if kind == "map":
            places = [values.integer(match[1])]
        else:
            places = [bit for bit in range(64) if int(match[1], 16) >> bit & 1]
        listed += [places] * min(values.positive(match[2] or "1"), tasks)
    return [listed[task % len(listed)] for task in range(tasks)]
