"""`$(Cluster)` and `$(Process)`, which are left for the pool to fill in.

The first is not known until the jobs are submitted, and leaving the second open lets many jobs have one spec. While
macros are expanded they are two lone surrogates, which no decoded file can hold.

Further surrogates are *blanks*. Each stands for a word that differs among the nodes of a DAG that share a file.
"""

import re

from jobtrail.classad.values import quoted
from jobtrail.events.ids import JobId
from jobtrail.events.spec import JobSpec
from jobtrail.jobfiles.model import literally

CLUSTER, PROCESS = "\ud800", "\ud801"
BLANKS = "".join(map(chr, range(0xD802, 0xDC00)))
BLANK = re.compile(f"[{BLANKS[0]}-{BLANKS[-1]}]")

_ID = re.compile(f"([{CLUSTER}{PROCESS}])")
_ATTRIBUTES = {CLUSTER: "ClusterId", PROCESS: "ProcId"}
_STRING_OR_WORD = re.compile(rf'"(?P<string>(?:[^"\\]|\\.)*)"|[\w.{CLUSTER}{PROCESS}]+', re.DOTALL)
_NUMBER = re.compile(rf"[0-9.{CLUSTER}{PROCESS}]+")


class BlanksNeeded(Exception):
    """The file cannot be read without the words that these blanks stand for."""

    def __init__(self, blanks: list[str]) -> None:
        self.blanks = blanks


def has_id(text: str) -> bool:
    """Or a blank."""
    return CLUSTER in text or PROCESS in text or BLANK.search(text) is not None


def without_blanks(text: str) -> str:
    """The text itself. Raises BlanksNeeded if it has any."""
    if blanks := BLANK.findall(text):
        raise BlanksNeeded(blanks)
    return text


def as_typed(text: str) -> str:
    for symbol, typed in ((CLUSTER, "$(Cluster)"), (PROCESS, "$(Process)")):
        text = text.replace(symbol, typed).replace(ascii(symbol)[1:-1], typed)
    return BLANK.sub("…", text)


def as_template(text: str) -> str | None:
    """The text with placeholders for the ids.

    None if what stands around one would hide it, as in `${index}` and `{{index}}`.
    """
    template = _with(literally(text), "{submission}", "{index}")
    if "{" not in text and "$" not in text:
        return template
    tried = JobSpec((), "", output=template).filled(JobId(1, 2), {}, "node")
    return template if tried.output == _with(text, "1", "2") else None


def as_expression(text: str) -> str:
    """The text with ClusterId and ProcId for the ids. One that is part of a name stays as it is."""
    return _STRING_OR_WORD.sub(_over_attributes, text) if has_id(text) else text


def as_string(text: str) -> str:
    return as_expression(quoted(text))


def _with(text: str, cluster: str, process: str) -> str:
    return text.replace(CLUSTER, cluster).replace(PROCESS, process)


def _over_attributes(token: re.Match[str]) -> str:
    text = token[0]
    if not has_id(text):
        return text
    if token["string"]:
        return _joined(token["string"])
    if text in _ATTRIBUTES:
        return _ATTRIBUTES[text]
    return f"{'real' if '.' in text else 'int'}({_joined(text)})" if _NUMBER.fullmatch(text) else text


def _joined(text: str) -> str:
    pieces = (_ATTRIBUTES.get(piece, f'"{piece}"') for piece in _ID.split(text) if piece)
    return f"strcat({', '.join(pieces)})"
