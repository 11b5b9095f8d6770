"""Makes one graph of a DAG file and the splices and sub-DAGs in it.

A sub-DAG leaves a node of its own name behind, which does nothing but come before its nodes. That node has its PRE
script, and the check that its file is still the one that was read.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from jobtrail.events import limits
from jobtrail.jobfiles.dagman import statements
from jobtrail.jobfiles.dagman.model import Graph, Link, Node
from jobtrail.jobfiles.dagman.sources import Sources

MOST_NODES = 500_000  # more would not fit into one command
_MOST_LINKED = 10 * MOST_NODES
_DEEPEST = 50


class _File(NamedTuple):
    """A DAG file as it is read in one folder."""

    graph: Graph
    folder: str
    inner: dict[int, "_File"]
    """By the index of the splice or sub-DAG."""
    size: int
    """The number of its nodes, with all those inside."""


class _Scope(NamedTuple):
    """What the nodes of a file get from the files around it."""

    prefix: str = ""
    own_prefix: str = ""
    """The end of the prefix, from the nearest sub-DAG on."""
    priority: int = 0
    tries: int = 1

    def category(self, name: str) -> str:
        """One that begins with + is common to all the splices of a DAG."""
        return (self.prefix.removesuffix(self.own_prefix) if name.startswith("+") else self.prefix) + name

    def retries(self, own: int) -> int:
        """Each try of a sub-DAG would give its nodes all their own tries again."""
        return min((own + 1) * self.tries - 1, limits.RETRIES)


def flattened(path: Path, folder: str, priority: int, sources: Sources) -> Graph:
    """`folder` is the one that the file's paths start from. Raises BadJobFile."""
    top = _Loader(sources).load(str(path), folder, ())
    flat = Graph()
    _Flattener(flat).add(top, _Scope(priority=priority))
    names: set[str] = set()
    for node in flat.nodes:
        if node.name in names:
            raise node.place.error(f"with its splices and sub-DAGs, the DAG has two nodes {node.name}")
        if len(node.name) > limits.NAME_CHARS:
            raise node.place.error(f"the name {node.name[:80]}… is longer than {limits.NAME_CHARS} characters")
        if node.kind == "subdag" and node.category in flat.most_of_category:
            raise node.place.error(f"MAXJOBS cannot count the sub-DAG {node.name}; give its nodes a category")
        names.add(node.name)
    return flat


class _Loader:
    """Reads each file once, so that a DAG which would be too large is refused before it is made."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._files: dict[tuple[str, str], _File] = {}

    def load(self, path: str, folder: str, around: tuple[tuple[str, str], ...]) -> _File:
        key = _identity(path, folder)
        if key not in self._files:
            graph = statements.parse(self._sources.dag_text(path), path)
            inner, size = {}, len(graph.nodes)
            for index, node in enumerate(graph.nodes):
                if node.kind in ("splice", "subdag") and not node.is_noop:
                    inner[index] = self._inner(node, folder, (*around, key))
                    size += inner[index].size
                if size > MOST_NODES:
                    raise node.place.error(f"the DAG has more than the limit of {MOST_NODES:,} nodes")
            self._files[key] = _File(graph, folder, inner, size)
        return self._files[key]

    def _inner(self, node: Node, outer_folder: str, around: tuple[tuple[str, str], ...]) -> _File:
        folder = str(Path(outer_folder, node.folder))
        path = self._sources.find(node, folder)
        if _identity(path, folder) in around:
            raise node.place.error(f"{node.name} puts {node.file} inside itself")
        if len(around) > _DEEPEST:
            raise node.place.error(f"splices and sub-DAGs are more than {_DEEPEST} deep")
        return self.load(path, folder, around)


class _Ends(NamedTuple):
    """The nodes that a part of a DAG begins and ends with."""

    first: Sequence[int]
    last: Sequence[int]


class _Flattener:
    def __init__(self, flat: Graph) -> None:
        self._flat = flat
        self._linked = 0

    def add(self, file: _File, scope: _Scope) -> _Ends:
        graph, start = file.graph, len(self._flat.nodes)
        folders = {folder: str(Path(file.folder, folder)) for folder in {node.folder for node in graph.nodes}}
        ends = [
            self._add_node(_scoped(node, scope, folders[node.folder]), file.inner.get(index), scope)
            for index, node in enumerate(graph.nodes)
        ]
        for category, most in graph.most_of_category.items():  # after those of inner files, which it overrides
            self._flat.most_of_category[scope.category(category)] = most
        if not (start or file.inner):  # the indices are right as they are
            self._flat.links += graph.links
        else:
            for parents, children in graph.links:
                lasts, firsts = (ends[at].last for at in parents), (ends[at].first for at in children)
                self._link([at for each in lasts for at in each], [at for each in firsts for at in each])
        if not scope.prefix:
            return _Ends((), ())
        all_parents, all_children = ({at for link in graph.links for at in link[side]} for side in (0, 1))
        return _Ends(
            [at for index, each in enumerate(ends) if index not in all_children for at in each.first],
            [at for index, each in enumerate(ends) if index not in all_parents for at in each.last],
        )

    def _add_node(self, node: Node, inner: _File | None, scope: _Scope) -> _Ends:
        if inner and node.kind == "splice" and inner.size:
            return self.add(inner, scope._replace(prefix=f"{node.name}+", own_prefix=f"{node.own_name}+"))
        itself = (len(self._flat.nodes),)
        self._flat.nodes.append(node)
        if not (inner and inner.size):
            return _Ends(itself, itself)
        _check_sub_dag(node)
        within = self.add(inner, _Scope(f"{node.name}+", "", node.priority, node.retries + 1))
        self._link(itself, within.first)
        return _Ends(itself, within.last)

    def _link(self, parents: Sequence[int], children: Sequence[int]) -> None:
        self._linked += len(parents) + len(children)
        if self._linked > _MOST_LINKED:
            place = self._flat.nodes[children[0]].place
            raise place.error(f"with the splices filled in, PARENT lines name more than {_MOST_LINKED:,} nodes")
        self._flat.links.append(Link(tuple(parents), tuple(children)))


def _scoped(node: Node, scope: _Scope, folder: str) -> Node:
    if node.kind == "final" and scope.prefix:
        raise node.place.error("FINAL is not supported in a splice or a sub-DAG; move it to the outermost file")
    if node.abort and scope.prefix != scope.own_prefix:
        raise node.place.error(f"ABORT-DAG-ON of {node.name} is not supported in a sub-DAG, which cannot end alone")
    return replace(
        node,
        name=scope.prefix + node.name,
        own_name=scope.own_prefix + node.name,
        folder=folder,
        priority=scope.priority + node.priority,
        category=node.category and scope.category(node.category),
        retries=node.retries if scope.tries == 1 else scope.retries(node.retries),
    )


def _check_sub_dag(node: Node) -> None:
    given = {"SCRIPT POST": node.post, "ABORT-DAG-ON": node.abort, "UNLESS-EXIT": node.unless_exit is not None}
    for what in filter(given.get, given):
        raise node.place.error(
            f"{what} of the sub-DAG {node.name} is not supported, as that has no exit code of its own; "
            "give it to one of its nodes, or to a node that comes after it"
        )


def _identity(path: str, folder: str) -> tuple[str, str]:
    return os.path.realpath(path), os.path.realpath(folder)
