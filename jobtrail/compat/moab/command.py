"""Arguments, errors and exit codes, in the manners of Moab and of PBS."""

import getopt
from collections.abc import Callable, Collection, Mapping
from functools import wraps

from jobtrail.compat.moab import flavour
from jobtrail.compat.output import complain
from jobtrail.events.errors import Error, Invalid, Refused
from jobtrail.terminal.output import say

Main = Callable[[list[str]], int]

# Torque exits with the low byte of its error's number.
UNKNOWN_JOB, UNAUTHORIZED, WRONG_STATE, UNKNOWN_QUEUE = 153, 159, 170, 172
_BAD_PBS_USAGE = 2
NOTE = "NOTE:     "
MOAB_OPTIONS = ("xml", "format=", "msg=", "blocking", "noblock", "host=", "port=", "timeout=", "loglevel=")
"""Those of all Moab's commands. The profile says where the pool is, and every query waits for its present state."""


class BadUsage(Invalid):
    pass


class BadChange(Refused):
    """A refusal of what was asked for a job, and not of the job's id."""


class Arguments:
    def __init__(self, arguments: list[str], letters: str, *long: str) -> None:
        try:
            self.given, self.others = getopt.gnu_getopt(arguments, letters, long)
        except getopt.GetoptError as error:
            raise BadUsage(error.msg[:200].replace("not recognized", "is not supported")) from None
        self._last = dict(self.given)

    def __contains__(self, option: str) -> bool:
        return option in self._last

    def get(self, option: str) -> str | None:
        return self._last.get(option)

    def has_any(self, *options: str) -> bool:
        return any(option in self for option in options)

    def every(self, option: str) -> list[str]:
        return [value for name, value in self.given if name == option]

    def allow(self, *options: str, beside: str) -> None:
        general = (f"--{name.rstrip('=')}" for name in MOAB_OPTIONS)
        for option in self._last.keys() - {*options, beside, *general}:
            raise BadUsage(f"option {option} does not go with {beside}")

    def refuse(self, causes: Mapping[str, str]) -> None:
        """Each key is options with blanks between them."""
        for options, cause in causes.items():
            for option in filter(self.__contains__, options.split()):
                raise BadUsage(f"option {option} is not supported: {cause}")

    def expect_no_operands(self) -> None:
        if self.others:
            raise BadUsage(f"{self.others[0][:80]!r} is not an option")


class MoabArguments(Arguments):
    def __init__(self, arguments: list[str], letters: str, *long: str) -> None:
        super().__init__(arguments, letters, *long, *MOAB_OPTIONS)
        self.wants_xml = "--xml" in self or is_xml(self.get("--format"))
        self.reason = self.get("--msg") or ""

    def action(self, actions: Collection[str]) -> str:
        """The first of these options that is given. Raises BadUsage if none is."""
        if not (action := next(filter(self.has_any, actions), None)):
            raise BadUsage(f"give one of {', '.join(actions)}")
        return action

    def flags(self, *allowed: str) -> set[str]:
        """The words of `--flags`, in lower case."""
        flags = {flag for text in self.every("--flags") for flag in text.lower().split(",")}
        for flag in flags - {*allowed}:
            raise BadUsage(f"--flags={flag[:80]} is not supported")
        return flags


def is_xml(format_name: str | None) -> bool:
    """Reads Moab's `--format`."""
    if (name := (format_name or "human").lower()) not in ("xml", "human"):
        raise BadUsage(f"--format={name[:80]} is not supported; use xml")
    return name == "xml"


def _moab_error(text: object) -> None:
    complain(f"ERROR:    {text}")


def moab_command(usage: str) -> Callable[[Main], Main]:
    return _command(usage, flavour.moab_version, _moab_error, 1)


def pbs_command(usage: str) -> Callable[[Main], Main]:
    return _command(usage, flavour.pbs_version, lambda error: complain(f"{usage.split()[0]}: {error}"), _BAD_PBS_USAGE)


def pbs_refusal(command: str, job: str, refusal: Refused) -> int:
    """Reports it in Torque's words, and gives the exit code."""
    if isinstance(refusal, BadChange):
        complain(f"{command}: job {job[:80]}: {refusal}")
        return 1
    words, code = {
        "not_found": ("Unknown Job Id Error", UNKNOWN_JOB),
        "forbidden": (f"Unauthorized Request MSG={refusal}", UNAUTHORIZED),
        "conflict": (f"Request invalid for state of job MSG={refusal}", WRONG_STATE),
        "invalid": ("illegally formed job identifier:", 1),
    }.get(refusal.code, (str(refusal), 1))
    complain(f"{command}: {words} {job[:80]}")
    return code


def moab_refusal(job: str, refusal: Refused) -> int:
    """Likewise, in Moab's."""
    is_of_the_id = refusal.code in ("not_found", "invalid") and not isinstance(refusal, BadChange)
    _moab_error(f"invalid job specified ({job[:80]})" if is_of_the_id else refusal)
    return 1


def _command(
    usage: str, version: Callable[[], list[str]], report: Callable[[Error], None], bad_usage_code: int
) -> Callable[[Main], Main]:
    def decorate(main: Main) -> Main:
        @wraps(main)
        def guarded(arguments: list[str]) -> int:
            lines = f"usage: {usage}".split("\n")
            if "--help" in arguments:
                say(*lines)
                return 0
            try:
                if arguments in (["--version"], ["--about"]):
                    say(*version())
                    return 0
                return main(arguments)
            except BadUsage as error:
                report(error)
                complain(*lines)
                return bad_usage_code
            except Error as error:
                report(error)
                return 1

        return guarded

    return decorate
