"""The process that runs libpmix's server for one step on one node. `pmix.PmixServer` starts it.

The library serves the node's tasks, and calls back, on a thread of its own, for whatever involves other nodes. Those
calls become messages for the hub. The library cannot take over a port that is already open, so each connection to the
port that the tasks know is relayed to the library's.
"""

import itertools
import marshal
import os
import select
import socket
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from ctypes import CDLL, POINTER, byref, c_char_p, c_size_t, c_void_p, string_at
from typing import Any, NamedTuple

from jobtrail.mpi import pmix_abi as abi
from jobtrail.mpi.pmix_abi import BOOL, INFOS, RANK, STRING, UINT16, UINT32, Fact
from jobtrail.mpi.pmix_messages import Kind, Message, decode, framed, take_frames

_RELAY_STACK_BYTES = 256 << 10


class Step(NamedTuple):
    name: str
    hosts: list[str]
    nodes_of_ranks: list[int]
    own_node: int
    folder: str

    def ranks_of_nodes(self) -> list[list[int]]:
        ranks: list[list[int]] = [[] for _ in self.hosts]
        for rank, node in enumerate(self.nodes_of_ranks):
            ranks[node].append(rank)
        return ranks


class _Waiter(NamedTuple):
    """A request of the library's: the address of the function that completes it, and that function's argument."""

    function: int
    argument: int


class Host:
    def __init__(self, library: CDLL, step: Step, link: socket.socket) -> None:
        self._library, self._step, self._link = library, step, link
        self._sending = threading.Lock()
        self._numbers = itertools.count(1)
        self._fences: dict[tuple[int, ...], deque[_Waiter]] = {}
        self._own_fetches: dict[int, _Waiter] = {}
        self._others_fetches: dict[int, Message] = {}
        self._lent: dict[int, bytes] = {}  # what the library reads until it releases it
        # C holds only the addresses of these.
        self._release = abi.Release(self._lent.pop)
        self._respond = abi.DataResponse(self._on_fetched)
        self._callbacks = abi.Callbacks(
            client_connected=abi.OnClient(lambda process, *_: self._tell(Kind.INITIALISED, process[0].rank)),
            client_finalized=abi.OnClient(lambda process, *_: self._tell(Kind.FINALISED, process[0].rank)),
            abort=abi.OnAbort(lambda process, _, code, *__: self._tell(Kind.ABORTED, process[0].rank, code)),
            fence_nb=abi.OnFence(self._on_fence),
            direct_modex=abi.OnFetch(self._on_fetch),
            # With any function here, the library itself removes the files that a dead task had registered.
            job_control=abi.OnJobControl(lambda *_: abi.NOT_SUPPORTED),
        )

    def start(self, server_name: str) -> tuple[str, int]:
        """Start the library's server and describe the step to it. Returns the address on which it listens."""
        step, name = self._step, self._step.name.encode()
        options = abi.infos(
            [
                Fact("pmix.srv.nspace", STRING, server_name),
                Fact("pmix.srv.rank", RANK, step.own_node),
                Fact("pmix.hname", STRING, step.hosts[step.own_node]),
                Fact("pmix.srvr.tmpdir", STRING, step.folder),
                Fact("pmix.sys.tmpdir", STRING, step.folder),
            ]
        )
        self._call("PMIx_server_init", byref(self._callbacks), options, c_size_t(len(options)))
        ranks, facts = step.ranks_of_nodes()[step.own_node], abi.infos(_facts(step))
        self._call_and_wait("PMIx_server_register_nspace", name, len(ranks), facts, c_size_t(len(facts)))
        for rank in ranks:
            process = byref(abi.Process(name, rank))
            self._call_and_wait("PMIx_server_register_client", process, os.geteuid(), os.getegid(), None)
        environment = POINTER(c_char_p)()
        self._call("PMIx_server_setup_fork", byref(abi.Process(name, ranks[0])), byref(environment))
        for entry in itertools.takewhile(bool, (environment[index] for index in itertools.count())):
            if entry.startswith(b"PMIX_SERVER_URI") and b";tcp4://" in entry:
                host, _, port = entry.decode().rpartition("//")[2].partition(":")
                return host, int(port)
        sys.exit("libpmix listens on no IPv4 port")

    def serve(self) -> None:
        """Act on the hub's messages until the link is closed."""
        unread = bytearray()
        with suppress(ConnectionError):
            while data := self._link.recv(1 << 16):
                unread += data
                for frame in take_frames(unread):
                    self._act_on(decode(frame))
        self._call("PMIx_server_finalize")

    def _act_on(self, message: Message) -> None:
        match message.kind:
            case Kind.FENCE:
                self._complete(self._fences[message.ranks].popleft(), message)
            case Kind.ANSWER:
                self._complete(self._own_fetches.pop(message.request), message)
            case Kind.FETCH:
                number = next(self._numbers)
                self._others_fetches[number] = message
                process = abi.Process(self._step.name.encode(), message.rank)
                self._call("PMIx_server_dmodex_request", byref(process), self._respond, c_void_p(number))

    def _complete(self, waiter: _Waiter, message: Message) -> None:
        number = next(self._numbers)
        self._lent[number] = data = message.data
        complete = abi.DataCompletion(waiter.function)
        complete(message.code, data or None, len(data), waiter.argument, self._release, number)

    def _on_fence(self, processes: Any, count: int, _: int, __: int, data: int, size: int, *waiter: int) -> int:
        members = processes[:count]
        if any(member.world != self._step.name.encode() for member in members):
            return abi.NOT_SUPPORTED
        ranks = tuple(sorted({member.rank for member in members}))
        if not ranks or ranks[-1] > abi.HIGHEST_RANK:
            ranks = ()
        elif ranks[-1] >= len(self._step.nodes_of_ranks):
            return abi.NOT_FOUND
        nodes = tuple(sorted({self._step.nodes_of_ranks[rank] for rank in ranks}))
        self._fences.setdefault(ranks, deque()).append(_Waiter(*waiter))
        self._send(Message(Kind.FENCE, nodes=nodes, ranks=ranks, data=string_at(data, size) if data else b""))
        return abi.SUCCESS

    def _on_fetch(self, process: Any, _: int, __: int, *waiter: int) -> int:
        rank, nodes = process[0].rank, self._step.nodes_of_ranks
        if process[0].world != self._step.name.encode() or rank >= len(nodes):
            return abi.NOT_FOUND
        number = next(self._numbers)
        self._own_fetches[number] = _Waiter(*waiter)
        self._send(Message(Kind.FETCH, number, rank, nodes=(nodes[rank],)))
        return abi.SUCCESS

    def _on_fetched(self, status: int, data: int, size: int, number: int) -> None:
        asked = self._others_fetches.pop(number)
        self._send(asked._replace(kind=Kind.ANSWER, code=status, data=string_at(data, size) if data else b""))

    def _tell(self, kind: Kind, rank: int, code: int = 0) -> int:
        """Write the message before the task gets its reply, so that it can be read by the time that the task exits."""
        self._send(Message(kind, rank=rank, code=code))
        return abi.DONE_AT_ONCE

    def _send(self, message: Message) -> None:
        with self._sending, suppress(ConnectionError):  # `serve` ends on a closed link
            self._link.sendall(framed(message.encode()))

    def _call(self, function: str, *arguments: object) -> int:
        return self._checked(function, self._library[function](*arguments))

    def _call_and_wait(self, function: str, *arguments: object) -> None:
        statuses, done = [], threading.Event()

        def complete(status: int, _: int) -> None:
            statuses.append(status)
            done.set()

        self._completion = abi.Completion(complete)
        if self._call(function, *arguments, self._completion, None) == abi.SUCCESS:
            done.wait()
            self._checked(function, statuses[0])

    def _checked(self, function: str, status: int) -> int:
        if status not in (abi.SUCCESS, abi.DONE_AT_ONCE):
            self._library.PMIx_Error_string.restype = c_char_p
            sys.exit(f"{function} of {self._library._name} failed: {self._library.PMIx_Error_string(status).decode()}")
        return status


def _facts(step: Step) -> list[Fact]:
    """What a task may ask about its world."""
    size, ranks_of_nodes = len(step.nodes_of_ranks), step.ranks_of_nodes()
    lists = [",".join(map(str, ranks)) for ranks in ranks_of_nodes]
    own = ranks_of_nodes[step.own_node]
    facts = [
        Fact("pmix.jobid", STRING, step.name),
        *(Fact(key, UINT32, size) for key in ("pmix.univ.size", "pmix.job.size", "pmix.max.size")),
        Fact("pmix.job.napps", UINT32, 1),
        Fact("pmix.num.nodes", UINT32, len(step.hosts)),
        # Not by PMIx_generate_regex, which may put the names in another order.
        Fact("pmix.nmap", STRING, f"pmix[{','.join(step.hosts)}]"),
        Fact("pmix.pmap", STRING, f"pmix[{';'.join(lists)}]"),
        Fact("pmix.lpeers", STRING, lists[step.own_node]),
        Fact("pmix.lldr", RANK, own[0]),
        *(Fact(key, UINT32, len(own)) for key in ("pmix.local.size", "pmix.node.size")),
        Fact("pmix.tmpdir", STRING, step.folder),
        Fact("pmix.nsdir", STRING, step.folder),
        Fact("pmix.tdir.rmclean", BOOL, True),
    ]
    for node, ranks in enumerate(ranks_of_nodes):
        for place, rank in enumerate(ranks):
            of_rank = [
                *(Fact(key, RANK, rank) for key in ("pmix.rank", "pmix.grank", "pmix.apprank")),
                *(Fact(key, UINT16, place) for key in ("pmix.lrank", "pmix.nrank")),
                Fact("pmix.appnum", UINT32, 0),
                Fact("pmix.nodeid", UINT32, node),
                Fact("pmix.hname", STRING, step.hosts[node]),
            ]
            facts.append(Fact("pmix.pdata", INFOS, of_rank))
    return facts


def _load(libraries: list[str]) -> CDLL:
    errors = []
    for library in libraries:
        try:
            return CDLL(library, os.RTLD_GLOBAL)  # its plug-ins use its symbols
        except OSError as error:
            errors.append(str(error))
    sys.exit(f"found no libpmix; install one, or start the program with mpirun ({'; '.join(errors)})")


def _accept(listener: socket.socket, address: tuple[str, int]) -> None:
    while True:
        _in_thread(_relay, listener.accept()[0], socket.create_connection(address))


def _relay(task: socket.socket, library: socket.socket) -> None:
    ends = {task.fileno(): (task, library), library.fileno(): (library, task)}
    poll = select.poll()
    with task, library, suppress(ConnectionError):
        for end in (task, library):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            poll.register(end, select.POLLIN)
        while True:
            for fd, _ in poll.poll():
                source, sink = ends[fd]
                if not (data := source.recv(1 << 16)):
                    return
                sink.sendall(data)


def _in_thread(function: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=function, args=arguments, daemon=True).start()


def _die(error: BaseException | None) -> None:
    """End the process for an error in a thread or a callback, where it would leave the tasks waiting for ever."""
    print(repr(error), file=sys.stderr, flush=True)
    os._exit(1)


def main() -> None:
    # Copies, as the link must outlast the objects: once it closes, the parent reads why from our standard error.
    link, listener = (socket.socket(fileno=os.dup(int(fd))) for fd in sys.argv[2:])
    settings = marshal.load(sys.stdin.buffer)
    threading.excepthook = lambda caught: _die(caught.exc_value)
    sys.unraisablehook = lambda caught: _die(caught.exc_value)
    threading.stack_size(_RELAY_STACK_BYTES)
    library, server_name = _load(settings.pop("libraries")), settings.pop("server_name")
    host = Host(library, Step(**settings), link)
    _in_thread(_accept, listener, host.start(server_name))
    host.serve()
    os._exit(0)
