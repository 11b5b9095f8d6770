"""The macro functions, such as `$INT(name,%03d)` and `$Fn(name)`."""

import os
import posixpath
import random
import re
from collections.abc import Callable
from typing import Protocol

from jobtrail.classad.expression import literal
from jobtrail.events.errors import Invalid
from jobtrail.jobfiles.htcondor import values
from jobtrail.jobfiles.htcondor.ids import CLUSTER, PROCESS, without_blanks

_FORMAT = re.compile(r"(?:[^%]|%%)*%[-+ #0]*[0-9]{0,3}(?:\.[0-9]{0,3})?l?[diuoxXeEfFgGs](?:[^%]|%%)*")


class Job(Protocol):
    """What a macro function needs of the job for which it is expanded."""

    varies: bool
    folder: str

    def value(self, name: str) -> str | None: ...
    def known(self, text: str) -> str: ...
    def note(self, text: str) -> None: ...


def call(function: str, body: str, job: Job) -> str:
    try:
        if function.startswith("F"):
            return _path_part(function[1:].lower(), job, body)
        return _FUNCTIONS[function](job, body)
    except Invalid as error:
        if type(error) is not Invalid:  # it has a place already
            raise
        raise Invalid(f"${function}({body[:80]}): {error}") from None


def _operand(job: Job, text: str) -> str:
    """The value of the macro of that name, or else the text itself."""
    value = job.value(text.strip())
    return text.strip() if value is None else without_blanks(value)


def _integer(job: Job, text: str) -> int:
    return int(values.number(job.known(_operand(job, text))))


def _formatted(form: str, value: object) -> str:
    form = form.strip()
    if not _FORMAT.fullmatch(form) or (isinstance(value, str) and not re.search("%[^a-z]*s", form)):
        raise Invalid(f"{form[:80]!r} is not a format for one such value")
    try:
        return form % value
    except TypeError:
        raise Invalid(f"{form[:80]!r} is not a format for {value!r}") from None


def _int(job: Job, body: str) -> str:
    name, _, form = body.partition(",")
    if form.strip() in ("", "%d") and (symbol := _operand(job, name)) in (CLUSTER, PROCESS):
        return symbol
    return _formatted(form or "%d", _integer(job, name))


def _real(job: Job, body: str) -> str:
    name, _, form = body.partition(",")
    return _formatted(form or "%.16G", float(values.number(job.known(_operand(job, name)))))


def _eval(job: Job, body: str) -> str:
    value = values.evaluated(job.known(_operand(job, body)))
    return value if isinstance(value, str) else literal(value)


def _string(job: Job, body: str) -> str:
    name, _, form = body.partition(",")
    text = job.known(_operand(job, name))
    try:
        value = values.evaluated(text)
    except Invalid:
        value = text
    return _formatted(form or "%s", value if isinstance(value, str) else text)


def _substr(job: Job, body: str) -> str:
    name, *bounds = body.split(",")
    if len(bounds) not in (1, 2):
        raise Invalid("give a macro's name, a start, and perhaps a length")
    start, *length = (_integer(job, bound) for bound in bounds)
    rest = job.known(job.value(name.strip()) or "")[start:]
    return rest[: length[0]] if length else rest


def _choices(job: Job, text: str) -> list[str]:
    return [choice.strip() for choice in (text if "," in text else _operand(job, text)).split(",")]


def _choice(job: Job, body: str) -> str:
    which, _, rest = body.partition(",")
    index, choices = _integer(job, which), _choices(job, rest)
    if not 0 <= index < len(choices):
        raise Invalid(f"the index is {index}, and the list has {len(choices)} items")
    return choices[index]


def _random_choice(job: Job, body: str) -> str:
    job.varies = True
    return random.choice(_choices(job, body))


def _random_integer(job: Job, body: str) -> str:
    match [_integer(job, bound) for bound in body.split(",")]:
        case [least, most] if least <= most:
            step = 1
        case [least, most, step] if least <= most and step >= 1:
            pass
        case _:
            raise Invalid("give the least number, the greatest, and perhaps a step")
    job.varies = True
    return str(random.randrange(least, most + 1, step))


def _env(job: Job, body: str) -> str:
    name, colon, default = job.known(body).partition(":")
    if name not in os.environ and not colon:
        job.note(f"the environment has no variable {name[:80]}, so $ENV gives the word UNDEFINED")
    return os.environ.get(name, default if colon else "UNDEFINED")


def _basename(job: Job, body: str) -> str:
    name, _, suffix = body.partition(",")
    return _path_part("nx", job, name).removesuffix(suffix.strip())


def _path_part(letters: str, job: Job, name: str) -> str:
    """`$F` with these letters: the parts of a path that they choose, in the form that they ask for."""
    path = values.unquoted(_operand(job, name))
    if "u" in letters:
        path = path.replace("\\", "/")
    if "f" in letters:
        path = posixpath.join(job.folder, path)
    if set(letters) & set("pdnx"):
        *folders, file = path.split("/")
        stem, extension = posixpath.splitext(file)
        if "p" not in letters:
            folders = folders[-letters.count("d") :] if "d" in letters else []
        path = "".join(f"{folder}/" for folder in folders)
        if "n" in letters or (folders and "x" in letters):
            path += stem
        if "x" in letters:
            path += extension
        if "b" in letters and "n" not in letters:
            path = path.removeprefix(".") if "x" in letters else path.removesuffix("/")
    if "w" in letters:
        path = path.replace("/", "\\")
    if "q" not in letters:
        return path
    quote = "'" if "a" in letters else '"'
    return f"{quote}{path}{quote}"


_FUNCTIONS: dict[str, Callable[[Job, str], str]] = {
    "INT": _int,
    "REAL": _real,
    "STRING": _string,
    "EVAL": _eval,
    "SUBSTR": _substr,
    "CHOICE": _choice,
    "RANDOM_CHOICE": _random_choice,
    "RANDOM_INTEGER": _random_integer,
    "ENV": _env,
    "BASENAME": _basename,
    "DIRNAME": lambda job, name: _path_part("p", job, name),
}
NAMES = "|".join((*_FUNCTIONS, "F(?i:[fpduwnxbqa]*)"))
"""A regular expression for the name of any of the functions."""
