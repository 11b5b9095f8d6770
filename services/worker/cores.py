"""Which of the machine's cores each job is bound to. A core here is what the kernel calls a CPU: a hardware thread."""

import socket
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from ClusterShell.RangeSet import RangeSet

Place = tuple[str, str, str]
"""A core's socket, its last cache, and the physical core that it is a thread of."""

_SYSFS = Path("/sys/devices/system/cpu")
_PLACE_FILES = ("topology/physical_package_id", "cache/index3/shared_cpu_list", "topology/thread_siblings_list")


def topology(cores: Iterable[int], sysfs: Path = _SYSFS) -> dict[int, Place]:
    """What the kernel does not tell is the same for all."""

    def read(path: Path) -> str:
        with suppress(OSError):
            return path.read_text()
        return ""

    def place(core: int) -> Place:
        package, cache, siblings = (read(sysfs / f"cpu{core}" / name) for name in _PLACE_FILES)
        return package, cache, siblings

    return {core: place(core) for core in sorted(cores)}


def closest(free: Mapping[int, Place], count: int, level: int = 0) -> list[int]:
    """So many of the free cores, on as few sockets and caches as can be, and on whole physical cores.

    Of the sockets or caches that have room it takes the fullest, which leaves the emptier ones for wider jobs.
    """
    groups: dict[str, dict[int, Place]] = defaultdict(dict)
    for core, place in free.items():
        groups[place[level]][core] = place
    largest_first = sorted(groups.values(), key=len, reverse=True)
    if level == len(_PLACE_FILES) - 1:
        return [core for group in largest_first for core in group][:count]
    chosen: list[int] = []
    while len(largest_first[0]) < count - len(chosen):
        chosen += largest_first.pop(0)
    left = count - len(chosen)
    return chosen + closest(min((group for group in largest_first if len(group) >= left), key=len), left, level + 1)


@lru_cache(maxsize=1024)
def as_text(cores: tuple[int, ...]) -> str:
    """Like `0-3,8`."""
    return str(RangeSet.fromlist(map(str, cores)))


class Cores:
    """Hands out cores, and takes them back.

    Several workers may share a machine. Each claims the cores that it uses, as a name in the kernel's abstract sockets
    that goes with its process, and takes another's only if no other is free.
    """

    def __init__(self, places: dict[int, Place], claim_prefix: str = "jobtrail-core") -> None:
        self._places = places
        self._claim_prefix = claim_prefix
        self._jobs_on: Counter[int] = Counter()
        self._claims: dict[int, socket.socket] = {}

    def take(self, count: int) -> tuple[int, ...]:
        free = {core: place for core, place in self._places.items() if not self._jobs_on[core]}
        unclaimed = dict(free)
        while len(unclaimed) >= count:
            chosen = closest(unclaimed, count)
            if not (refused := [core for core in chosen if not self._claim(core)]):
                return self.hold(chosen)
            self._drop_claims(chosen)
            for core in refused:
                del unclaimed[core]
        # Too few are free only while attempts that the log has given up on are still being stopped.
        least_used = sorted(self._places, key=lambda core: (self._jobs_on[core], core not in unclaimed))
        return self.hold(closest(free, count) if len(free) >= count and not unclaimed else least_used[:count])

    def hold(self, cores: Iterable[int]) -> tuple[int, ...]:
        """Counts these as taken, as those of an adopted job are."""
        held = tuple(sorted(cores))
        self._jobs_on.update(held)
        for core in held:
            self._claim(core)
        return held

    def release(self, cores: tuple[int, ...]) -> None:
        self._jobs_on.subtract(cores)
        self._drop_claims(cores)

    def close(self) -> None:
        self._jobs_on.clear()
        self._drop_claims(list(self._claims))

    def _claim(self, core: int) -> bool:
        if core not in self._claims:
            claim = socket.socket(socket.AF_UNIX)
            try:
                claim.bind(f"\0{self._claim_prefix}-{core}")
            except OSError:
                claim.close()
                return False
            self._claims[core] = claim
        return True

    def _drop_claims(self, cores: Iterable[int]) -> None:
        for core in cores:
            if not self._jobs_on[core] and core in self._claims:
                self._claims.pop(core).close()
