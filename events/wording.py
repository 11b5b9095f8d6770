"""Times, durations and actors in messages."""

from datetime import UTC, datetime, timedelta

from jobtrail.events.ids import abbreviated

HIDDEN = "(hidden)"
"""Stands for a text that the reader may not see. It is a valid ClassAd expression too, whose value is undefined."""

SECONDS_PER_UNIT = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def format_duration(seconds: int) -> str:
    """Like `1h30m`, which `--time` reads back."""
    text = ""
    for unit in "dhms":
        amount, seconds = divmod(seconds, SECONDS_PER_UNIT[unit])
        text += f"{amount}{unit}" if amount else ""
    return text or "0s"


def format_skew(skew_us: int) -> str:
    """Like `2h ahead of`, or `5s behind`."""
    return f"{format_duration(round(abs(skew_us) / 10**6))} {'ahead of' if skew_us > 0 else 'behind'}"


def format_time(time_us: int) -> str:
    """The time in UTC, as the pool does not know its reader's zone."""
    return f"{_EPOCH + timedelta(microseconds=time_us):%Y-%m-%dT%H:%M:%SZ}"


def done_by(what: str, actor: str, reason: str) -> str:
    """Like `held by ana: bad input`."""
    return with_detail(f"{what} by {actor}", reason)


def with_detail(what: str, detail: str) -> str:
    return f"{what}: {detail}" if detail else what


def lacks_accounts(users: tuple[str, ...]) -> str:
    return f"it finds no Unix account for {abbreviated(users, joint=', ')}"
