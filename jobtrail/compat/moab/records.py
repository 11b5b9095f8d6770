"""All the attributes of jobs, queues, servers or nodes: as text, as Torque's XML, or as PBS Pro's JSON or DSV."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from itertools import chain, pairwise
from typing import Any, NamedTuple

from jobtrail.compat.moab import markup, times
from jobtrail.compat.moab.command import Arguments, BadUsage
from jobtrail.compat.moab.flavour import PRO_VERSION
from jobtrail.compat.output import say_all
from jobtrail.jobfiles.pbs.values import SERVER

Attributes = Mapping[str, object]
"""One that is None is not set. One like `Resource_List.mem` is part of a group."""
Record = tuple[str, Attributes]

_INDENT = "    "


class Kind(NamedTuple):
    heading: str
    json_key: str
    xml_tag: str
    xml_name: str = "name"
    indent: str = _INDENT


JOB = Kind("Job Id: ", "Jobs", "Job", "Job_Id")
QUEUE = Kind("Queue: ", "Queue", "Queue")
PBS_SERVER = Kind("Server: ", "Server", "Server")
NODE = Kind("", "nodes", "Node", indent=" " * 5)


class Format(NamedTuple):
    name: str
    """`text`, `xml`, `json` or `dsv`."""
    delimiter: str = "|"

    @classmethod
    def of(cls, typed: Arguments, *, is_xml: bool) -> "Format":
        """Reads `-F` and `-D`."""
        if (name := typed.get("-F")) is None:
            return cls("xml" if is_xml else "text")
        if name.lower() not in ("json", "dsv"):
            raise BadUsage(f"-F takes json or dsv, not {name[:80]!r}")
        return cls(name.lower(), typed.get("-D") or "|")

    def print(self, kind: Kind, records: Iterable[Record]) -> None:
        if self.name == "xml":
            markup.write(_xml(kind, *record) for record in records)
        elif self.name == "json":
            say_all(_json(kind, records))
        elif self.name == "dsv":
            say_all(_dsv(kind, *record, self.delimiter) for record in records)
        else:
            say_all(line for record in records for line in _text(kind, *record))


def _text(kind: Kind, name: str, attributes: Attributes) -> Iterator[str]:
    yield kind.heading + name
    yield from (f"{kind.indent}{key} = {value}" for key, value in _readable(attributes).items())
    yield ""


def _dsv(kind: Kind, name: str, attributes: Attributes, delimiter: str) -> str:
    fields = [(kind.heading or "Name=") + name, *(f"{key}={value}" for key, value in _readable(attributes).items())]
    return delimiter.join(field.replace(delimiter, f"\\{delimiter}") for field in fields)


def _xml(kind: Kind, name: str, attributes: Attributes) -> str:
    def inside(value: object) -> str:
        if not isinstance(value, dict):
            return markup.text(value)
        return "".join(markup.element(tag, {}, inside(each)) for tag, each in value.items())

    return inside({kind.xml_tag: _grouped({kind.xml_name: name, **attributes})})


def _json(kind: Kind, records: Iterable[Record]) -> Iterator[str]:
    """A record at a time, as there may be millions."""
    import json  # late, as start-up time counts

    yield "{"
    header = {"timestamp": times.epoch(times.now()), "pbs_version": PRO_VERSION, "pbs_server": SERVER}
    yield from (f'{_INDENT}"{key}":{json.dumps(value)},' for key, value in header.items())
    yield f'{_INDENT}"{kind.json_key}":{{'
    for record, following in pairwise(chain(records, [None])):
        assert record
        body = json.dumps(_grouped(_readable(record[1])), indent=_INDENT, separators=(",", ":"))
        member = f"{json.dumps(record[0])}:{body}{',' if following else ''}"
        yield from (2 * _INDENT + line for line in member.split("\n"))
    yield from (_INDENT + "}", "}")


def _readable(attributes: Attributes) -> dict[str, object]:
    """Those that are set, with times and truth values as text."""
    return {key: _as_text(value) for key, value in attributes.items() if value is not None}


def _as_text(value: object) -> object:
    if isinstance(value, datetime):
        return times.date(value, year=True)
    return str(value) if isinstance(value, bool) else value


def _grouped(attributes: Attributes) -> dict[str, Any]:
    groups: dict[str, Any] = {}
    for key, value in attributes.items():
        group, dot, name = key.partition(".")
        if value is not None:
            (groups.setdefault(group, {}) if dot else groups)[name or key] = value
    return groups
