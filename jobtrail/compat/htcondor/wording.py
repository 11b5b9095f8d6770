"""Times, sizes, codes and reasons as HTCondor words them."""

import sys
import time

from jobtrail.compat.output import advise
from jobtrail.events import limits
from jobtrail.events.ids import SECOND_US
from jobtrail.rendering.text import safe

STATUSES = {
    1: ("I", "IDLE"), 2: ("R", "RUNNING"), 3: ("X", "REMOVED"), 4: ("C", "COMPLETED"), 5: ("H", "HELD"),
    6: (">", "TRANSFERRING_OUTPUT"), 7: ("S", "SUSPENDED"),
}  # fmt: skip
UNIVERSES = {5: "Vanilla", 7: "Scheduler", 9: "Grid", 10: "Java", 11: "Parallel", 12: "Local", 13: "VM"}
_VERBS = {"held": "hold", "released": "release", "removed": "remove"}


def date(time_us: int) -> str:
    local = time.localtime(min(max(0, time_us), limits.LATEST_US) // SECOND_US)
    return f"{local.tm_mon:2}/{local.tm_mday:<2} {local.tm_hour:02}:{local.tm_min:02}"


def duration(seconds: int, joint: str = "+") -> str:
    days, rest = divmod(max(0, seconds), 86_400)
    return f"{days}{joint}{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"


def time_since(then_s: int) -> str:
    return duration(int(time.time()) - then_s)


def size(count: int) -> str:
    """Of bytes."""
    power = min(max(0, count.bit_length() - 1) // 10, 4)
    return f"{count / 1024**power:.1f} {('B ', 'KB', 'MB', 'GB', 'TB')[power]}"


def reason(actor: str, text: str, event: str) -> str:
    if actor.startswith("rule:"):
        return f"{text} (by rule {actor.removeprefix('rule:')})"
    return f"{text or f'via jobtrail {_VERBS[event]}'} (by user {actor})"


def complain(message: str) -> None:
    print(f"\n{safe(message)}", file=sys.stderr)


def warn(message: str) -> None:
    """Only on a terminal."""
    advise(f"WARNING: {message}")
