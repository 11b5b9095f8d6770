"""Users and groups as the accountant's ads. Their priorities are HTCondor's: the lower one goes first."""

from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from jobtrail.client.link import Link
from jobtrail.compat.htcondor.plain_ads import Attributes, PlainAd
from jobtrail.events.errors import Refused
from jobtrail.events.ids import SECOND_US, now_us
from jobtrail.events.queries import GroupRow, PriorityQuery, Standings, SubmitterRow, UsageAnswer, UsageQuery

NO_GROUP = "<none>"
_HOUR_S = 3600


class _Hour(NamedTuple):
    """What a user held in one hour, for one group."""

    start_s: int
    cpu_s: float


_Hours = dict[tuple[str, str], list[_Hour]]


async def ads(link: Link, *, groups_first: bool) -> list[PlainAd]:
    """Each group before its users; or, first, the groups in the order in which they are served."""
    standings, hours = await link.ask(PriorityQuery(), Standings), await _hours(link)
    groups = {group.name.lower(): group for group in standings.groups}
    if groups_first:
        served = (_group(group, standings, hours) for group in sorted(groups.values(), key=_serving_order))
        return [*served, *(_user(user, standings, hours) for user in standings.users)]
    members: dict[str, list[PlainAd]] = {NO_GROUP: []} | {
        name: [_group(group, standings, hours)] for name, group in groups.items()
    }
    for user in standings.users:
        members.get((user.group or "").lower(), members[NO_GROUP]).append(_user(user, standings, hours))
    return [ad for ads in members.values() for ad in ads]


async def _hours(link: Link) -> _Hours:
    """By user and group. A history that is too long for one answer gives only its sums, with no times."""
    hours: _Hours = defaultdict(list)
    with suppress(Refused):
        for row in (await link.ask(UsageQuery(("user", "group", "hour")), UsageAnswer)).rows:
            user, group, hour = row.key
            hours[str(user), str(group).lower()].append(_Hour(int(hour) * _HOUR_S, row.cpu_ms / 1000))
        return hours
    for row in (await link.ask(UsageQuery(("user", "group")), UsageAnswer)).rows:
        hours[str(row.key[0]), str(row.key[1]).lower()].append(_Hour(0, row.cpu_ms / 1000))
    return hours


def _serving_order(group: GroupRow) -> tuple[bool, float]:
    return group.name == NO_GROUP, group.used / group.effective_quota if group.effective_quota else float("inf")


def _group(group: GroupRow, standings: Standings, hours: _Hours) -> PlainAd:
    children = sum(each.effective_quota for each in standings.groups if each.name.rpartition(".")[0] == group.name)
    own: Attributes = {
        "Name": group.name,
        "IsAccountingGroup": True,
        "AccountingGroup": group.name,
        "EffectiveQuota": max(0.0, group.effective_quota - children),
        "ConfigQuota": float(group.quota or group.share or 0),
        "SurplusPolicy": "byquota" if group.accept_surplus else "no",
        "SubtreeQuota": float(standings.cpus if group.name == NO_GROUP else group.effective_quota),
        "PriorityFactor": float(group.priority_factor),
    }
    lead = f"{group.name.lower()}."
    within = (each for (_, name), each in hours.items() if f"{name or NO_GROUP}.".startswith(lead))
    return PlainAd(own, _use(group, [hour for each in within for hour in each]))


def _user(user: SubmitterRow, standings: Standings, hours: _Hours) -> PlainAd:
    own: Attributes = {
        "Name": f"{user.group}.{user.user}" if user.group else user.user,
        "IsAccountingGroup": False,
        "AccountingGroup": user.group or NO_GROUP,
        "Priority": user.usage * user.factor,
        "RealPriority": float(user.usage),
        "PriorityFactor": float(user.factor),
    }
    if standings.groups:
        return PlainAd(own, _use(user, hours.get((user.user, (user.group or "").lower()), [])))
    labelled = (each for (name, _), each in hours.items() if name == user.user)  # a label has no share of its own
    return PlainAd(own, _use(user, [hour for each in labelled for hour in each]))


def _use(row: GroupRow | SubmitterRow, hours: list[_Hour]) -> Attributes:
    use: Attributes = {"MyType": "Accounting", "Requested": row.demand}
    use |= dict.fromkeys(("ResourcesUsed", "WeightedResourcesUsed"), row.used)
    use |= dict.fromkeys(("AccumulatedUsage", "WeightedAccumulatedUsage"), float(sum(hour.cpu_s for hour in hours)))
    if starts := [hour.start_s for hour in hours if hour.start_s]:
        use |= {"BeginUsageTime": min(starts), "LastUsageTime": min(max(starts) + _HOUR_S, now_us() // SECOND_US)}
    return use
