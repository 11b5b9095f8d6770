"""AMD's cards and their partitions, from the topology that the kernel shows to ROCm. No program of AMD's is needed."""

import os
import re
from collections import Counter
from pathlib import Path

from jobtrail.events.limits import MIB
from jobtrail.services.worker.hardware.devices import Device, Reading, drm_numbers
from jobtrail.services.worker.hardware.kernel_files import leading_number, read


def devices(root: Path) -> list[Device]:
    """In ROCm's order. Some cards have no unique id, and older kernels give all partitions of a card the same."""
    nodes = _nodes(root)
    uses = Counter(node.get("unique_id") for node in nodes)
    found = []
    for index, node in enumerate(nodes):
        unique = node.get("unique_id")
        uuid = f"GPU-{unique:016x}" if unique and uses[unique] == 1 else None
        folder = _folder(root, node)
        properties = {
            "DeviceName": read(folder / "product_name") or None,
            "GlobalMemoryMb": _mib(folder / "mem_info_vram_total") if _is_whole(folder) else None,
        }
        numbers = frozenset(drm_numbers(folder))
        found.append(Device("amd", index, uuid, _model(node), numbers=numbers, properties=properties))
    return found


def measure(root: Path, wanted: list[Device]) -> dict[str, Reading]:
    """By id. Partitions are left out, as the kernel tells only of whole cards."""
    folders = dict(enumerate(_folder(root, node) for node in _nodes(root)))
    return {
        device.id: Reading(leading_number(read(folder / "gpu_busy_percent")), _mib(folder / "mem_info_vram_used"))
        for device in wanted
        if (folder := folders.get(device.index)) and _is_whole(folder)
    }


def _nodes(root: Path) -> list[dict[str, int]]:
    """The properties of each GPU. CPUs are nodes too, and ROCm does not count a card that it cannot open."""
    nodes = []
    for folder in sorted(root.glob("sys/class/kfd/kfd/topology/nodes/[0-9]*"), key=lambda folder: int(folder.name)):
        lines = re.findall(r"^(\w+) (\d+)$", read(folder / "properties"), re.MULTILINE)
        node = {name: int(value) for name, value in lines}
        render = root / f"dev/dri/renderD{node.get('drm_render_minor')}"
        if node.get("simd_count") and os.access(render, os.R_OK | os.W_OK):
            nodes.append(node)
    return nodes


def _folder(root: Path, node: dict[str, int]) -> Path:
    return root / f"sys/class/drm/renderD{node['drm_render_minor']}/device"


def _is_whole(folder: Path) -> bool:
    return read(folder / "current_compute_partition") in ("", "SPX")


def _model(node: dict[str, int]) -> str | None:
    """The target that code is compiled for: version 90010 is `gfx90a`."""
    if not (version := node.get("gfx_target_version")):
        return None
    return f"gfx{version // 10_000}{version // 100 % 100:x}{version % 100:x}"


def _mib(file: Path) -> int | None:
    size = leading_number(read(file))
    return None if size is None else size // MIB
