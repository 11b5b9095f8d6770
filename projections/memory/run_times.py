"""For how long each user's latest jobs ran, from which the learnt order expects how long the next will."""

from msgspec import Struct, field

_ATTEMPTS_KEPT = 3
_KINDS_KEPT = 1024
_UNKNOWN_S = 86_400

Kind = tuple[int, int]
"""A job's CPUs, and its time limit or 0."""


class RunTimes(Struct, array_like=True, gc=False):
    """One user's."""

    by_kind: dict[Kind, tuple[int, ...]] = field(default_factory=dict)
    """The seconds of the latest attempts. The kind that ended longest ago comes first."""
    latest: tuple[tuple[int, int], ...] = ()
    """The seconds and the time limit of the latest attempts of any kind."""

    def add(self, cpus: int, limit_s: int | None, run_s: int) -> None:
        kind, run_s = (cpus, limit_s or 0), max(1, run_s)
        self.by_kind[kind] = (*self.by_kind.pop(kind, ()), run_s)[-_ATTEMPTS_KEPT:]
        self.latest = (*self.latest, (run_s, limit_s or 0))[-_ATTEMPTS_KEPT:]
        if len(self.by_kind) > _KINDS_KEPT:
            del self.by_kind[next(iter(self.by_kind))]

    def estimate_s(self, cpus: int, limit_s: int | None) -> float:
        """For how long a job is expected to run.

        As the latest of its kind ran; or else its limit, of which it uses as much as the user's latest did.
        The mean is the harmonic one, as a job's wait counts against the inverse of its length.
        """
        lengths_s: list[float] = list(self.by_kind.get((cpus, limit_s or 0), ()))
        if not lengths_s:
            lengths_s = [max(1, run_s * (limit_s / its_s if limit_s and its_s else 1)) for run_s, its_s in self.latest]
        if not lengths_s:
            return limit_s or _UNKNOWN_S
        mean_s = len(lengths_s) / sum([1 / run_s for run_s in lengths_s])
        return min(mean_s, limit_s or mean_s)


NOTHING_KNOWN = RunTimes()
