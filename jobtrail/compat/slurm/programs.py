"""What a step runs beside or in place of its one command: `--multi-prog`, and the prologs and epilogs."""

import re
import shlex
import subprocess
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jobtrail.compat.output import complain
from jobtrail.events.errors import Invalid
from jobtrail.jobfiles.model import BadJobFile, read_text
from jobtrail.jobfiles.slurm.options import Options

_RANKS = re.compile("([0-9]{1,9})(?:-([0-9]{1,9}))?")
_PROLOG = """\
said=$({}) || {{ echo "srun: error: the task prolog failed" >&2; exit 1; }}
while IFS= read -r line; do
    case $line in
        "export "*=*) export "${{line#export }}" ;;
        "unset "*) unset "${{line#unset }}" ;;
        "print "*) printf '%s\\n' "${{line#print }}" ;;
    esac
done <<END
$said
END
"""
_THEN_EPILOG = 'trap : HUP INT QUIT TERM USR1 USR2\n"$@"\ncode=$?\n{} >/dev/null\nexit $code\n'


class _Program(NamedTuple):
    ranks: list[range]
    """Empty for all that have no other."""
    argv: list[str]

    def offset_of(self, rank: int) -> int | None:
        """Its place among the ranks that run this. None if it is not one of them."""
        passed = 0
        for ranks in self.ranks:
            if rank in ranks:
                return passed + rank - ranks.start
            passed += len(ranks)
        return None if self.ranks else rank


class Programs:
    """The commands of a step's tasks."""

    def __init__(self, options: Options, argv: Sequence[str], tasks: int) -> None:
        self._options, self._argv = options, argv
        self._listed = _read(argv[0]) if "multi-prog" in options else None
        for rank in range(tasks) if self._listed is not None else ():
            self._listed_for(rank)

    def for_node(self, ranks: Iterable[int]) -> Sequence[str]:
        """The one command with which a node starts each of these tasks."""
        argv = self._argv
        if self._listed is not None:
            cases = "".join(f'{rank}) exec {shlex.join(self._listed_for(rank))} "$@" ;;\n' for rank in ranks)
            argv = _in_shell(f"case $SLURM_PROCID in\n{cases}esac", argv[1:])
        prolog, epilog = (_hook(self._options, name) for name in ("task-prolog", "task-epilog"))
        if not (prolog or epilog):
            return argv
        before = _PROLOG.format(shlex.quote(prolog)) if prolog else ""
        task = _THEN_EPILOG.format(shlex.quote(epilog)) if epilog else 'exec "$@"'
        return _in_shell(f"export SLURM_TASK_PID=$$\n{before}{task}", argv)

    def _listed_for(self, rank: int) -> list[str]:
        for program in self._listed or ():
            if (offset := program.offset_of(rank)) is not None:
                return [word.replace("%t", str(rank)).replace("%o", str(offset)) for word in program.argv]
        raise Invalid(f"No executable program specified for this task: {self._argv[0]} has no line for task {rank}")


def run_hook(options: Options, name: str, argv: Sequence[str]) -> None:
    """Runs `--prolog` or `--epilog`. As in Slurm, the step does not depend on it."""
    if program := _hook(options, name):
        try:
            subprocess.run([program, *argv], stdin=subprocess.DEVNULL, check=False)
        except OSError as error:
            complain(f"srun: error: cannot run the {name} {program}: {error.strerror}")


def _hook(options: Options, name: str) -> str | None:
    program = options.text(name)
    return None if program == "none" else program


def _in_shell(script: str, arguments: Sequence[str]) -> list[str]:
    return ["/bin/sh", "-c", script, "srun", *arguments]


def _read(path: str) -> list[_Program]:
    programs = []
    for number, line in enumerate(read_text(path).replace("\\\n", "").split("\n"), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        try:
            ranks, *argv = shlex.split(line)
        except ValueError:
            raise BadJobFile(path, number, "a quote is not closed") from None
        found = [] if ranks == "*" else [_RANKS.fullmatch(item) for item in ranks.split(",")]
        ranges = [range(int(each[1]), int(each[2] or each[1]) + 1) for each in found if each]
        if not (argv and all(found) and all(ranges)) or "\0" in line:
            raise BadJobFile(path, number, "write the tasks, like 0, 1-3,7 or *, and then their command")
        programs.append(_Program(ranges, argv))
    return programs
