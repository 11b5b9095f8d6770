"""A node's PMIx server for one step, as the process that spawns the tasks sees it.

Most steps never call MPI, so nothing runs at first: there is only a port on loopback. The first task that connects
starts the host (`pmix_host`), a child process that loads libpmix. By then the task has loaded a libpmix of its own, and
the host takes that one. So the node needs none installed, the versions agree, and a crash in it ends only the host.
"""

import marshal
import os
import selectors
import shutil
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from jobtrail.mpi import pmix_library
from jobtrail.mpi.pmix_messages import Kind, Message, framed, take_frames
from jobtrail.mpi.variables import SEGMENTS, SEGMENTS_PREFIX

_LONGEST_NAME = 255
_SERVER_NAME = "jobtrail-pmix"
_URI_VERSIONS = ("2", "21", "3", "4", "41")  # a client reads the newest that it knows
_HOST_EXIT_S = 2
_RUN_HOST = "import sys; sys.path.append(sys.argv[1]); from jobtrail.mpi.pmix_host import main; main()"


class PmixServer:
    """The server of node number `own_node`, among `node_names`. `nodes_of_ranks[rank]` is the number of a rank's node.

    `name` is the same on all nodes. It admits a client, so it should hold a random part. The host gets a private
    folder in `folder`. `libraries` replaces the search for a libpmix. No method but `close` blocks.
    """

    def __init__(
        self,
        name: str,
        node_names: Sequence[str],
        nodes_of_ranks: Sequence[int],
        own_node: int,
        folder: str | os.PathLike[str],
        libraries: Sequence[str] | None = None,
    ) -> None:
        if not (name.isascii() and name.isprintable() and 0 < len(name) <= _LONGEST_NAME):
            raise ValueError(f"a world's name is 1 to {_LONGEST_NAME} ASCII characters: {name!r}")
        if set(nodes_of_ranks) != set(range(len(node_names))):
            raise ValueError(f"every rank must be on one of the {len(node_names)} nodes, and every node have a rank")
        if not 0 <= own_node < len(node_names):
            raise ValueError(f"a step of {len(node_names)} nodes has no node {own_node}")
        self._name, self._hosts = name, _host_names(node_names)
        self._nodes_of_ranks, self._own_node = list(nodes_of_ranks), own_node
        self._libraries = libraries
        self._host: subprocess.Popen[bytes] | None = None
        self._link: socket.socket | None = None
        self._unread, self._unsent = bytearray(), bytearray()
        self._folder = Path(folder, f"pmix-{os.urandom(6).hex()}").absolute()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
        self._segments = segment_folder() if len(node_names) > 1 else None
        self._made: list[Path] = []
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)

    def variables(self, rank: int) -> dict[str, str]:
        """What a task of this node needs in its environment.

        Open MPI 4 looks for a server only if SLURM_JOBID, SLURM_NODELIST and SLURM_STEP_ID are set as well.
        """
        if not 0 <= rank < len(self._nodes_of_ranks) or self._nodes_of_ranks[rank] != self._own_node:
            raise ValueError(f"rank {rank} is not on node {self._own_node}")
        uri = f"{_SERVER_NAME}.{self._own_node};tcp4://127.0.0.1:{self._listener.getsockname()[1]}"
        found = {f"PMIX_SERVER_URI{version}": uri for version in _URI_VERSIONS} | {
            "PMIX_NAMESPACE": self._name,
            "PMIX_RANK": str(rank),
            "PMIX_HOSTNAME": self._hosts[self._own_node],
            "PMIX_SECURITY_MODE": "native",
            "PMIX_GDS_MODULE": "hash",
            "PMIX_SERVER_TMPDIR": str(self._folder),
        }
        if self._segments:
            found[SEGMENTS] = self._segments
        return found

    def fileno(self) -> int:
        """A descriptor that is readable when `requests` has work to do. It stays the same until `close`."""
        return self._selector.fileno()  # type: ignore[attr-defined, no-any-return, unused-ignore]

    def requests(self) -> list[bytes]:
        """Messages for the hub, perhaps none. Pass them on before reporting a task's exit: it may have finalised."""
        try:
            if any(key.fileobj is self._listener for key, _ in self._selector.select(0)):
                self._start_host()
        except OSError as error:
            return [_failed(f"cannot start it: {error}")]
        if self._link is None:
            return []
        self._send()
        is_open = self._read(self._link)
        messages = take_frames(self._unread)
        if not is_open:
            self._drop_link()
            messages.append(_failed(self._last_words()))
        return messages

    def deliver(self, message: bytes) -> None:
        """Take a message from the hub."""
        self._unsent += framed(message)
        self._send()

    def close(self) -> None:
        """End the host and remove the folders, once the tasks have ended."""
        self._drop_link()
        self._selector.close()
        self._listener.close()
        if self._host:
            try:
                self._host.wait(_HOST_EXIT_S)
            except subprocess.TimeoutExpired:
                self._host.kill()
                self._host.wait()
        for folder in self._made:
            shutil.rmtree(folder, ignore_errors=True)

    def _start_host(self) -> None:
        # The port stays open even if the host fails: a task that is refused may carry on as a world of one.
        self._selector.unregister(self._listener)
        for folder in (self._folder, Path(self._segments)) if self._segments else (self._folder,):
            folder.mkdir(0o700)
            self._made.append(folder)
        libraries, environment = pmix_library.of_tasks(self._name)
        settings = {
            "libraries": list(libraries if self._libraries is None else self._libraries),
            "server_name": _SERVER_NAME,
            "name": self._name,
            "hosts": self._hosts,
            "nodes_of_ranks": self._nodes_of_ranks,
            "own_node": self._own_node,
            "folder": str(self._folder),
        }
        (self._folder / "settings").write_bytes(marshal.dumps(settings))
        ours, theirs = socket.socketpair()
        with ours, theirs, (self._folder / "settings").open("rb") as stdin, (self._folder / "log").open("wb") as log:
            passed = (theirs.fileno(), self._listener.fileno())
            self._host = subprocess.Popen(
                [sys.executable, "-IS", "-c", _RUN_HOST, str(Path(__file__).parents[2]), *map(str, passed)],
                stdin=stdin,
                stdout=log,
                stderr=log,
                pass_fds=passed,
                env=environment,
                start_new_session=True,  # signals for the tasks are not for it
            )
            self._link = ours.dup()
        self._link.setblocking(False)
        self._selector.register(self._link, selectors.EVENT_READ)

    def _send(self) -> None:
        if self._link is None:
            return
        with suppress(BlockingIOError, ConnectionError):  # reading tells of a host that has died
            while self._unsent:
                del self._unsent[: self._link.send(self._unsent, socket.MSG_NOSIGNAL)]
        self._selector.modify(self._link, selectors.EVENT_READ | (selectors.EVENT_WRITE if self._unsent else 0))

    def _read(self, link: socket.socket) -> bool:
        """Read all that has arrived. Returns whether more can come."""
        try:
            while data := link.recv(1 << 16):
                self._unread += data
        except BlockingIOError:
            return True
        except ConnectionError:
            pass
        return False

    def _drop_link(self) -> None:
        if self._link:
            self._selector.unregister(self._link)
            self._link.close()
            self._link = None

    def _last_words(self) -> str:
        with suppress(OSError):
            if lines := (self._folder / "log").read_text(errors="replace").strip().splitlines():
                return lines[-1][:1000]
        return "its process has died"


def segment_folder() -> str | None:
    """A new name for the folder of one node's shared memory. With none, Open MPI uses its temporary folder."""
    return SEGMENTS_PREFIX + os.urandom(8).hex() if os.access(Path(SEGMENTS_PREFIX).parent, os.W_OK) else None


def _failed(reason: str) -> bytes:
    return Message(Kind.FAILED, data=reason.encode(errors="replace")).encode()


def _host_names(node_names: Sequence[str]) -> list[str]:
    """Names that PMIx can tell apart. It cuts a name at its first dot, and lists names between commas."""
    short = [name.partition(".")[0] for name in node_names]
    is_plain = all(name.isascii() and name.replace("-", "").replace("_", "").isalnum() for name in short)
    return short if is_plain and len(set(short)) == len(short) else [f"node{number}" for number in range(len(short))]
