"""How the steps of one job share its CPUs and GPUs: each is a byte of a file, which a step locks while it runs."""

import fcntl
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from jobtrail.events.errors import Error
from jobtrail.layout import Place

_COUNTER, _TURN, _FIRST_NODE = 0, 1, 2
_BYTES_PER_KIND = 2**40
_POLL_S = 0.05


class Held(NamedTuple):
    """Some of a job's CPUs and GPUs on one node, by their places among the job's own."""

    cpus: Sequence[int]
    gpus: Sequence[int]


Choose = Callable[[Mapping[str, Held]], Mapping[str, Held] | None]
"""From what is free on each node to what a step takes of that, or None if it must wait."""


class Ledger:
    """The locks end with this process."""

    def __init__(self) -> None:
        self._file = os.open(_path(), os.O_RDWR | os.O_CREAT, 0o600)

    def next_step(self) -> int:
        fcntl.lockf(self._file, fcntl.LOCK_EX, 1, _COUNTER)
        step = os.fstat(self._file).st_size
        os.ftruncate(self._file, step + 1)
        fcntl.lockf(self._file, fcntl.LOCK_UN, 1, _COUNTER)
        return step

    def take(self, places: Sequence[Place], choose: Choose, on_wait: Callable[[], None]) -> Mapping[str, Held]:
        """Waits until other steps leave enough. `places` are all of the job's."""
        starts = {place.node: _FIRST_NODE + 2 * at * _BYTES_PER_KIND for at, place in enumerate(places)}
        has_waited = False
        while True:
            fcntl.lockf(self._file, fcntl.LOCK_EX, 1, _TURN)  # or two steps could each hold half of what they need
            free = {
                node: Held(self._lock(starts[node], cpus), self._lock(starts[node] + _BYTES_PER_KIND, gpus))
                for node, _, cpus, gpus in places
            }
            taken = choose(free)
            for node, held in free.items():
                kept = (taken or {}).get(node, Held((), ()))
                for start, all_free, own in zip(
                    (starts[node], starts[node] + _BYTES_PER_KIND), held, kept, strict=True
                ):
                    for place in set(all_free).difference(own):
                        fcntl.lockf(self._file, fcntl.LOCK_UN, 1, start + place)
            if taken is not None:
                fcntl.lockf(self._file, fcntl.LOCK_UN, 1, _TURN)
                return taken
            if not has_waited:
                on_wait()
            has_waited = True
            time.sleep(_POLL_S)  # with the turn, so that steps start in order

    def _lock(self, start: int, count: int) -> Sequence[int]:
        """Locks those of the bytes that are free, and gives their places."""
        if not count or self._try(start, count):
            return range(count)
        return [place for place in range(count) if self._try(start + place, 1)]

    def _try(self, start: int, count: int) -> bool:
        try:
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, count, start)
        except (BlockingIOError, PermissionError):
            return False
        return True


def _path() -> Path:
    if scratch := os.environ.get("JOBTRAIL_SCRATCH"):
        return Path(scratch, ".jobtrail-steps")
    # A worker of 0.1 gives its jobs no folder. TMPDIR will not do, as a script may change it between steps.
    folder = Path(f"/tmp/jobtrail-steps-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise Error(f"{folder} belongs to another user")
    for path in folder.iterdir():
        if not Path("/proc", path.name.partition("-")[0]).exists():  # its job has ended
            path.unlink(missing_ok=True)
    return folder / f"{os.getsid(0)}-{os.environ['JOBTRAIL_JOB_ID']}-{os.environ.get('JOBTRAIL_ATTEMPT')}"
