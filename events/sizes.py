"""What a job that may have several nodes asks of one of them, and of all."""

from msgspec.structs import replace

from jobtrail.events.spec import CPUS, JobSpec


def least_nodes(spec: JobSpec) -> int:
    return spec.spread.least_nodes if spec.spread else 1


def on_a_node(spec: JobSpec, tasks: int | None) -> JobSpec:
    """The spec of a share with so many of the tasks. None is all of them."""
    if not (spec.spread and tasks):
        return spec
    asked = {CPUS: 1} | spec.resources
    for name in asked.keys() & {CPUS, *spec.spread.per_task}:
        asked[name] = -(-asked[name] * tasks // spec.tasks)
    return replace(spec, resources=asked, tasks=tasks, spread=None)


def smallest_share(spec: JobSpec) -> JobSpec:
    if not (spread := spec.spread):
        return spec
    each = spread.tasks_per_node
    is_exact = each and spec.tasks % each == 0 and spec.tasks // each >= spread.least_nodes
    return on_a_node(spec, each if is_exact else spread.chunk)


def in_all(spec: JobSpec) -> JobSpec:
    """The spec with the sum of its resources over its least number of nodes."""
    if not (spread := spec.spread):
        return spec
    divided = {CPUS, *spread.per_task}
    sums = {name: amount * (1 if name in divided else spread.least_nodes) for name, amount in spec.resources.items()}
    return replace(spec, resources=sums, spread=None)
