"""Cuts a JSON value down to what a JSON Schema knows. It reads the schemas that msgspec writes."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

Schema = dict[str, Any]
_Prune = Callable[[Any], Any]

_STAND_IN = "other"


class UnknownType(Exception):
    """A tagged record is of a type that the schema lacks."""


class Pruner:
    """Leaves out the fields that a schema lacks, and the items of a list that hold a record of an unknown type.

    Where the schema has a type tagged `other`, that stands in for an unknown one.
    It checks nothing else: a value of the wrong shape is passed on, for its decoder to refuse.
    """

    def __init__(self, schema: Schema) -> None:
        self._definitions: dict[str, Schema] = schema.get("$defs", {})
        self._prune = self._compile(schema)

    def pruned(self, value: Any) -> Any:
        """The value, less what the schema lacks. Raises UnknownType if the value itself is of one."""
        return self._prune(value) if self._prune else value

    def _compile(self, schema: Schema) -> _Prune | None:
        """The function that prunes values of this schema.

        None if there is nothing to leave out of such a value, which spares most fields a call.
        """
        if "$ref" in schema:
            return self._compile(self._resolved(schema["$ref"]))
        if "discriminator" in schema:
            return self._tagged(schema["discriminator"])
        if "anyOf" in schema:
            # Each of a union's members has another JSON type, and passes on the values of the others.
            members = list(filter(None, map(self._compile, schema["anyOf"])))
            return _in_turn(members) if members else None
        if "properties" in schema:
            return _record({name: self._compile(each) for name, each in schema["properties"].items()})
        if isinstance(values := schema.get("additionalProperties"), dict) and (prune := self._compile(values)):
            return _mapping(prune)
        if isinstance(items := schema.get("items"), dict) and (prune := self._compile(items)):
            return _list(prune)
        return None

    def _tagged(self, discriminator: Schema) -> _Prune:
        field = discriminator["propertyName"]
        by_tag = {tag: self._compile(self._resolved(name)) for tag, name in discriminator["mapping"].items()}

        def prune(value: Any) -> Any:
            if not (isinstance(value, dict) and isinstance(tag := value.get(field), str)):
                return value
            if prune_record := by_tag.get(tag):
                return prune_record(value)
            if _STAND_IN in by_tag:
                return {field: _STAND_IN}
            raise UnknownType(tag)

        return prune

    def _resolved(self, reference: str) -> Schema:
        return self._definitions[reference.removeprefix("#/$defs/")]


def _record(fields: dict[str, _Prune | None]) -> _Prune:
    nested = {name: prune for name, prune in fields.items() if prune}

    def prune_record(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        kept = {name: field for name, field in value.items() if name in fields}
        for name in nested.keys() & kept.keys():
            kept[name] = nested[name](kept[name])
        return kept

    return prune_record


def _mapping(prune: _Prune) -> _Prune:
    return lambda value: {key: prune(each) for key, each in value.items()} if isinstance(value, dict) else value


def _list(prune: _Prune) -> _Prune:
    def prune_list(value: Any) -> Any:
        if not isinstance(value, list | tuple):
            return value
        kept = []
        for item in value:
            with suppress(UnknownType):
                kept.append(prune(item))
        return kept

    return prune_list


def _in_turn(prunes: list[_Prune]) -> _Prune:
    def prune_union(value: Any) -> Any:
        for prune in prunes:
            value = prune(value)
        return value

    return prune_union
