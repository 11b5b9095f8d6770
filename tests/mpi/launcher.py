"""Runs a step in one process: it plays srun and every node's agent, and offers each task both protocols."""

import os
import secrets
import selectors
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, closing, suppress
from functools import partial

from jobtrail.mpi import pmi
from jobtrail.mpi.pmix import PmixServer
from jobtrail.mpi.pmix_hub import PmixHub
from tests.mpi.network import inside

_PATIENCE_S = 90


class Step:
    """`namespaces` has each node's network namespace. After `run`, the attributes say how the step went."""

    def __init__(self, folder, namespaces, nodes_of_ranks, names=None, libraries=None):
        self._folder, self._namespaces, self._nodes_of_ranks = folder, namespaces, nodes_of_ranks
        self._names = names or [f"node-{number}" for number in range(len(namespaces))]
        self._libraries = libraries
        self._name = f"test.{secrets.token_hex(8)}"
        self.pmi, self.hub = pmi.PmiServer(nodes_of_ranks, self._name), PmixHub(len(namespaces))
        self.codes = {}
        self.pmix_messages = []
        self._servers, self._sockets = [], []

    @property
    def failure(self):
        return self.pmi.failure or self.hub.failure

    @property
    def lines(self):
        return [(self._folder / f"out.{rank}").read_text().strip() for rank in range(len(self._nodes_of_ranks))]

    def run(self, *command, env=None):
        with ExitStack() as stack:
            self._selector = stack.enter_context(selectors.DefaultSelector())
            for node in range(len(self._namespaces)):
                self._serve(stack, node)
            for rank in range(len(self._nodes_of_ranks)):
                self._spawn(stack, rank, command, env or {})
            deadline = time.monotonic() + _PATIENCE_S
            while len(self.codes) < len(self._nodes_of_ranks) and not self.failure:
                ready = self._selector.select(deadline - time.monotonic())
                assert ready, f"the step hangs: {self.lines}"
                for key, _ in ready:
                    key.data()
        return self

    def _serve(self, stack, node):
        with inside(self._namespaces[node]):
            server = PmixServer(self._name, self._names, self._nodes_of_ranks, node, self._folder, self._libraries)
        self._servers.append(stack.enter_context(closing(server)))
        self._selector.register(server, selectors.EVENT_READ, partial(self._relay_pmix, node))

    def _spawn(self, stack, rank, command, env):
        node, size = self._nodes_of_ranks[rank], len(self._nodes_of_ranks)
        ours, theirs = socket.socketpair()
        self._sockets.append(stack.enter_context(ours))
        variables = {"PATH": os.environ["PATH"], "HOME": str(self._folder), "TMPDIR": str(self._folder)}
        variables |= {"SLURM_JOBID": "1", "SLURM_STEP_ID": "0", "SLURM_NODELIST": ",".join(self._names)}
        variables |= self._servers[node].variables(rank) | pmi.variables(rank, size)
        variables |= {"PMI_FD": str(theirs.fileno()), "MPIR_CVAR_PMI_VERSION": "1"} | env
        with theirs, inside(self._namespaces[node]), (self._folder / f"out.{rank}").open("wb") as out:
            task = subprocess.Popen(
                command,
                env={name: value for name, value in variables.items() if value is not None},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=out,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
        stack.callback(_end, task)
        exit_fd = os.pidfd_open(task.pid)
        stack.callback(os.close, exit_fd)
        self._selector.register(ours, selectors.EVENT_READ, partial(self._relay_pmi, rank))
        self._selector.register(exit_fd, selectors.EVENT_READ, partial(self._reap, rank, task, exit_fd))

    def _relay_pmi(self, rank):
        with suppress(BlockingIOError):
            with suppress(ConnectionError):
                while data := self._sockets[rank].recv(1 << 16, socket.MSG_DONTWAIT):
                    for receiver, reply in self.pmi.receive(rank, data):
                        with suppress(ConnectionError):
                            self._sockets[receiver].sendall(reply)
            with suppress(KeyError):
                self._selector.unregister(self._sockets[rank])

    def _relay_pmix(self, node):
        with inside(self._namespaces[node]):
            requests = self._servers[node].requests()
        self.pmix_messages += requests
        for request in requests:
            for receiver, reply in self.hub.receive(node, request):
                self._servers[receiver].deliver(reply)

    def _reap(self, rank, task, exit_fd):
        self._selector.unregister(exit_fd)
        self._relay_pmi(rank)
        self._relay_pmix(self._nodes_of_ranks[rank])
        self.codes[rank] = task.wait()
        self.pmi.exited(rank)
        self.hub.exited(rank)


def _end(task):
    if task.returncode is None:
        os.killpg(task.pid, signal.SIGKILL)
        task.wait()
