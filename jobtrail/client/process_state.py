"""What a job takes over from the process that submits it, beside the environment: the umask and the soft limits."""

import os
import sys
from collections.abc import Iterable
from typing import cast

from jobtrail.events.errors import Invalid
from jobtrail.events.spec import NO_LIMIT, PROCESS_LIMITS, ProcessLimit

if sys.platform != "win32":
    import resource

    _RESOURCES = {name: getattr(resource, f"RLIMIT_{name.upper()}") for name in PROCESS_LIMITS}


def umask() -> int:
    mask = os.umask(0o077)  # only a change reads it; a file that another thread makes meanwhile is private
    os.umask(mask)
    return mask


def soft_limits(names: str | Iterable[str] | None) -> dict[ProcessLimit, int]:
    """This process's. `names` is `all`, `none`, or like `stack,nofile`; None is all. Raises Invalid."""
    chosen = PROCESS_LIMITS if names is None else _named(names)
    if sys.platform == "win32":
        return {}
    limits = {}
    for name in chosen:
        soft, _ = resource.getrlimit(_RESOURCES[name])
        limits[name] = soft if 0 <= soft < 2**63 - 1 else NO_LIMIT
    return limits


def _named(names: str | Iterable[str]) -> tuple[ProcessLimit, ...]:
    words = {
        word.strip().lower() for text in ([names] if isinstance(names, str) else names) for word in text.split(",")
    }
    if unknown := words - {"all", "none", *PROCESS_LIMITS}:
        raise Invalid(f"--propagate takes all, none, or some of {', '.join(PROCESS_LIMITS)}, not {min(unknown)[:80]!r}")
    return PROCESS_LIMITS if "all" in words else cast(tuple[ProcessLimit, ...], tuple(sorted(words - {"none"})))
