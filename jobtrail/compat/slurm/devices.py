"""The GPUs of the job that `srun` runs in, and the variables that show a task some of them."""

import os
from collections.abc import Sequence
from typing import NamedTuple

_VARIABLES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


class Device(NamedTuple):
    variable: str
    id: str


def of_the_job() -> list[Device]:
    """From the node's copies, as the script may have changed the variables themselves. A worker of 0.1 makes none."""
    return _listed("JOBTRAIL_") if _recorded() else _listed("")


def shown_now() -> list[Device]:
    """Those to which the script, or an outer step, has narrowed the job's. All, if it names any other."""
    own, listed = of_the_job(), _listed("")
    is_narrowed = set(listed) <= set(own) and all(device.variable in os.environ for device in own)
    return listed if is_narrowed else own


def variables(given: Sequence[Device]) -> dict[str, str]:
    """One that lists no GPU is set too: without it, a task would see all of the node's."""
    names = _recorded() or [name for name in _VARIABLES if name in os.environ]
    return {name: ",".join(device.id for device in given if device.variable == name) for name in names}


def _recorded() -> list[str]:
    return [name for name in _VARIABLES if f"JOBTRAIL_{name}" in os.environ]


def _listed(prefix: str) -> list[Device]:
    return [Device(name, each) for name in _VARIABLES for each in os.environ.get(prefix + name, "").split(",") if each]
