"""Requests that are expressions, such as a memory that grows with what the last attempt used."""

import math

from msgspec.structs import replace

from jobtrail.ads import JobAd
from jobtrail.classad.expression import Meter, parse
from jobtrail.events import limits
from jobtrail.events.catalog import Edited
from jobtrail.events.ids import SECOND_US, Position, Span, system_actor
from jobtrail.events.spec import CPUS

REQUEST_ACTOR = system_actor("request")


def worked_out(ad: JobAd, cause: Position, now_us: int) -> list[Edited]:
    """The edit that gives a job its amounts for the next attempt. One whose expression gives no amount stays."""
    spec, meter = ad.spec, Meter(now_us // SECOND_US)
    changed = {}
    for name, source in spec.requests.items():
        value = parse(source, meter).evaluate(ad, None, meter)
        if isinstance(value, int | float) and not isinstance(value, bool) and 0 < value <= limits.RESOURCE_AMOUNT:
            amount = max(math.ceil(value), spec.tasks if name == CPUS else 1)
            if amount != spec.resources.get(name):
                changed[name] = amount
    if not changed:
        return []
    reason = "; ".join(f"`{spec.requests[name][:200]}` now gives {name} {n:,}" for name, n in changed.items())
    new, jobs = replace(spec, resources=spec.resources | changed), (Span(ad.number, ad.index, ad.index),)
    return [Edited(jobs, new, ("resources",), actor=REQUEST_ACTOR, reason=reason[: limits.REASON_CHARS], cause=cause)]
