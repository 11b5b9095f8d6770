"""What this machine has to offer."""

import json
import logging
import os
import platform
import re
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from jobtrail.events.errors import Invalid
from jobtrail.events.limits import MIB
from jobtrail.events.nodes import Gpu, NodeSpec
from jobtrail.events.spec import CPUS, DISK, MEMORY, check_resources, is_gpu
from jobtrail.services.worker.shepherd import linux

_MOST_GPUS = 1024
_HTCONDOR_ARCH = {"x86_64": "X86_64", "i386": "INTEL", "i686": "INTEL"}
_HTCONDOR_SYSTEM = {"rhel": "RedHat", "centos": "CentOS", "almalinux": "AlmaLinux", "amzn": "AmazonLinux"}
_GPU_BRANDS = frozenset({"nvidia", "tesla", "geforce", "quadro"})
_log = logging.getLogger(__name__)


def describe_node(
    *,
    cpus: int | None,
    memory_mib: int | None,
    disk_mib: int | None,
    gpus: list[tuple[str | None, int]] | None,
    resources: dict[str, int],
    attributes: dict[str, str],
    scratch: Path | None = None,
) -> NodeSpec:
    """Detects what is None. `gpus` is pairs of model and count; `attributes` is ClassAd source. Raises Invalid."""
    if misplaced := next(filter(is_gpu, resources), None):
        raise Invalid(f"{misplaced} cannot be given as a resource; use --gpus")
    amounts = {
        CPUS: linux.usable_cpus() if cpus is None else cpus,
        MEMORY: psutil.virtual_memory().total // MIB if memory_mib is None else memory_mib,
        DISK: _free_mib(scratch or Path(tempfile.gettempdir())) if disk_mib is None else disk_mib,
    }
    given = {name.lower() for name in attributes}  # ClassAd names ignore case
    detected = {name: source for name, source in _attributes().items() if name.lower() not in given}
    node = NodeSpec(amounts | resources, _detected_gpus() if gpus is None else _given_gpus(gpus), detected | attributes)
    check_resources(node.capacity)
    return node


def _free_mib(scratch: Path) -> int:
    try:
        return max(psutil.disk_usage(str(scratch)).free // MIB, 1)
    except OSError as error:
        raise Invalid(f"cannot use {scratch} for jobs' temporary files: {error.strerror}") from None


def _gpu_model(product: str) -> str | None:
    """`NVIDIA A100-SXM4-80GB` is `a100`, and `GeForce RTX 4090` is `rtx4090`."""
    model = ""
    for word in re.findall(r"[a-z0-9]+", product.lower()):
        if word not in _GPU_BRANDS:
            model += word
            if not word.isalpha():
                break
    return model or None


def _visible_devices() -> list[str] | None:
    """CUDA reads the list up to its first invalid entry, so both an empty one and -1 hide every GPU."""
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return None
    devices = []
    for device in map(str.strip, listed.split(",")):
        if not device.isdecimal() and not device.startswith(("GPU-", "MIG-")):
            break
        devices.append(device)
    return list(dict.fromkeys(devices))


def _given_gpus(counts: list[tuple[str | None, int]]) -> tuple[Gpu, ...]:
    if any(count < 0 for _, count in counts) or sum(count for _, count in counts) > _MOST_GPUS:
        raise Invalid(f"a node can have between 0 and {_MOST_GPUS:,} GPUs")
    models = [model and model.lower() for model, count in counts for _ in range(count)]
    devices = _visible_devices() or [str(index) for index in range(len(models))]
    if len(devices) < len(models):
        raise Invalid(f"CUDA_VISIBLE_DEVICES allows {len(devices)} of the {len(models)} GPUs; unset it, or offer fewer")
    return tuple(map(Gpu, devices, models))


def _detected_gpus() -> tuple[Gpu, ...]:
    query = ["nvidia-smi", "--query-gpu=index,uuid,name", "--format=csv,noheader"]
    try:
        listing = subprocess.run(query, capture_output=True, text=True, timeout=30, check=True).stdout
    except FileNotFoundError:
        return ()
    except (OSError, subprocess.SubprocessError) as error:
        _log.warning("offering no GPUs, unless --gpus names them: %s", error)
        return ()
    cards = re.findall(r"^(\d+), (\S+), (.*)$", listing, re.MULTILINE)
    if (devices := _visible_devices()) is None:
        devices = [index for index, _, _ in cards]
    return tuple(
        Gpu(device, _gpu_model(product))
        for device in devices
        for index, uuid, product in cards
        if device == index or uuid.startswith(device)
    )


def _attributes() -> dict[str, str]:
    """Under HTCondor's names and spellings, so that requirements written for it carry over."""
    machine = platform.machine()
    values: dict[str, str | int] = {
        "Arch": _HTCONDOR_ARCH.get(machine, machine),
        "OpSys": platform.system().upper(),
        "KernelVersion": platform.release(),
        "FileSystemDomain": socket.gethostname(),
    }
    with suppress(OSError):
        release = platform.freedesktop_os_release()
        name = _HTCONDOR_SYSTEM.get(release["ID"], release["ID"].capitalize())
        major, minor, *_ = [*map(int, re.findall(r"\d+", release.get("VERSION_ID", ""))), 0, 0]
        values |= {
            "OpSysName": name,
            "OpSysLongName": release["PRETTY_NAME"],
            "OpSysMajorVer": major,
            "OpSysVer": 100 * major + minor,
            "OpSysAndVer": f"{name}{major}",
        }
    return {name: json.dumps(value, ensure_ascii=False) for name, value in values.items()}
