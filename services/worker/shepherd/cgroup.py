"""A job's own cgroup, in which the kernel holds it to its CPUs, memory, processes and devices."""

# pathlib would cost every shepherd memory.
# ruff: noqa: PTH102, PTH106, PTH123

import errno
import os
from contextlib import suppress

from . import device_filter, launch, linux
from .messages import CgroupTerms

_ABSENT_WITHOUT_SWAP_ACCOUNTING = "memory.swap.max"


class Cgroup:
    def __init__(self, terms: CgroupTerms) -> None:
        self._terms = terms
        self.controls_memory = "memory.oom.group" in terms.settings

    def create(self) -> None:
        """With all its limits, before any process is in it. Raises LaunchError."""
        try:
            os.mkdir(self._terms.path)
            for name, value in self._terms.settings.items():
                if name != _ABSENT_WITHOUT_SWAP_ACCOUNTING or os.access(self._file(name), os.F_OK):
                    self._write(name, value)
            if self._terms.hidden_devices:
                device_filter.attach(self._terms.path, self._terms.hidden_devices)
        except OSError as error:
            raise launch.LaunchError(f"the node cannot make the job's cgroup: {launch.cause_of(error)}") from None

    def join(self) -> None:
        """Moves this process into it. Raises LaunchError."""
        try:
            self._write("cgroup.procs", str(os.getpid()))
        except OSError as error:
            raise launch.LaunchError(f"the job cannot enter its cgroup: {launch.cause_of(error)}") from None

    def cpu_us(self) -> int:
        return linux.counters(self._file("cpu.stat")).get(b"usage_usec", 0)

    def memory_kib(self) -> int:
        """Without the pages of files, which the kernel can take back."""
        amounts = linux.counters(self._file("memory.stat"))
        return (amounts.get(b"anon", 0) + amounts.get(b"shmem", 0)) // 1024

    def ran_out_of_memory(self) -> bool:
        """A kill alone may be for the whole machine's lack of memory."""
        events = linux.counters(self._file("memory.events"))
        return bool(events.get(b"oom") and events.get(b"oom_kill"))

    def kill(self) -> None:
        """Kills all its processes, whoever they run as. Linux before 5.14 cannot."""
        with suppress(OSError):
            self._write("cgroup.kill", "1")

    def remove(self) -> None:
        with suppress(OSError):
            remove_tree(self._terms.path)

    def _file(self, name: str) -> str:
        return f"{self._terms.path}/{name}"

    def _write(self, name: str, value: str) -> None:
        with open(self._file(name), "wb", buffering=0) as file:
            file.write(value.encode())


def remove_tree(cgroup: str) -> None:
    """Removes a cgroup that has no processes, with any that its job has made within it. Raises OSError."""
    try:
        os.rmdir(cgroup)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        for folder, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(folder)
