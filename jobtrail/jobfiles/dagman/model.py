"""What a DAG file says."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from msgspec import Struct

from jobtrail.jobfiles.htcondor.places import Place

Kind = Literal["job", "final", "splice", "subdag"]


class Inline(NamedTuple):
    """A submit description that stands in a DAG file."""

    text: str
    place: Place
    """Of its first line."""


class Variable(NamedTuple):
    """The name of a macro that VARS gives."""

    name: str
    is_appended: bool
    """Whether it overrides the submit file's own."""


class Abort(NamedTuple):
    on: int
    exit_code: int


class Node(Struct, gc=False):
    """A node or a splice. Once a DAG is flattened, its name, folder, priority and category are the whole DAG's."""

    name: str
    kind: Kind
    place: Place
    file: str | Inline
    folder: str = ""
    is_noop: bool = False
    is_done: bool = False
    variables: dict[Variable, str] = {}
    pre: tuple[str, ...] = ()
    post: tuple[str, ...] = ()
    retries: int = 0
    unless_exit: int | None = None
    abort: Abort | None = None
    priority: int = 0
    category: str = ""
    own_name: str = ""
    """What `$(JOB)` stands for: the name within its sub-DAG."""


class Link(NamedTuple):
    """All these parents come before all these children. Each is an index into a list of nodes."""

    parents: tuple[int, ...]
    children: tuple[int, ...]


@dataclass
class Graph:
    """The content of one DAG file, or of a whole DAG."""

    nodes: list[Node] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    most_of_category: dict[str, int] = field(default_factory=dict)
