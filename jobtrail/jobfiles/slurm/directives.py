"""The #SBATCH lines of a script."""

import re
import shlex
from collections.abc import Iterator

from jobtrail.events import limits
from jobtrail.events.errors import Invalid
from jobtrail.jobfiles.model import BadJobFile
from jobtrail.jobfiles.slurm.options import SBATCH, Option

# In lower case, `#sbatch run.sh` is a reminder of how to submit, so an option must follow.
_DIRECTIVE = re.compile(r"^([ \t]*)#(SBATCH\b|(?i:sbatch)(?=[ \t]+-))(.*)", re.MULTILINE)
_COMMAND = re.compile(r"^[^\S\n]*[^#\s]", re.MULTILINE)
# Slurm takes the # in `registry#image` for a comment unless it is escaped, and that is never meant.
_REGISTRY = re.compile(r"""(--container-image[=\s]\s*[^\s'"\\#]+)#(?=\S)""")
_CUT = re.compile(r"""^[^#'"]*?(?<!\S)([^\s#'"\\]+)#(?=\w)""")
_JOINED = "a no-break space separates no options, so what follows it is part of"


def directives(text: str, source: str) -> tuple[list[Option], list[str]]:
    """The options, and a note for what looks like a directive and is none."""
    options: list[Option] = []
    notes: list[str] = []
    command = _COMMAND.search(text)
    header_end = command.start() if command else len(text)
    for line, match in _numbered(text):
        indent, mark, rest = match.groups()
        where = f"{source}, line {line}"
        if match.start() > header_end:
            notes.append(f"{where}: #SBATCH lines after the first command are comments, as in Slurm")
            break
        if indent:
            notes.append(f"{where}: an indented #SBATCH line is a comment, as in Slurm")
            continue
        if match.end() > limits.SPEC_BYTES:
            raise BadJobFile(source, line, f"directives must be in the first {limits.SPEC_BYTES:,} characters")
        try:
            given = _options(rest)
        except Invalid as error:
            if mark == "SBATCH":
                raise BadJobFile(source, line, str(error)) from None
            notes.append(f"{where}: this #{mark} line is taken for a comment ({error})")
        else:
            options += (Option(name, value, line) for name, value in given)
            notes += (f"{where}: {_JOINED} --{name}" for name, value in given if "\xa0-" in value)
            notes += (f"{where}: --{name} ends in a no-break space" for name, value in given if value.endswith("\xa0"))
            if cut := _CUT.search(_REGISTRY.sub(r"\1\\#", rest)):
                notes.append(
                    f"{where}: the # after {cut[1][:80]!r} starts a comment, as in Slurm; write \\# to keep it"
                )
            if mark != "SBATCH":
                notes.append(f"{where}: #{mark} is read as #SBATCH, though Slurm would skip it")
    return options, notes


def _numbered(text: str) -> Iterator[tuple[int, re.Match[str]]]:
    line, counted = 1, 0
    for match in _DIRECTIVE.finditer(text):
        line, counted = line + text.count("\n", counted, match.start()), match.start()
        yield line, match


def _options(text: str) -> list[tuple[str, str]]:
    try:
        given, others = SBATCH.parse(shlex.split(_REGISTRY.sub(r"\1\\#", text), comments=True))
    except Invalid:
        raise
    except ValueError:
        raise Invalid("a quote is not closed, or the line ends in a backslash") from None
    if others and others[0].lower() in ("hetjob", "packjob"):
        raise Invalid(f"{others[0]} is not supported: all of a job's nodes get the same request")
    if others:
        raise Invalid(f"Invalid directive found in batch script: {others[0][:80]!r} is not an option{_after(given)}")
    return given


def _after(given: list[tuple[str, str]]) -> str:
    """Why a word may have come loose from the option before it."""
    if not given:
        return ""
    name, value = given[-1]
    if SBATCH.takes_value(name) and not value:
        return f"; write --{name}=VALUE, with no spaces around the ="
    return f"; it follows --{name}. Quote a value that has spaces, and begin a comment with #"
