"""`condor_userprio`."""

import time
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from typing import NamedTuple

from jobtrail.client.link import Link
from jobtrail.compat.htcondor import accounting, printing, setters, wording
from jobtrail.compat.htcondor.connection import with_pool
from jobtrail.compat.htcondor.options import COMMON, Options
from jobtrail.compat.htcondor.plain_ads import Ad, Constraint, PlainAd, number_in, text_in
from jobtrail.compat.htcondor.printing import Printer, say, whole
from jobtrail.compat.htcondor.restrictions import Restriction
from jobtrail.events import limits
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import SECOND_US, now_us

_OPTIONS = (
    "all", "allu|sers", "m|ost", "pr|iority", "q|uotas", "u|sage", "fl|at", "hi|erarchical", "groupo|rder",
    "groupr|ollup", "con|straint EXPR", "ac|tivefrom MONTH DAY YEAR", "get|reslist USER", "in|putfile FILE", "leg|acy",
    "mod|ular", "neg|otiator", *setters.OPTIONS, *printing.OPTIONS, *COMMON,
)  # fmt: skip


class _Column(NamedTuple):
    attribute: str
    top: str
    bottom: str
    width: int
    words: Callable[[float], str] = "{:.2f}".format


def _moment(then_s: float) -> str:
    return time.strftime("%m/%d/%Y %H:%M", time.localtime(min(max(0, then_s), limits.LATEST_US // SECOND_US)))


def _since(then_s: float) -> str:
    return "<now>" if time.time() - then_s < 60 else wording.time_since(int(then_s))[: -len(":00")]


_QUOTAS = (
    _Column("effectivequota", "Effective", "Quota", 9),
    _Column("configquota", "Config", "Quota", 9),
    _Column("surpluspolicy", "Use", "Surplus", 7),
    _Column("subtreequota", "Subtree", "Quota", 9),
)
_PRIORITY = (
    _Column("priority", "Effective", "Priority", 12),
    _Column("realpriority", "Real", "Priority", 8),
    _Column("priorityfactor", "Priority", "Factor", 9),
)
_USAGE = (
    _Column("weightedresourcesused", "Wghted", "In Use", 6, "{:.0f}".format),
    _Column("weightedaccumulatedusage", "Total Usage", "(wghted-hrs)", 12, lambda seconds: f"{seconds / 3600:.2f}"),
    _Column("beginusagetime", "Usage", "Start Time", 16, _moment),
    _Column("lastusagetime", "Last", "Usage Time", 16, _moment),
)
_IDLE = _Column("lastusagetime", "Time Since", "Last Usage", 10, _since)
_REQUESTED = _Column("requested", "Weighted", "Requested", 10, "{:.0f}".format)


def main(arguments: list[str]) -> int:
    options = Options(arguments, "condor_userprio [OPTIONS] [USER]...", _OPTIONS)
    if setters.are_among(options):
        say(with_pool(partial(setters.apply, options)))
        return 0
    if user := options.last("getreslist"):
        say(with_pool(partial(_resources, user.partition("@")[0])))
        return 0
    printer, constraint = Printer(options), Constraint([*options.values("constraint"), *_activity(options)])
    everybody, names = _ads(options), {word.partition("@")[0] for word in options.words}
    ads = [ad for ad in everybody if constraint.admits(ad) and (not names or names & _names(ad))]
    if printer:
        printer.print([_as_one(ads)] if "legacy" in options and printer.form else ads)
    elif ads or not names:
        has_groups = any(map(_is_group, everybody))
        is_flat = "flat" in options or "grouporder" in options or not has_groups
        say(_table(ads, _columns(options, has_groups=has_groups), is_flat=is_flat))
    return 0


def _ads(options: Options) -> list[PlainAd]:
    if not (path := options.last("inputfile")):
        return with_pool(partial(accounting.ads, groups_first="grouporder" in options))
    from jobtrail.compat.htcondor import ad_files  # late, as start-up time counts

    return list(map(PlainAd, ad_files.read(path)))


def _activity(options: Options) -> list[str]:
    if not (typed := options.values("activefrom")[-3:]):
        return []
    try:
        month, day, year = map(int, typed)
        return [f"LastUsageTime >= {datetime(year, month, day).timestamp():.0f}"]
    except (ValueError, OverflowError):
        raise Invalid(f"-activefrom needs a month, a day and a year, not {' '.join(typed)[:80]!r}") from None


def _is_group(ad: Ad) -> bool:
    return ad.get("isaccountinggroup") is True


def _names(ad: Ad) -> set[str]:
    return {text_in(ad, "name").partition("@")[0], _without_group(ad)}


def _without_group(ad: Ad) -> str:
    return text_in(ad, "name").removeprefix(f"{text_in(ad, 'accountinggroup')}.")


def _as_one(ads: list[PlainAd]) -> PlainAd:
    numbered = ({f"{name}{number}": value for name, value in whole(ad).items()} for number, ad in enumerate(ads, 1))
    return PlainAd({"NumSubmittors": len(ads), "LastUpdate": int(time.time())}, *numbered)


async def _resources(submitter: str, link: Link) -> list[str]:
    held = [
        (f"slot1@{node}", run.jobs.started_us or now_us())
        for run in await Restriction((), ()).queued(link)
        if submitter in (run.jobs.owner, run.ad().get("accountinggroup")) and run.jobs.ended_us is None
        for node in run.jobs.nodes * run.span.size
    ]
    return [
        "Resource Name                    Start Time   Match Time",
        "-------------                    ----------   ----------",
        *(f"{slot:31} {wording.date(us)} {wording.time_since(us // SECOND_US):>12}" for slot, us in held),
        "-------------                   ------------  ------------",
        f"Number of Resources Used: {len(held)}",
    ]


def _columns(options: Options, *, has_groups: bool) -> list[_Column]:
    of_groups = _QUOTAS if has_groups else ()
    if "all" in options:
        return [*of_groups, *_PRIORITY, *_USAGE, _IDLE, _REQUESTED]
    by_option = ("quotas", _QUOTAS), ("priority", _PRIORITY), ("usage", _USAGE), ("quotas", (_REQUESTED,))
    chosen = [column for option, columns in by_option if option in options for column in columns]
    return chosen or [*of_groups[1:3], _PRIORITY[0], _PRIORITY[2], *_USAGE[:2], _IDLE, _REQUESTED]


def _table(ads: list[PlainAd], columns: list[_Column], *, is_flat: bool) -> Iterator[str]:
    users = [ad for ad in ads if not _is_group(ad)]
    only_groups = columns == [*_QUOTAS, _REQUESTED]
    shown = list(filter(_is_group, ads)) if only_groups else ads
    names = [text_in(ad, "name") if is_flat or _is_group(ad) else f"  {_without_group(ad)}" for ad in shown]
    width = max([23, *map(len, names)])

    def line(name: str, cells: Iterator[str]) -> str:
        return " ".join([name.ljust(width), *cells])

    rule = line("-" * width, ("-" * column.width for column in columns))
    of_users = ("", "User Name") if is_flat else ("Group", "  User Name")
    heading = ("", "Group Name") if only_groups else of_users
    yield f"Last Priority Update: {wording.date(now_us())}"
    yield line(heading[0], (f"{column.top:^{column.width}}" for column in columns))
    yield line(heading[1], (f"{column.bottom:^{column.width}}" for column in columns))
    yield rule
    for name, ad in zip(names, shown, strict=True):
        yield line(name, (_cell(ad, column) for column in columns))
    yield rule
    sums = {each.attribute: sum(number_in(ad, each.attribute) for ad in users) for each in _USAGE[:2]}
    total = PlainAd({"surpluspolicy": "byquota"}, sums)
    yield line(f"Number of users: {len(users)}", (_cell(total, column) for column in columns))


def _cell(ad: Ad, column: _Column) -> str:
    if isinstance(ad.get(column.attribute), int | float):
        return column.words(number_in(ad, column.attribute)).rjust(column.width)
    return text_in(ad, column.attribute).replace("byquota", "ByQuota").ljust(column.width)
