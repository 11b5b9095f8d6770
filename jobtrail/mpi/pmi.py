"""A server of the PMI-1 wire protocol, with no I/O.

Each task has a stream socket, whose number is in PMI_FD. A request is one line of `name=value` words and gets one line
back. Ranks put their addresses into a store that all share, meet at a barrier, and get each other's.
"""

from collections.abc import Sequence
from itertools import groupby

from jobtrail.mpi.world import Cause, Failure, World

_LONGEST_NAME, _LONGEST_KEY, _LONGEST_VALUE = 256, 64, 1024  # in bytes, as clients are told
_LONGEST_LINE = 4096
_MOST_STORED_BYTES = 256 << 20
_BYTES_PER_ENTRY = 128  # roughly what Python adds to a key and its value
_LONGEST_MAPPING = 960  # with the rest of its reply, it must fit the 1,024 bytes that older clients read

Replies = list[tuple[int, bytes]]


def variables(rank: int, size: int) -> dict[str, str]:
    """What a task needs in its environment, beside PMI_FD."""
    return {"PMI_RANK": str(rank), "PMI_SIZE": str(size)}


def process_mapping(nodes_of_ranks: Sequence[int]) -> str:
    """Which ranks share a node, as blocks of (first node, count of nodes, ranks on each).

    Clients repeat the blocks until every rank has a node, so only the first period of a cyclic layout is written.
    """
    numbers: dict[int, int] = {}  # clients expect 0, 1, 2 and so on, with no gaps
    nodes = [numbers.setdefault(node, len(numbers)) for node in nodes_of_ranks]
    return min(_blocks(nodes), _blocks(nodes[: _period(nodes)]), key=len)


def _blocks(nodes: list[int]) -> str:
    blocks: list[list[int]] = []
    for node, ranks in groupby(nodes):
        count = len(list(ranks))
        if blocks and blocks[-1][0] + blocks[-1][1] == node and blocks[-1][2] == count:
            blocks[-1][1] += 1
        else:
            blocks.append([node, 1, count])
    return "(vector," + ",".join(f"({first},{width},{count})" for first, width, count in blocks) + ")"


def _period(items: list[int]) -> int:
    """The length of the shortest prefix whose repetition gives the items, by Knuth, Morris and Pratt's table."""
    borders = [0] * len(items)
    for index in range(1, len(items)):
        border = borders[index - 1]
        while border and items[index] != items[border]:
            border = borders[border - 1]
        borders[index] = border + 1 if items[index] == items[border] else 0
    return len(items) - borders[-1]


class PmiServer(World):
    """The server of all ranks of one step. `nodes_of_ranks[rank]` is the number of that rank's node."""

    def __init__(self, nodes_of_ranks: Sequence[int], name: str) -> None:
        super().__init__()
        if not nodes_of_ranks:
            raise ValueError("a world needs at least one rank")
        if not (name.isascii() and name.isprintable() and 0 < len(name) < _LONGEST_NAME) or {" ", "="} & set(name):
            raise ValueError(f"a world's name is 1 to {_LONGEST_NAME - 1} ASCII characters but ' ' and '=': {name!r}")
        self._size = len(nodes_of_ranks)
        self._name = name
        self._unread: dict[int, bytes] = {}
        self._refused: set[int] = set()
        self._at_barrier: set[int] = set()
        self._stored_bytes = 0
        self._store: dict[str, str] = {}
        if len(mapping := process_mapping(nodes_of_ranks)) <= _LONGEST_MAPPING:
            self._store["PMI_process_mapping"] = mapping  # without it, clients compare their hosts' names

    def receive(self, rank: int, data: bytes) -> Replies:
        """Take bytes that a task has written, cut anywhere. Returns what to write to which tasks, in order."""
        if not 0 <= rank < self._size:
            raise ValueError(f"a world of {self._size} has no rank {rank}")
        replies: Replies = []
        *lines, rest = (self._unread.pop(rank, b"") + data).split(b"\n")
        for line in lines:
            if self._accepts(rank, line) and line.strip():
                replies += self._answer(rank, line.decode("latin-1"))
        if rest and self._accepts(rank, rest):
            self._unread[rank] = rest
        return replies

    def _accepts(self, rank: int, line: bytes) -> bool:
        if len(line) > _LONGEST_LINE:
            self._refuse(rank, "malformed", f"sent a PMI request of more than {_LONGEST_LINE} bytes")
        return rank not in self._refused

    def _answer(self, rank: int, line: str) -> Replies:
        match _fields(line):
            case {"cmd": "init", "pmi_version": "1"}:
                self._initialise(rank)
                reply = "response_to_init pmi_version=1 pmi_subversion=1 rc=0"
            case {"cmd": "init", "pmi_version": version}:
                return self._refuse(rank, "unsupported", f"speaks PMI version {version!r}; only 1 is served")
            case {"cmd": "get_maxes"}:
                reply = f"maxes rc=0 kvsname_max={_LONGEST_NAME} keylen_max={_LONGEST_KEY} vallen_max={_LONGEST_VALUE}"
            case {"cmd": "get_appnum"}:
                reply = "appnum rc=0 appnum=0"
            case {"cmd": "get_universe_size"}:
                reply = f"universe_size rc=0 size={self._size}"
            case {"cmd": "get_my_kvsname"}:
                reply = f"my_kvsname rc=0 kvsname={self._name}"
            case {"cmd": "put", "key": key, "value": value}:
                return self._put(rank, key, value)
            case {"cmd": "get", "key": key} if key in self._store:
                reply = f"get_result rc=0 msg=success value={self._store[key]}"
            case {"cmd": "get", "key": _}:
                reply = "get_result rc=-1 msg=key_not_found value=unknown"
            case {"cmd": "barrier_in"}:
                return self._enter_barrier(rank)
            case {"cmd": "finalize"}:
                self._finalise(rank)
                reply = "finalize_ack rc=0"
            case {"cmd": "abort", **rest}:
                code = _integer(rest.get("exitcode", ""))
                self._fail(Failure("aborted", f"called MPI_Abort with code {code}", rank, exit_code=code))
                return []
            case {"mcmd": "spawn"}:
                return self._refuse(rank, "unsupported", "called MPI_Comm_spawn, which needs mpiexec")
            case {"cmd": "publish_name" | "unpublish_name" | "lookup_name"}:
                return self._refuse(rank, "unsupported", "used MPI's name service, which needs mpiexec")
            case _:
                return self._refuse(rank, "malformed", f"sent what is no PMI-1 request: {line[:80]!r}")
        return [(rank, _line(reply))]

    def _put(self, rank: int, key: str, value: str) -> Replies:
        if key in self._store:
            self._stored_bytes += len(value) - len(self._store[key])
        else:
            self._stored_bytes += len(key) + len(value) + _BYTES_PER_ENTRY
        if self._stored_bytes > _MOST_STORED_BYTES:
            return self._refuse(rank, "unsupported", f"filled the PMI store of {_MOST_STORED_BYTES >> 20} MiB")
        self._store[key] = value
        return [(rank, _line("put_result rc=0 msg=success"))]

    def _enter_barrier(self, rank: int) -> Replies:
        self._at_barrier.add(rank)
        if len(self._at_barrier) < self._size:
            return []
        self._at_barrier.clear()
        reply = _line("barrier_out rc=0")
        return [(each, reply) for each in range(self._size)]

    def _refuse(self, rank: int, cause: Cause, text: str) -> Replies:
        """Fail the step and answer this rank no more. Some clients would take an error for a reply, and go on."""
        self._refused.add(rank)
        self._fail(Failure(cause, text, rank))
        return []


def _fields(line: str) -> dict[str, str]:
    """The words of a request. A value comes last, and may hold spaces."""
    head, has_value, value = line.partition(" value=")
    fields = {name: text for name, _, text in (word.partition("=") for word in head.split())}
    return fields | {"value": value} if has_value else fields


def _integer(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        return 1


def _line(reply: str) -> bytes:
    return f"cmd={reply}\n".encode("latin-1")
