"""What the policy makes of a job that is submitted or edited. The result is recorded, so the job shows it."""

import re
from collections.abc import Collection
from difflib import get_close_matches

from msgspec.structs import asdict, replace

from jobtrail.ads import JOB_ATTRIBUTES, check_attribute_names, parsed
from jobtrail.classad.expression import WORK_PER_CHARACTER
from jobtrail.events import limits
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.ids import abbreviated
from jobtrail.events.policy import Notifications, Partition, Qos, lineage
from jobtrail.events.spec import MEMORY, JobSpec
from jobtrail.events.steps import Steps
from jobtrail.events.wording import format_duration
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core import access
from jobtrail.services.core.commands.decision import Tally
from jobtrail.services.core.commands.unknown_names import unknown
from jobtrail.services.core.scheduler.occupancy import ReservationView

_PLAIN_GROUP = re.compile(r'"?([A-Za-z0-9_.@-]+)"?')
_GROUP_ATTRIBUTES = ("accountinggroup", "acctgroup")


def admitted(
    state: PoolState, owner: str, spec: JobSpec, tally: Tally, before: JobSpec | None = None
) -> Steps[JobSpec]:
    """The spec, checked and with the policy's defaults filled in. Raises Invalid or Refused.

    Of an edit, only what differs from `before` is judged, so a newer policy does not get in its way.
    """
    spec.check()
    named = spec.group
    if spec.attributes:
        spec = _with_group_attribute_read(spec, tally)
        check_attribute_names(spec.attributes, reserved=JOB_ATTRIBUTES)
    judged = set(_expressions(before)) if before else ()
    for what, source in _expressions(spec):
        if (what, source) not in judged:
            parsed(source, what)
            yield len(source) * WORK_PER_CHARACTER
    if spec.max_fails == 0 and (before is None or before.max_fails != 0):
        raise Invalid("--max-fails must be at least 1; leave it out for no limit")

    if before is None or spec.group != before.group:
        spec = replace(spec, group=_group(state, owner, spec.group, tally, ends_in_user=spec.group != named))
    if before is None or (spec.qos, spec.group) != (before.qos, before.group):
        spec = _in_qos(state, owner, spec, tally)
    if before is None or _time_terms(spec) != _time_terms(before):
        spec = _in_partition(state, spec, tally)
    if spec.partition and (before is None or (spec.partition, spec.group) != (before.partition, before.group)):
        _check_admits(state, owner, spec, "partition", spec.partition, state.policy.partitions.get(spec.partition))
    if spec.reservation and (before is None or spec.reservation != before.reservation):
        _check_access(state, owner, spec, spec.reservation)
    if spec.warning and spec.time_limit_s is None:
        tally.note("the job has no time limit, so it will get no warning signal")
    if spec.notify and (before is None or (spec.notify, spec.notify_to) != (before.notify, before.notify_to)):
        _note_unsent_notices(state.policy.notifications, owner, spec, tally)
    if before is None or _memory_terms(spec) != _memory_terms(before):
        spec = _with_default_memory(state, spec)
    retry_mib = spec.retry_memory_mib
    if before is None and retry_mib and retry_mib <= spec.resources.get(MEMORY, retry_mib):
        raise Invalid("--retry-memory needs a --memory that is less")
    return spec


def check_room_in_queue(state: PoolState, owner: str, more: int) -> None:
    most = state.policy.for_user(owner).max_queued
    queued = state.usage.loads[owner].queued if owner in state.usage.loads else 0
    if most is not None and queued + more > most:
        raise Refused(
            "forbidden", f"{owner} may have {most:,} jobs in the queue, and has {queued:,}; {more:,} more do not fit"
        )


def _expressions(spec: JobSpec) -> list[tuple[str, str]]:
    """Each expression of the spec: what a message calls it, and its source."""
    if spec.requirements is None and spec.rank is None and not (spec.attributes or spec.requests or spec.rules):
        return []
    found = [(f"the attribute {name}", source) for name, source in spec.attributes.items()]
    found += [(f"the request for {name}", source) for name, source in spec.requests.items()]
    options = {"requirements": spec.requirements, "rank": spec.rank} | (asdict(spec.rules) if spec.rules else {})
    return found + [(f"--{name.replace('_', '-')}", source) for name, source in options.items() if source is not None]


def _note_unsent_notices(settings: Notifications | None, owner: str, spec: JobSpec, tally: Tally) -> None:
    if settings is None or not (settings.mail or settings.job_webhooks):
        tally.note("no mail will be sent, as the pool's policy has no [notifications] for jobs")
    elif not settings.mail:
        tally.note("no mail will be sent; the pool's notices go only to its webhooks")
    elif barred := [mailbox for mailbox in spec.notify_to if not settings.allows(mailbox)]:
        tally.note(f"the pool sends no mail to the domain of {barred[0]}, so that goes to {settings.address(owner)}")


def _memory_terms(spec: JobSpec) -> tuple[int | None, bool]:
    return spec.resources.get(MEMORY), spec.exclusive


def _with_default_memory(state: PoolState, spec: JobSpec) -> JobSpec:
    """The spec with the policy's default memory, if it asks for none.

    An exclusive job has all its node's memory, which is what Slurm's `--mem=0` asks for.
    """
    has_all = spec.exclusive and not spec.retry_memory_mib
    if MEMORY in spec.resources or has_all or not (usual_mib := state.policy.default_memory_mib):
        return spec
    return replace(spec, resources=spec.resources | {MEMORY: usual_mib})


def _with_group_attribute_read(spec: JobSpec, tally: Tally) -> JobSpec:
    """The spec with HTCondor's `AccountingGroup` attribute turned into its group.

    Without quotes, `AccountingGroup = a.b` refers to an attribute that does not exist. Nobody means that.
    """
    for name, source in spec.attributes.items():
        if name.lower() in _GROUP_ATTRIBUTES:
            if not (plain := _PLAIN_GROUP.fullmatch(source.strip())):
                raise Invalid(f"{name} must be a group's name, not {source[:200]!r}")
            group = plain[1]
            if not source.strip().startswith('"'):
                tally.note(f"{name} = {group} has no quotes; it is read as the name of a group")
            if spec.group and spec.group.lower() not in lineage(group.lower())[:2]:
                raise Invalid(f"the job names two groups: {spec.group}, and {group} in {name}")
            others = {key: value for key, value in spec.attributes.items() if key != name}
            spec = replace(spec, group=spec.group or group, attributes=others)
    return spec


def _group(state: PoolState, owner: str, named: str | None, tally: Tally, *, ends_in_user: bool) -> str | None:
    """The group to charge, as the policy spells it. A name like `physics.ann` may be a group and then a user."""
    groups = state.policy.groups
    if named is None:
        if state.policy.require_group:
            raise Refused("forbidden", "this pool runs only jobs with a --group; see `jobtrail priority --groups`")
        return None
    if not groups:
        tally.note(f"the pool has no groups, so {named} is only a label")
        return named

    spellings = {name.lower(): name for name in groups}
    if not (group := spellings.get(named.lower()) or _by_last_part(groups, named)):
        parent, _, user = named.rpartition(".")
        children = [name.rpartition(".")[2] for name in spellings if name.rpartition(".")[0] == parent.lower()]
        is_user = user in state.users or (user and ends_in_user and not get_close_matches(user.lower(), children))
        group = spellings.get(parent.lower())
        if not (group and is_user):
            raise unknown("group", named, groups)
        if user != owner:
            tally.note(f"{named} is read as the group {group}; the jobs are charged to {owner}, not to {user}")

    members = next((groups[name].members for name in lineage(group) if groups[name].members is not None), None)
    if members is not None and not access.is_among(state, owner, members):
        raise Refused("forbidden", f"{owner} is not a member of the group {group}; ask an admin")
    return group


def _by_last_part(groups: Collection[str], named: str) -> str | None:
    """Slurm's accounts are nested, but named alone: `theory` for `physics.theory`, if no other ends so."""
    found = [group for group in groups if group.rpartition(".")[2].lower() == named.lower()]
    return found[0] if len(found) == 1 else None


def _check_access(state: PoolState, owner: str, spec: JobSpec, name: str) -> None:
    reservations = [ReservationView.of(each) for each in state.calendar.reservations.values() if not each.deleted]
    if not (named := [reservation for reservation in reservations if reservation.is_named(name)]):
        raise unknown("reservation", name, [reservation.id for reservation in reservations])
    if not any(reservation.admits((owner, spec.group or "")) for reservation in named):
        raise Refused("forbidden", f"the reservation {name} does not admit {owner}; see `jobtrail reservation list`")


def _in_qos(state: PoolState, owner: str, spec: JobSpec, tally: Tally) -> JobSpec:
    """The spec with its QOS, which must admit it."""
    if not (known := state.policy.qos):
        if spec.qos:
            tally.note(f"the pool has no QOS, so {spec.qos} is only a label")
        return spec
    if not (name := spec.qos or next((name for name, qos in known.items() if qos.default), None)):
        return spec
    if name not in known:
        raise unknown("QOS", name, known)
    _check_admits(state, owner, spec, "QOS", name, known[name])
    return replace(spec, qos=name)


def _check_admits(
    state: PoolState, owner: str, spec: JobSpec, kind: str, name: str, place: Partition | Qos | None
) -> None:
    if place and not access.admits(state, place, owner, spec.group):
        but = f", but for jobs of the groups {abbreviated(place.groups)}" if place.groups else ""
        raise Refused("forbidden", f"the {kind} {name} does not admit {owner}{but}", (f"closed_{kind.lower()}",))


def _time_terms(spec: JobSpec) -> tuple[str | None, str | None, int | None]:
    return spec.partition, spec.qos, spec.time_limit_s


def _in_partition(state: PoolState, spec: JobSpec, tally: Tally) -> JobSpec:
    """The spec with its partition, and with a time limit that the partition and its QOS allow."""
    partitions = state.policy.partitions
    if not (partitions or spec.partition or spec.qos or state.policy.max_time_s or state.policy.default_time_s):
        return spec
    name = spec.partition or next((name for name, partition in partitions.items() if partition.default), None)
    if name and not partitions:
        tally.note(f"the pool has no partitions, so {name} is only a label")
    elif name and name not in partitions:
        raise unknown("partition", name, partitions)
    partition = partitions.get(name or "", Partition(""))

    limit_s, longest_s = spec.time_limit_s, partition.max_time_s or state.policy.max_time_s
    place = f"the partition {name}" if partition.max_time_s else "the pool"
    qos = state.policy.qos.get(spec.qos or "")
    if qos and qos.max_time_s and qos.max_time_s < (longest_s or limits.TIME_LIMIT_S):
        place, longest_s = f"the QOS {spec.qos}", qos.max_time_s
    if limit_s and longest_s and limit_s > longest_s:
        raise Refused(
            "forbidden", f"{place} allows {format_duration(longest_s)} at most, not {format_duration(limit_s)}"
        )
    if limit_s is None:
        usual_s = partition.default_time_s or state.policy.default_time_s
        limit_s = min(filter(None, (usual_s, longest_s)), default=None)
    return replace(spec, partition=name, time_limit_s=limit_s)
