"""The limits that this process's cgroups put on it, in version 1 or 2: a container's, a unit's or a batch job's."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from jobtrail.events.limits import MIB
from jobtrail.services.worker.hardware.kernel_files import leading_number, read

_UNIFIED = ""  # the hierarchy of version 2 names no controller
_MOUNT = re.compile(r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$", re.MULTILINE)


def cpus(root: Path) -> int | None:
    """The whole CPUs in the tightest quota, and at least one. A cpuset shows in the affinity instead."""
    quotas = [read(cgroup / "cpu.max").split() for cgroup in _lineage(root, _UNIFIED)]
    quotas += [
        [read(cgroup / f"cpu.cfs_{name}_us") for name in ("quota", "period")] for cgroup in _lineage(root, "cpu")
    ]
    limited = [quota for quota in quotas if quota and quota[0].isdecimal()]  # not `max` or -1
    return min((max(int(quota_us) // int(period_us), 1) for quota_us, period_us in limited), default=None)


def memory_mib(root: Path) -> int | None:
    """The tightest limit. Version 1 writes "none" as a number above any machine's memory."""
    texts = [read(cgroup / name) for cgroup in _lineage(root, _UNIFIED) for name in ("memory.max", "memory.high")]
    for cgroup in _lineage(root, "memory"):
        texts.append(read(cgroup / "memory.limit_in_bytes"))
        # This one counts the ancestors that a container cannot see.
        texts += re.findall(r"^hierarchical_memory_limit (\d+)", read(cgroup / "memory.stat"), re.MULTILINE)
    return min((max(size // MIB, 1) for size in map(leading_number, texts) if size is not None), default=None)


def _lineage(root: Path, controller: str) -> Iterator[Path]:
    """The folder of our cgroup, and those of its ancestors as far as they are mounted."""
    memberships = re.findall(r"^\d+:([^:]*):(.*)$", read(root / "proc/self/cgroup"), re.MULTILINE)
    own = next((PurePosixPath(path) for names, path in memberships if controller in names.split(",")), None)
    if own is None:
        return
    for top, mount_point in _mounts(root, controller):
        # A container's mount begins at its own cgroup. `..` leads out of a cgroup namespace, to what is not mounted.
        if own.is_relative_to(top) and ".." not in (below := own.relative_to(top)).parts:
            yield from (root / mount_point.lstrip("/") / path for path in (below, *below.parents))


def _mounts(root: Path, controller: str) -> Iterator[tuple[str, str]]:
    """For each mount of the controller's hierarchy, the cgroup at its top and where it is."""
    for top, mount_point, kind, options in _MOUNT.findall(read(root / "proc/self/mountinfo")):
        controllers = [_UNIFIED] if kind == "cgroup2" else options.split(",")
        if controller in controllers:
            yield _unescaped(top), _unescaped(mount_point)


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), path)
