"""What a worker and a shepherd say to each other, as lines of JSON.

A shepherd can be older than the worker that adopts it, so a new field goes last and has a default. `Start` may change
freely, as a worker sends it only to shepherds of its own.
"""

# pathlib would cost every shepherd memory.
# ruff: noqa: PTH105, PTH118, PTH123

import json
import os
from typing import Any, NamedTuple

NOTABLE_PHASE_S = 0.5
"""How long a phase must last to be reported. A shorter one is not worth a message, and an event in the log."""


class Identity(NamedTuple):
    """A Unix account, as the kernel knows it."""

    uid: int
    gid: int
    groups: list[int]


SCRATCH = "scratch"


class Staging(NamedTuple):
    """A job's private folder on its node, and the files that move through it."""

    folder: str
    files: dict[str, str]
    """The name and the content of each file to write there."""
    inputs: tuple[str, ...] | None = None
    """The paths to copy in. None unless the job runs in a scratch folder."""
    copies_program: bool = False
    outputs: tuple[str, ...] | None = None
    remaps: dict[str, str] = {}  # noqa: RUF012
    checkpoint: str | None = None
    """The folder in which the scratch folder is kept between two attempts."""
    checkpoint_code: int | None = None
    is_first_attempt: bool = True


class CgroupTerms(NamedTuple):
    """The cgroup to make for a job."""

    path: str
    settings: dict[str, str]
    """What to write to each of its files."""
    hidden_devices: list[tuple[int, int]]
    """The major and minor number of each character device that the job must not open."""


class Login(NamedTuple):
    """The login shell that has a say in a job's environment."""

    shell: str
    has_last_word: bool
    """Whether it starts from the job's variables and may change them. If not, it only adds to them."""
    fixed: list[str]
    """The variables that it can neither set nor change."""


class Access(NamedTuple):
    """Who may reach an attempt's streams."""

    owner: str
    uid: int
    nodes: list[str]
    """All the attempt's, if it has several."""


class Serve(NamedTuple):
    """The order to start an agent for a session. The shepherd does so once, however often it is told."""

    session: str
    caller: str
    """A login on the bus."""
    argv: tuple[str, ...] = ()
    reads: str | None = None
    """`output` or `error`. With neither this nor `argv`, it is a step."""
    ordinal: int = 0
    """Of the attempt's execs, if it is one."""


class Start(NamedTuple):
    """The order to begin an attempt."""

    attempt: tuple[int, int, int]
    argv: tuple[str, ...]
    cwd: str
    environment: dict[str, str]
    output: str
    error: str | None
    appends_to: tuple[str, ...]
    """The output files that keep what they hold."""
    identity: Identity | None = None
    """Whom to run it as, if not as the shepherd itself."""
    memory_mib: int | None = None
    cgroup: CgroupTerms | None = None
    """With none that controls memory, the job's memory is watched."""
    input: str | None = None
    staging: Staging | None = None
    timeouts_s: dict[str, float] | None = None
    """By phase. One that has none may take for ever."""
    scratch: str | None = None
    """The job's TMPDIR. It is inside the folder of `staging`, if there is one."""
    disk_mib: int | None = None
    """The most that `scratch` may hold."""
    cores: tuple[int, ...] = ()
    umask: int | None = None
    soft_limits: tuple[tuple[int, int], ...] = ()
    """Those that are not the shepherd's own, each after its number."""
    login: Login | None = None
    gpus: tuple[str, ...] = ()
    """Only to tell a worker that adopts the job."""
    container: tuple[str, ...] = ()
    """The command that runs its further arguments in the job's container."""
    access: Access | None = None
    relay: str = ""
    """The name of the socket at which the worker passes the packets of streams on."""
    session: str | None = None
    """That of an interactive job, whose first process is its agent."""
    only_waits: bool = False
    """For a share other than the head: its first process does nothing, and its tasks come as steps."""
    source: tuple[str, str] | None = None
    """The path and the SHA-256 of a file that must not have changed, as the job was made from it."""
    sandbox: str | None = None
    """The folder of its staged files, which counts against `disk_mib` too."""


class Lease(NamedTuple):
    """For how long the job may run. It is sent before a `Start`, and again to renew it."""

    until_s: float
    """On `linux.boot_time_s`."""
    kill_grace_s: float


NO_LEASE = Lease(0.0, 0.0)


class Stop(NamedTuple):
    """The order to end the attempt."""

    ending: str
    """What to report, unless the job turns out to have ended by itself."""
    spares_outputs: bool = False
    """Whether a stage-out that has begun keeps its whole time."""


class Deliver(NamedTuple):
    """A signal for the job. The shepherd keeps the count, so a repeat does nothing, even from a new worker."""

    ordinal: int
    number: int
    to_all: bool
    to_steps: bool = False
    step: int | None = None


class Adopt(NamedTuple):
    """A new worker asks for the `Status`."""


class Forget(NamedTuple):
    """The result is committed, and the shepherd is free for another attempt."""


class Status(NamedTuple):
    """All that a shepherd ever says: when the job has started, had a signal, lingered or ended, and on `Adopt`.

    It also answers some leases, with the job's use. Unasked, these would fill the socket of a frozen worker.
    """

    attempt: tuple[int, int, int]
    pid: int | None
    result: dict[str, Any] | None
    """The fields of a `Result`."""
    reusable: bool = True
    lease: tuple[float, float] = NO_LEASE
    signals: int = 0
    phase: str | None = None
    """The latest that has lasted a while, other than `run`."""
    use: dict[str, Any] | None = None
    """The fields of a `Use`."""
    cores: tuple[int, ...] = ()
    gpus: tuple[str, ...] = ()
    execs: int = 0
    access: Access | None = None
    """Only in the answer to `Adopt`."""


Message = Start | Lease | Stop | Deliver | Serve | Adopt | Forget | Status

_TYPES: dict[str, type[Message]] = {kind.__name__: kind for kind in Message.__args__}
_ENCODER, _DECODER = json.JSONEncoder(check_circular=False, separators=(",", ":")), json.JSONDecoder()


def encode(message: Message) -> bytes:
    return _ENCODER.encode([type(message).__name__, *message]).encode() + b"\n"


def decode(line: bytes) -> Message:
    (name, *fields), _ = _DECODER.raw_decode(line.decode())  # `loads` would first guess the encoding, and skip spaces
    kind = _TYPES[name]
    return kind(*fields[: len(kind._fields)])


def result_name(attempt: tuple[int, int, int]) -> str:
    return "{}.{}.{}.result".format(*attempt)


def keep(folder: str, status: Status) -> None:
    """Leaves a result in the state folder for the next worker, whole or not at all."""
    path = os.path.join(folder, result_name(status.attempt))
    draft = f"{path}.{os.getpid()}"
    with open(draft, "wb") as file:
        file.write(encode(status))
        file.flush()
        os.fsync(file.fileno())
    os.replace(draft, path)
