"""Finding hosts for a reservation, and naming what is in the way."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain

from msgspec import UNSET, Struct
from msgspec.structs import replace

from jobtrail import hosts
from jobtrail.events import limits
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.ids import abbreviated
from jobtrail.events.reservations import Claim, Reservation
from jobtrail.events.spec import Resources
from jobtrail.projections.memory.nodes import Node
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.scheduler.occupancy import ReservationView, future_instances, occupants_of

_FLAG_FOR = {"reservation": "ignore_reservations", "job": "ignore_jobs", "node": "ignore_state"}


class _Room(Struct):
    """How many of a reservation's tasks fit on one node."""

    in_all: int
    beside_reservations: int
    beside_everything: int
    obstacles: list[tuple[str, str]]
    """What takes room there: its kind, which is a key of `_FLAG_FOR`, and its name."""


def check(claim: Claim) -> None:
    """Checks a claim's hosts and amounts. Raises Invalid, with a message that begins with the key."""
    if claim.hosts is not None:
        try:
            hosts.expanded(claim.hosts)
        except Invalid as error:
            raise Invalid(f"hosts: {error}") from None
    for name in ("tasks", "cpus_per_task", "memory_per_task_mib", "gpus_per_task"):
        most = limits.JOBS_PER_SUBMISSION if name == "tasks" else limits.RESOURCE_AMOUNT
        if (amount := getattr(claim, name)) is not None and not 1 <= amount <= most:
            raise Invalid(f"{name.removesuffix('_mib')}: it must be between 1 and {most:,}, not {amount:,}")
    if sum(map(len, (*claim.users, *claim.groups, claim.hosts or ""))) > limits.SPEC_BYTES // 2:
        raise Invalid(f"users: the lists of hosts, users and groups take over {limits.SPEC_BYTES // 2:,} bytes")


def placed(
    state: PoolState, others: Iterable[Reservation], wanted: Reservation, now_us: int, *, strictly: bool
) -> Reservation:
    """The reservation with hosts for its tasks. Of the places that it had, it keeps what it can.

    `strictly` refuses what conflicts. Otherwise, as when a standing reservation recurs and nobody is there to ask, it
    takes busy and absent nodes too, leaves other reservations alone, and counts what is missing.
    """
    terms = wanted.terms
    named = sorted(hosts.expanded(terms.hosts) if terms.hosts else state.nodes)
    if strictly and "ignore_state" not in terms.flags and (unknown := set(named) - state.nodes.keys()):
        raise Refused("not_found", f"the pool has no host {hosts.folded(unknown)[:200]}; see `jobtrail node list`")
    view = ReservationView.of(wanted)
    competing = [ReservationView.of(other) for other in others if other.id != wanted.id and not other.deleted]
    if strictly and (wanted.overridden or not wanted.slot):
        later = chain.from_iterable(future_instances(state, view.start_us, 1))
        competing += (
            other for other in later if "ignore_reservations" not in other.flags and not other.is_named(wanted.name)
        )
    competing = [other for other in competing if other.overlaps(max(view.start_us, now_us), view.end_us)]
    rooms = {name: _room(state, state.nodes.get(name), wanted, view, competing, now_us) for name in named}

    tasks = terms.tasks or len(named)
    if wanted.override.hosts is not UNSET and wanted.override.tasks is UNSET:
        tasks = max(1, min(tasks, sum(room.in_all for room in rooms.values())))
    most = tasks if terms.tasks else 1
    places: Counter[str] = Counter()
    kept = {
        name: min(count, rooms[name].beside_reservations)
        for name, count in (wanted.places or {}).items()
        if name in rooms
    }
    choices = [{name: room.beside_everything for name, room in rooms.items()}]
    if not strictly:
        choices = [kept, *choices, {name: room.beside_reservations for name, room in rooms.items()}]
    for choice in choices:
        _distribute(
            places, {name: min(room, most) for name, room in choice.items()}, tasks, spread=terms.hosts is not None
        )

    missing = tasks - places.total()
    if missing and strictly:
        raise _conflict(rooms, tasks, places.total(), wanted.terms.task)
    everywhere = terms.hosts is None and terms.tasks is None and not missing
    return replace(wanted, places=None if everywhere else dict(sorted(places.items())), missing=missing)


def _room(
    state: PoolState,
    node: Node | None,
    wanted: Reservation,
    view: ReservationView,
    competing: list[ReservationView],
    now_us: int,
) -> _Room:
    if node is None:  # it has yet to join, so its size is a guess
        return _Room(1, 1, 1, [])
    task, flags = view.task or node.capacity, view.flags
    free = Counter(node.capacity)
    obstacles = []

    def fitting() -> int:
        return max(0, min(free[name] // amount for name, amount in task.items()))

    in_all = fitting()
    if "ignore_reservations" not in flags:
        here = [other for other in competing if other.covers(node.name)]
        peak: Counter[str] = Counter()
        for moment_us in {max(other.start_us, view.start_us) for other in here}:
            at_once = (other.amounts(node) for other in here if other.overlaps(moment_us, moment_us + 1))
            peak |= sum(map(Counter, at_once), Counter())
        free.subtract(peak)
        obstacles += [("reservation", other.id) for other in here]
    beside_reservations = fitting()

    is_new = wanted.id not in state.calendar.reservations
    occupants = [] if "ignore_jobs" in flags else occupants_of(state, node)
    for occupant in occupants:
        if occupant.end_us > max(view.start_us, now_us) and (is_new or not view.admits(occupant.identity)):
            free.subtract(occupant.resources)
            obstacles.append(("job", f"{occupant.attempt.job} on {node.name}"))
    if not node.is_open and "ignore_state" not in flags:
        return _Room(in_all, beside_reservations, 0, [("node", f"{node.name}, which is {node.state}")])
    return _Room(in_all, beside_reservations, fitting(), obstacles)


def _distribute(places: Counter[str], rooms: dict[str, int], tasks: int, *, spread: bool) -> None:
    """Adds to `places` until it has all the tasks, or the rooms are full.

    With `spread`, as for hosts that were named, all are used before any gets more. Otherwise as few as possible are.
    """
    left = tasks - places.total()
    while left > 0:
        rooms = {name: room for name, room in rooms.items() if room > places[name]}
        if not rooms:
            return
        each = max(1, left // len(rooms)) if spread else left
        in_order = sorted(rooms, key=places.__getitem__) if spread else list(rooms)
        for name in in_order:
            if given := min(each, left, rooms[name] - places[name]):
                places[name] += given
                left -= given


def _conflict(rooms: dict[str, _Room], tasks: int, fitting: int, task: Resources) -> Refused:
    """The refusal that names what is in the way, and the flags that would overrule it."""
    found: dict[str, dict[str, None]] = {}
    for room in rooms.values():
        if room.beside_everything < room.in_all:
            for kind, what in room.obstacles:
                found.setdefault(kind, {})[what] = None
    unit = "tasks" if task else "hosts"
    if not found:
        return Refused("conflict", f"only {fitting:,} of its {tasks:,} {unit} fit in what the hosts have")
    causes = " and ".join(f"the {kind} {abbreviated(names, joint=', ')}" for kind, names in found.items())
    flags = ", ".join(_FLAG_FOR[kind] for kind in found)
    return Refused("conflict", f"it conflicts with {causes}; to overlap all the same, give the flag {flags}")
