"""The regular expressions by which Moab's commands name hosts, reservations and jobs."""

from collections.abc import Callable

from jobtrail.events.errors import Invalid


def regular(pattern: str, *, whole: bool = False) -> Callable[[str], bool]:
    """A test of a name's start, or of all of it."""
    import re2  # late, as start-up time counts

    options = re2.Options()
    options.log_errors = False
    try:
        compiled = re2.compile(pattern, options)
    except (re2.error, UnicodeError):
        raise Invalid(f"{pattern[:80]!r} is not a regular expression") from None
    match = compiled.fullmatch if whole else compiled.match
    return lambda text: match(text) is not None
