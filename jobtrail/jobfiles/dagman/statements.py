"""The statements of one DAG file."""

import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

from jobtrail.events import limits
from jobtrail.events.errors import Invalid
from jobtrail.jobfiles.dagman import cycles
from jobtrail.jobfiles.dagman.model import Abort, Graph, Inline, Kind, Link, Node, Variable
from jobtrail.jobfiles.htcondor.lines import Lines
from jobtrail.jobfiles.htcondor.places import Place

_ALL_NODES = "ALL_NODES"
_RESERVED = frozenset({"PARENT", "CHILD", _ALL_NODES})
_KINDS: dict[str, Kind] = {"JOB": "job", "NODE": "job", "FINAL": "final", "SPLICE": "splice", "SUBDAG": "subdag"}
_FORMS = {
    **{word: f"{word} name file [DIR folder] [NOOP] [DONE]" for word in ("JOB", "NODE")},
    "FINAL": "FINAL name file [DIR folder] [NOOP]",
    "SPLICE": "SPLICE name file [DIR folder]",
    "SUBDAG": "SUBDAG EXTERNAL name file [DIR folder] [NOOP] [DONE]",
    "SUBMIT-DESCRIPTION": "SUBMIT-DESCRIPTION name {",
    "PARENT": "PARENT node... CHILD node...",
    "VARS": 'VARS node [PREPEND | APPEND] name="value"...',
    "RETRY": "RETRY node count [UNLESS-EXIT code]",
    "SCRIPT": "SCRIPT PRE|POST node program [argument]...",
    "PRIORITY": "PRIORITY node number",
    "CATEGORY": "CATEGORY node category",
    "MAXJOBS": "MAXJOBS category count",
    "ABORT-DAG-ON": "ABORT-DAG-ON node code [RETURN code]",
}
_REFUSED = {
    "INCLUDE": "use SPLICE, or put its lines here",
    "DONE": "write DONE at the end of the node's JOB line",
    "PRE_SKIP": "let the job itself see that there is nothing to do",
    "ENV": "scripts get the environment from which the DAG is submitted",
    "SET_JOB_ATTR": "there is no manager job; give attributes to the nodes with VARS",
    "CONFIG": "there is no manager to configure; `jobtrail submit --throttle` bounds the running jobs",
    "SAVE_POINT_FILE": "a DAG that is submitted again runs only what has not succeeded",
    "REJECT": "it marks the file as one that must not run",
    **dict.fromkeys(("DOT", "NODE_STATUS_FILE", "JOBSTATE_LOG"), "no such file is written; see `jobtrail queue`"),
    **dict.fromkeys(("SERVICE", "PROVISIONER"), "submit that job by itself"),
    **dict.fromkeys(("CONNECT", "PIN_IN", "PIN_OUT"), "order whole splices with PARENT and CHILD"),
}
_PAIR = re.compile(r'\s*(\+?[\w.]+)\s*=\s*"([^"\\]*(?:\\.[^"\\]*)*)"', re.ASCII)
_ESCAPE = re.compile(r'\\(["\\])')
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_INTEGER = re.compile("[+-]?[0-9]{1,18}")


class _Malformed(Exception):
    """The statement does not have the form of its keyword."""


def parse(text: str, source: str) -> Graph:
    """Without the nodes that are DONE. Raises BadJobFile."""
    return _Parser(text, source).parse()


class _Parser:
    """Nodes are defined in a first pass, so that the statements about them may come anywhere."""

    def __init__(self, text: str, source: str) -> None:
        self._lines = Lines(text, source)
        self._may_be_binary = _NOT_TEXT.search(text) is not None
        self._graph = Graph()
        self._indices: dict[str, int] = {}
        self._descriptions: dict[str | Inline, Inline] = {}
        self._link_places: list[Place] = []

    def parse(self) -> Graph:
        about_nodes: dict[str, Callable[[Place, str], None]] = {
            "PARENT": self._parent, "VARS": self._vars, "RETRY": self._retry, "SCRIPT": self._script,
            "PRIORITY": self._priority, "CATEGORY": self._category, "MAXJOBS": self._maxjobs,
            "ABORT-DAG-ON": self._abort,
        }  # fmt: skip
        defining = {word: partial(self._node, kind) for word, kind in _KINDS.items()}
        later = []
        for place, keyword, rest in self._statements():
            if keyword in about_nodes:
                later.append((place, keyword, rest))
            else:
                _carry_out(defining.get(keyword) or self._description, place, keyword, rest)
        for place, keyword, rest in later:
            _carry_out(about_nodes[keyword], place, keyword, rest)
        for node in self._graph.nodes:
            if node.kind in ("job", "final"):
                node.file = self._descriptions.get(node.file, node.file)
        self._check_final()
        cycles.check(self._graph, self._link_places)
        return _without_done(self._graph)

    def _statements(self) -> Iterator[tuple[Place, str, str]]:
        for place, line in self._lines:
            if self._may_be_binary and _NOT_TEXT.search(line):
                raise place.error("the line is not text in UTF-8; save the file as UTF-8")
            typed = line.split(None, 1)[0]
            keyword = typed.upper()
            if keyword in _REFUSED:
                raise place.error(f"{keyword} is not supported: {_REFUSED[keyword]}")
            if keyword not in _FORMS:
                raise place.error(f"{typed[:80]!r} is not a statement of a DAG file, such as JOB or PARENT")
            yield place, keyword, line[len(typed) :]

    def _node(self, kind: Kind, place: Place, rest: str) -> None:
        words = rest.split()
        if kind == "subdag" and not (words and words.pop(0).upper() == "EXTERNAL"):
            raise _Malformed
        if len(words) < 2:
            raise _Malformed
        name, file, *options = words
        if name.upper() in _RESERVED:
            raise Invalid(f"{name} is a keyword, and cannot be a node's name")
        if name in self._indices:
            first = self._graph.nodes[self._indices[name]].place.line
            raise Invalid(f"there is a node {name[:300]} already, on line {first}")
        node = Node(name, kind, place, file)
        if file.startswith(("{", "@=")) and kind in ("job", "final"):
            node.file = self._inline(place, file)
        while options:
            option = options.pop(0).upper()
            if option == "DIR" and options:
                node.folder = options.pop(0)
            elif option == "NOOP" and kind != "splice":
                node.is_noop = True
            elif option == "DONE" and kind in ("job", "subdag"):
                node.is_done = True
            else:
                raise _Malformed
        self._indices[name] = len(self._graph.nodes)
        self._graph.nodes.append(node)

    def _description(self, place: Place, rest: str) -> None:
        if len(words := rest.split()) != 2:
            raise _Malformed
        if words[0] in self._descriptions:
            raise Invalid(f"there is a description {words[0][:300]} already")
        self._descriptions[words[0]] = self._inline(place, words[1])

    def _inline(self, place: Place, opening: str) -> Inline:
        if opening != "{" and not opening.startswith("@="):
            raise Invalid("the lines of a description go between a line that ends in { and a line with only }")
        text = self._lines.until("}" if opening == "{" else f"@{opening[2:]}")
        return Inline(text, Place(place.source, (place.line or 0) + 1))

    def _parent(self, place: Place, rest: str) -> None:
        words, upper = rest.split(), rest.upper().split()
        if "CHILD" not in upper[1:-1]:
            raise _Malformed
        at = upper.index("CHILD")
        self._graph.links.append(Link(tuple(map(self._index, words[:at])), tuple(map(self._index, words[at + 1 :]))))
        self._link_places.append(place)

    def _vars(self, _: Place, rest: str) -> None:
        if len(words := rest.split(None, 1)) != 2:
            raise _Malformed
        name, pairs = words
        first, *others = pairs.split(None, 1)
        is_appended = False
        if first.upper() in ("PREPEND", "APPEND") and others and not others[0].startswith("="):
            is_appended, pairs = first.upper() == "APPEND", others[0]
        given, done = {}, 0
        while done < len(pairs):
            if not (pair := _PAIR.match(pairs, done)):
                raise Invalid(f'{pairs[done:].strip()[:80]!r} is not name="value", with \\" for a quote in the value')
            given[_variable(pair[1], is_appended)] = _ESCAPE.sub(r"\1", pair[2]) if "\\" in pair[2] else pair[2]
            done = pair.end()
        for node in self._named(name):
            if node.kind == "subdag" and node.name == name:
                raise Invalid(f"VARS of the sub-DAG {name} is not supported; put VARS ALL_NODES into its file")
            # What is said last must be defined last, as a name may come again in another letter case.
            earlier = {variable: value for variable, value in node.variables.items() if variable not in given}
            node.variables = earlier | given if earlier else given

    def _retry(self, _: Place, rest: str) -> None:
        name, count, code = _with_option(rest, "UNLESS-EXIT")
        unless_exit = None if code is None else _exit_code(code)
        self._set(name, retries=_number(count, 0, limits.RETRIES), unless_exit=unless_exit)

    def _abort(self, _: Place, rest: str) -> None:
        name, code, returned = _with_option(rest, "RETURN")
        on = _exit_code(code)
        self._set(name, abort=Abort(on, on % 256 if returned is None else _number(returned, 0, 255)))

    def _priority(self, _: Place, rest: str) -> None:
        name, number = _two_words(rest)
        self._set(name, priority=_number(number, -limits.PRIORITY, limits.PRIORITY))

    def _category(self, _: Place, rest: str) -> None:
        name, category = _two_words(rest)
        self._set(name, category=category)

    def _maxjobs(self, _: Place, rest: str) -> None:
        category, count = _two_words(rest)
        self._graph.most_of_category[category] = _number(count, 1, 2**31)

    def _script(self, _: Place, rest: str) -> None:
        when, *words = rest.split() or [""]
        if when.upper() in ("HOLD", "DEFER", "DEBUG"):
            raise Invalid(f"SCRIPT {when.upper()} is not supported; only SCRIPT PRE and SCRIPT POST are")
        if when.upper() not in ("PRE", "POST") or len(words) < 2:
            raise _Malformed
        for node in self._named(words[0]):
            setattr(node, when.lower(), tuple(words[1:]))

    def _set(self, name: str, **fields: Any) -> None:
        """For the statements that do not go with FINAL."""
        for node in self._named(name):
            if node.kind == "final":
                raise Invalid(f"{name} is the FINAL node, which can have only VARS and scripts")
            for field, value in fields.items():
                setattr(node, field, value)

    def _named(self, name: str) -> list[Node]:
        if name.upper() == _ALL_NODES:
            return [node for node in self._graph.nodes if node.kind in ("job", "subdag")]
        node = self._graph.nodes[self._index(name)]
        if node.kind == "splice":
            raise Invalid(f"{name} is a splice, which only PARENT and CHILD can name; use ALL_NODES in its file")
        return [node]

    def _index(self, name: str) -> int:
        if (index := self._indices.get(name)) is None:
            alike = next((other for other in self._indices if other.lower() == name.lower()), None)
            hint = f"; names keep their letter case, as in {alike}" if alike else ""
            raise Invalid(f"this file has no node {name[:300]}{hint}")
        return index

    def _check_final(self) -> None:
        nodes = self._graph.nodes
        if not (finals := [index for index, node in enumerate(nodes) if node.kind == "final"]):
            return
        name = nodes[finals[0]].name
        if len(finals) > 1:
            raise nodes[finals[1]].place.error(f"a DAG has one FINAL node, and that is {name}")
        for link, place in zip(self._graph.links, self._link_places, strict=True):
            if finals[0] in link.parents or finals[0] in link.children:
                raise place.error(f"{name} is the FINAL node, which runs last and has no parents or children")


def _carry_out(action: Callable[[Place, str], None], place: Place, keyword: str, rest: str) -> None:
    try:
        action(place, rest)
    except _Malformed:
        raise place.error(f"write `{_FORMS[keyword]}`{_comment_hint(rest)}") from None
    except Invalid as error:
        raise place.error(f"{error}{_comment_hint(rest)}") from None


def _comment_hint(rest: str) -> str:
    return "; a comment needs a line of its own" if re.search(r"\s#", rest) else ""


@cache
def _variable(name: str, is_appended: bool) -> Variable:
    if name.lower().startswith("queue"):
        raise Invalid(f"a variable's name cannot begin with `queue`, as {name[:80]} does")
    return Variable(name, is_appended)


def _two_words(rest: str) -> list[str]:
    if len(words := rest.split()) != 2:
        raise _Malformed
    return words


def _with_option(rest: str, keyword: str) -> tuple[str, str, str | None]:
    match rest.split():
        case [name, value]:
            return name, value, None
        case [name, value, word, option] if word.upper() == keyword:
            return name, value, option
    raise _Malformed


def _number(text: str, least: int, most: int) -> int:
    if not (_INTEGER.fullmatch(text) and least <= int(text) <= most):
        raise Invalid(f"{text[:80]!r} is not a whole number from {least:,} to {most:,}")
    return int(text)


def _exit_code(text: str) -> int:
    """Or minus a signal."""
    return _number(text, -64, 255)


def _without_done(graph: Graph) -> Graph:
    kept = [index for index, node in enumerate(graph.nodes) if not node.is_done]
    if len(kept) == len(graph.nodes):
        return graph
    moved = {old: new for new, old in enumerate(kept)}
    links = (Link(*(tuple(moved[index] for index in side if index in moved) for side in link)) for link in graph.links)
    return Graph([graph.nodes[index] for index in kept], list(filter(all, links)), graph.most_of_category)
