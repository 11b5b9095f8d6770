"""The #PBS and #MSUB lines of a script."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal

from jobtrail.events import limits
from jobtrail.events.errors import Invalid
from jobtrail.jobfiles.model import BadJobFile
from jobtrail.jobfiles.pbs import values
from jobtrail.jobfiles.pbs.options import Options, Setting, parse

Dialect = Literal["pbs", "moab"]

# In lower case, `#msub run.sh` is a reminder of how to submit, so an option must follow.
_PREFIXES = r"#(?:PBS|MSUB|MOAB)(?![^\s-])|#(?i:pbs|msub|moab)(?=[ \t]+-)"
_BEFORE_COMMENT = re.compile(r"""(?:"[^"]*"|'[^']*'|\\.|\S|\s(?!#))*+""")
_HOW_TO_COMMENT = "a comment needs a blank before its #"
_NAMING_FILES = ("-o", "-e", "-N", "-d")


def written_for(text: str) -> Dialect:
    return "moab" if re.search(r"(?im)^[ \t]*#(MSUB|MOAB)[ \t]+-", text) else "pbs"


def read_options(text: str, source: str, typed: Sequence[Setting] = ()) -> Options:
    """The script's options, overridden by those that were typed on the command line."""
    prefix = {setting.name: setting.value for setting in typed}.get("-C")
    if prefix == "":
        return Options(source, typed)
    directive = re.compile(f"({re.escape(prefix) if prefix else _PREFIXES})(.*)")
    settings: list[Setting] = []
    notes: list[str] = []
    is_header, size = True, 0
    for number, line in _lines(text, directive):
        if not (match := directive.match(line)):
            is_header &= line[:1] in ("", "#") or (number == 1 and line.startswith(":"))
            continue
        where, mark = f"{source}, line {number}", match[1]
        if not is_header:
            notes.append(f"{where}: {mark} lines after the first command are comments, as in PBS")
            break
        size += len(line)
        if size > limits.SPEC_BYTES:
            raise BadJobFile(source, number, f"the directives are over the limit of {limits.SPEC_BYTES:,} characters")
        is_exact = bool(prefix) or mark.isupper()
        try:
            settings += _settings(match[2], number)
        except Invalid as error:
            if is_exact:
                raise BadJobFile(source, number, str(error)) from None
            notes.append(f"{where}: this {mark} line is taken for a comment ({error})")
        else:
            if not is_exact:
                notes.append(f"{where}: {mark} is read as {mark.upper()}")
    notes += (
        f"{source}, line {number}: {name} is {value[:200]!r}, with the #; {_HOW_TO_COMMENT}"
        for name, value, number in settings
        if name in _NAMING_FILES and "#" in value
    )
    return Options(source, (*settings, *typed), notes)


def _lines(text: str, directive: re.Pattern[str]) -> Iterator[tuple[int, str]]:
    """Each line with its number. A directive that ends in a backslash goes on in the next line."""
    lines = enumerate(map(str.strip, text.split("\n")), 1)
    for number, line in lines:
        pieces = [line]
        while pieces[-1].endswith("\\") and directive.match(line):
            pieces[-1] = pieces[-1][:-1]
            _, following = next(lines, (0, ""))
            again = directive.match(following)
            pieces.append(again[2] if again else following)
        yield number, "".join(pieces)


def _settings(text: str, line: int) -> list[Setting]:
    [uncommented, *_] = _BEFORE_COMMENT.findall(text)
    settings, others = parse(_with_lists_joined(values.words(uncommented)), line)
    if others:
        hint = _HOW_TO_COMMENT if "#" in uncommented else "a value with blanks needs quotes"
        raise Invalid(f"{others[0][:80]!r} is not an option; {hint}")
    if any(setting.name == "-C" for setting in settings):
        raise Invalid("-C chooses the directives' prefix, so it belongs on the command line")
    return settings


def _with_lists_joined(words: list[str]) -> list[str]:
    """The words, with a list made one again where somebody typed a blank after a comma."""
    joined: list[str] = []
    for word in words:
        goes_on = joined and joined[-1].endswith(",") and not word.startswith("-")
        joined.append(joined.pop() + word if goes_on else word)
    return joined
