"""Which scheduler a job file was written for."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from jobtrail.jobfiles.model import BadJobFile, JobFile, read_text

_COMMAND = re.compile(r"^(?!\A:)[^\S\n]*[^#\s]", re.MULTILINE)  # to PBS, a first line of `:` is none
_SLURM = re.compile(r"^#SBATCH\b", re.MULTILINE)
_PBS = re.compile(r"^[ \t]*#(PBS|MSUB|MOAB)(?![^\s-])", re.MULTILINE)
_ANY_DIRECTIVE = re.compile(r"^[ \t]*(#[ \t]?(?:SBATCH|PBS|MSUB|MOAB))[ \t]+-", re.MULTILINE)
_HERE_DOCUMENT = re.compile(r"""^[^#\n]*?<<-?[ \t]*['"\\]?[A-Za-z_]""", re.MULTILINE)
_HTCONDOR = re.compile(r"^[ \t]*(executable[ \t]*=|universe[ \t]*=|queue\b[^=\n]*$)", re.MULTILINE | re.IGNORECASE)
_HTCONDOR_SUFFIXES = (".sub", ".submit", ".condor", ".jdl")
_DAG = re.compile(  # its first statement, which no shell script begins with
    rb"(?:\xef\xbb\xbf)?(?!#!)(?:[ \t]*+(?:#[^\r\n]*+)?[\r\n]++)*+[ \t]*"
    rb"(?:job|(?-i:NODE)|final|splice|subdag|submit-description|parent|vars|maxjobs|script[ \t]+(?:pre|post))"
    rb"[ \t]+[^\s=-][^\s=]*[ \t]+[^\s=]",
    re.IGNORECASE,
)
_START_BYTES = 64 * 1024


def read_job_file(path: Path, arguments: Sequence[str]) -> JobFile | None:
    """The submission that the file describes. None for a program, or a script with no directives in its header."""
    if _is_dag(path):
        from jobtrail.jobfiles import dagman  # late, as start-up time counts

        if arguments:
            raise BadJobFile(str(path), None, f"a DAG takes no arguments, such as {arguments[0][:80]!r}; use VARS")
        return dagman.read(path)
    text = _text(path)
    if text is None:
        return None
    read = _reader(text, path)
    return read(text, str(path), arguments) if read else None


def unread_directives(path: Path) -> list[str]:
    """A note for a script that is no job file, though it looks like one."""
    text = _text(path) or ""
    if not (found := _ANY_DIRECTIVE.search(text)):
        return []
    line = text.count("\n", 0, found.start()) + 1
    return [f"{path}, line {line}: this {found[1]} line is no directive in the header, so the script runs as a command"]


def _is_dag(path: Path) -> bool:
    if (start := _start(path, _START_BYTES)) is None:
        return False
    if path.suffix.lower() == ".dag":
        return not start.startswith((b"#!", b"\x7fELF"))
    return _DAG.match(start) is not None and not _ANY_DIRECTIVE.search(start.decode("latin-1"))


def _start(path: Path, size: int) -> bytes | None:
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError:
        return None


def _text(path: Path) -> str | None:
    if (start := _start(path, 4096)) is None:
        return None
    if start.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise BadJobFile(str(path), None, "it is in UTF-16; save it as UTF-8")
    is_program = b"\0" in start and not (start.startswith(b"#") and _ANY_DIRECTIVE.search(start.decode("latin-1")))
    return None if is_program and path.suffix.lower() not in _HTCONDOR_SUFFIXES else read_text(path)


def _reader(text: str, path: Path) -> Callable[[str, str, Sequence[str]], JobFile] | None:
    from jobtrail.jobfiles import htcondor, pbs, slurm  # late, as a program needs none of them

    # A script may set a variable named `executable` or write a submit file, and a submit file may begin with #!.
    least = 2 if text.startswith("#!") else 1
    has_statements = len(_HTCONDOR.findall(_before(_HERE_DOCUMENT, text))) >= least
    has_suffix = path.suffix.lower() in _HTCONDOR_SUFFIXES
    if has_suffix and has_statements:  # the name alone will not do, as Slurm's and PBS's users say job.sub too
        return htcondor.read
    header = _before(_COMMAND, text)
    if _SLURM.search(header):
        return slurm.read
    if _PBS.search(header):
        return pbs.read
    if has_statements:
        return htcondor.read
    # In another letter case, a line is a directive only if it reads as one.
    if slurm.has_options(header, str(path)):
        return slurm.read
    if pbs.has_options(header, str(path)):
        return pbs.read
    return htcondor.read if has_suffix else None


def _before(pattern: re.Pattern[str], text: str) -> str:
    found = pattern.search(text)
    return text[: found.start()] if found else text
