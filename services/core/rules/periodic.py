"""The periodic rules. A scan over the queue goes a slice at a time, so that commands keep flowing.

Each owner's rules have a scan of their own, and so have the pool's. They take turns: a costly one delays only itself.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from functools import partial
from operator import attrgetter, itemgetter

from jobtrail.classad.expression import Meter, parse
from jobtrail.events import limits
from jobtrail.events.catalog import Edited, Event, Held, PolicyApplied, Released, Removed, Stopping, Submitted
from jobtrail.events.ids import SECOND_US, AttemptId, Span, system_actor
from jobtrail.events.reasons import RuleFired, TooManyRanges
from jobtrail.events.steps import WORK_PER_RUN
from jobtrail.projections.lifecycle import Job
from jobtrail.projections.memory.jobs import Change, Submission
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.attempts.live_use import LiveUse
from jobtrail.services.core.dependencies.watcher import DEPENDENCY_ACTOR
from jobtrail.services.core.holds import system_hold
from jobtrail.services.core.job_ads import job_ad
from jobtrail.services.core.rules import evaluation
from jobtrail.services.core.rules.evaluation import Rule

_WORK_PER_SLICE = 16_000
_WORK_PER_FIRING = 350
_REST_US_PER_STEP = 4  # some twenty times what a step takes, so that scans never take much of the controller
_MOST_SPLITS = limits.RANGES_PER_SUBMISSION // 2  # each may make two more ranges
_RANGE_LIMIT_ACTOR = system_actor("range-limit")
_LAST_INDEX = itemgetter(1)  # of a run


class _Scan:
    """A walk over one owner's submissions that have rules or, with no owner, over all by the pool's rules alone."""

    def __init__(self, owner: str | None) -> None:
        self.owner = owner
        self.with_rules: set[int] = set()
        self.left: list[int] = []
        """The submissions that it has yet to finish, last first."""
        self.index = 0
        """The first job that it has yet to judge, in the submission that it is at."""
        self.meter = Meter(0)
        self.due_us = 0
        self.turn = 0
        """When it last had a turn, by the count of all turns."""


class PeriodicRules:
    """The watcher that runs the scans, and holds, releases or removes the jobs for which a rule is true."""

    def __init__(self, state: PoolState, live_use: LiveUse) -> None:
        self._state = state
        self._live_use = live_use
        self._scans: dict[str | None, _Scan] = {}
        self._turns = 0
        self._splits: Counter[int] = Counter()
        """How often the rules of each submission have been true for only a part of a range."""
        self.due_us: int | None = None
        for submission in state.queue.submissions.values():
            for spec in submission.specs.values():
                if spec.rules and spec.rules.are_periodic:
                    self._scan_of(submission.owner).with_rules.add(submission.id)
        if state.policy.rules.are_periodic:
            self._scan_of(None)

    def observe(self, event: Event, changes: list[Change]) -> None:
        if isinstance(event, (Submitted, Edited)) and event.spec.rules and event.spec.rules.are_periodic:
            for number in {span.submission for span in event.jobs}:
                self._scan_of(self._state.queue.submissions[number].owner).with_rules.add(number)
                del self._splits[number]
        elif isinstance(event, PolicyApplied):
            self._scan_of(None)
            for scan in self._scans.values():
                scan.due_us = self.due_us = 0

    def act(self, now_us: int) -> Iterator[Event]:
        due = (scan for scan in self._scans.values() if scan.due_us <= now_us)
        work_left = _WORK_PER_SLICE
        for scan in sorted(due, key=lambda scan: (scan.turn, scan.owner is None)):
            if work_left <= 0:
                break
            if not scan.left:
                self._begin(scan)
            self._turns += 1
            scan.turn = self._turns
            allowed = scan.meter.spent + work_left
            yield from self._continue(scan, now_us, allowed)
            work_left = allowed - scan.meter.spent
        self.due_us = min(map(attrgetter("due_us"), self._scans.values()), default=None)

    def _scan_of(self, owner: str | None) -> _Scan:
        if owner not in self._scans:
            self._scans[owner], self.due_us = _Scan(owner), 0
        return self._scans[owner]

    def _begin(self, scan: _Scan) -> None:
        submissions = self._state.queue.submissions
        for number in [number for number in scan.with_rules if number not in submissions]:
            scan.with_rules.remove(number)
            del self._splits[number]
        is_of_pool = scan.owner is None and self._state.policy.rules.are_periodic
        scan.left = list(reversed(submissions)) if is_of_pool else sorted(scan.with_rules, reverse=True)
        scan.index = scan.meter.spent = 0

    def _continue(self, scan: _Scan, now_us: int, allowed: int) -> Iterator[Event]:
        policy, meter, submissions = self._state.policy, scan.meter, self._state.queue.submissions
        meter.now_s = now_us // SECOND_US
        while scan.left and meter.spent < allowed:
            meter.spent += WORK_PER_RUN
            submission = submissions.get(scan.left[-1])
            runs = submission.live.runs if submission else []
            at = bisect_left(runs, scan.index, key=_LAST_INDEX)
            if not submission or at == len(runs):
                scan.left.pop()
                scan.index = 0
                continue
            first, last, job = runs[at]
            if job.node:  # jobs that began together are one run, but each has its own use
                first = last = max(first, scan.index)
            yield from self._judge(scan, submission, Span(submission.id, first, last), job, allowed)

        if scan.left:
            scan.due_us = 0
        elif scan.with_rules or (scan.owner is None and policy.rules.are_periodic):
            scan.due_us = now_us + max(policy.rule_period_s * SECOND_US, meter.spent * _REST_US_PER_STEP)
        else:
            del self._scans[scan.owner]

    def _judge(self, scan: _Scan, submission: Submission, run: Span, job: Job, allowed: int) -> Iterator[Event]:
        """Acts on the run's next jobs for which the same rule is the first to be true, as far as the slice reaches."""
        meter, first = scan.meter, max(run.first, scan.index)
        is_over_range_limit = any(hold.actor == _RANGE_LIMIT_ACTOR for hold in job.holds)
        own = None if scan.owner is None or is_over_range_limit else submission.specs[job.spec_at].rules
        candidates = [
            rule for name in _applicable(job) for rule in evaluation.named(self._state, own, job.spec_at, name, meter)
        ]
        ad = job_ad(submission, first, job)
        ad.parse = partial(parse, meter=meter)
        ad.use = self._live_use.of(submission.id, first, job, meter.now_s * SECOND_US)

        def firing(index: int) -> Rule | None:
            ad.index = index
            return next((rule for rule in candidates if rule.value(ad, meter)), None)

        rule, end = firing(first), first
        while ad.read_index and end < run.last and meter.spent < allowed and firing(end + 1) is rule:
            end += 1
        span = Span(submission.id, first, end if ad.read_index else run.last)
        scan.index, ad.index = span.last + 1, first
        if not rule:
            return
        meter.spent += _WORK_PER_FIRING
        if rule.cause == job.spec_at and span != run and not job.node:
            self._splits[submission.id] += 1
            if self._splits[submission.id] > _MOST_SPLITS:
                yield system_hold((run,), TooManyRanges(limits.RANGES_PER_SUBMISSION), _RANGE_LIMIT_ACTOR, rule.cause)
                return
        yield from _events(rule, rule.reason(ad, meter, True), span, job)


def _applicable(job: Job) -> tuple[str, ...]:
    """The names of the rules that can act on the job as it is now, in the order in which they are tried."""
    if job.stop:
        return ()
    if job.state != "held":
        return "periodic_hold", "periodic_remove"
    if any(hold.kind == "system" and hold.actor not in (DEPENDENCY_ACTOR, _RANGE_LIMIT_ACTOR) for hold in job.holds):
        return "periodic_release", "periodic_remove"
    return ("periodic_remove",)


def _events(rule: Rule, reason: str, span: Span, job: Job) -> Iterator[Event]:
    if rule.name == "periodic_remove":
        yield Removed((span,), actor=rule.actor, reason=reason, cause=rule.cause)
    elif rule.name == "periodic_release":
        yield Released((span,), ("system",), actor=rule.actor, reason=reason, cause=rule.cause)
    else:
        yield Held((span,), "system", RuleFired(rule.name), actor=rule.actor, reason=reason, cause=rule.cause)
        if job.node:
            attempt = AttemptId(span.submission, span.first, job.attempts)
            yield Stopping(attempt, job.node, "hold", actor=rule.actor, reason=reason, cause=rule.cause)
