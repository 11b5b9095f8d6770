"""The attributes that an admin gives a node."""

import json
import re
from collections.abc import Callable, Sequence

from jobtrail.ads import check_attributes, node_ad
from jobtrail.events.errors import Invalid
from jobtrail.events.nodes import NodeSpec

_BARE_WORD = re.compile(r"(?!(my|target)\.)[^\W\d][\w.-]*", re.IGNORECASE)
_NAME = re.compile(r"\b[^\W\d]\w*")
_LITERALS = ("true", "false", "undefined", "error")
_ABOUT_JOBS = ("requirements", "start", "rank")  # in these, a bare word can be an attribute of the job


def as_sources(given: Sequence[tuple[str, str]], node: NodeSpec, note: Callable[[str], None]) -> dict[str, str]:
    """Checked as the controller would. A bare word that names nothing on the node becomes text."""
    keys = [key.lower() for key, _ in given]
    known = {*_LITERALS, *node_ad("", node), *keys}
    sources = {}
    for key, value in given:
        if keys.count(key.lower()) > 1:
            raise Invalid(f"the attribute {key} is given twice")
        sources[key] = value
        dangling = set(_NAME.findall(value.lower())) - (known - {key.lower()})
        if dangling and _BARE_WORD.fullmatch(value) and key.lower() not in _ABOUT_JOBS:
            sources[key] = json.dumps(value, ensure_ascii=False)
            note(f"the node has no attribute {value}, so {key} is taken to be the text {sources[key]}")
    check_attributes(sources, reserved=("name", "machine"))
    return sources
