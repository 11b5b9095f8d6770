"""Which of the machine's GPUs a worker offers."""

import logging
import os
from collections.abc import Sequence
from itertools import count, takewhile

from jobtrail.events.errors import Invalid
from jobtrail.events.nodes import Gpu
from jobtrail.services.worker.hardware.devices import Device, Property
from jobtrail.services.worker.hardware.outer_jobs import OuterJob

CUDA = "CUDA_VISIBLE_DEVICES"
ROCR = "ROCR_VISIBLE_DEVICES"
HIP = "HIP_VISIBLE_DEVICES"

_MOST_GPUS = 1024
_log = logging.getLogger(__name__)


def detected(machine: list[Device], outer: Sequence[OuterJob]) -> tuple[Gpu, ...]:
    """The GPUs that the worker may see."""
    allowed = _allowed(machine, outer)
    if machine and outer and not allowed:
        _log.warning("offering no GPUs, unless --gpus names them: the job that the worker runs in was given none")
    return _as_offer(allowed)


def given(counts: list[tuple[str | None, int]], machine: list[Device], outer: Sequence[OuterJob]) -> tuple[Gpu, ...]:
    """The GPUs that `--gpus` asks for, as pairs of model and count. Raises Invalid."""
    if any(number < 0 for _, number in counts) or sum(number for _, number in counts) > _MOST_GPUS:
        raise Invalid(f"a node can have between 0 and {_MOST_GPUS:,} GPUs")
    models = [model and model.lower() for model, number in counts for _ in range(number)]
    allowed = _as_offer(_allowed(machine, outer)) if machine else tuple(map(Gpu, _listed(CUDA) or ()))
    if 0 < len(allowed) < len(models) and (variables := [name for name in (CUDA, ROCR, HIP) if name in os.environ]):
        narrowing = " with ".join(variables)
        raise Invalid(f"{narrowing} allows {len(allowed)} of the {len(models)} GPUs; unset it, or offer fewer")
    free = list(allowed or _as_offer(machine))
    if machine and len(free) < len(models):
        _log.warning("offering %d GPUs, though only %d were found", len(models), len(free))

    # A model takes the cards that are of it, before any card is given a name that is not its own.
    ids = {}
    for place, model in enumerate(models):
        if model and (same := next((gpu for gpu in free if gpu.model == model), None)):
            ids[place] = same.id
            free.remove(same)
    unused_indices = count(max((device.index + 1 for device in machine), default=0))
    for place in range(len(models)):
        if place not in ids:
            ids[place] = free.pop(0).id if free else str(next(unused_indices))
    return tuple(Gpu(ids[place], model) for place, model in enumerate(models))


def attributes(offered: Sequence[Gpu], machine: list[Device]) -> dict[str, Property]:
    """HTCondor's attributes of GPUs: those on which all that are offered agree."""
    known = {device.id: device.properties for device in machine}
    each = [known.get(gpu.id, {}) for gpu in offered]
    if not each:
        return {}
    return {
        f"GPUs_{name}": value
        for name, value in each[0].items()
        if value is not None and all(other.get(name) == value for other in each)
    }


def _as_offer(devices: list[Device]) -> tuple[Gpu, ...]:
    return tuple(Gpu(device.id, device.model) for device in _of_one_vendor(devices))


def _of_one_vendor(devices: list[Device]) -> list[Device]:
    """Or a job that asks for any GPU might get the Radeon in the processor of a machine with NVIDIA's cards."""
    return [device for device in devices if device.vendor == "nvidia"] or devices


def _allowed(machine: list[Device], outer: Sequence[OuterJob]) -> list[Device]:
    nvidia = [device for device in machine if device.vendor == "nvidia"]
    amd = [device for device in machine if device.vendor == "amd"]
    cuda, rocr, hip = map(_listed, (CUDA, ROCR, HIP))
    if outer and cuda is None and rocr is None and hip is None:
        return _of_outer_jobs(_of_one_vendor(machine), outer)
    if cuda is not None or outer:
        nvidia = _named(nvidia, cuda or ())
    if rocr is None and hip is None:
        hip = cuda  # HIP reads it too
    if rocr is not None:
        amd = _named(amd, rocr)
    if hip is not None:  # its indices count what ROCR_VISIBLE_DEVICES has left
        ids = {str(place): device.id for place, device in enumerate(amd)}
        amd = _named(amd, [ids.get(name, name) for name in hip if name in ids or not name.isdecimal()])
    return nvidia + amd


def _of_outer_jobs(devices: list[Device], outer: Sequence[OuterJob]) -> list[Device]:
    names = min((job.gpus for job in outer if job.gpus), key=len, default=())
    if len(names) == len(devices) and all(map(str.isdecimal, names)):
        return devices  # where a cgroup hides the machine's other cards, these are numbered anew
    return _named(devices, names)


def _listed(variable: str) -> list[str] | None:
    """The runtimes read a list up to its first invalid entry, so both an empty one and -1 hide every GPU."""
    if (text := os.environ.get(variable)) is None:
        return None
    names = map(str.strip, text.split(","))
    return list(dict.fromkeys(takewhile(lambda name: name.isdecimal() or name.startswith(("GPU-", "MIG-")), names)))


def _named(devices: list[Device], names: Sequence[str]) -> list[Device]:
    """In the order of the names. That of a card in MIG mode stands for all its slices."""
    found = {device.id: device for name in names for device in devices if _is_called(device, name)}
    return list(found.values())


def _is_called(device: Device, name: str) -> bool:
    uuids = filter(None, (device.uuid, device.card_uuid))
    return name == str(device.index) or any(uuid.lower().startswith(name.lower()) for uuid in uuids)
