"""What a node offers, and what an attempt is given of it."""

from collections import Counter
from typing import Literal, get_args

from msgspec import field

from jobtrail.events.record import Record
from jobtrail.events.spec import GPU_MODEL_PREFIX, GPUS, Resources

Controlled = Literal["cpus", "memory", "processes", "devices", "disk"]
CONTROLLED: tuple[Controlled, ...] = get_args(Controlled)
Controls = dict[Controlled, Literal["cgroup", "affinity", "watch"]]


class Gpu(Record, frozen=True):
    id: str
    """As it goes into CUDA_VISIBLE_DEVICES, or AMD's equivalent: its UUID, where that is known."""
    model: str | None = None
    """Short and in lower case, like `a100`."""


class NodeSpec(Record, frozen=True):
    """What a node offers, as its worker reports it."""

    resources: Resources
    """Everything but GPUs."""
    gpus: tuple[Gpu, ...] = ()
    attributes: dict[str, str] = field(default_factory=dict)
    """The source of each ClassAd attribute. `Requirements` and `Start` must be true of a job."""
    memory_control: Literal["cgroup", "watch", "none"] = "none"
    """How a job's memory is held to its request: by cgroup v2, or by watching its processes."""
    only_for: str | None = None
    """The Unix account of a worker that cannot run jobs as another, and so takes only that account's."""
    controls: Controls = field(default_factory=dict)
    """How a job is held to its share of each, beside memory. What is left out is not enforced."""
    filesystem: str | None = None
    """The one that it sees. None is the one that the pool's machines share."""

    @property
    def capacity(self) -> Resources:
        return self.resources | gpu_resources(self.gpus)

    @property
    def all_controls(self) -> dict[str, str]:
        """How each limit is enforced, memory included, with `none` for one that is not."""
        return {name: self.controls.get(name, "none") for name in CONTROLLED} | {"memory": self.memory_control}


class Allocation(Record, frozen=True):
    """An attempt's share of one node."""

    node: str
    resources: Resources
    gpus: tuple[str, ...] = ()
    tasks: int | None = None
    """None for the only share, which has all the job's tasks."""


def gpu_resources(gpus: tuple[Gpu, ...]) -> Resources:
    models = Counter(GPU_MODEL_PREFIX + gpu.model for gpu in gpus if gpu.model)
    return {GPUS: len(gpus), **models} if gpus else {}
