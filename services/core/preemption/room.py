"""Where room can be made for a job, and at whose cost."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from heapq import heapify, heappop, heapreplace
from typing import NamedTuple

from jobtrail import hosts
from jobtrail.events.ids import AttemptId
from jobtrail.events.nodes import Allocation
from jobtrail.events.spec import Resources
from jobtrail.events.steps import WORK_PER_RUN, Steps
from jobtrail.events.versions import SHARES
from jobtrail.projections.memory.nodes import Node
from jobtrail.services.core.node_health.node_avoidance import Avoids
from jobtrail.services.core.preemption.fewest import fewest
from jobtrail.services.core.preemption.rights import Departures, Rights, Victim
from jobtrail.services.core.scheduler.negotiator import Negotiator
from jobtrail.services.core.scheduler.occupancy import is_short
from jobtrail.services.core.scheduler.placement import Shape, Shares
from jobtrail.services.core.scheduler.width import ChunkTally, Width

_WORK_PER_ATTEMPT = 4 * WORK_PER_RUN

_Cost = tuple[bool, float, int]
"""Whether a job would be lost, how many are evicted for each chunk of the claimant, and the oldest's match, negated."""


class Clearance(NamedTuple):
    """The shares that a job could have, and the attempts that would have to go."""

    shares: Shares
    victims: list[Victim]


class RoomFinder:
    """Finds room for one job after another, which are alike in shape and rights.

    It looks at every node once, with pauses. What it found only orders them: each is judged again when its turn comes.
    """

    def __init__(self, negotiator: Negotiator, shape: Shape, rights: Rights) -> None:
        self._negotiator, self._shape, self.rights = negotiator, shape, rights
        self._nodes: list[tuple[_Cost, str]] = []
        """A heap."""
        self.has_victims = False
        """Whether a suitable node has an attempt that such a job may evict, or one that is being preempted."""
        self.work = 0
        """Done by `clearance`. Its caller takes it."""

    def survey(self, departures: Departures) -> Steps[None]:
        meter = self._negotiator.matchmaker.meter
        for node in list(self._negotiator.state.nodes.values()):
            before = meter.spent
            if cost := self._cost(node, departures):
                self._nodes.append((cost, node.name))
            yield meter.spent - before + WORK_PER_RUN + _WORK_PER_ATTEMPT * len(node.attempts)
        heapify(self._nodes)

    def clearance(self, departures: Departures, avoids: Avoids) -> Steps[Clearance | None]:
        """Where room can be made for the next job. It is true of the state as it is when this returns."""
        if width := self._shape.needs.width:
            return self._on_several(width, departures, avoids)
        while self._nodes:
            listed, name = self._nodes[0]
            node = self._negotiator.state.nodes.get(name)
            if not node or avoids(node) or not (cost := self._cost(node, departures)):
                heappop(self._nodes)
            elif cost > listed:
                heapreplace(self._nodes, (cost, name))
            else:
                return self._cleared([Allocation(name, dict(self._shape.needs.taken(node)))], departures)
            yield _WORK_PER_ATTEMPT * len(node.attempts) if node else 0
        return None

    def _on_several(self, width: Width, departures: Departures, avoids: Avoids) -> Clearance | None:
        needs, known = self._shape.needs, self._negotiator.state.nodes
        listed = (known[name] for _, name in sorted(self._nodes) if name in known)
        nodes = [node for node in listed if not avoids(node) and self._suits(node)]
        self.work += WORK_PER_RUN * len(nodes)
        nodes.sort(key=lambda node: node.name not in width.required)
        is_unbound = width.least_nodes == 1 and width.most_nodes is None and not width.required
        lay_out = self._anywhere if is_unbound else self._on_so_many
        if not (given := lay_out(width, nodes, departures)):
            return None
        shares = [
            Allocation(
                name,
                dict(known[name].capacity) if needs.exclusive else width.share(given[name]),
                tasks=given[name] * width.tasks_per_chunk if len(given) > 1 else None,
            )
            for name in sorted(given, key=hosts.in_order)
        ]
        return self._cleared(shares, departures)

    def _anywhere(self, width: Width, nodes: list[Node], departures: Departures) -> dict[str, int]:
        """The chunks of each node, for a job that may lie on any number: first all that costs no eviction."""
        given: Counter[str] = Counter()
        missing = width.chunks
        for evicts in (False, True):
            for node in nodes:
                if not missing:
                    break
                room = (
                    self._most_chunks(node, departures)
                    if evicts
                    else self._shape.needs.chunks_on(node, self._coming(node))
                )
                more = min(missing, room - given[node.name])
                given[node.name] += more
                missing -= more
        return {} if missing else +given

    def _on_so_many(self, width: Width, nodes: list[Node], departures: Departures) -> dict[str, int]:
        """The same for a job that says how many nodes it takes, which are the cheapest that hold it."""
        rooms: dict[str, int] = {}
        tally = ChunkTally(width)
        for node in nodes:
            if chunks := self._most_chunks(node, departures):
                rooms[node.name] = chunks
                tally.add(node.name, chunks)
                if tally.is_enough:
                    names = list(rooms)
                    return {names[at]: n for at, n in width.laid_out(list(rooms.values()), width.least_nodes).items()}
        return {}

    def _cleared(self, shares: Sequence[Allocation], departures: Departures) -> Clearance | None:
        chosen: dict[AttemptId, Victim] = {}
        departures = departures.branched()
        for share in shares:
            node = self._negotiator.state.nodes[share.node]
            room = Counter(self._coming(node))
            for attempt in chosen.keys() & node.attempts.keys():
                room.update(node.attempts[attempt].allocation.resources)
            others = [each for each in self._victims(node, departures) if each.attempt not in chosen]
            if (victims := _fewest_for(share.resources, room, others)) is None:
                return None
            for victim in victims:
                chosen[victim.attempt] = victim
                departures.add(victim.share.holding)
        return Clearance(tuple(shares), self._needed(shares, chosen) if len(shares) > 1 else list(chosen.values()))

    def _needed(self, shares: Sequence[Allocation], chosen: dict[AttemptId, Victim]) -> list[Victim]:
        """The victims, less those whose room a wide one, chosen for a later node, gives too. The oldest are spared."""
        gives: defaultdict[AttemptId, list[tuple[Counter[str], Resources]]] = defaultdict(list)
        """For each of a victim's nodes: what would be to spare there, and its own part of that."""
        for share in shares:
            node = self._negotiator.state.nodes[share.node]
            spare = Counter(self._coming(node))
            spare.subtract(share.resources)
            for attempt in chosen.keys() & node.attempts.keys():
                spare.update(its := node.attempts[attempt].allocation.resources)
                gives[attempt].append((spare, its))
        needed = []
        for victim in sorted(chosen.values(), key=lambda each: (not each.is_lost, each.share.matched_at)):
            if any(is_short(spare, its) for spare, its in gives[victim.attempt]):
                needed.append(victim)
                continue
            for spare, its in gives[victim.attempt]:
                spare.subtract(its)
        return needed

    def _cost(self, node: Node, departures: Departures) -> _Cost | None:
        """What it would cost to make room on the node. None if none can be made."""
        needs = self._shape.needs
        if not self._suits(node):
            return None
        chunks, demand = 1, needs.taken(node)
        if needs.width:
            if not (chunks := self._most_chunks(node, departures)):
                return None
            demand = demand if needs.exclusive else needs.width.share(chunks)
        if (victims := _fewest_for(demand, self._coming(node), self._victims(node, departures))) is None:
            return None
        oldest_us = min((each.share.matched_us for each in victims), default=0)
        return any(each.is_lost for each in victims), len(victims) / chunks, -oldest_us

    def _suits(self, node: Node) -> bool:
        shape = self._shape
        if not node.is_open or (shape.needs.width and SHARES not in node.software.abilities):
            return False
        policy = self._negotiator.state.policy
        delay_s = policy.preemption.grace_s + policy.kill_grace_s
        return shape.verdict(node) is not None and not self._negotiator.timeline.excludes(shape.needs, node, delay_s)

    def _most_chunks(self, node: Node, departures: Departures) -> int:
        room = Counter(self._coming(node))
        for victim in self._victims(node, departures):
            room.update(victim.share.allocation.resources)
        return self._shape.needs.chunks_on(node, room)

    def _victims(self, node: Node, departures: Departures) -> list[Victim]:
        self.work += _WORK_PER_ATTEMPT * len(node.attempts)
        needs, room = self._shape.needs, self._coming(node)
        taken = needs.taken(node)
        short = [] if needs.width else [name for name, amount in taken.items() if amount > room.get(name, 0)]
        victims = list(self.rights.victims_on(node, short or taken, departures, self._negotiator.timeline.now_us))
        self.has_victims |= bool(victims) or any(share.notice for share in node.attempts.values())
        return victims

    def _coming(self, node: Node) -> Resources:
        """What will be free, once the attempts that are being stopped have left and the claimants have come."""
        room = {name: amount - node.owed.get(name, 0) for name, amount in node.unused.items()}
        for attempt, share in node.attempts.items():
            _, job = self._negotiator.state.queue.job(attempt) or (None, None)
            if job and job.stop and job.phase != "stage_out" and not share.notice:
                for name, amount in share.allocation.resources.items():
                    room[name] = room.get(name, 0) + amount
        return room


def _fewest_for(demand: Resources, room: Resources, victims: list[Victim]) -> list[Victim] | None:
    """The fewest victims that make room for the demand.

    A job that could not start again is evicted only if the others are not enough.
    """
    shortage = {name: short for name, amount in demand.items() if (short := amount - room.get(name, 0)) > 0}
    if not shortage:
        return []
    harmless = [each for each in victims if not each.is_lost]
    return fewest(harmless, shortage) or (fewest(victims, shortage) if len(harmless) < len(victims) else None)
