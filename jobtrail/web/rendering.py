"""The templates, and the filters that they use."""

import re
import shlex
from datetime import datetime

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from jobtrail.client.moments import is_time_of_day
from jobtrail.client.rows import time_of
from jobtrail.events.catalog import EVENT_TYPES
from jobtrail.events.ids import abbreviated
from jobtrail.events.spec import JOB_STATES
from jobtrail.events.wording import format_duration, format_skew
from jobtrail.hosts import folded, shown
from jobtrail.rendering.settings import admitted, new_values, overrides
from jobtrail.rendering.text import local_time, localised, plural, safe
from jobtrail.units import format_size
from jobtrail.web import dag_drawing
from jobtrail.web.causes import MOST_ENTRIES

_COLOUR_CODE = r"\x1b\[[0-9;]*[mK]"


def _visible(value: object) -> object:
    """A value as a template prints it.

    Control characters are made visible: escaping leaves them, and with them a name could reorder the text around it.
    """
    if isinstance(value, str) and not isinstance(value, Markup):
        return safe(value, multiline=True)
    return "" if value is None else value


def _prose(text: str) -> Markup:
    """The text as HTML, with what is between backticks set as code."""
    parts = re.split("`([^`]+)`", safe(text, multiline=True))
    return Markup().join(Markup("<code>{}</code>").format(part) if n % 2 else part for n, part in enumerate(parts))


def _shortened(text: str, most: int) -> str:
    """Without its middle, as names in a series differ at their ends."""
    return text if len(text) <= most else f"{text[: (most - 1) // 2]}…{text[-(most // 2) :]}"


def _hours(hours: float) -> str:
    if hours >= 100:
        return f"{hours:,.0f}"
    return f"{hours:.2f}" if hours >= 0.1 else f"{hours:.4f}"


def _local(time: datetime | int | str | None) -> str:
    if isinstance(time, str):
        time = datetime.fromisoformat(time)
    return local_time(time_of(time) if isinstance(time, int) else time)


templates = Environment(
    loader=PackageLoader("jobtrail.web"),
    autoescape=True,
    finalize=_visible,
    undefined=StrictUndefined,
    lstrip_blocks=True,
)
templates.globals |= {
    "JOB_STATES": JOB_STATES,
    "EVENT_TYPES": EVENT_TYPES,
    "MOST_ENTRIES": MOST_ENTRIES,
    "dag_drawing": dag_drawing,
}
templates.tests["time_of_day"] = is_time_of_day
templates.filters |= {
    "abbreviated": abbreviated,
    "admitted": admitted,
    "duration": format_duration,
    "folded": folded,
    "hosts": shown,
    "hours": _hours,
    "local": _local,
    "localised": localised,
    "new_values": new_values,
    "number": "{:,}".format,
    "overrides": overrides,
    "percent": "{:.0%}".format,
    "plural": plural,
    "prose": _prose,
    "seconds": lambda seconds: f"{seconds:.2f}s" if seconds < 60 else format_duration(round(seconds)),
    "shell": shlex.join,
    "shortened": _shortened,
    "size": format_size,
    "skew": format_skew,
    "uncoloured": lambda text: re.sub(_COLOUR_CODE, "", text),
    "zone": lambda time_us: time_of(time_us).astimezone().tzname(),
}
