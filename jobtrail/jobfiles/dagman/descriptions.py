"""The jobs of the nodes, from their submit descriptions.

A description is read once for all the nodes that have it and whose variables have the same *shape*: the same spaces,
quotes and macros between their plain words. The words in which they differ are blanks. If a blank reaches anything but
text, the nodes are split by its word, and each part is read again.
"""

import os
import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from jobtrail.events import dags, limits
from jobtrail.events.dags import StepTerms
from jobtrail.events.spec import JobSpec
from jobtrail.jobfiles import htcondor
from jobtrail.jobfiles.dagman.batches import Batch, Kind, grouped
from jobtrail.jobfiles.dagman.model import Graph, Inline, Node
from jobtrail.jobfiles.dagman.sources import Sources
from jobtrail.jobfiles.dagman.table import LATE, MOST_WORDS, SUBMISSION, Table
from jobtrail.jobfiles.htcondor.ids import BlanksNeeded
from jobtrail.jobfiles.htcondor.lines import Lines
from jobtrail.jobfiles.htcondor.macros import Definition, Macros, OfNode, key_of
from jobtrail.jobfiles.htcondor.places import Notes
from jobtrail.jobfiles.model import BadJobFile

# It never begins with a slash, so that a path is seen to be absolute, and it is never a function's name or a device.
_WORD = re.compile(r"(?<![$\w])(?!dev/)([\w.+@%~-][\w.+@%~/-]*)")
_BETWEEN_VALUES = "\n"
_LATE_MACROS = {
    "RETRY": LATE[dags.RETRY],
    "DAG_STATUS": LATE[dags.STATUS],
    "FAILED_COUNT": LATE[dags.FAILED],
    "DAGManJobId": SUBMISSION,
}
_IDLE = Kind(JobSpec(("/bin/sh", "-c", ":"), "/", output=os.devnull, templated=True, dialect="htcondor"))
"""The job of a node that has none, by which it takes its turn like the others."""

_Member = tuple[int, list[str]]
"""A node's index, and its name and values in pieces: words at the odd places, and its shape at the even ones."""


class Descriptions:
    def __init__(self, graph: Graph, has_parents: Sequence[bool], sources: Sources, notes: Notes) -> None:
        self._graph, self._has_parents, self._sources, self._notes = graph, has_parents, sources, notes
        self._batches = 0

    def batches(self) -> Iterator[Batch]:
        nodes = self._graph.nodes
        pieces = [_WORD.split(_BETWEEN_VALUES.join((node.own_name, *node.variables.values()))) for node in nodes]
        keys = (
            (
                *(node.file, node.folder, node.kind, node.is_noop, self._runs_later(index), *node.variables),
                *(node.priority, node.category, node.retries, node.unless_exit, node.abort),
                node.retries and bool(node.pre or node.post),
                "\0".join(pieces[index][::2]),
            )
            for index, node in enumerate(nodes)
        )
        yield from self._each(grouped(enumerate(pieces), keys), "their submit files, folders or terms")

    def _runs_later(self, index: int) -> bool:
        node = self._graph.nodes[index]
        return self._has_parents[index] or bool(node.pre) or node.kind == "final"

    def _each(self, groups: list[list[_Member]], difference: str) -> Iterator[Batch]:
        self._batches += len(groups) - 1
        if self._batches >= limits.PARTS:
            raise self._graph.nodes[groups[-1][0][0]].place.error(
                f"a DAG has at most {limits.PARTS:,} kinds of job, and its nodes differ too much in {difference}; "
                "any number may differ in VARS that only give arguments, environment variables and names of files"
            )
        for members in groups:
            yield from self._shared(members)

    def _shared(self, members: list[_Member]) -> Iterator[Batch]:
        indices, first = [index for index, _ in members], self._graph.nodes[members[0][0]]
        table = Table(indices, tuple(self._graph.nodes[index].name for index in indices))
        if first.is_noop or first.kind in ("splice", "subdag"):
            yield Batch(indices, self._as_steps(indices[0], [_IDLE]), [])
            return
        alone = [[member] for member in members]
        if len(members) > 1 and len(members[0][1]) > 2 * MOST_WORDS:
            yield from self._each(alone, "very many words")
            return
        texts = "".join(map(table.word, zip(*(pieces for _, pieces in members), strict=True))).split(_BETWEEN_VALUES)
        try:
            kinds, macros = self._read(indices[0], table, *texts)
        except BlanksNeeded as needed:
            yield from self._each(_split(members, table, needed.blanks, first), f"what {_title(first)} computes with")
            return
        except BadJobFile as error:
            if len(members) == 1:
                raise BadJobFile(f"node {first.name}", None, str(error)) from None
            # The message must have a node's own words, and the blanks themselves may be at fault.
            yield from self._shared(alone[0])
            yield from self._each(alone[1:], f"what {_title(first)} computes with")
            return
        if macros.is_random and len(members) > 1:
            yield from self._each(alone, f"what {_title(first)} draws by chance")
        else:
            self._notes.update(macros.notes)
            yield Batch(indices, self._as_steps(indices[0], kinds), table.columns)

    def _read(self, index: int, table: Table, name: str, *values: str) -> tuple[list[Kind], Macros]:
        node = self._graph.nodes[index]
        if isinstance(node.file, Inline):
            source = node.file.place.source
            lines = Lines(node.file.text, source, first=node.file.place.line or 1)
        else:
            source = self._sources.find(node, node.folder)
            lines = Lines(self._sources.submit_text(source), source)
        macros = Macros(source, OfNode(node.folder, table.as_template, self._runs_later(index)))
        macros.built_in |= {macro.lower(): blank for macro, blank in _LATE_MACROS.items()}
        macros.built_in |= {"job": name, "node_name": name, "max_retries": str(node.retries)}
        if not node.retries:
            macros.built_in["retry"] = "0"
        appended = []
        for variable, value in zip(node.variables, values, strict=True):
            macros.used.add(key_of(variable.name))  # one that is for ALL_NODES need not be used by each
            if variable.is_appended or isinstance(node.file, Inline):  # DAGMan has read those lines already
                appended.append(Definition(variable.name, value, node.place))
            else:
                with node.place.blamed(variable.name):
                    macros.define(variable.name, value, node.place)
        jobs = htcondor.read_for_node(lines, source, macros, appended)
        if jobs[0][0].common.max_materialize:
            macros.notes.add(node.place, f"max_materialize of {_title(node)} has no effect in a DAG")
        return [Kind(job.spec, count, job.hold, job.common.getenv) for job, count in jobs], macros

    def _as_steps(self, index: int, kinds: list[Kind]) -> list[Kind]:
        """Gives the jobs what the DAG says of their node."""
        node = self._graph.nodes[index]
        by_itself = node.retries if _can_retry_itself(node, kinds) else 0
        source = ""
        if self._runs_later(index) and isinstance(node.file, str) and not node.is_noop:
            source = os.path.join(node.folder, node.file)  # noqa: PTH118 (a Path would respell the name)
        terms = StepTerms(
            retries=node.retries - by_itself,
            unless_exit=node.unless_exit,
            abort_on=node.abort.on if node.abort else None,
            abort_with=node.abort.exit_code if node.abort else 1,
            category=node.category,
            category_most=self._graph.most_of_category.get(node.category),
            is_final=node.kind == "final",
            source=source,
            source_sha256=source and self._sources.digest(source),
        )

        def as_step(spec: JobSpec) -> JobSpec:
            name, priority = f"{{{dags.STEP_NAME}}}", node.priority or spec.priority
            return replace(spec, name=name, priority=priority, retries=by_itself or spec.retries, step=terms)

        return [kind._replace(spec=as_step(kind.spec)) for kind in kinds]


def _split(members: list[_Member], table: Table, blanks: list[str], node: Node) -> list[list[_Member]]:
    if columns := [table.words_of[blank] for blank in blanks if blank in table.words_of]:
        return grouped(members, zip(*columns, strict=True))
    macro = next(macro for macro, blank in _LATE_MACROS.items() if blank in blanks)
    raise node.place.error(
        f"{_title(node)} computes with $({macro}), which is not known yet when the DAG is read; it can "
        "only be part of arguments, environment variables and names of files"
        + (". For more memory at each try, see retry_request_memory" if macro == "RETRY" else "")
    )


def _can_retry_itself(node: Node, kinds: list[Kind]) -> bool:
    """Whether a job's own retries do the same as the step's. They are better, as they avoid the node that failed."""
    spec = kinds[0].spec
    is_plain = not (node.pre or node.post or node.abort) and node.unless_exit is None
    is_one_job = len(kinds) == kinds[0].jobs == 1
    has_own_policy = spec.retries or spec.rules
    return bool(node.retries and is_plain and is_one_job and not (has_own_policy or spec.late_placeholders))


def _title(node: Node) -> str:
    return f"the description at line {node.file.place.line}" if isinstance(node.file, Inline) else node.file
