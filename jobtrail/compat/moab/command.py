"""Arguments, errors and exit codes, in the manners of Moab and of PBS."""

import getopt
from collections.abc import Callable
from functools import wraps

from jobtrail.compat.output import complain
from jobtrail.events.errors import Error, Invalid, Refused
from jobtrail.terminal.output import say

Main = Callable[[list[str]], int]

# Torque exits with the low byte of its error's number.
UNKNOWN_JOB, UNAUTHORIZED, WRONG_STATE, UNKNOWN_QUEUE = 153, 159, 170, 172
_BAD_PBS_USAGE = 2
NOTE = "NOTE:     "


class BadUsage(Invalid):
    pass


class Arguments:
    def __init__(self, arguments: list[str], letters: str, *long: str) -> None:
        """Every query waits for the pool's present state, so Moab's --blocking is always in force."""
        try:
            self.given, self.others = getopt.gnu_getopt(arguments, letters, [*long, "blocking"])
        except getopt.GetoptError as error:
            raise BadUsage(error.msg[:200].replace("not recognized", "is not supported")) from None
        self._last = dict(self.given)

    def __contains__(self, option: str) -> bool:
        return option in self._last

    def get(self, option: str) -> str | None:
        return self._last.get(option)

    def every(self, option: str) -> list[str]:
        return [value for name, value in self.given if name == option]

    def allow(self, *options: str, beside: str) -> None:
        for option in self._last.keys() - {*options, beside, "--blocking"}:
            raise BadUsage(f"option {option} does not go with {beside}")


def _moab_error(text: object) -> None:
    complain(f"ERROR:    {text}")


def moab_command(usage: str) -> Callable[[Main], Main]:
    return _command(usage, _moab_error, 1)


def pbs_command(usage: str) -> Callable[[Main], Main]:
    return _command(usage, lambda error: complain(f"{usage.split()[0]}: {error}"), _BAD_PBS_USAGE)


def pbs_refusal(command: str, job: str, refusal: Refused) -> int:
    """Reports it in Torque's words, and gives the exit code."""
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
    _moab_error(f"invalid job specified ({job[:80]})" if refusal.code in ("not_found", "invalid") else refusal)
    return 1


def _command(usage: str, report: Callable[[Error], None], bad_usage_code: int) -> Callable[[Main], Main]:
    def decorate(main: Main) -> Main:
        @wraps(main)
        def guarded(arguments: list[str]) -> int:
            lines = f"usage: {usage}".split("\n")
            if "--help" in arguments:
                say(*lines)
                return 0
            try:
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
