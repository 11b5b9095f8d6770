"""The GPUs of the job that `srun` runs in, and the variables that show a task some of them."""

import os
from collections.abc import Sequence
from typing import NamedTuple

_CUDA, _ROCR, _HIP = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
_VARIABLES = (_CUDA, _ROCR)


class Device(NamedTuple):
    variable: str
    id: str


def of_the_job() -> list[Device]:
    """From the node's copies, as the script may have changed the variables themselves. A worker of 0.1 makes none."""
    return _listed("JOBTRAIL_") if _recorded() else _listed("")


def shown_now() -> list[Device]:
    """Those to which the script, or an outer step, has narrowed the job's. All, if it names any other."""
    own = of_the_job()
    listed = [device for device in _listed("") if any(device.variable == each.variable for each in own)]
    is_narrowed = set(listed) <= set(own) and all(device.variable in os.environ for device in own)
    return listed if is_narrowed else own


def variables(given: Sequence[Device]) -> dict[str, str]:
    """One that lists no GPU is set too: without it, a task would see all of the node's."""
    names = _recorded() or [name for name in _VARIABLES if name in os.environ]
    found = {name: ",".join(device.id for device in given if device.variable == name) for name in names}
    prefix = "JOBTRAIL_" if _recorded() else ""
    if _items(prefix + _ROCR):
        places = ",".join(map(str, range(len(given))))
        found |= {name: places for name in (_CUDA, _HIP) if _items(prefix + name)}
        found |= {_HIP: places} if _HIP in os.environ else {}  # the script's own would count other cards
    return found


def _recorded() -> list[str]:
    return [name for name in _VARIABLES if f"JOBTRAIL_{name}" in os.environ]


def _listed(prefix: str) -> list[Device]:
    """With AMD's cards, HIP's variable or else CUDA's names no further GPUs. It picks among those by their places."""
    if not (cards := _items(prefix + _ROCR)):
        return [Device(_CUDA, each) for each in _items(prefix + _CUDA)]
    if picker := next((prefix + name for name in (_HIP, _CUDA) if prefix + name in os.environ), None):
        picked = _items(picker)
        cards = [card for place, card in enumerate(cards) if str(place) in picked or card in picked]
    return [Device(_ROCR, card) for card in cards]


def _items(variable: str) -> list[str]:
    return [each for each in os.environ.get(variable, "").split(",") if each]
