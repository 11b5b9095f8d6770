"""What a job is told and shown of the machine's GPUs, and how much it uses of its own."""

from collections.abc import Iterable
from pathlib import Path

from jobtrail.events.nodes import Gpu
from jobtrail.services.worker.hardware import amd, nvidia
from jobtrail.services.worker.hardware.devices import DeviceNumber, Reading
from jobtrail.services.worker.hardware.gpu_offer import CUDA, HIP, ROCR
from jobtrail.services.worker.hardware.kernel_files import ROOT

_OPENCL = "GPU_DEVICE_ORDINAL"


class Gpus:
    """The GPUs of a node, and the others on its machine. `given` is always the ids in a job's allocation."""

    def __init__(self, offered: tuple[Gpu, ...], root: Path = ROOT) -> None:
        """Blocks while it asks the drivers. After that, only `measure` does."""
        machine = nvidia.devices(root) + amd.devices(root)
        by_id = {device.id: device for device in machine}
        self._root = root
        self._has_any = bool(offered or machine)
        self._vendors = {device.vendor for device in machine}
        self._offered = {gpu.id: by_id[gpu.id] for gpu in offered if gpu.id in by_id}
        self._offers_amd = any(device.vendor == "amd" for device in self._offered.values())
        self._numbers: set[DeviceNumber] = set()
        self._numbers.update(*nvidia.card_numbers(root).values(), *(device.numbers for device in machine))
        self._readings: dict[str, Reading] = {}

    def variables(self, given: tuple[str, ...]) -> dict[str, str | None]:
        """The variables that show a job these GPUs and no others. None is for one that it must not inherit."""
        if not self._has_any:
            return {}
        if not self._offers_amd:
            return {CUDA: ",".join(given), ROCR: "" if "amd" in self._vendors else None, HIP: None, _OPENCL: None}
        # HIP picks among the cards that ROCR_VISIBLE_DEVICES leaves, by its own variable or else by CUDA's. With the
        # latter, srun and users' scripts can narrow the list as on any node; but it would also name NVIDIA's cards.
        places = ",".join(map(str, range(len(given))))
        cuda, hip = ("", places) if "nvidia" in self._vendors else (places, None)
        return {CUDA: cuda, ROCR: ",".join(given), HIP: hip, _OPENCL: None}

    def hidden_devices(self, given: tuple[str, ...]) -> list[DeviceNumber]:
        """The character devices that a job with these GPUs must not open."""
        needed: set[DeviceNumber] = set()
        for device in map(self._offered.get, given):
            if not (device and device.uuid and device.numbers):
                return []  # we might hide the job's own, or renumber the cards under its index
            needed |= device.numbers
        return sorted(self._numbers - needed)

    def container_flags(self, given: tuple[str, ...]) -> list[str]:
        """Apptainer's flags that bring the driver into a container."""
        if not given:
            return []
        return ["--rocm" if self._offers_amd else "--nv"]

    def measure(self) -> None:
        """Takes the readings that `use` gives. It blocks, and may run in another thread."""
        devices = list(self._offered.values())
        self._readings = amd.measure(self._root, devices) if self._offers_amd else nvidia.measure(devices)

    def use(self, given: tuple[str, ...]) -> tuple[int | None, int | None]:
        """How busy these GPUs were in percent, and their used memory in MiB, each in sum or None if not measured."""
        latest = self._readings
        readings = [latest.get(gpu, Reading()) for gpu in given]
        return _total(each.busy_percent for each in readings), _total(each.memory_mib for each in readings)


def _total(amounts: Iterable[int | None]) -> int | None:
    """None unless all are known, as a part would pass for the whole."""
    listed = list(amounts)
    return sum(filter(None, listed)) if listed and None not in listed else None
