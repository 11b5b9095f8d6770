"""The tiers of waiting jobs. Every job of a higher tier goes before any of a lower."""

from graphlib import TopologicalSorter

from jobtrail.events import limits
from jobtrail.events.policy import Policy


def tiers_of(policy: Policy) -> dict[str | None, int]:
    """The tier of each QOS; that of a job with none is 0. Raises CycleError.

    It goes by priority. Among equals, one that preempts comes first, or its victims would take the room back.
    """
    victims = {name: policy.preempted_by(name) for name in policy.qos}
    depths: dict[str, int] = {}
    for name in TopologicalSorter(victims).static_order():
        depths[name] = 1 + max((depths[victim] for victim in victims[name]), default=-1)
    return {name: qos.priority * limits.QOS + depths[name] for name, qos in policy.qos.items()}
