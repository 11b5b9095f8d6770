"""What attempts held and used, summed by the hour, user, group and node."""

from collections import defaultdict
from typing import Any

from jobtrail.events.catalog import AttemptEnded, Completed, Failed
from jobtrail.events.ids import SECOND_US
from jobtrail.events.nodes import Allocation
from jobtrail.events.queries import UsageSum
from jobtrail.events.spec import CPUS, GPUS, MEMORY
from jobtrail.projections.lifecycle import Job

HOUR_US = 3600 * SECOND_US

FIGURES = (*UsageSum.__struct_fields__[1:], "charged_ms")
_CPU, _MEMORY, _GPU, _ENDED_CPU, _BUSY_CPU, _ATTEMPTS, _COMPLETED, _FAILED, _WAITS, _WAIT, _CHARGED = range(
    len(FIGURES)
)
_HELD = {CPUS: _CPU, MEMORY: _MEMORY, GPUS: _GPU}
USAGE_STATEMENT = "INSERT INTO usage VALUES {} ON CONFLICT (hour, owner, grp, node) DO UPDATE SET " + ", ".join(
    f"{name} = {name} + excluded.{name}" for name in FIGURES
)


class Ledger:
    """Sums to add to the table. Times are whole milliseconds, so that sums do not depend on how the log was batched."""

    def __init__(self) -> None:
        self.sums: dict[tuple[int, str, str, str], list[int]] = defaultdict(lambda: [0] * len(FIGURES))

    def end(self, owner: str, group: str, job: Job, event: AttemptEnded, time_us: int) -> None:
        """Adds an attempt that has ended. Its counts, wait and CPU time go to its head, in the hour of its end."""
        for share in reversed(job.shares):
            sums = self._hold(owner, group, job, share, time_us)
            sums[_ENDED_CPU] += share.resources.get(CPUS, 0) * (time_us - job.entered_us) // 1000
        sums[_BUSY_CPU] += event.result.cpu_us // 1000 % 2**50  # bounded, whatever a worker has reported
        sums[_ATTEMPTS] += 1
        if type(event) is Completed:
            sums[_COMPLETED] += 1
        elif type(event) is Failed:
            sums[_FAILED] += 1
        if job.attempts == 1:
            sums[_WAITS] += 1
            sums[_WAIT] += job.waited_us // 1000

    def hold(self, owner: str, group: str, job: Job, until_us: int) -> None:
        """Adds what a live attempt has held so far."""
        for share in job.shares:
            self._hold(owner, group, job, share, until_us)

    def _hold(self, owner: str, group: str, job: Job, share: Allocation, until_us: int) -> list[int]:
        """Gives the sums of the last hour. A charge that is not simply the CPUs goes to the head."""
        from_us = job.entered_us
        if (charge := job.charge) is None:
            charge = share.resources.get(CPUS, 0)
        elif share.node != job.node:
            charge = 0
        while True:
            hour = from_us // HOUR_US
            sums, end_us = self.sums[hour, owner, group, share.node], (hour + 1) * HOUR_US
            span_ms = ((until_us if until_us < end_us else end_us) - from_us) // 1000
            sums[_CHARGED] += int(charge * span_ms)
            for name, amount in share.resources.items():
                if name in _HELD:
                    sums[_HELD[name]] += amount * span_ms
            if (from_us := end_us) >= until_us:
                return sums

    def rows(self) -> list[tuple[Any, ...]]:
        return [(*key, *map(float, sums)) for key, sums in self.sums.items()]
