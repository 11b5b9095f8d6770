"""The lines of a submit file, of a file that it names, or of a command's output."""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from jobtrail.events import limits
from jobtrail.events.errors import Invalid
from jobtrail.jobfiles.htcondor import values
from jobtrail.jobfiles.htcondor.places import Place
from jobtrail.jobfiles.model import BadJobFile, read_text


class Lines:
    """The statements of a text. Iterating joins continued lines, and leaves out comments and blank lines."""

    def __init__(self, text: str, source: str, *, numbered: bool = True, first: int = 1) -> None:
        self._raw = enumerate(split(text), first)
        self._source, self._numbered = source, numbered

    def __iter__(self) -> Iterator[tuple[Place, str]]:
        for number, first in self._raw:
            if not first.lstrip().startswith("#") and (line := self._continued(first.strip())):
                yield Place(self._source, number if self._numbered else None), line

    def until(self, end: str) -> str:
        """The lines before the one given, as they are."""
        lines: list[str] = []
        for _, line in self._raw:
            if line.strip() == end:
                return "\n".join(lines)
            lines.append(line)
        raise Invalid(f"no line {end} ends the value")

    def _continued(self, line: str) -> str:
        if not line.endswith("\\"):
            return line
        pieces = [line]
        while line.endswith("\\"):
            _, following = next(self._raw, (0, ""))
            line = following.strip()
            if not line.startswith("#"):
                pieces.append(line)
        return "".join(piece.removesuffix("\\") for piece in pieces).strip()


def split(text: str) -> list[str]:
    return re.split(r"\r\n?|\n", text.removeprefix("\ufeff"))


def text_of(name: str, folder: str) -> str:
    """The text of a file, of standard input for `-`, or of what a command prints if the name ends in `|`."""
    if name.endswith("|"):
        return _output_of(name.removesuffix("|").strip(), folder)
    if name == "-":
        return _bounded(sys.stdin.buffer.read(limits.SCRIPT_BYTES + 1), "standard input")
    try:
        text = read_text(name if Path(folder) == Path.cwd() else Path(folder, name))
    except BadJobFile as error:  # the place to blame is the line that names the file
        raise Invalid(str(error)) from None
    if "\0" in text:
        raise Invalid(f"{name} is not text in UTF-8")
    return text


def _output_of(command: str, folder: str) -> str:
    if not (argv := values.arguments(command)):
        raise Invalid("there is no command before the |")
    try:
        with subprocess.Popen(argv, cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
            assert process.stdout
            text = _bounded(process.stdout.read(limits.SCRIPT_BYTES + 1), f"the output of {argv[0]}")
    except OSError as error:
        raise Invalid(f"cannot run {argv[0][:200]}: {error.strerror}") from None
    if process.returncode:
        raise Invalid(f"{argv[0]} ended with exit code {process.returncode}")
    return text


def _bounded(data: bytes, what: str) -> str:
    if len(data) > limits.SCRIPT_BYTES:
        raise Invalid(f"{what} is larger than the limit of {limits.SCRIPT_BYTES:,} bytes")
    return data.decode(errors="surrogateescape")
