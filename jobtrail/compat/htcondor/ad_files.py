"""Files of ads, in the forms that `ad_forms` writes. A history file is in the long form, with a banner after each."""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from jobtrail.classad.expression import ERROR, UNDEFINED, Expression, ParseError, Value, parse
from jobtrail.classad.tree import spelled
from jobtrail.compat.htcondor.plain_ads import Attributes, settled, source_of
from jobtrail.events.errors import Invalid

_STARTS = {"xml": r"<", "json": r'\[\s*(\{|\]\s*$)|\{\s*"', "new": r"[\[{]", "long": r""}
_ASSIGNMENT = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)\s*=\s*(.+)")
_BETWEEN_JSON = re.compile(r"[\s,\[\]]*")


def read(path: str, form: str = "") -> list[Attributes]:
    """`-` is standard input. Raises Invalid."""
    text = text_of(path)
    if form in ("", "auto"):
        form = next(name for name, start in _STARTS.items() if re.match(start, text.lstrip()))
    if form not in _STARTS:
        raise Invalid(f"there is no form {form[:80]!r}; there are auto, {', '.join(_STARTS)}")
    try:
        return list({"xml": _xml, "json": _json, "new": _new, "long": _long}[form](text))
    except (ValueError, ParseError, ElementTree.ParseError, RecursionError) as error:
        raise Invalid(f"{path} does not hold ads in the {form} form: {error}") from None


def text_of(path: str) -> str:
    try:
        content = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    except OSError as error:
        raise Invalid(f"cannot read {path}: {error.strerror}") from None
    if b"\0" in content:
        raise Invalid(f"{path} is not text in UTF-8")
    return re.sub(r"\r\n?", "\n", content.decode("utf-8-sig", "replace"))


def _long(text: str) -> Iterator[Attributes]:
    ad: Attributes = {}
    for number, line in enumerate(map(str.strip, f"{text}\n".split("\n")), 1):
        if not line or line.startswith(("***", "--")):
            if ad:
                yield ad
            ad = {}
        elif assignment := _ASSIGNMENT.fullmatch(line):
            try:
                ad[assignment[1]] = _value(assignment[2])
            except ParseError as error:
                raise ValueError(f"line {number}: {error}") from None
        elif not line.startswith("#"):
            raise ValueError(f"line {number}: {line[:80]!r} is not `name = value`")


def _value(source: str) -> Value | Expression:
    # Nearly all values are of these two kinds, and a history has millions.
    if re.fullmatch("0|[1-9][0-9]{0,17}", source):
        return int(source)
    return source[1:-1] if re.fullmatch(r'"[^"\\]*"', source) else settled(parse(source))


def _new(text: str) -> Iterator[Attributes]:
    for source in _records(text):
        record = parse(source).tree
        values = (_value(source[child.start : child.end]) for child in record.children)
        yield dict(zip(record.labels, values, strict=True))


def _records(text: str) -> Iterator[str]:
    """One at a time, as an expression's length is bounded."""
    depth = start = 0
    for token in re.finditer(r'"(?:[^"\\]|\\.)*"|[\[\]]', text):
        if token[0] == "[":
            start, depth = start if depth else token.start(), depth + 1
        elif token[0] == "]" and not (depth := depth - 1):
            yield text[start : token.end()]
    if depth:
        raise ValueError("its [ and ] do not pair up")


def _json(text: str) -> Iterator[Attributes]:
    """A list, or one object after another."""
    decoder, at = json.JSONDecoder(), 0
    while (between := _BETWEEN_JSON.match(text, at)) and between.end() < len(text):
        ad, at = decoder.raw_decode(text, between.end())
        if not isinstance(ad, dict):
            raise ValueError(f"{str(ad)[:80]!r} is no object")
        yield {name: _from_json(value) for name, value in ad.items()}


def _from_json(value: Any) -> Value | Expression:
    match value:
        case str() if value.startswith("/Expr(") and value.endswith(")/"):
            return _value(value.removeprefix("/Expr(").removesuffix(")/"))
        case list():
            return _list(list(map(_from_json, value)))
        case dict():
            return _record({name: _from_json(each) for name, each in value.items()})
        case str() | int() | float():
            return value
    return UNDEFINED


def _xml(text: str) -> Iterator[Attributes]:
    root = ElementTree.fromstring(text.lstrip())
    return map(_attributes, [root] if root.tag == "c" else root.findall("c"))


def _attributes(ad: ElementTree.Element) -> Attributes:
    return {each.get("n", ""): _from_xml(value) for each in ad for value in each}


def _from_xml(element: ElementTree.Element) -> Value | Expression:
    text = element.text or ""
    match element.tag:
        case "s":
            return text
        case "r":
            return float(text)
        case "i" | "e":
            return _value(text)
        case "b":
            return element.get("v") == "t"
        case "l":
            return _list(list(map(_from_xml, element)))
        case "c":
            return _record(_attributes(element))
        case "un" | "er":
            return UNDEFINED if element.tag == "un" else ERROR
    raise ValueError(f"<{element.tag[:80]}> is no value")


def _list(items: list[Value | Expression]) -> Value | Expression:
    return _value(f"{{{','.join(map(source_of, items))}}}")


def _record(ad: Attributes) -> Expression:
    return parse(f"[ {'; '.join(f'{spelled(name)} = {source_of(value)}' for name, value in ad.items())} ]")
