"""What attempts held and used, summed by the hour, user, group and node."""

from collections import defaultdict
from typing import Any

from jobtrail.events.catalog import AttemptEnded, Completed, Failed
from jobtrail.events.ids import SECOND_US
from jobtrail.events.queries import UsageSum
from jobtrail.events.spec import CPUS, GPUS, MEMORY
from jobtrail.projections.lifecycle import Job

HOUR_US = 3600 * SECOND_US

_HELD = {CPUS: 0, MEMORY: 1, GPUS: 2}
FIGURES = UsageSum.__struct_fields__[1:]
USAGE_STATEMENT = "INSERT INTO usage VALUES {} ON CONFLICT (hour, owner, grp, node) DO UPDATE SET " + ", ".join(
    f"{name} = {name} + excluded.{name}" for name in FIGURES
)


class Ledger:
    """Times are whole milliseconds, so that sums do not depend on how the log was batched."""

    def __init__(self) -> None:
        self.sums: dict[tuple[int, str, str, str], list[int]] = defaultdict(lambda: [0] * len(FIGURES))

    def end(self, owner: str, group: str, job: Job, event: AttemptEnded, time_us: int) -> None:
        """Counts, the wait and the CPU time belong to the hour in which the attempt ended."""
        sums = self.hold(owner, group, job, time_us)
        sums[3] += (job.taken or {}).get(CPUS, 0) * (time_us - job.entered_us) // 1000
        sums[4] += event.result.cpu_us // 1000 % 2**50
        sums[5] += 1
        if type(event) is Completed:
            sums[6] += 1
        elif type(event) is Failed:
            sums[7] += 1
        if job.attempts == 1:
            sums[8] += 1
            sums[9] += job.waited_us // 1000

    def hold(self, owner: str, group: str, job: Job, until_us: int) -> list[int]:
        taken, from_us = job.taken or {}, job.entered_us
        while True:
            hour = from_us // HOUR_US
            sums, end_us = self.sums[hour, owner, group, job.node or ""], (hour + 1) * HOUR_US
            span_ms = ((until_us if until_us < end_us else end_us) - from_us) // 1000
            for name, amount in taken.items():
                if name in _HELD:
                    sums[_HELD[name]] += amount * span_ms
            if (from_us := end_us) >= until_us:
                return sums

    def rows(self) -> list[tuple[Any, ...]]:
        return [(*key, *map(float, sums)) for key, sums in self.sums.items()]
