"""`condor_status`."""

from collections import defaultdict
from functools import partial

from jobtrail.ads import parsed
from jobtrail.client.link import Link
from jobtrail.compat.htcondor import daemons, merging, printing, slots, status_tables
from jobtrail.compat.htcondor.connection import with_pool
from jobtrail.compat.htcondor.jobs import CondorAd
from jobtrail.compat.htcondor.options import COMMON, Options
from jobtrail.compat.htcondor.plain_ads import Constraint, PlainAd, sort_key, text_in, value_of
from jobtrail.compat.htcondor.printing import Printer, say
from jobtrail.compat.htcondor.restrictions import Restriction
from jobtrail.compat.htcondor.status_tables import SLOTS, VIEWS
from jobtrail.events.errors import Invalid

_OPTIONS = (
    "startd", "con|straint EXPR", "av|ail", "cl|aimed", "r|un", "com|pact", "ab|sent", "t|otal", "ser|ver", "state",
    "sc|hedd", "subm|itters", "m|aster", "neg|otiator", "col|lector", "any", "subs|ystem TYPE", "dir|ect HOST",
    "so|rt EXPR", "lim|it N", "ads FILE", "tar|get FILE", "dia|gnose", "gp|us", "j|ava", "vm", "cod", "of|fline",
    "ann|ex NAME", "def|rag", "gr|id", "lic|ense", "sto|rage", "stati|stics WHICH", "ex|pert", "mer|ge FILE",
    *printing.OPTIONS, *COMMON,
)  # fmt: skip
_FILTERS = {
    "avail": 'State == "Unclaimed" && Cpus > 0',
    "claimed": 'State == "Claimed"',
    "run": 'State == "Claimed"',
    "compact": "DynamicSlot =!= true",
    "gpus": "TotalGPUs > 0",
    "java": "HasJava",
    "vm": "HasVM",
    "cod": "NumCODClaims > 0",
    "offline": "size(OfflineUniverses) > 0",
    "annex": "AnnexName =!= undefined",
}
_TYPES = {
    "startd": "Machine", "schedd": "Scheduler", "submitters": "Submitter", "master": "DaemonMaster",
    "negotiator": "Negotiator", "collector": "Collector", "defrag": "Defrag", "grid": "Grid", "license": "License",
    "storage": "Storage", "any": "Any",
}  # fmt: skip


def main(arguments: list[str]) -> int:
    options = Options(arguments, "condor_status [OPTIONS] [MACHINE | SLOT]...", _OPTIONS)
    target = next(iter(_filed(options, "target")), None)
    printer, kind = Printer(options, target), _kind(options)
    conditions = [*options.values("constraint"), *(source for name, source in _FILTERS.items() if name in options)]
    constraint, keys = Constraint(conditions), [parsed(source, "-sort") for source in options.values("sort")]
    if "diagnose" in options:
        say([f"Query type: {_TYPES.get(kind, kind)}", f"[{' && '.join(conditions)}]"])
        return 1

    names = {*options.words, *options.values("direct")}
    ads = _filed(options, "ads") if "ads" in options else with_pool(partial(_ads, kind, "absent" in options))
    ads = [ad for ad in ads if constraint.admits(ad, target) and (not names or names & _names(ad))]

    def order(ad: PlainAd) -> merging.Key:
        return tuple(sort_key(value_of(key, ad, target)) for key in keys)

    ads = sorted(ads, key=order)[: options.number("limit")]
    if path := options.last("merge"):
        groups = merging.grouped(ads, sorted(_filed(options, "merge"), key=order), order)
        merging.print_groups(groups, path, partial(_print, options, printer, kind), is_json=printer.form == "json")
    else:
        _print(options, printer, kind, ads)
    return 0


def _print(options: Options, printer: Printer, kind: str, ads: list[PlainAd]) -> None:
    view = VIEWS.get(kind) or next((VIEWS[each.name] for each in options.given if each.name in VIEWS), SLOTS)
    if printer:
        printer.print(ads)
    elif ads:
        if "total" not in options:
            say(status_tables.rows(view, ads), printer.width)
        say(status_tables.totals(view, ads))


def _kind(options: Options) -> str:
    """The option that names the type of the ads, or else the type as it was typed."""
    if typed := options.last("subsystem"):
        return next((name for name, type in _TYPES.items() if typed.lower() in (name, type.lower())), typed)
    if len(kinds := {each.name for each in options.given} & _TYPES.keys()) > 1:
        raise Invalid(f"give only one of -{' and -'.join(sorted(kinds))}")
    return next(iter(kinds), "startd")


def _filed(options: Options, name: str) -> list[PlainAd]:
    if not (path := options.last(name)):
        return []
    from jobtrail.compat.htcondor import ad_files  # late, as start-up time counts

    return list(map(PlainAd, ad_files.read(path, options.letters(name))))


def _names(ad: PlainAd) -> set[str]:
    """Its own and its machine's, with and without their domain."""
    names = {text_in(ad, "machine"), text_in(ad, "name")}
    return names | {name.partition(".")[0] for name in names}


async def _ads(kind: str, are_absent: bool, link: Link) -> list[PlainAd]:
    runs = await Restriction((), ()).queued(link)
    jobs: dict[str, list[CondorAd]] = defaultdict(list)
    for run in runs:
        for name in run.jobs.nodes if run.jobs.ended_us is None else ():
            jobs[name] += run.ads()
    nodes = [node for node in await link.nodes() if (node.state == "lost") == are_absent]
    machines = [slot for node in nodes for slot in slots.of(node, jobs[node.name])]
    if kind == "startd":
        return machines
    return [ad for ad in (*daemons.ads(runs, nodes), *machines) if _TYPES.get(kind) in ("Any", ad.get("mytype"))]
