"""The formats of `-format` and PRINTF."""

import math
import re
from collections.abc import Callable

from jobtrail.classad.expression import ERROR, UNDEFINED, Expression, Value
from jobtrail.compat.htcondor import wording
from jobtrail.compat.htcondor.plain_ads import Ad, plain, settled, source_of, value_of
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import SECOND_US
from jobtrail.rendering.text import safe

_CONVERSION = re.compile(r"%%|%(?P<flags>[-+ #0]*[0-9]{0,4}(?:\.[0-9]{1,4})?)l*(?P<kind>.?)", re.DOTALL)
_OF_WHOLE_NUMBERS: dict[str, Callable[[int], str]] = {
    "T": lambda seconds: f"{wording.duration(seconds):>12}",
    "Y": lambda seconds: wording.date(seconds * SECOND_US),
    "c": lambda code: safe(chr(code % 256)),
}


class Format:
    """A printf format with at most one conversion. An undefined value prints nothing, except under %v, %V and %r."""

    def __init__(self, text: str, expression: Expression) -> None:
        self.expression = expression
        self._text = text.replace(r"\n", "\n").replace(r"\t", "\t")
        kinds = [match["kind"] for match in _CONVERSION.finditer(self._text) if match[0] != "%%"]
        if len(kinds) > 1 or not set(kinds) <= set("dixXoufeEgGsvVrRcTY"):
            raise Invalid(f"-format takes at most one of %d, %f, %s, %v and their like, which {text[:80]!r} is not")
        self._kind = kinds[0] if kinds else None

    def filled(self, ad: Ad, target: Ad | None = None) -> str:
        if (kind := self._kind) is None:
            return self._with("s", "")
        if kind in "rR":
            return self._with("s", safe(source_of(unevaluated(self.expression, ad))))
        value = value_of(self.expression, ad, target)
        if kind in "svV":
            if kind == "s" and (value is UNDEFINED or value is ERROR):
                return ""
            return self._with("s", safe(source_of(value) if kind == "V" else plain(value)))
        if not isinstance(value, int | float) or not math.isfinite(value):
            return ""
        if kind in _OF_WHOLE_NUMBERS:
            return self._with("s", _OF_WHOLE_NUMBERS[kind](int(value)))
        return self._with(kind, value if kind in "feEgG" else int(value))

    def _with(self, kind: str, value: str | float) -> str:
        return _CONVERSION.sub(
            lambda match: "%" if match[0] == "%%" else f"%{match['flags']}{kind}" % value, self._text
        )


def unevaluated(expression: Expression, ad: Ad) -> Value | Expression:
    if expression.tree.kind != "name":
        return expression
    return UNDEFINED if (value := ad.get(expression.tree.name)) is None else settled(value)
