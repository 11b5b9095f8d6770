"""What this machine has to offer."""

import json
import socket
import tempfile
from pathlib import Path

import psutil
from msgspec.structs import replace

from jobtrail.events.errors import Invalid
from jobtrail.events.limits import MIB
from jobtrail.events.nodes import NodeSpec
from jobtrail.events.spec import CPUS, DISK, MEMORY, check_resources, is_gpu
from jobtrail.events.transfers import check_plain_name
from jobtrail.services.worker.hardware import amd, cgroup_limits, gpu_offer, nvidia
from jobtrail.services.worker.hardware.kernel_files import ROOT
from jobtrail.services.worker.hardware.outer_jobs import outer_jobs
from jobtrail.services.worker.system import host
from jobtrail.staging.filesystem import own_filesystem


def describe_node(
    *,
    cpus: int | None,
    memory_mib: int | None,
    disk_mib: int | None,
    gpus: list[tuple[str | None, int]] | None,
    resources: dict[str, int],
    attributes: dict[str, str],
    filesystem: str | None = None,
    scratch: Path | None = None,
    root: Path = ROOT,
) -> NodeSpec:
    """Detects what is None: the least that the machine, its cgroups and the jobs that we run in allow.

    `gpus` is pairs of model and count, `attributes` is ClassAd source, and `root` has /proc, /sys and /dev. Raises
    Invalid.
    """
    if misplaced := next(filter(is_gpu, resources), None):
        raise Invalid(f"{misplaced} cannot be given as a resource; use --gpus")
    outer = outer_jobs()
    if cpus is None:
        cpus = _least(host.usable_cpus(), cgroup_limits.cpus(root), *(job.cpus for job in outer))
    if memory_mib is None:
        installed_mib = psutil.virtual_memory().total // MIB
        memory_mib = _least(installed_mib, cgroup_limits.memory_mib(root), *(job.memory_mib for job in outer))
    if disk_mib is None:
        disk_mib = _least(_free_mib(scratch or Path(tempfile.gettempdir())), *(job.disk_mib for job in outer))
    devices = nvidia.devices(root) + amd.devices(root)
    offered = gpu_offer.detected(devices, outer) if gpus is None else gpu_offer.given(gpus, devices, outer)

    given = {name.lower() for name in attributes}  # ClassAd names ignore case
    values = host.attributes() | {"FileSystemDomain": socket.gethostname()} | gpu_offer.attributes(offered, devices)
    detected = {
        name: json.dumps(value, ensure_ascii=False) for name, value in values.items() if name.lower() not in given
    }
    node = NodeSpec({CPUS: cpus, MEMORY: memory_mib, DISK: disk_mib} | resources, offered, detected | attributes)
    check_resources(node.capacity)
    if filesystem := filesystem or own_filesystem():
        check_plain_name("a file system", filesystem)
    return replace(node, filesystem=filesystem)


def _free_mib(scratch: Path) -> int:
    try:
        return max(psutil.disk_usage(str(scratch)).free // MIB, 1)
    except OSError as error:
        raise Invalid(f"cannot use {scratch} for jobs' temporary files: {error.strerror}") from None


def _least(*amounts: int | None) -> int:
    return min(amount for amount in amounts if amount is not None)
