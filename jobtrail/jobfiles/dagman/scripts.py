"""PRE and POST scripts, which are jobs of their own."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Literal

from jobtrail.events import dags
from jobtrail.events.dags import StepTerms
from jobtrail.events.spec import JobSpec
from jobtrail.jobfiles.dagman.batches import EVERY_VARIABLE, Batch, Kind, grouped
from jobtrail.jobfiles.dagman.model import Graph, Node
from jobtrail.jobfiles.dagman.table import LATE, MOST_WORDS, Table
from jobtrail.jobfiles.htcondor.places import Notes

Role = Literal["pre", "post"]

_OF_ANY = {"$RETRY": LATE[dags.RETRY], "$DAG_STATUS": LATE[dags.STATUS], "$FAILED_COUNT": LATE[dags.FAILED]}
_LATE = {"pre": _OF_ANY, "post": _OF_ANY | {"$RETURN": LATE[dags.RETURN], "$JOBID": LATE[dags.JOB_ID]}}
_LATE_BLANKS = frozenset(LATE.values())


def batches(graph: Graph, role: Role, notes: Notes) -> Iterator[Batch]:
    path_of = cache(lambda folder, program: str(Path(folder, program)))
    words: dict[int, tuple[str, ...]] = {}
    keys = []
    for index, node in enumerate(graph.nodes):
        if script := node.pre if role == "pre" else node.post:
            arguments = [_argument(word, node, role) if word[0] == "$" else word for word in script[1:]]
            words[index] = node.folder.removeprefix("/"), path_of(node.folder, script[0]), *arguments
            late = tuple(word if word in _LATE_BLANKS else "" for word in arguments)
            keys.append((late, node.priority, node.kind == "final", index if len(script) >= MOST_WORDS else None))
    for program, index in {each[1]: index for index, each in reversed(words.items())}.items():
        if not os.access(program, os.X_OK):
            why = f"the script {program[:300]} is missing or may not be run; its job is held if that is still so"
            notes.add(graph.nodes[index].place, why)
    for indices in grouped(words, keys):
        yield _batch(graph, role, indices, [words[index] for index in indices])


def _argument(word: str, node: Node, role: Role) -> str:
    """A macro counts only as a whole word."""
    match word.upper():
        case "$JOB" | "$NODE":
            return node.own_name
        case "$MAX_RETRIES":
            return str(node.retries)
        case "$PRE_SCRIPT_RETURN" if role == "post":  # which runs only if PRE has succeeded
            return "0" if node.pre else "-1"
    return _LATE[role].get(word.upper(), word)


def _batch(graph: Graph, role: Role, indices: list[int], words: list[tuple[str, ...]]) -> Batch:
    first = graph.nodes[indices[0]]
    table = Table(indices, tuple(graph.nodes[index].name for index in indices))
    folder, *argv = (table.template(table.word(column), first.place) for column in zip(*words, strict=True))
    spec = JobSpec(
        argv=tuple(argv),
        cwd=f"/{folder}",  # which is seen to be absolute even if it is a column
        name=f"{{{dags.STEP_NAME}}}.{role}",
        priority=first.priority,
        output=os.devnull,
        templated=True,
        dialect="htcondor",
        step=StepTerms(role, is_final=first.kind == "final"),
    )
    return Batch(indices, [Kind(spec, getenv=EVERY_VARIABLE)], table.columns)
