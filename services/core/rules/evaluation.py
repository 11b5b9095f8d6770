"""HTCondor's policy expressions, of a job and of the pool. One that is UNDEFINED or ERROR does nothing."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from jobtrail.ads import JobAd, parsed
from jobtrail.classad.expression import Expression, Meter, literal, parse
from jobtrail.events import limits
from jobtrail.events.ids import SECOND_US, AttemptId, Position, system_actor
from jobtrail.events.spec import Rules
from jobtrail.events.workers import Result
from jobtrail.projections.lifecycle import Job, with_result
from jobtrail.projections.memory.jobs import Submission
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.job_ads import job_ad

_VALUES_SHOWN = 8


class Rule(NamedTuple):
    """One expression that may act on a job, and whose it is."""

    name: str
    actor: str
    expression: Expression
    cause: Position | None
    """The event that installed it."""

    def value(self, ad: JobAd, meter: Meter) -> bool | None:
        value = self.expression.evaluate(ad, None, meter)
        return bool(value) if isinstance(value, int | float) else None

    def reason(self, ad: JobAd, meter: Meter, value: bool) -> str:
        names = sorted(self.expression.references)[:_VALUES_SHOWN]
        source = self.expression.source
        spelt = (_as_spelt(name, source) for name in names)
        values = [f"{name} = {literal(_read(name).evaluate(ad, None, meter))[:80]}" for name in spelt]
        if self.expression.uses_clock:
            values.append(f"time() = {meter.now_s}")
        because = f", with {', '.join(values)}" if values else ""
        return f"`{source[:300]}` is {str(value).lower()}{because}"[: limits.REASON_CHARS]


class Firing(NamedTuple):
    """A rule that has come true, with the reason that the log will give."""

    value: bool
    actor: str
    reason: str
    cause: Position | None


def check(rules: Rules) -> None:
    for name in rules.__struct_fields__:
        if (source := getattr(rules, name)) is not None:
            parsed(source, f"rules.{name}")


def named(state: PoolState, own: Rules | None, spec_at: Position, name: str, meter: Meter) -> Iterator[Rule]:
    """The job's own, and then the pool's."""
    if own and (source := getattr(own, name)):
        yield Rule(name, system_actor(name), parse(source, meter), spec_at)
    if source := getattr(state.policy.rules, name):
        yield Rule(name, system_actor(f"pool.{name}"), parse(source, meter), state.policy_at)


def at_exit(
    state: PoolState, submission: Submission, attempt: AttemptId, job: Job, result: Result, now_us: int
) -> tuple[Firing | None, Firing | None]:
    """The `on_exit_hold` that is true, and the `on_exit_remove` that decides: one that is false, else the job's own."""
    own, pool = submission.specs[job.spec_at].rules, state.policy.rules
    if not (own or pool.on_exit_hold or pool.on_exit_remove):
        return None, None
    ad = job_ad(submission, attempt.index, replace(with_result(job, result), ended_us=now_us))
    meter = Meter(now_us // SECOND_US)

    def firings(name: str) -> Iterator[Firing]:
        for rule in named(state, own, job.spec_at, name, meter):
            if (value := rule.value(ad, meter)) is not None:
                yield Firing(value, rule.actor, rule.reason(ad, meter, value), rule.cause)

    removals = [each for each in firings("on_exit_remove") if not each.value or each.cause == job.spec_at]
    hold = next((each for each in firings("on_exit_hold") if each.value), None)
    return hold, min(removals, default=None, key=lambda each: each.value)


def _as_spelt(name: str, source: str) -> str:
    """A name in lower case, with the capitals that the source gives it."""
    at = source.lower().find(name)
    return name if at < 0 else source[at : at + len(name)]


def _read(name: str) -> Expression:
    return parse(f"MY[{literal(name[:200])}]")
