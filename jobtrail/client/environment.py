"""The environment that a job is given. Equal environments are the same object, so that each is sent only once."""

import os
from collections.abc import Mapping
from functools import lru_cache

from jobtrail.events.spec import check_environment

_SET_BY_THE_WORKER = frozenset({"JOBTRAIL_JOB_ID", "JOBTRAIL_INDEX", "JOBTRAIL_ATTEMPT", "JOBTRAIL_NODE"})


class Environment:
    def __init__(self, variables: dict[str, str], notes: tuple[str, ...] = ()) -> None:
        self.variables = variables
        self.notes = notes


_EMPTY = Environment({})
_latest: tuple[object, Environment] = (None, _EMPTY)


def job_environment(added: Mapping[str, object], *, inherit: bool) -> Environment:
    base = _of_this_process() if inherit else _EMPTY
    return _extended(base, tuple((name, str(value)) for name, value in added.items()))


def own_temporary_folder(added: Mapping[str, object]) -> dict[str, str]:
    """The spec's variables, if a TMPDIR is given by name. One that is only inherited yields to the node's."""
    return {"TMPDIR": str(added["TMPDIR"])} if "TMPDIR" in added else {}


def _of_this_process() -> Environment:
    global _latest
    # Reading os.environ decodes every variable, which costs more than the rest of a submit. Its raw dict does not.
    raw = getattr(os.environ, "_data", os.environ)
    seen, environment = _latest
    if raw != seen:
        seen, variables, notes = dict(raw), {}, []
        for name, value in os.environ.copy().items():
            if not _is_utf8(name + value):
                notes.append(f"the environment variable {name!r} is not valid UTF-8, and is not passed to the job")
            elif name and "=" not in name and name not in _SET_BY_THE_WORKER:
                variables[name] = value
        environment = Environment(variables, tuple(notes))
        _latest = seen, environment
    return environment


@lru_cache(maxsize=32)
def _extended(base: Environment, added: tuple[tuple[str, str], ...]) -> Environment:
    ignored = [name for name, _ in added if name in _SET_BY_THE_WORKER]
    variables = base.variables | {name: value for name, value in added if name not in ignored}
    check_environment(variables)
    return Environment(variables, (*base.notes, *(f"{name} is set by jobtrail, not by you" for name in ignored)))


def _is_utf8(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
