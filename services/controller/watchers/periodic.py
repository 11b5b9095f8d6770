"""The periodic rules. A sweep over the queue goes a slice at a time, so that commands keep flowing."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import partial
from operator import itemgetter

from jobtrail.classad.expression import Meter, parse
from jobtrail.events.catalog import Edited, Event, Held, PolicyApplied, Released, Removed, Stopping, Submitted
from jobtrail.events.ids import SECOND_US, AttemptId, Span
from jobtrail.projections.lifecycle import Job
from jobtrail.projections.queue import Change, Submission
from jobtrail.projections.state import PoolState
from jobtrail.services.ads import JobAd
from jobtrail.services.controller.deciders import rules
from jobtrail.services.controller.deciders.rules import Rule
from jobtrail.services.controller.watchers.dependencies import DEPENDENCY_RULE

_WORK_PER_SLICE = 20_000
_WORK_PER_RUN = 25
_WORK_PER_FIRING = 250
_REST_US_PER_STEP = 4  # some twenty times what a step takes, so that sweeps never take much of the controller


class PeriodicRules:
    def __init__(self, state: PoolState) -> None:
        self._state = state
        self._ruled = {number for number, each in state.queue.submissions.items() if _has_rules(each)}
        self._left: list[int] = []
        """The submissions that this sweep has yet to finish, last first."""
        self._index = 0
        self._meter = Meter(0)
        self.due_us = 0 if self._ruled or state.policy.rules.are_periodic else None

    def observe(self, event: Event, changes: list[Change]) -> None:
        if isinstance(event, (Submitted, Edited)) and event.spec.rules and event.spec.rules.are_periodic:
            self._ruled.update(span.submission for span in event.jobs)
            self.due_us = self.due_us or 0
        elif isinstance(event, PolicyApplied):
            self.due_us = 0

    def act(self, now_us: int) -> Iterator[Event]:
        state, meter, submissions = self._state, self._meter, self._state.queue.submissions
        if not self._left:
            self._ruled = {number for number in self._ruled if number in submissions}
            self._left = (
                list(reversed(submissions)) if state.policy.rules.are_periodic else sorted(self._ruled, reverse=True)
            )
            self._index = meter.spent = 0
        meter.now_s, allowed = now_us // SECOND_US, meter.spent + _WORK_PER_SLICE
        while self._left and meter.spent < allowed:
            meter.spent += _WORK_PER_RUN
            submission = submissions.get(self._left[-1])
            runs = submission.live.runs if submission else []
            if not submission or (at := bisect_left(runs, self._index, key=itemgetter(1))) == len(runs):
                self._left.pop()
                self._index = 0
                continue
            first, last, job = runs[at]
            yield from self._judge(submission, max(first, self._index), last, job, allowed)

        if self._left:
            self.due_us = 0
        elif self._ruled or state.policy.rules.are_periodic:
            self.due_us = now_us + max(state.policy.rule_period_s * SECOND_US, meter.spent * _REST_US_PER_STEP)
        else:
            self.due_us = None

    def _judge(self, submission: Submission, first: int, last: int, job: Job, allowed: int) -> Iterator[Event]:
        """The jobs from `first` on for which the same rule is the first to be true, as far as the slice reaches."""
        own, meter = submission.specs[job.spec_at].rules, self._meter
        candidates = [
            rule for name in _applicable(job) for rule in rules.named(self._state, own, job.spec_at, name, meter)
        ]
        ad = JobAd.of(submission, first, job)
        ad.parse = partial(parse, meter=meter)

        def firing(index: int) -> Rule | None:
            ad.index = index
            return next((rule for rule in candidates if rule.value(ad, meter)), None)

        rule, end = firing(first), first
        while ad.read_index and end < last and meter.spent < allowed and firing(end + 1) is rule:
            end += 1
        span = Span(submission.id, first, end if ad.read_index else last)
        self._index, ad.index = span.last + 1, first
        if rule:
            meter.spent += _WORK_PER_FIRING
            yield from _events(rule, rule.reason(ad, meter, True), span, job)


def _has_rules(submission: Submission) -> bool:
    return any(spec.rules and spec.rules.are_periodic for spec in submission.specs.values())


def _applicable(job: Job) -> tuple[str, ...]:
    if job.stop:
        return ()
    if job.state != "held":
        return "periodic_hold", "periodic_remove"
    if any(hold.kind == "system" and hold.actor != DEPENDENCY_RULE for hold in job.holds):
        return "periodic_release", "periodic_remove"
    return ("periodic_remove",)


def _events(rule: Rule, reason: str, span: Span, job: Job) -> Iterator[Event]:
    if rule.name == "periodic_remove":
        yield Removed((span,), actor=rule.actor, reason=reason, cause=rule.cause)
    elif rule.name == "periodic_release":
        yield Released((span,), ("system",), actor=rule.actor, reason=reason, cause=rule.cause)
    else:
        yield Held((span,), "system", actor=rule.actor, reason=reason, cause=rule.cause)
        for index in range(span.first, span.last + 1) if job.node else ():
            attempt = AttemptId(span.submission, index, job.attempts)
            yield Stopping(attempt, job.node or "", "hold", actor=rule.actor, reason=reason, cause=rule.cause)
