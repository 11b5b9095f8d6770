"""The version of jobtrail, and what a worker of any version says that it can do."""

from jobtrail.events.dialects import is_parallel_universe
from jobtrail.events.record import Record
from jobtrail.events.spec import JobSpec

VERSION = "0.2.0"
FIRST_VERSION = "0.1.0"
"""That of a part which does not say its version."""

CONTAINERS = "containers"
"""The ability of a worker that has found Apptainer."""

SHARES = "shares"
"""The ability to be one of a job's several nodes."""
STREAMS = "streams"
"""The ability to connect a job's input and output to a client."""

STAGING = "staging"
"""The ability to move a job's files through the file store."""

ABILITY_FOR_FIELD = {
    "script": "scripts",
    "transfer": "transfer",
    "container": CONTAINERS,
    "session": STREAMS,
    "checkpoint_exit_code": "checkpoints",
    "step": "dag_steps",
}
"""For each field of a spec that not every worker can honour, the ability that it takes.

A worker ignores a field that it does not know, so a job that sets one must not reach it. The umask, the soft limits
and the login are not here: nearly every job has some, and during an upgrade older workers would get none.
"""
ALL_ABILITIES = frozenset({*ABILITY_FOR_FIELD.values(), SHARES, STAGING})
ABILITIES = tuple(sorted(ALL_ABILITIES - {CONTAINERS}))
"""Those of every worker of this version."""


class Software(Record, frozen=True):
    """The program that serves a node."""

    version: str
    abilities: tuple[str, ...]


FIRST_SOFTWARE = Software(FIRST_VERSION, ("scripts", "transfer"))


def needed_abilities(spec: JobSpec) -> set[str]:
    needed = set()
    for name, ability in ABILITY_FOR_FIELD.items():
        if getattr(spec, name) is not None:
            needed.add(ability)
    if (spec.spread is not None and spec.spread.least_nodes > 1) or is_parallel_universe(spec):
        needed.add(SHARES)
    if spec.needs_store:
        needed.add(STAGING)
    return needed
