"""DAGMan's files."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jobtrail.events.dags import Dag
from jobtrail.jobfiles.dagman import barriers, flattening, scripts, submission
from jobtrail.jobfiles.dagman.descriptions import Descriptions
from jobtrail.jobfiles.dagman.sources import Sources
from jobtrail.jobfiles.htcondor.places import Notes, Place
from jobtrail.jobfiles.model import JobFile

__all__ = ["read"]


@contextmanager
def _without_collections() -> Iterator[None]:
    """A large DAG is millions of objects and no garbage, and the collector would take half the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collections()
def read(path: str | os.PathLike[str], *, folder: Path | None = None, priority: int = 0) -> JobFile:
    """The one submission that a DAG file describes. Raises BadJobFile.

    The paths in the file start from `folder`, or else from the current one. `priority` is added to every node's.
    """
    whole, sources, notes = Place(str(path)), Sources(), Notes()
    graph = flattening.flattened(Path(path), str((folder or Path()).absolute()), priority, sources)
    if not graph.nodes:
        raise whole.error("there is nothing to run: it has no nodes, or all are DONE")
    steps = barriers.step_rows(graph)
    batches = [
        *scripts.batches(graph, "pre", notes),
        *Descriptions(graph, [bool(step.after) for step in steps], sources, notes).batches(),
        *scripts.batches(graph, "post", notes),
    ]
    for batch in batches:
        node = graph.nodes[batch.nodes[0]]
        with node.place.blamed(node.name):
            for kind in batch.kinds:
                kind.spec.check()
    with whole.blamed():
        command = submission.command(Dag(os.path.realpath(path)), steps, batches)
    env, inherit_env, remarks = submission.environment(batches)
    return JobFile(command, env, inherit_env, [*notes.texts(), *remarks])
