"""The holds that the pool places by itself."""

from jobtrail.events import sentences
from jobtrail.events.catalog import Held
from jobtrail.events.ids import Position, Span
from jobtrail.events.reasons import WhyHeld


def system_hold(jobs: tuple[Span, ...], why: WhyHeld, actor: str = "", cause: Position | None = None) -> Held:
    return Held(jobs, "system", why, actor=actor, reason=sentences.hold(why), cause=cause)
