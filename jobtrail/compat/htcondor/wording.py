"""Times and reasons as HTCondor words them."""

import sys
import time

from jobtrail.events.ids import SECOND_US
from jobtrail.rendering.text import safe

_VERBS = {"held": "hold", "released": "release", "removed": "remove"}


def date(time_us: int) -> str:
    local = time.localtime(time_us // SECOND_US)
    return f"{local.tm_mon:2}/{local.tm_mday:<2} {local.tm_hour:02}:{local.tm_min:02}"


def duration(seconds: int, joint: str = "+") -> str:
    return f"{seconds // 86_400}{joint}{time.strftime('%H:%M:%S', time.gmtime(seconds))}"


def reason(actor: str, text: str, event: str) -> str:
    if actor.startswith("rule:"):
        return f"{text} (by rule {actor.removeprefix('rule:')})"
    return f"{text or f'via jobtrail {_VERBS[event]}'} (by user {actor})"


def complain(message: str) -> None:
    print(f"\n{safe(message)}", file=sys.stderr)


def warn(message: str) -> None:
    print(f"WARNING: {safe(message)}", file=sys.stderr)
