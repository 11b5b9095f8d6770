"""The programs that run before a job's own, as its owner: the login shell, and a trial of its container."""

# pathlib would cost every shepherd memory.
# ruff: noqa: PTH119, PTH123

import os
import re
from collections.abc import Mapping, Sequence

from . import linux
from .launch import LaunchError, cause_of
from .messages import Login

_MARK = "jobtrail-environment"
_PRINT_ENVIRONMENT = f"echo; echo {_MARK}; exec /usr/bin/env -0"
_FOR_A_FRESH_SHELL = ("HOME", "USER", "LOGNAME")
_OF_THE_SHELL_ITSELF = ("_", "SHLVL", "OLDPWD", "TMPDIR")
_NO_PROGRAM = 42  # an exit code that the runtime does not use for its own failures
_COLOUR = re.compile(r"\x1b\[[0-9]*m")
_LONGEST_OUTPUT_BYTES = 4 << 20
_LAST_WORDS_CHARS = 700


def login_environment(login: Login, own: dict[str, str]) -> dict[str, str] | None:
    """The job's environment after its login shell has had its say. None if the shell gave none."""
    if login.has_last_word:
        given = {name: value for name, value in own.items() if name != "TMPDIR"}  # which is not made yet
    else:
        given = {name: own[name] for name in _FOR_A_FRESH_SHELL} | {"PATH": os.defpath}
    name = os.path.basename(login.shell)
    flags = ("-c",) if name.endswith("csh") else ("-l", "-c")  # C shells take -l only alone; the dash does as well
    try:
        _, output = _run(login.shell, (f"-{name}", *flags, _PRINT_ENVIRONMENT), given | {"SHELL": login.shell})
    except OSError:
        return None
    _, marked, listing = output.partition(f"\n{_MARK}\n")
    if not marked:
        return None
    pairs = (entry.partition("=") for entry in listing.split("\0")[:-1])
    found = {name: value for name, _, value in pairs if name and name not in (*login.fixed, *_OF_THE_SHELL_ITSELF)}
    merged = own | found if login.has_last_word else found | own
    return merged | {"PATH": _joined_paths(found.get("PATH", ""), own["PATH"])}


def _joined_paths(of_login: str, own: str) -> str:
    """The job's PATH, after what the login adds. Debian's profile replaces it, and the job would lose the shims."""
    known = own.split(os.pathsep)
    return os.pathsep.join([*(folder for folder in of_login.split(os.pathsep) if folder and folder not in known), own])


def working_container(command: tuple[str, ...], program: str, environment: Mapping[str, str]) -> tuple[str, ...]:
    """The command, once a trial has shown that it starts the container, and that the program is there.

    Raises LaunchError with the runtime's message. Once the job runs, that could not be told from its own failure.
    """
    code, output = _try(command, program, environment)
    if code not in (0, _NO_PROGRAM) and (flag := _flag_for_fewer_rights()):
        after_verb = command.index("exec") + 1
        command = (*command[:after_verb], flag, *command[after_verb:])
        code, output = _try(command, program, environment)
    if code == _NO_PROGRAM:
        raise LaunchError(f"cannot run {program[:300]!r}: no such file in its container")
    if code:
        words = " ".join(_COLOUR.sub("", output).split())[-_LAST_WORDS_CHARS:] or f"{command[0]} ended with {code}"
        raise LaunchError(f"cannot start its container: {words}")
    return command


def _flag_for_fewer_rights() -> str | None:
    """For a node that is itself a container: its root may lack capabilities, and its users FUSE to mount an image."""
    if os.geteuid() == 0:
        return "--userns"
    return None if os.access("/dev/fuse", os.R_OK | os.W_OK) else "--unsquash"


def _try(command: Sequence[str], program: str, environment: Mapping[str, str]) -> tuple[int, str]:
    try:
        return _run(
            command[0], (*command, "/bin/sh", "-c", f'command -v "$0" || exit {_NO_PROGRAM}', program), environment
        )
    except OSError as error:
        raise LaunchError(f"cannot run {command[0]}: {cause_of(error)}") from None


def _run(path: str, argv: Sequence[str], environment: Mapping[str, str]) -> tuple[int, str]:
    """Its exit code and its output. That goes to a file, as a pipe would stay open in whatever it leaves running."""
    with open(linux.memory_file(), "w+b") as file:
        streams = [(os.POSIX_SPAWN_DUP2, file.fileno(), fd) for fd in (1, 2)]
        _, status = os.waitpid(os.posix_spawn(path, [*argv], environment, file_actions=streams), 0)
        file.seek(max(0, file.seek(0, os.SEEK_END) - _LONGEST_OUTPUT_BYTES))
        return os.waitstatus_to_exitcode(status), os.fsdecode(file.read())
