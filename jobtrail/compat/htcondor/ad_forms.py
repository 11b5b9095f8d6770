"""Whole ads as text, in each of HTCondor's forms. `ad_files` reads them."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain

from jobtrail.classad.expression import ERROR, UNDEFINED, Expression, Value
from jobtrail.compat.htcondor.plain_ads import Attributes, source_of
from jobtrail.compat.output import xml_text
from jobtrail.rendering.text import safe

_XML_HEAD = '<?xml version="1.0"?>\n<!DOCTYPE classads SYSTEM "classads.dtd">\n<classads>\n'


def as_long(ad: Attributes) -> str:
    return "".join(safe(f"{name} = {source_of(value)}") + "\n" for name, value in ad.items())


def as_json(ad: Attributes, indent: int | None = 2) -> str:
    text = json.dumps({name: _in_json(value) for name, value in ad.items()}, indent=indent, separators=(",", ": "))
    # HTCondor's readers know an expression from a string by the escaped slashes.
    return re.sub(r'(?<!\\)"/Expr\(((?:[^"\\]|\\.)*)\)/"', r'"\\/Expr(\1)\\/"', text) + "\n"


def as_xml(ad: Attributes) -> str:
    lines = (f'    <a n="{xml_text(name)}">{_in_xml(value)}</a>\n' for name, value in ad.items())
    return f"<c>\n{''.join(lines)}</c>\n"


def _as_new(ad: Attributes) -> str:
    return safe(f"[ {'; '.join(f'{name} = {source_of(value)}' for name, value in ad.items())} ]") + "\n"


def _in_json(value: Value | Expression) -> object:
    if isinstance(value, list):
        return list(map(_in_json, value))
    if isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return None if value is UNDEFINED else f"/Expr({source_of(value)})/"


def _in_xml(value: Value | Expression) -> str:
    match value:
        case bool():
            return f'<b v="{"t" if value else "f"}"/>'
        case int():
            return f"<i>{value}</i>"
        case float():
            return f"<r>{value:.15E}</r>"
        case str():
            return f"<s>{xml_text(value)}</s>"
        case list():
            return f"<l>{''.join(map(_in_xml, value))}</l>"
    if value is UNDEFINED:
        return "<un/>"
    return "<er/>" if value is ERROR else f"<e>{xml_text(source_of(value))}</e>"


def _list_of(written: Callable[[Attributes], str], brackets: str, ads: Iterable[Attributes]) -> Iterator[str]:
    """Nothing at all for no ads."""
    texts = map(written, ads)
    if first := next(texts, None):
        yield from chain([f"{brackets[0]}\n{first}"], (f",\n{text}" for text in texts), [f"{brackets[1]}\n"])


FORMS: dict[str, Callable[[Iterable[Attributes]], Iterable[str]]] = {
    "long": lambda ads: (as_long(ad) + "\n" for ad in ads),
    "json": partial(_list_of, as_json, "[]"),
    "jsonl": lambda ads: (as_json(ad, None) for ad in ads),
    "new": partial(_list_of, _as_new, "{}"),
    "xml": lambda ads: chain([_XML_HEAD], map(as_xml, ads), ["</classads>\n"]),
}
