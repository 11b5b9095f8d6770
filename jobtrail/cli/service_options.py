"""What `up`, `serve`, `worker` and `pilots` have in common."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from jobtrail.cli.options import F
from jobtrail.events import limits
from jobtrail.events.errors import Error, Invalid, LogDamaged
from jobtrail.terminal.exit_codes import exit_code
from jobtrail.terminal.last_words import log_last_words
from jobtrail.units import parse_duration_s, parse_gpus, parse_size_mib

Gpus = Sequence[tuple[str | None, int]]


def parsed_by(parse: Callable[[str], Any]) -> Callable[[click.Context, click.Parameter, Any], Any]:
    """An option's callback, which makes a value that does not parse a usage error."""

    def callback(_context: click.Context, option: click.Parameter, given: Any) -> Any:
        try:
            if option.multiple:
                return [parse(text) for text in given]
            return None if given is None else parse(given)
        except Invalid as error:
            raise click.BadParameter(str(error)) from None

    return callback


def _positive_duration_s(text: str) -> int:
    if not 1 <= (seconds := parse_duration_s(text)) <= limits.TIME_LIMIT_S:
        raise Invalid("it must be between 1 second and 10 years")
    return seconds


def period(flag: str, setting: str, purpose: str) -> Callable[[F], F]:
    return click.option(flag, setting, metavar="DURATION", callback=parsed_by(_positive_duration_s), help=purpose)


cpus = click.option(
    "--cpus",
    type=click.IntRange(1, limits.RESOURCE_AMOUNT),
    metavar="N",
    help="CPUs to offer, which may exceed the machine's. Default: detected.",
)
memory = click.option(
    "--memory", metavar="SIZE", callback=parsed_by(parse_size_mib), help="Memory to offer, like 8G. Default: detected."
)
gpus = click.option(
    "--gpus",
    metavar="[MODEL:]N",
    multiple=True,
    callback=parsed_by(parse_gpus),
    help="GPUs to offer; repeat it for each model. Default: detected.",
)
any_user = click.option(
    "--any-user",
    is_flag=True,
    help="If not root: run other users' jobs too, as this account, which gives them all that it can reach.",
)


@contextmanager
def last_words_logged() -> Iterator[None]:
    """Ends a service that fails with the cause, in the form of its other lines, and with a code for its supervisor."""
    try:
        yield
    except Error as error:
        log_last_words(error)
        if isinstance(error, LogDamaged):
            from jobtrail.services.admin.local.parts import HALTED

            sys.exit(HALTED)
        sys.exit(exit_code(error))
