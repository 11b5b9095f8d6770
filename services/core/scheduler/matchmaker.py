"""Which nodes could ever meet a job's needs."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Self

from msgspec import Struct

from jobtrail import hosts
from jobtrail.ads import JOB_ATTRIBUTES, JobAd, asks_for_system, is_windows, node_ad
from jobtrail.classad.expression import Expression, Meter, Value, is_true, parse
from jobtrail.events import blockers
from jobtrail.events.blockers import Objection
from jobtrail.events.paths import is_on_windows
from jobtrail.events.reservations import Reservation
from jobtrail.events.spec import CPUS, JobSpec
from jobtrail.events.versions import ALL_ABILITIES, needed_abilities
from jobtrail.projections.memory.nodes import Node
from jobtrail.projections.memory.spec_differences import is_same_but_for_argv
from jobtrail.projections.memory.state import PoolState, User
from jobtrail.services.core import access
from jobtrail.services.core.scheduler.needs import Ad, Needs
from jobtrail.services.core.scheduler.width import Amounts, Width

_WORK_PER_OBJECTION = 10
_NODE_CONDITIONS = ("requirements", "start")
_NODE_NAMES = frozenset({"name", "machine"})


class NodeKind(Struct, frozen=True, gc=False, cache_hash=True):
    """All of a node that a verdict on it can depend on, but for its name."""

    capacity: Amounts
    attributes: tuple[tuple[str, str], ...]
    only_for: str | None
    abilities: frozenset[str]
    filesystem: str | None

    @classmethod
    def of(cls, node: Node) -> Self:
        spec, abilities = node.spec, frozenset(node.software.abilities)
        return cls(
            tuple(node.capacity.items()), tuple(spec.attributes.items()), spec.only_for, abilities, spec.filesystem
        )


class _KnownNeeds(Struct, frozen=True, gc=False):
    """A job's needs, with what they were worked out from."""

    owner: tuple[str, User | None]
    spec: JobSpec
    needs: Needs


class Matchmaker:
    """Judges what does not change with the load: sizes, partitions, accounts, and both sides' requirements."""

    def __init__(self, state: PoolState) -> None:
        self.meter = Meter(0)
        self.uses_clock = False
        """Whether a verdict may change with the time alone."""
        self.nodes_version = 0
        self.nodes_end = False
        """Whether any node has had an end."""
        self._state = state
        self._ads: dict[str, Ad] = {}
        self._kinds: dict[str, NodeKind] = {}
        self._read_by_nodes: set[str] = set()
        self._nodes_read_all = self.accounts_matter = False
        policy = state.policy
        has_budget = any(group.budget_hours is not None for group in policy.groups.values())
        self._time_matters, self._groups_matter = has_budget or policy.order == "learnt", False
        self._restricted = {name: each for name, each in policy.partitions.items() if access.is_restricted(each)}
        self._admitted: set[str] = set()
        self._lacked_abilities: frozenset[str] = frozenset()
        self._latest: _KnownNeeds | None = None
        """The next job of a loop has the same."""
        for node in state.nodes.values():
            self.note_node(node)
        for reservation in state.calendar.reservations.values():
            self.note_reservation(reservation)

    @property
    def has_access_lists(self) -> bool:
        return bool(self._restricted) or any(map(access.is_restricted, self._state.policy.qos.values()))

    def note_reservation(self, reservation: Reservation) -> bool:
        """Returns whether it tells jobs apart by something that no reservation did before."""
        before, terms = (self._time_matters, self._groups_matter, len(self._admitted)), reservation.terms
        self._time_matters, self._groups_matter = True, self._groups_matter or bool(terms.groups)
        self._admitted.update(terms.users)
        return before != (self._time_matters, self._groups_matter, len(self._admitted))

    def note_node(self, node: Node) -> bool:
        """Returns whether the node tells jobs apart by something that no node did before."""
        before = self._told_apart_by()
        if node.end_us is not None:
            self._time_matters = self.nodes_end = True
        self._lacked_abilities |= ALL_ABILITIES.difference(node.software.abilities)
        self.forget_node(node.name)
        self.accounts_matter |= node.spec.only_for is not None
        for expression in map(parse, node.spec.attributes.values()):
            self._read_by_nodes |= expression.references
            self._nodes_read_all |= expression.opaque
            self.uses_clock |= expression.uses_clock
        return before != self._told_apart_by()

    def forget_node(self, name: str) -> None:
        self._ads.pop(name, None)
        self._kinds.pop(name, None)
        self.nodes_version += 1

    def _told_apart_by(self) -> tuple[object, ...]:
        attributes = len(self._read_by_nodes), self._nodes_read_all
        return attributes, self.accounts_matter, self._lacked_abilities, self._time_matters

    def ad_of(self, node: Node) -> Ad:
        return self._ads.get(node.name) or self._ads.setdefault(node.name, node_ad(node.name, node.spec))

    def kind_of(self, node: Node) -> NodeKind:
        return self._kinds.get(node.name) or self._kinds.setdefault(node.name, NodeKind.of(node))

    def judges_by_kind(self, needs: Needs, job: Ad) -> bool:
        """Whether all nodes of a kind get one verdict for such a job: nothing reads their names, or draws lots."""
        if needs.partition or needs.closed or self.uses_clock or self._nodes_read_all:
            return False
        expressions = (value for value in job.values() if isinstance(value, Expression))
        reads_names = any(each.opaque or _NODE_NAMES & each.references for each in expressions)
        return not (reads_names or _NODE_NAMES & self._read_by_nodes)

    def evaluates(self, spec: JobSpec) -> bool:
        """Whether it takes an expression, of the job's or of a node's, to place such a job."""
        return bool(spec.requirements or spec.rank or self._read_by_nodes)

    def needs(self, job: JobAd) -> Needs:
        spec = job.spec
        if self.evaluates(spec) or spec.qos or self._restricted:  # then more bears on them than the spec and its owner
            return self._needs(job)
        owner = job.owner, self._state.users.get(job.owner)
        latest = self._latest
        if not (latest and latest.owner == owner and is_same_but_for_argv(spec, latest.spec)):
            latest = self._latest = _KnownNeeds(owner, spec, self._needs(job))
        return latest.needs

    def _needs(self, job: JobAd) -> Needs:
        spec, policy = job.spec, self._state.policy
        demand = tuple(sorted(spec.demand.items()))
        limits: Amounts = ()
        if policy.limits:
            limits = tuple(pair for pair in demand if pair[0] in policy.limits)
            demand = tuple(pair for pair in demand if pair not in limits)
        width = Width.of(spec.spread, spec.tasks, demand) if spec.spread else None
        if width:
            demand = tuple(sorted(width.share(1).items()))
        return Needs(
            cpus=spec.resources.get(CPUS, 1),
            demand=demand,
            limits=limits,
            exclusive=spec.exclusive,
            partition=spec.partition if policy.partitions else None,
            unix_user=self._state.users[job.owner].unix_user if self.accounts_matter else None,
            ad=self._reachable(job) if self.evaluates(spec) else (),
            reservation=spec.reservation,
            identity=(
                job.owner if job.owner in self._admitted else "",
                (spec.group or "") if self._groups_matter else "",
            ),
            time_limit_s=spec.time_limit_s if self._time_matters else None,
            abilities=self._lacked_abilities and self._lacked_abilities & needed_abilities(spec),
            is_from_windows=is_on_windows(spec.cwd),
            width=width,
            qos=access.qos_of(self._state, job.owner, spec) if spec.qos else None,
            closed=self._closed_to(job) if self._restricted else (),
            filesystems=() if spec.runs_anywhere else (spec.filesystem,),
            stays_for=_why_it_stays(spec),
        )

    def objections(self, needs: Needs, job: Ad, node: Node) -> Iterator[Objection]:
        """Why the node could never run such a job. Placing stops at the first; `why` counts them all."""
        for name, amount in needs.lacking(node.capacity):
            yield blockers.TooSmall(name, amount)
        if needs.partition:
            partition = self._state.policy.partitions.get(needs.partition)
            if not partition or node.name not in hosts.expanded(partition.hosts):
                yield blockers.OutsidePartition(needs.partition)
        if needs.closed:
            yield from self._closures(needs, node)
        if (account := node.spec.only_for) is not None and account != needs.unix_user:
            yield blockers.OtherAccount(account)
        if needs.filesystems and node.spec.filesystem not in needs.filesystems:
            yield blockers.OtherFilesystem(needs.filesystems[0], node.spec.filesystem, needs.stays_for)
        if needs.abilities:
            yield from map(blockers.LacksAbility, sorted(needs.abilities.difference(node.software.abilities)))
        is_foreign = needs.is_from_windows != is_windows(node.spec.attributes)
        if is_foreign and not asks_for_system(job, self.ad_of(node), self.meter):
            yield blockers.OtherSystem("LINUX" if needs.is_from_windows else "WINDOWS")
        if job or node.spec.attributes:
            offer = self.ad_of(node)
            yield from map(blockers.FailsRequirement, self._failed(job, "requirements", offer))
            for name in _NODE_CONDITIONS:
                yield from map(blockers.RefusesJob, self._failed(offer, name, job))

    def rank(self, job: Ad, node: Node) -> float:
        """How much the job likes the node. What is not a number ranks as 0, as does NaN, which differs from itself."""
        wish = job.get("rank")
        value = wish.evaluate(job, self.ad_of(node), self.meter) if isinstance(wish, Expression) else 0
        return max(-1e300, min(float(value), 1e300)) if isinstance(value, int | float) and value == value else 0.0

    def _closed_to(self, job: JobAd) -> tuple[str, ...]:
        restricted, group = self._restricted.items(), job.spec.group
        return tuple(name for name, each in restricted if not access.admits(self._state, each, job.owner, group))

    def _closures(self, needs: Needs, node: Node) -> list[Objection]:
        """Why the node's partitions keep the job out.

        A job that names no partition may use a node through any that admits it.
        """
        partitions = self._state.policy.partitions
        names = [needs.partition] if needs.partition in partitions else partitions
        ways_in = [name for name in names if name and node.name in hosts.expanded(partitions[name].hosts)]
        return [blockers.PartitionClosed(ways_in[0])] if ways_in and set(ways_in) <= set(needs.closed) else []

    def _failed(self, my: Ad, name: str, target: Ad) -> Iterator[str]:
        """The source of each clause of one of `my` conditions that is not true of the target."""
        whole = my.get(name)
        if isinstance(whole, Expression) and not is_true(whole.evaluate(my, target, self.meter)):
            clauses = whole.clauses(self.meter)
            failed = (clause for clause in clauses if not is_true(clause.evaluate(my, target, self.meter)))
            for clause in chain([next(failed, whole)], failed):
                self.meter.spent += _WORK_PER_OBJECTION
                yield clause.source[:200]

    def _reachable(self, job: JobAd) -> tuple[tuple[str, type, object], ...]:
        """The job's attributes that an expression can read. Jobs that differ only in others are placed together."""
        job.parse = partial(parse, meter=self.meter)
        everything = [*JOB_ATTRIBUTES, *map(str.lower, job.spec.attributes)]
        wanted = ["requirements", "rank", *(everything if self._nodes_read_all else self._read_by_nodes)]
        found: dict[str, Value | Expression | None] = {}
        while wanted:
            if (name := wanted.pop()) not in found:
                value = found[name] = job.get(name)
                if isinstance(value, Expression):
                    wanted += everything if value.opaque else value.references
                    self.uses_clock |= value.uses_clock
        return tuple(
            (name, type(value), value.source if isinstance(value, Expression) else value)
            for name, value in sorted(found.items())
            if value is not None
        )


def _why_it_stays(spec: JobSpec) -> blockers.WhyItStays:
    if spec.step:
        return "dag"
    if spec.spread:
        return "several_nodes"
    return "not_stored" if spec.transfer and not spec.transfer.stored else "no_files"
