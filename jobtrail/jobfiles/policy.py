"""Pool policy as TOML. A key is a field of the policy's records, less its unit: `max_time = "2h"` is `max_time_s`."""

import math
import re
import tomllib
import unicodedata
from collections.abc import Iterator, Mapping
from datetime import time
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from types import UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin

import msgspec
from msgspec import Struct

from jobtrail import units
from jobtrail.events import limits
from jobtrail.events.errors import Invalid
from jobtrail.events.policy import Policy, key_path
from jobtrail.events.wording import format_duration

S = TypeVar("S", bound=Struct)
Table = Mapping[str, Any]

_UNIT = re.compile(r"_(s|mib)$")
_PLAIN_FORMS = {  # by Unicode's categories
    "Zs": "type a plain space",
    "Cf": "delete it",
    "Pd": "type a plain -",
    **dict.fromkeys(("Pi", "Pf"), 'type a plain "'),
}


class BadPolicy(Invalid):
    """A policy that is refused, wherever the fault was found."""


def read_policy(path: str | PathLike[str]) -> Policy:
    """The policy in a TOML file. Raises Invalid, naming the file and the key."""
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(limits.POLICY_BYTES + 1)
        if len(text) > limits.POLICY_BYTES:
            raise Invalid(f"it is larger than the limit of {limits.POLICY_BYTES:,} bytes")
        return policy_of(tomllib.loads(text))
    except OSError as error:
        raise Invalid(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise Invalid(f"{path} is not UTF-8; save it as UTF-8") from None
    except RecursionError:
        raise Invalid(f"{path}: its tables are nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        raise BadPolicy(f"{path}: {_syntax_error(text, error)}") from None
    except ValueError as error:
        raise BadPolicy(f"{path}: {error}") from None


def _syntax_error(text: str, error: tomllib.TOMLDecodeError) -> str:
    """With the line at fault. Before Python 3.14, only the message has its number."""
    if not (place := re.search(r"at line (\d+), column (\d+)\)$", str(error))):
        return str(error)
    line, column = text.split("\n")[int(place[1]) - 1], int(place[2])
    if (character := line[column - 1 : column]) and (plain := _plain_form(character)):
        name = unicodedata.name(character, "character").lower()
        return f"line {place[1]}, column {column} has a {name} (U+{ord(character):04X}); {plain}: {line[:120]!r}"
    return f"{error}: {line[:120]!r}"


def _plain_form(character: str) -> str | None:
    """What to do about one that a web page or a word processor has put in."""
    return None if character.isascii() else _PLAIN_FORMS.get(unicodedata.category(character))


def policy_of(table: Table) -> Policy:
    if isinstance(groups := table.get("groups"), Mapping):
        table = {**table, "groups": _flattened(groups)}
    return _record(Policy, table, ())


def table_of(record: Struct, *, defaults: bool = False) -> dict[str, Any]:
    """What `policy_of` reads back."""
    table: dict[str, Any] = {}
    for field in msgspec.structs.fields(record):
        value = getattr(record, field.name)
        if value is None or value == {} or (value == field.default and not defaults):
            continue
        if field.name.endswith("_s"):
            value = format_duration(value)
        elif field.name.endswith("_mib"):
            value = units.format_size(value)
        elif isinstance(value, Struct):
            value = table_of(value, defaults=defaults)
        elif isinstance(value, dict):
            value = {k: table_of(v, defaults=defaults) if isinstance(v, Struct) else v for k, v in value.items()}
        table[_UNIT.sub("", field.name)] = value
    return table


def as_toml(table: Table) -> str:
    import tomli_w

    return tomli_w.dumps(table)


def differences(old: Policy, new: Policy) -> list[str]:
    """A line for each setting that is changed (`~`), added (`+`) or removed (`-`)."""
    before, after = dict(_settings(table_of(old))), dict(_settings(table_of(new)))
    old_in_force, new_in_force = (dict(_settings(table_of(policy, defaults=True))) for policy in (old, new))
    lines = []
    for key in sorted(before.keys() | after.keys()):
        if before.get(key) == after.get(key):
            continue
        was, now = before.get(key) or old_in_force.get(key), after.get(key) or new_in_force.get(key)
        if was and now:
            lines.append(f"~ {key} = {was} -> {now}")
        elif now:
            lines.append(f"+ {key} = {now}")
        else:
            lines.append(f"- {key} = {was}")
    return lines


def _settings(table: Table, path: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from _settings(value, (*path, key))
        else:
            yield key_path(*path, key), msgspec.json.encode(value).decode()


def _flattened(groups: Table, prefix: str = "") -> dict[str, Any]:
    """The groups by their full names.

    Without quotes, TOML reads `[groups.a.b]` as a table inside a's. It means the child all the same.
    """
    flat: dict[str, Any] = {}
    for name, table in groups.items():
        children = {k: v for k, v in table.items() if isinstance(v, Mapping)} if isinstance(table, Mapping) else {}
        own = {key: value for key, value in table.items() if key not in children} if children else table
        for full_name, settings in ({prefix + name: own} | _flattened(children, f"{prefix}{name}.")).items():
            if full_name in flat:
                raise Invalid(f"{key_path('groups', full_name)}: it is defined twice")
            flat[full_name] = settings
    return flat


def _record(kind: type[S], table: object, path: tuple[str, ...]) -> S:
    fields = {_UNIT.sub("", field.name): field for field in msgspec.structs.fields(kind)}
    values = {}
    for key, value in _table(table, path).items():
        if key not in fields:
            near = get_close_matches(key.lower(), fields, 1)
            hint = f"did you mean {near[0]}?" if near else f"the keys here are {', '.join(fields)}"
            raise Invalid(f"{key_path(*path, key)}: there is no such key; {hint}")
        values[fields[key].name] = _value(fields[key].name, fields[key].type, value, (*path, key))
    for key, field in fields.items():
        if field.required and field.name not in values:
            raise Invalid(f"{key_path(*path, key)}: it is missing")
    return kind(**values)


def _value(name: str, kind: Any, value: object, path: tuple[str, ...]) -> Any:
    for member in get_args(kind) if isinstance(kind, UnionType) else [kind]:
        if isinstance(member, type) and issubclass(member, Struct):
            return _record(member, value, path)
    if get_origin(kind) is dict:
        _, item_kind = get_args(kind)
        return {key: _value("", item_kind, item, (*path, key)) for key, item in _table(value, path).items()}
    try:
        if name.endswith("_s"):
            return units.parse_duration_s(str(value))
        if name.endswith("_mib"):
            return units.parse_size_mib(str(value))
        if name == "hosts" and isinstance(value, list):
            return ",".join(msgspec.convert(value, list[str]))
        if name == "flags":
            return units.parse_flags(value.split(",") if isinstance(value, str) else msgspec.convert(value, list[str]))
        if name in ("start", "end") and isinstance(value, time):
            return value.isoformat("seconds")
        if isinstance(value, float) and not math.isfinite(value):
            raise Invalid("it must be a finite number")
        if get_origin(kind) is Literal and value not in get_args(kind):
            raise Invalid(f"it must be one of {', '.join(get_args(kind))}")
        return msgspec.convert(value, kind)
    except (Invalid, msgspec.ValidationError) as error:
        raise Invalid(f"{key_path(*path)}: {str(error).replace(' | null', '')}") from None


def _table(value: object, path: tuple[str, ...]) -> Table:
    if not isinstance(value, Mapping):
        raise Invalid(f"{key_path(*path)}: it must be a table, as in [{key_path(*path)}]")
    return value
