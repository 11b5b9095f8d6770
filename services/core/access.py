"""Who may use a group, a partition or a QOS."""

from jobtrail.events.policy import UNIX_GROUP, Partition, Qos, lineage
from jobtrail.events.spec import JobSpec
from jobtrail.projections.memory.state import PoolState


def is_among(state: PoolState, user: str, members: tuple[str, ...]) -> bool:
    return user in members or any(UNIX_GROUP + group in members for group in state.unix_groups.get(user, ()))


def is_restricted(place: Partition | Qos) -> bool:
    return place.members is not None or place.groups is not None


def admits(state: PoolState, place: Partition | Qos, user: str, group: str | None) -> bool:
    """Whether it takes a job of this user in this group."""
    if not is_restricted(place) or is_among(state, user, place.members or ()):
        return True
    return bool(group) and not set(map(str.lower, place.groups or ())).isdisjoint(lineage((group or "").lower()))


def qos_of(state: PoolState, user: str, spec: JobSpec) -> str | None:
    """The job's QOS, if the policy has it and it admits the job, which may date from an earlier policy."""
    qos = state.policy.qos.get(spec.qos or "")
    return spec.qos if qos and admits(state, qos, user, spec.group) else None
