"""Measures a job's memory, and holds it to its request, where no cgroup does.

The pages of files do not count against it, as the kernel can take those back.
"""

import time

from . import linux

_PERIOD_S = 0.5
_PERIOD_WITHOUT_LIMIT_S = 2.0
_SETTLING_S = 0.1
_REST_PER_WORK = 50
_GROWTH_WORTH_A_LOOK = 1.1


class Watch:
    """Adding up the kernel's counters is cheap, but counts a shared page once for each process that has it.

    Fair shares take a walk over every page. They are worked out only if that sum is over the limit, or has grown enough
    to matter for the peak; and a moment later, as a child of vfork shows all its parent's memory until it executes.
    """

    def __init__(self, limit_mib: int | None) -> None:
        self.used_kib = self.peak_kib = 0
        self.due_s = linux.boot_time_s() + _PERIOD_S
        self._limit_kib = limit_mib * 1024 if limit_mib else float("inf")
        self._period_s = _PERIOD_S if limit_mib else _PERIOD_WITHOUT_LIMIT_S
        self._weighed_at_kib = 0
        self._true_part = 1.0
        """How much of the counters' sum was really used, when that was last worked out."""
        self._to_weigh: list[int] = []

    def is_exceeded(self) -> bool:
        if linux.boot_time_s() >= self.due_s:
            began_s = time.thread_time()
            self._look()
            rest_s = max(self._period_s, _REST_PER_WORK * (time.thread_time() - began_s))
            self.due_s = linux.boot_time_s() + (_SETTLING_S if self._to_weigh else rest_s)
        return self.peak_kib > self._limit_kib

    def _look(self) -> None:
        if pids := self._to_weigh:
            self._to_weigh = []
            used_kib = sum(map(_fair_share_kib, pids))
            if used_kib > self._limit_kib:  # a process that exits meanwhile passes its share on, to be counted again
                used_kib = min(used_kib, sum(map(_fair_share_kib, pids)))
            self._true_part, estimate_kib = used_kib / self._weighed_at_kib, used_kib
        else:
            pids = linux.descendant_pids()
            sizes_kib = list(map(_size_kib, pids))
            used_kib, total_kib = max(sizes_kib, default=0), sum(sizes_kib)
            estimate_kib = max(used_kib, int(total_kib * self._true_part))
            if total_kib > max(used_kib, min(self._limit_kib, _GROWTH_WORTH_A_LOOK * self._weighed_at_kib)):
                self._to_weigh, self._weighed_at_kib = pids, total_kib
        self.peak_kib = max(self.peak_kib, used_kib)
        self.used_kib = min(self.peak_kib, estimate_kib)


def _size_kib(pid: int) -> int:
    status = linux.counters(f"/proc/{pid}/status")
    return sum(status.get(name, 0) for name in (b"RssAnon", b"RssShmem", b"VmSwap"))


def _fair_share_kib(pid: int) -> int:
    if not (shares := linux.counters(f"/proc/{pid}/smaps_rollup")):  # as for a set-uid program
        return _size_kib(pid)
    return shares[b"Pss"] - shares.get(b"Pss_File", 0) + shares.get(b"SwapPss", 0)
