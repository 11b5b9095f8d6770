"""XML as Moab and Torque write it: one `Data` element on one line, with times in seconds since the epoch."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from itertools import chain

from jobtrail.compat.moab import times
from jobtrail.compat.output import xml_text
from jobtrail.terminal.output import batches, write_bytes


def text(value: object) -> str:
    return xml_text(str(times.epoch(value) if isinstance(value, datetime) else value))


def opening(tag: str, attributes: Mapping[str, object]) -> str:
    """Attributes that are None are left out."""
    pairs = (f' {name}="{text(value)}"' for name, value in attributes.items() if value is not None)
    return f"<{tag}{''.join(pairs)}>"


def element(tag: str, attributes: Mapping[str, object], *markup: str) -> str:
    return f"{opening(tag, attributes)}{''.join(markup)}</{tag}>"


def write(markup: Iterable[str]) -> None:
    """Prints a document of any length in bounded memory. It is in ASCII, so it reads the same in every locale."""
    for batch in batches(chain(["<Data>"], markup, ["</Data>\n"])):
        write_bytes("".join(batch).encode("ascii", "xmlcharrefreplace"))
