"""The syntax tree, and its text in HTCondor's spelling."""

import re
from collections.abc import Iterator
from typing import Literal, TypeAlias

from msgspec import Struct

from jobtrail.classad.values import UNDEFINED, Value, printed, quoted

Kind: TypeAlias = Literal[
    "constant", "name", "absolute", "select", "index", "call", "list", "record",
    "group", "unary", "chain", "default", "conditional",
]  # fmt: skip

_WORDS = {"=?=": "is", "=!=": "isnt"}
_PLAIN_NAME = re.compile(r"(?!(?:true|false|undefined|error|is|isnt)$)[a-z_]\w*", re.ASCII | re.IGNORECASE)


class Node(Struct, frozen=True, eq=False, gc=False):
    """A node of the tree. Operators of one precedence form one flat `chain`, so a long `a || b || …` is not deep."""

    kind: Kind
    start: int
    end: int
    height: int
    children: tuple["Node", ...] = ()
    labels: tuple[str, ...] = ()  # names or operators, as written
    value: Value = UNDEFINED

    @property
    def name(self) -> str:
        return self.labels[0].lower()

    def __str__(self) -> str:
        return unparsed(self)

    def walk(self) -> Iterator["Node"]:
        """This node and all below it, in source order."""
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending.extend(reversed(node.children))

    def ungrouped(self) -> "Node":
        return self.children[0].ungrouped() if self.kind == "group" else self


def spelled(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) else quoted(name, "'")


def unparsed(node: Node) -> str:
    parts = list(map(unparsed, node.children))
    match node.kind:
        case "constant":
            return printed(node.value)
        case "name":
            return spelled(node.labels[0])
        case "absolute":
            return "." + spelled(node.labels[0])
        case "select":
            return f"{parts[0]}.{spelled(node.labels[0])}"
        case "index":
            return "{}[{}]".format(*parts)
        case "call":
            return f"{node.labels[0]}({','.join(parts)})"
        case "list":
            return "{ " + ",".join(parts) + " }"
        case "record":
            fields = (f"{spelled(name)} = {part}" for name, part in zip(node.labels, parts, strict=True))
            return "[ " + "; ".join(fields) + " ]"
        case "group":
            return f"({parts[0]})"
        case "unary":
            return node.labels[0] + parts[0]
        case "chain":
            return parts[0] + "".join(
                f" {_WORDS.get(sign, sign)} {part}" for sign, part in zip(node.labels, parts[1:], strict=True)
            )
        case "default":
            return " ?: ".join(parts)
        case "conditional":
            return "{} ? {} : {}".format(*parts)
