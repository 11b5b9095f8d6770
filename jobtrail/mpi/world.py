"""What either protocol knows of a step's ranks: which are inside MPI, and whether the step can still end well."""

from typing import Literal, NamedTuple

Cause = Literal[
    "aborted",  # a rank called MPI_Abort
    "deserted",  # a rank has exited without MPI_Finalize, and others would wait for it for ever
    "unsupported",  # a rank asked for what the server cannot do
    "malformed",  # a rank or a node broke the protocol
    "no_server",  # a node's PMIx server did not start, or has died
]


class Failure(NamedTuple):
    """Why a step must be ended."""

    cause: Cause
    text: str
    """For people. It follows the rank or the node: "rank 3 " + text."""
    rank: int | None = None
    node: int | None = None
    exit_code: int = 1
    """What MPI_Abort was given, which may be 0 or above 255."""


class World:
    """The ranks of one step. Whoever runs the step looks at `failure` after each call, and ends it if that is set."""

    def __init__(self) -> None:
        self.failure: Failure | None = None
        """The first failure. Later ones are mostly its effects."""
        self.unfinalised: set[int] = set()
        """The ranks that have initialised, and not finalised since."""
        self._finalised: set[int] = set()
        self._exited: set[int] = set()
        self._deserter: int | None = None

    def exited(self, rank: int) -> None:
        """Take note that a task has ended. All that it sent must have been received before."""
        self._exited.add(rank)
        if self._deserter is None and rank not in self._finalised:
            self._deserter = rank
        self._look_for_stranded_ranks()

    def _initialise(self, rank: int) -> None:
        self.unfinalised.add(rank)
        self._finalised.discard(rank)  # a task that is a script may run one MPI program after another
        self._look_for_stranded_ranks()

    def _finalise(self, rank: int) -> None:
        self.unfinalised.discard(rank)
        self._finalised.add(rank)

    def _fail(self, failure: Failure) -> None:
        self.failure = self.failure or failure

    def _look_for_stranded_ranks(self) -> None:
        if self.failure is None and self._deserter is not None and not self.unfinalised <= self._exited:
            call = "MPI_Finalize" if self._deserter in self.unfinalised else "MPI_Init"
            text = f"exited without calling {call}, and other ranks wait for it"
            self._fail(Failure("deserted", text, self._deserter))
