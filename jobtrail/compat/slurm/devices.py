"""The GPUs of the job that `srun` runs in, and the variables that show a task some of them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

_CUDA, _ROCR, _HIP = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
_VARIABLES = (_CUDA, _ROCR)

Environment = Mapping[str, str]
"""The job's, on one of its nodes."""


class Device(NamedTuple):
    variable: str
    id: str


def of_the_job(job: Environment) -> list[Device]:
    """From the node's copies, as the script may have changed the variables themselves. A worker of 0.1 makes none."""
    return _listed(job, "JOBTRAIL_") if _recorded(job) else _listed(job, "")


def shown_now(job: Environment) -> list[Device]:
    """Those to which the script, or an outer step, has narrowed the job's. All, if it names any other."""
    own = of_the_job(job)
    listed = [device for device in _listed(job, "") if any(device.variable == each.variable for each in own)]
    is_narrowed = set(listed) <= set(own) and all(device.variable in job for device in own)
    return listed if is_narrowed else own


def variables(job: Environment, given: Sequence[Device]) -> dict[str, str]:
    """One that lists no GPU is set too: without it, a task would see all of the node's."""
    names = _recorded(job) or [name for name in _VARIABLES if name in job]
    found = {name: ",".join(device.id for device in given if device.variable == name) for name in names}
    prefix = "JOBTRAIL_" if _recorded(job) else ""
    if _items(job, prefix + _ROCR):
        places = ",".join(map(str, range(len(given))))
        found |= {name: places for name in (_CUDA, _HIP) if _items(job, prefix + name)}
        found |= {_HIP: places} if _HIP in job else {}  # the script's own would count other cards
    return found


def _recorded(job: Environment) -> list[str]:
    return [name for name in _VARIABLES if f"JOBTRAIL_{name}" in job]


def _listed(job: Environment, prefix: str) -> list[Device]:
    """With AMD's cards, HIP's variable or else CUDA's names no further GPUs. It picks among those by their places."""
    if not (cards := _items(job, prefix + _ROCR)):
        return [Device(_CUDA, each) for each in _items(job, prefix + _CUDA)]
    if picker := next((prefix + name for name in (_HIP, _CUDA) if prefix + name in job), None):
        picked = _items(job, picker)
        cards = [card for place, card in enumerate(cards) if str(place) in picked or card in picked]
    return [Device(_ROCR, card) for card in cards]


def _items(job: Environment, variable: str) -> list[str]:
    return [each for each in job.get(variable, "").split(",") if each]
