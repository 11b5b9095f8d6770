"""All of a job that bears on where it can run."""

from typing import cast

from msgspec import Struct

from jobtrail.classad.expression import Expression, Value, parse
from jobtrail.events import blockers
from jobtrail.events.ids import SECOND_US
from jobtrail.events.nodes import Allocation, Gpu, gpu_resources
from jobtrail.events.spec import CPUS, GPU_MODEL_PREFIX, GPUS, Resources, is_gpu
from jobtrail.events.versions import SHARES
from jobtrail.projections.memory.nodes import Node
from jobtrail.services.core.scheduler.occupancy import NEVER_US, Identity, is_short
from jobtrail.services.core.scheduler.width import Amounts, Width

Ad = dict[str, Value | Expression]


class Needs(Struct, frozen=True, gc=False, cache_hash=True):
    """What a job needs of a node. What no node or reservation tells apart is left out, so more jobs are alike."""

    cpus: int
    """On all its nodes."""
    demand: Amounts
    """The least that it takes of a node."""
    limits: Amounts
    """The resources that it takes of the whole pool."""
    exclusive: bool
    partition: str | None
    unix_user: str | None
    """The account that it runs as, if some node takes only one account's jobs."""
    ad: tuple[tuple[str, type, object], ...]
    """Each attribute that an expression on either side can reach: its name, its type, and its value or source."""
    reservation: str | None = None
    identity: Identity = ("", "")
    """Its owner and its group, each only if some reservation admits by it."""
    time_limit_s: int | None = None
    """Its time limit, if the pool has a reservation or a pilot's end to run into, a budget, or a learnt order."""
    abilities: frozenset[str] = frozenset()
    """What its node's worker must be able to do, of the things that some worker cannot."""
    is_from_windows: bool = False
    """Whether its folder is a path of Windows. It stays on that system unless it asks for the other."""
    width: Width | None = None
    """None unless it may have several nodes."""
    qos: str | None = None
    """None unless the policy has it, and it admits the job."""
    closed: tuple[str, ...] = ()
    """The partitions that do not admit it."""
    filesystems: tuple[str | None, ...] = (None,)
    """The one that its node must have. None are named if it stages its files."""
    stays_for: blockers.WhyItStays = "no_files"
    """Why it does not stage them."""

    @property
    def least_cpus(self) -> int:
        """The fewest CPUs that the job takes on any one of its nodes."""
        return dict(self.demand)[CPUS] if self.width else self.cpus

    def last_start_us(self, node: Node) -> int:
        """The last time at which it could start on the node, and end before that does.

        A job with no time limit takes its chance for as long as the node is there.
        """
        return NEVER_US if node.end_us is None else node.end_us - (self.time_limit_s or 0) * SECOND_US

    def as_ad(self) -> Ad:
        return {name: parse(str(value)) if kind is Expression else cast(Value, value) for name, kind, value in self.ad}

    def taken(self, node: Node) -> Resources:
        return node.capacity if self.exclusive else dict(self.demand)

    def lacking(self, available: Resources) -> list[tuple[str, int]]:
        short = [(name, amount) for name, amount in self.demand if available.get(name, 0) < amount]
        by_model = any(name.startswith(GPU_MODEL_PREFIX) for name, _ in short)
        return [pair for pair in short if not (by_model and pair[0] == GPUS)]  # or one GPU would read as two

    def fit(self, node: Node) -> bool:
        free = node.free
        for name, amount in self.demand:
            if free.get(name, 0) < amount:
                return False
        return node.is_open and not (self.exclusive and (node.attempts or node.claims))

    def chunks_on(self, node: Node, room: Resources) -> int:
        """How many chunks of a job that has a width would fit into that room of the node."""
        assert self.width
        if self.exclusive and is_short(room, node.capacity):
            return 0
        chunks = self.width.chunks_in(room)
        could_be_alone = chunks == self.width.chunks and self.width.required <= {node.name}
        return chunks if SHARES in node.software.abilities or could_be_alone else 0

    def allocation(self, node: Node, demand: Resources | None = None, tasks: int | None = None) -> Allocation:
        """`demand` and `tasks` are for a share that is not the least."""
        if self.exclusive:
            return Allocation(node.name, dict(node.capacity), tuple(gpu.id for gpu in node.spec.gpus), tasks)
        demand = demand or dict(self.demand)
        if GPUS not in demand:
            return Allocation(node.name, demand, (), tasks)
        gpus = _free_gpus(node, demand)
        others = {name: amount for name, amount in demand.items() if not is_gpu(name)}
        return Allocation(node.name, others | gpu_resources(gpus), tuple(gpu.id for gpu in gpus), tasks)


def _free_gpus(node: Node, demand: Resources) -> tuple[Gpu, ...]:
    taken = {gpu for share in node.attempts.values() for gpu in share.allocation.gpus}
    free = [gpu for gpu in node.spec.gpus if gpu.id not in taken]
    chosen: list[Gpu] = []
    for name, amount in demand.items():
        chosen += [gpu for gpu in free if name == f"{GPU_MODEL_PREFIX}{gpu.model}"][:amount]
    return (*chosen, *[gpu for gpu in free if gpu not in chosen])[: demand[GPUS]]
