"""The environment that a job is given. Equal environments are the same object, so that each is sent only once."""

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

from jobtrail.events.environment import as_text, packed, unpacked
from jobtrail.events.spec import check_environment
from jobtrail.jobfiles import outer_job

SET_BY_THE_WORKER = frozenset({"JOBTRAIL_JOB_ID", "JOBTRAIL_INDEX", "JOBTRAIL_ATTEMPT", "JOBTRAIL_NODE"})


class Environment:
    def __init__(self, variables: dict[str, str], notes: tuple[str, ...] = ()) -> None:
        self.variables = variables
        """As they are sent."""
        self.notes = notes


_EMPTY = Environment({})
_latest: tuple[object, Environment] = (None, _EMPTY)


def job_environment(added: Mapping[str, object], *, inherit: bool) -> Environment:
    base = _of_this_process() if inherit else _EMPTY
    return _extended(base, tuple(_given(name, str(value)) for name, value in added.items()))


def own_temporary_folder(added: Mapping[str, object]) -> dict[str, str]:
    """The spec's variables, if a TMPDIR is given by name. One that is only inherited yields to the node's."""
    return {"TMPDIR": str(added["TMPDIR"])} if "TMPDIR" in added else {}


def _of_this_process() -> Environment:
    global _latest
    # Reading os.environ decodes every variable, which costs more than the rest of a submit. Its raw dict does not.
    raw = getattr(os.environ, "_data", os.environ)
    seen, environment = _latest
    if raw != seen:
        seen, not_inherited = dict(raw), SET_BY_THE_WORKER | outer_job.variables(os.environ)
        variables = {
            _with_exact_bytes(name): _with_exact_bytes(value)
            for name, value in os.environ.copy().items()
            if name and "=" not in name and name not in not_inherited
        }
        environment = Environment(packed(variables))
        _latest = seen, environment
    return environment


@lru_cache(maxsize=32)
def _extended(base: Environment, added: tuple[tuple[str, str], ...]) -> Environment:
    ignored = [name for name, _ in added if name in SET_BY_THE_WORKER]
    own = {name: value for name, value in added if name not in ignored}
    variables = packed(unpacked(base.variables) | own) if own else base.variables
    check_environment(variables)
    return Environment(variables, tuple(f"{name} is set by jobtrail, not by you" for name in ignored))


def _given(name: str, value: str) -> tuple[str, str]:
    """A variable that a job file has picked from this process keeps its bytes, too."""
    with suppress(UnicodeEncodeError):  # then it is no name of this process's
        if os.environ.get(name) == value:
            return _with_exact_bytes(name), _with_exact_bytes(value)
    return name, value


def _with_exact_bytes(text: str) -> str:
    """Python has decoded it by the locale, and a node encodes it as UTF-8."""
    return text if text.isascii() else as_text(os.fsencode(text))
