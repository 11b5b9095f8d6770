"""A simulation under a chosen order, with a progress bar."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from jobtrail.events.nodes import NodeSpec
from jobtrail.events.policy import Policy
from jobtrail.events.queries import UserRow
from jobtrail.services.simulator.simulation import Arrival, Simulation
from jobtrail.terminal.progress import progress_bar


def with_order(policy: Policy, order: str) -> Policy:
    """The policy as --policy changes it."""
    if order == "learnt":
        return replace(policy, backfill=True, order="learnt")
    return replace(policy, backfill=order == "easy", order="priority", max_passed_over_s=Policy().max_passed_over_s)


def run_to_end(
    policy: Policy, nodes: Mapping[str, NodeSpec], arrivals: Sequence[Arrival], users: Sequence[UserRow] = ()
) -> None:
    unix_groups: dict[str, tuple[str, ...]] = {arrival.owner: () for arrival in arrivals}
    unix_groups |= {user.name: user.unix_groups for user in users}
    simulation = Simulation(policy, nodes, unix_groups, arrivals[0].at_us)
    with progress_bar() as draw:
        simulation.run(arrivals, lambda done: draw(done, len(arrivals), "submissions"))
