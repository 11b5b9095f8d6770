"""Checking and applying a policy.

It is taken whole or not at all. A setting that could have no effect is refused like a wrong one.
"""

import re
from collections.abc import Iterator

import msgspec

from jobtrail import hosts
from jobtrail.ads import node_ad, parsed
from jobtrail.classad.expression import Meter, is_true
from jobtrail.events import limits, recurrence
from jobtrail.events.catalog import Event, PolicyApplied
from jobtrail.events.commands import ApplyPolicy, Outcome
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.ids import abbreviated, check_name
from jobtrail.events.policy import UNIX_GROUP, Group, Partition, Policy, Qos, UserPolicy, key_path
from jobtrail.events.reservations import StandingRule
from jobtrail.events.spec import CPUS, DISK, MEMORY, check_resources, is_gpu
from jobtrail.projections.memory.state import PoolState
from jobtrail.services.core.commands import policy_notifications, sharing_policy
from jobtrail.services.core.commands.decision import Decision
from jobtrail.services.core.commands.policy_keys import between, under
from jobtrail.services.core.commands.users import check_admin
from jobtrail.services.core.reservations import placement
from jobtrail.services.core.reservations.commands import check_reservation_name
from jobtrail.services.core.reservations.standing import reconcile
from jobtrail.services.core.rules import evaluation
from jobtrail.services.core.scheduler.quotas import static_quotas

_GROUP_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,63}(\.[A-Za-z0-9_][A-Za-z0-9_-]{0,63}){0,7}")


def apply(state: PoolState, actor: str, command: ApplyPolicy, now_us: int) -> Decision:
    check_admin(state, actor, "change the policy")
    if command.replaces not in (msgspec.UNSET, state.policy_at):
        raise Refused("conflict", "the policy has changed since it was read; try once more", ("policy_changed",))
    policy = command.policy
    check(policy)
    sharing_policy.check_weighed_names(state, policy, is_starting=command.starting)
    notes = tuple(_warnings(state, policy))[:20]
    changed = tuple(key for key in policy.__struct_fields__ if getattr(policy, key) != getattr(state.policy, key))
    events: list[Event] = [PolicyApplied(policy, changed)] if changed else []
    if "reservations" in changed:
        if taken := policy.reservations.keys() & state.calendar.reservations.keys():
            raise Invalid(f"{key_path('reservations', taken.pop())}: a one-off reservation has this name")
        sizes = (
            standing.depth * len(hosts.expanded(standing.hosts) if standing.hosts else state.nodes)
            for standing in policy.reservations.values()
        )
        between("reservations", sum(sizes), 0, limits.RESERVED_HOSTS, " hosts over all instances")
        new = {
            name for name, standing in policy.reservations.items() if standing != state.policy.reservations.get(name)
        }
        strictly = new if state.nodes and not command.starting else set()
        try:
            events += reconcile(state, policy.reservations, now_us, strictly)
        except Refused as error:
            raise Invalid(str(error)) from None
    return Decision(events, Outcome(len(changed), notes=notes))


def check(policy: Policy) -> None:
    """Checks every setting. Raises Invalid, with a message that begins with the key as the TOML file has it."""
    if (size := len(msgspec.json.encode(policy))) > limits.POLICY_BYTES:
        raise Invalid(f"the policy takes {size:,} bytes; the limit is {limits.POLICY_BYTES:,}")
    between("half_life", policy.half_life_s, 1, limits.TIME_LIMIT_S, " s")
    between("max_time", policy.max_time_s, 1, limits.TIME_LIMIT_S, " s")
    longest_s = policy.max_time_s or limits.TIME_LIMIT_S
    between("default_time", policy.default_time_s, 1, longest_s, " s")
    between("default_memory", policy.default_memory_mib, 1, limits.RESOURCE_AMOUNT, " MiB")
    between("lease", policy.lease_s, 1, 7 * 86_400, " s")
    between("kill_grace", policy.kill_grace_s, 0, 86_400, " s")
    between("max_retry_delay", policy.max_retry_delay_s, 0, 86_400, " s")
    between("retry_delay", policy.retry_delay_s, 0, policy.max_retry_delay_s, " s")
    between("launch_timeout", policy.launch_timeout_s, 1, limits.TIME_LIMIT_S, " s")
    between("transfer_timeout", policy.transfer_timeout_s, 1, limits.TIME_LIMIT_S, " s")
    between("file_store", policy.file_store_mib, 0, limits.RESOURCE_AMOUNT, " MiB")
    between("file_retention", policy.file_retention_s, 1, limits.TIME_LIMIT_S, " s")
    between("archive_after", policy.archive_after_s, 1, limits.TIME_LIMIT_S, " s")
    between("rule_period", policy.rule_period_s, 1, 86_400, " s")
    between("black_holes.failures", policy.black_holes.failures, 2, 100)
    between("black_holes.max_share", policy.black_holes.max_share, 0, 1)
    between("black_holes.cool_down", policy.black_holes.cool_down_s, 1, limits.TIME_LIMIT_S, " s")
    between("black_holes.window", policy.black_holes.window_s, 0, limits.TIME_LIMIT_S, " s")
    between("monitoring.controllers", policy.monitoring.controllers, 1, 100)
    between("monitoring.projectors", policy.monitoring.projectors, 1, 100)
    between("monitoring.certificate_notice", policy.monitoring.certificate_notice_s, 0, 3650 * 86_400, " s")
    evaluation.check(policy.rules)
    for key in ("require_group", "quota_nodes"):
        if getattr(policy, key) and not policy.groups:
            raise Invalid(f"{key}: the policy has no groups")
    if policy.quota_nodes is not None and parsed(policy.quota_nodes, "quota_nodes").uses_clock:
        raise Invalid("quota_nodes: a node is judged when it joins, so the expression cannot depend on the time")

    spellings = {name.lower(): name for name in policy.groups}
    for name, group in policy.groups.items():
        if spellings[name.lower()] != name:
            raise Invalid(f"{key_path('groups', name)}: it differs from {spellings[name.lower()]} only in case")
        _check_group(policy, name, group)
    for name, partition in policy.partitions.items():
        _check_partition(name, partition, longest_s)
    defaults = [name for name, partition in policy.partitions.items() if partition.default]
    if len(defaults) > 1:
        raise Invalid(f"{key_path('partitions', defaults[1])}.default: {defaults[0]} is the default already")
    sharing_policy.check(policy)
    if policy.notifications:
        policy_notifications.check(policy.notifications)
    _check_user("user_defaults", policy.user_defaults)
    for name, user in policy.users.items():
        key = key_path("users", name)
        with under(key):
            check_name("user", name)
        _check_user(key, user)
    for name, standing in policy.reservations.items():
        _check_standing(policy, name, standing)
    instances = sum(standing.depth for standing in policy.reservations.values())
    between("reservations", instances, 0, limits.RESERVATIONS, " instances")
    for name, amount in policy.limits.items():
        key = key_path("limits", name)
        with under(key):
            check_resources({name: 1})
        if name in (CPUS, MEMORY, DISK) or is_gpu(name):
            raise Invalid(f"{key}: nodes offer this resource, so it cannot be a limit of the pool")
        between(key, amount, 0, limits.RESOURCE_AMOUNT)


def _check_group(policy: Policy, name: str, group: Group) -> None:
    key = key_path("groups", name)
    if not _GROUP_NAME.fullmatch(name):
        raise Invalid(f"{key}: a group's name has up to 8 parts of letters, digits, _ and -, joined by dots")
    parent = name.rpartition(".")[0]
    if parent and parent not in policy.groups:
        raise Invalid(f"{key}: its parent {parent} is not defined")
    if group.quota is not None and group.share is not None:
        raise Invalid(f"{key}.share: it has no effect beside `quota`; give one of them")
    if not (group.accept_surplus or group.share or any(static_quotas(group).values())):
        raise Invalid(f"{key}.accept_surplus: with no quota and no surplus, the group's jobs could never run")
    above = policy.groups.get(parent)
    parent_has_nothing = above is not None and not (above.quota or above.share)
    if group.share and parent_has_nothing:
        raise Invalid(f"{key}.share: it has no effect, as {parent} has no quota to share")
    if group.quota and parent_has_nothing:
        raise Invalid(f"{key}.quota: it has no effect, as {parent} has no quota to give it from")
    between(f"{key}.quota", group.quota, 0, limits.RESOURCE_AMOUNT)
    between(f"{key}.share", group.share, 0, 1)
    between(f"{key}.priority_factor", group.priority_factor, 0.001, 10**12)


def _check_partition(name: str, partition: Partition, longest_s: int) -> None:
    key = key_path("partitions", name)
    with under(key):
        check_name("partition", name)
    with under(f"{key}.hosts"):
        hosts.expanded(partition.hosts)
    between(f"{key}.max_time", partition.max_time_s, 1, longest_s, " s")
    between(f"{key}.default_time", partition.default_time_s, 1, partition.max_time_s or longest_s, " s")


def _check_standing(policy: Policy, name: str, standing: StandingRule) -> None:
    key = key_path("reservations", name)
    with under(key):
        check_reservation_name(name)
    between(f"{key}.depth", standing.depth, 1, 100)
    with under(key, "."):
        placement.check(standing)
        recurrence.check(standing)
    if policy.groups and (unknown_groups := {*map(str.lower, standing.groups)} - {*map(str.lower, policy.groups)}):
        raise Invalid(f"{key}.groups: the policy has no group {min(unknown_groups)[:200]}")


def _check_user(key: str, user: UserPolicy) -> None:
    between(f"{key}.priority_factor", user.priority_factor, 0.001, 10**12)
    for name in ("max_queued", "max_running", "max_cpus", "max_gpus"):
        between(f"{key}.{name}", getattr(user, name), 0, limits.RESOURCE_AMOUNT)
    between(f"{key}.max_memory", user.max_memory_mib, 1, limits.RESOURCE_AMOUNT, " MiB")
    between(f"{key}.max_stored", user.max_stored_mib, 1, limits.RESOURCE_AMOUNT, " MiB")


def _warnings(state: PoolState, policy: Policy) -> Iterator[str]:
    """Notes on what may be a slip, but may also be meant: users and nodes can come later."""
    if policy.notifications:
        yield from policy_notifications.warnings(policy.notifications)
    named = {name for members in (policy.users, *policy.member_lists) for name in members}
    named = {name for name in named if not name.startswith(UNIX_GROUP)}
    named.update(user for standing in policy.reservations.values() for user in standing.users)
    if unknown_users := sorted(named - state.users.keys()):
        yield f"the policy names users that the pool does not have yet: {abbreviated(unknown_users)}"
    lists = {f"the partition {name}": partition.hosts for name, partition in policy.partitions.items()}
    lists |= {
        f"the reservation {name}": standing.hosts for name, standing in policy.reservations.items() if standing.hosts
    }
    for what, names in lists.items():
        if absent := hosts.expanded(names) - state.nodes.keys():
            yield f"{what} names hosts that have not joined: {hosts.folded(absent)[:200]}"

    partitions = policy.partitions.values()
    has_default = any(partition.default for partition in partitions)
    if any(partition.max_time_s for partition in partitions) and not (has_default or policy.max_time_s):
        yield "a job that names no partition has no max_time; make one the default, or give the pool a max_time"

    holders: list[UserPolicy | Qos] = [*policy.users.values(), policy.user_defaults, *policy.qos.values()]
    bounds = [each.max_memory_mib for each in holders] + [each.memory_quota_mib for each in policy.groups.values()]
    if any(bounds) and not policy.default_memory_mib:
        yield "a job that asks for no memory counts against no limit on it; give the pool a default_memory"

    if policy.quota_nodes and state.nodes:
        counts = parsed(policy.quota_nodes, "quota_nodes")
        ads = (node_ad(node.name, node.spec) for node in state.nodes.values())
        if not any(is_true(counts.evaluate(ad, None, Meter(0))) for ad in ads):
            yield "quota_nodes is true of no node in the pool, so every quota is 0"

    specs = [spec for submission in state.queue.submissions.values() for spec in submission.specs.values()]
    groups = {name.lower() for name in policy.groups}
    if groups and (lost := {spec.group for spec in specs if spec.group and spec.group.lower() not in groups}):
        yield f"jobs in the queue name groups that the policy lacks, and get no quota: {abbreviated(sorted(lost))}"
    if policy.partitions and (gone := {spec.partition or "" for spec in specs} - {"", *policy.partitions}):
        yield f"queued jobs name partitions that the policy lacks, and must be edited: {abbreviated(sorted(gone))}"
