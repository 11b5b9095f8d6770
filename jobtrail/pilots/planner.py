"""Which pilots to submit and to cancel, from what the site and the pool show."""

from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from jobtrail.pilots.demand import Demand
from jobtrail.pilots.terms import Terms

JOIN_PATIENCE_S = 600
LONGEST_PAUSE_S = 900

Progress = Literal["joined", "working"]
"""What the pool's log has of a pilot: its node, or also an attempt there."""
Stage = Literal["queued", "starting", "joined", "working", "cancelled"]
Failure = Literal["never_joined", "join_timeout", "held", "unused", "lost"]


class SiteJob(Struct, frozen=True):
    """A job in the site's queue."""

    id: str
    name: str
    state: Literal["queued", "running", "held"]
    """`held` is by the site itself, after a failure."""
    reason: str = ""


class Pilot(Struct, frozen=True):
    """A pilot that the site has. Its name is that of its job there, and of its node here."""

    name: str
    id: str
    stage: Stage
    since_s: float
    reason: str = ""
    """In the site's words."""


class Observation(NamedTuple):
    """What one look has shown. The site is asked before the pool."""

    site_jobs: Collection[SiteJob]
    progress: Mapping[str, Progress]
    nodes: Collection[str]
    demand: Demand


class Changes(NamedTuple):
    """What to do now, and what has become of pilots since the last look."""

    submit: int
    cancel: list[Pilot]
    failed: list[tuple[Pilot, Failure]]
    gone: list[Pilot]


class Planner:
    """Follows a launcher's pilots from look to look.

    The site's queue is the truth about which pilots exist, so one that the planner has never heard of is adopted.
    """

    def __init__(self, terms: Terms, pilots: Collection[Pilot] = ()) -> None:
        self._terms = terms
        self.pilots = {pilot.id: pilot for pilot in pilots}
        self.failures = 0
        """In a row: the looks that found a failure, since a pilot last began to work."""
        self.paused_until_s = float("-inf")
        self._worked: set[str] = set()
        self._surplus_since_s: float | None = None

    def plan(self, seen: Observation, now_s: float) -> Changes:
        before, self.pilots = self.pilots, {}
        for job in seen.site_jobs:
            self.pilots[job.id] = _followed(before.get(job.id), job, seen.progress.get(job.name), now_s)
        gone = [pilot for pilot in before.values() if pilot.id not in self.pilots]
        had_worked, self._worked = self._worked, {name for name, step in seen.progress.items() if step == "working"}
        if self._worked - had_worked:
            self.failures, self.paused_until_s = 0, now_s

        stuck = [(self.pilots[job.id], how) for job in seen.site_jobs if (how := self._how_stuck(job, now_s))]
        self._cancel([pilot for pilot, _ in stuck], now_s)
        if failed := stuck + [(pilot, how) for pilot in gone if (how := _how_failed(pilot, seen))]:
            self.back_off(now_s)
        self._cancel(self._surplus(seen.demand, now_s), now_s)
        return Changes(self._shortage(seen.demand, now_s), self._at("cancelled"), failed, gone)

    def submitted(self, name: str, id: str, now_s: float) -> None:
        self.pilots[id] = Pilot(name, id, "queued", now_s)

    def back_off(self, now_s: float) -> None:
        self.failures += 1
        self.paused_until_s = now_s + min(LONGEST_PAUSE_S, self._terms.interval_s * 2 ** min(self.failures, 20))

    def restart_clocks(self, now_s: float) -> None:
        """After an outage, for which no pilot is to blame."""
        self.pilots = {id: replace(pilot, since_s=now_s) for id, pilot in self.pilots.items()}
        self._surplus_since_s = None

    def _at(self, *stages: Stage) -> list[Pilot]:
        return [pilot for pilot in self.pilots.values() if pilot.stage in stages]

    def _cancel(self, pilots: list[Pilot], now_s: float) -> None:
        self.pilots |= {pilot.id: replace(pilot, stage="cancelled", since_s=now_s) for pilot in pilots}

    def _how_stuck(self, job: SiteJob, now_s: float) -> Failure | None:
        pilot = self.pilots[job.id]
        if job.state == "held" and pilot.stage != "cancelled":
            return "held"
        return "join_timeout" if pilot.stage == "starting" and now_s - pilot.since_s > JOIN_PATIENCE_S else None

    def _surplus(self, demand: Demand, now_s: float) -> list[Pilot]:
        """The youngest queued pilots: at once if they are past a bound, or once they have long been of no use.

        A lull between two sweeps should not cost a place in the site's queue.
        """
        unneeded = len(self._at("queued", "starting", "joined")) - demand.pilots
        if unneeded <= 0:
            self._surplus_since_s = None
        elif self._surplus_since_s is None:
            self._surplus_since_s = now_s
        is_lasting = self._surplus_since_s is not None and now_s - self._surplus_since_s >= self._terms.idle_exit_s
        count = max(
            unneeded if is_lasting else 0,
            len(self._at("queued", "starting")) - self._terms.max_queued,
            len(self._at("queued", "starting", "joined", "working")) - self._terms.max_pilots,
        )
        return self._at("queued")[::-1][:count]

    def _shortage(self, demand: Demand, now_s: float) -> int:
        unused, on_their_way = len(self._at("joined")), len(self._at("queued", "starting"))
        # If the pool gives the pilots that it has nothing to do, more of the same will not help.
        if now_s < self.paused_until_s or unused >= demand.widest:
            return 0
        room = self._terms.max_pilots - len(self.pilots)
        at_once = 1 if self.failures else self._terms.max_queued
        return max(0, min(demand.pilots - unused - on_their_way, at_once - on_their_way, room))


def _followed(known: Pilot | None, job: SiteJob, progress: Progress | None, now_s: float) -> Pilot:
    stage: Stage = (progress or "starting") if job.state == "running" else "queued"
    # One that has joined before the site took our cancel may have jobs by now, and is kept.
    if known and (known.stage == stage or (known.stage == "cancelled" and stage in ("queued", "starting"))):
        return replace(known, reason=job.reason)
    return Pilot(job.name, job.id, stage, now_s, job.reason)


def _how_failed(pilot: Pilot, seen: Observation) -> Failure | None:
    """Of a pilot that has left the site's queue."""
    if pilot.stage == "cancelled":
        return None
    if pilot.name in seen.nodes:  # a worker that ends in order takes its node with it
        return "lost"
    if pilot.name not in seen.progress:
        return "never_joined"
    return "unused" if seen.progress[pilot.name] == "joined" and seen.demand.jobs else None
