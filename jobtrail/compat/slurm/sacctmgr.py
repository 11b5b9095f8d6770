"""`sacctmgr`, which here only shows: accounts, users and limits are in the pool's policy."""

import math
from collections.abc import Iterable, Iterator
from functools import partial

from jobtrail.client.link import Link
from jobtrail.compat.output import say_all
from jobtrail.compat.slurm import accounting, associations, documents, records, sacctmgr_fields
from jobtrail.compat.slurm import sacctmgr_entities as entities
from jobtrail.compat.slurm.associations import Association, Site
from jobtrail.compat.slurm.columns import Column
from jobtrail.compat.slurm.command import split
from jobtrail.compat.slurm.reporting import Report
from jobtrail.compat.slurm.sacctmgr_entities import Entity
from jobtrail.compat.slurm.sacctmgr_fields import Row
from jobtrail.events.errors import Invalid
from jobtrail.events.queries import PoolStatus, StatusQuery
from jobtrail.jobfiles.slurm import values
from jobtrail.jobfiles.slurm.environment import CLUSTER
from jobtrail.jobfiles.slurm.flags import Flags
from jobtrail.terminal.connection import with_pool
from jobtrail.terminal.output import say

_FLAGS = Flags("""
    s|associations i|immediate json? n|noheader p|parsable P|parsable2 Q|quiet r|readonly v|verbose yaml? h|help|usage
    V|version
""")
_VERBS = ("show", "list", "ping", "help", "version")
_CHANGES = (
    "add",
    "archive",
    "clear",
    "create",
    "delete",
    "dump",
    "load",
    "modify",
    "reconfigure",
    "remove",
    "shutdown",
)

_LIMITS = "MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,MaxCPUMins,QOS,DefaultQOS"
_GROUP_LIMITS = "GrpJobs,GrpNodes,GrpCPUs,GrpMem,GrpSubmit,GrpWall,GrpCPUMins"
# For each entity, its usual fields. A part of a name means the first.
_FORMATS = {
    "accounts": "Account,Descr,Org",
    "associations": """Cluster,Account,User,Partition,Share,Priority,GrpJobs,GrpTRES,GrpSubmit,GrpWall,GrpTRESMins,
        MaxJobs,MaxTRES,MaxTRESPerNode,MaxSubmit,MaxWall,MaxTRESMins,QOS,DefaultQOS,GrpTRESRunMins""",
    "clusters": """Cluster,ControlHost,ControlPort,RPC,Share,GrpJobs,GrpTRES,GrpSubmit,MaxJobs,MaxTRES,MaxSubmit,
        MaxWall,QOS,DefaultQOS""",
    "configuration": "",
    "events": "Cluster,NodeName,TimeStart,TimeEnd,State,Reason,User",
    "federations": "Federation,Cluster,ID%2,Features,FedState",
    "instances": "Cluster,NodeName,TimeStart,TimeEnd,InstanceId,InstanceType,Extra",
    "problems": "Cluster,Account,User,Problem",
    "qos": """Name,Priority,GraceTime,Preempt,PreemptExemptTime,PreemptMode,Flags%40,UsageThres,UsageFactor,GrpTRES,
        GrpTRESMins,GrpTRESRunMins,GrpJobs,GrpSubmit,GrpWall,MaxTRES,MaxTRESPerNode,MaxTRESMins,MaxWall,MaxTRESPU,
        MaxJobsPU,MaxSubmitPU,MaxTRESPA,MaxTRESRunMinsPA,MaxTRESRunMinsPU,MaxJobsPA,MaxSubmitPA,MinTRES""",
    "reservations": "Cluster,Name%15,TRES%30,TimeStart,TimeEnd,UnusedWall",
    "resources": "Name,Server,Type,Count,LastConsumed,Allocated,ServerType,Flags",
    "runawayjobs": "",
    "stats": "",
    "transactions": "Time,Action,Actor,Where,Info",
    "tres": "Type,Name%15,ID",
    "users": "User,DefaultAccount,Admin",
    "wckeys": "WCKey,Cluster,User",
}
_WITH_ASSOCIATIONS = {
    "accounts": f"Cluster,ParentName,User,Share,Priority,{_GROUP_LIMITS},{_LIMITS}",
    "users": f"Cluster,Account,Partition,Share,Priority,{_LIMITS}",
}
_SWITCHES = (
    "where", "withassoc", "withcoord", "withdeleted", "withfed", "withrawqoslevel", "withsubaccounts", "withclusters",
    "wolimits", "wopinfo", "woplimits", "onlydefaults", "tree", "all_clusters", "all_time",
)  # fmt: skip


class _Request:
    """The words after `show`: the entity, its switches, and its conditions like `user=ana,bob`."""

    def __init__(self, typed: Report, words: list[str]) -> None:
        if not (entity := _keyword(words[0] if words else "", _FORMATS)):
            raise Invalid(f"No valid entity in list command; the entities are {', '.join(_FORMATS)}")
        self.entity = entity
        self.switches = {"withassoc"} if "associations" in typed else set()
        self.format: list[str] = []
        self.conditions: dict[str, list[str]] = {}
        for word in words[1:]:
            key, equals, value = word.partition("=")
            if not equals and len(word) > 3 and (switch := _keyword(word.removesuffix("iations"), _SWITCHES)):
                self.switches.add(switch)
            elif not equals:
                self.conditions.setdefault("ID" if entity == "associations" else "Name", []).extend(split([word]))
            elif _keyword(key, ["format"]):
                self.format += split([value])
            elif key.lower() == "condflags":
                self.switches.add(value.lower())
            elif field := sacctmgr_fields.field(key) or sacctmgr_fields.field(key.lower().removesuffix("s")):
                self.conditions.setdefault(field.heading, []).extend(split([value]) or [""])
            else:
                raise Invalid(f"Unknown condition: {word[:80]}")

    def usual_format(self) -> list[str]:
        items = split([_FORMATS[self.entity]])
        if self.entity in _WITH_ASSOCIATIONS:
            if "withassoc" in self.switches:
                items += split([_WITH_ASSOCIATIONS[self.entity]])
            if "withcoord" in self.switches:
                items.append("Coordinators")
        return items[:4] if "wolimits" in self.switches and self.entity in ("associations", "clusters") else items

    def admits(self, entity: Entity) -> bool:
        """An entity that lacks a field is judged as if it were blank."""
        start_us, end_us = entity.period_us or (0, None)
        if end_us and "open" in self.switches:
            return False
        for heading, wanted in self.conditions.items():
            if heading == "TimeStart":
                passes = (end_us or math.inf) >= values.moment_us(wanted[-1], coming=False)
            elif heading == "TimeEnd":
                passes = start_us <= values.moment_us(wanted[-1], coming=False)
            else:
                has = str(CLUSTER if heading == "Cluster" else entity.row.get(heading, "")).lower()
                names = values.hostnames(",".join(wanted)) if heading == "NodeName" else wanted
                passes = any(name.lower() in (has, *has.split(",")) for name in names)
            if not passes:
                return False
        return True


def main(arguments: list[str]) -> int:
    typed = Report("sacctmgr", _FLAGS, arguments)
    documents.check(typed)
    word, *rest = typed.others or [""]
    verb = _keyword(word, (*_VERBS, *_CHANGES))
    if verb in ("help", "version"):
        return main([f"--{verb}"])
    if verb == "ping":
        with_pool(lambda link: link.ask(StatusQuery(), PoolStatus))
        say(f"slurmdbd(primary) at {CLUSTER} is UP")
    elif verb in _VERBS:
        with_pool(partial(_show, typed, _Request(typed, rest)))
    elif verb:
        raise Invalid(f"{verb} is not supported: the pool's policy has all this; see `jobtrail config --help`")
    else:
        raise Invalid(f"invalid keyword: {word[:80]!r}; use {', '.join(_VERBS)}")
    return 0


def _keyword(word: str, known: Iterable[str]) -> str | None:
    return next((each for each in known if word and each.startswith(word.lower())), None)


async def _show(typed: Report, request: _Request, link: Link) -> None:
    site = await associations.site(link)
    if not _FORMATS[request.entity]:
        lines = {
            "configuration": records.of_configuration(site.policy),
            "runawayjobs": [f"Runaway Jobs: No runaway jobs found on cluster {CLUSTER}"],
        }
        say_all(lines.get(request.entity, ()))
        return
    columns = list(map(sacctmgr_fields.column, request.format or request.usual_format()))
    is_bare = [column.field.heading for column in columns] == ["Account"]
    if request.entity in ("accounts", "associations", "users"):
        found = list(_of_tree(site, request, is_bare=is_bare, is_nested=documents.is_asked(typed)))
    else:
        found = list(filter(request.admits, await _others(site, request.entity, link)))
    if documents.is_asked(typed):
        key = "TRES" if request.entity == "tres" else request.entity
        documents.dump(typed, {key: [each.document or each.row for each in found]})
        return
    if "tree" in request.switches:
        columns = [_for_a_tree(column) for column in columns]
    say_all(accounting.table(typed, columns, (accounting.cells(columns, each.row) for each in found)))


def _for_a_tree(column: Column[Row]) -> Column[Row]:
    is_account = column.field.heading == "Account"
    return column._replace(width=max(20, column.width), to_right=False) if is_account else column


async def _others(site: Site, entity: str, link: Link) -> Iterable[Entity]:
    match entity:
        case "clusters":
            return await entities.clusters(site, link)
        case "events":
            return await entities.events(link)
        case "qos":
            return (entities.of_qos(site, name) for name in site.policy.qos)
        case "reservations":
            return await entities.reservations(link)
        case "resources":
            return entities.resources(site)
        case "transactions":
            return await entities.transactions(link)
        case "tres":
            return entities.kinds_of_tres()
    return ()


def _of_tree(site: Site, request: _Request, *, is_bare: bool, is_nested: bool) -> Iterator[Entity]:
    """Associations, or accounts or users with theirs: as a row for each or, if `is_nested`, inside the document."""
    tree = list(site.tree())
    if is_bare and request.entity != "accounts":
        tree = associations.without_root(tree)
    if "onlydefaults" in request.switches:
        tree = [each for each in tree if each.user and not each.group]
    if "withsubaccounts" in request.switches and (accounts := request.conditions.pop("Account", None)):
        tree = [each for each in tree if each.is_under(accounts)]
    if request.entity == "associations":
        for each in tree:
            if request.admits(entity := entities.of_association(site, each)):
                indent = " " * each.depth if "tree" in request.switches else ""
                yield entity._replace(row={**entity.row, "Account": indent + each.account})
        return
    for holder, own in _holders(site, request.entity, tree):
        theirs = (entities.of_association(site, each) for each in own)
        joined = [each._replace(row={**each.row, **holder.row}) for each in theirs]
        chosen = list(filter(request.admits, joined))
        if "withassoc" in request.switches and chosen and is_nested:
            yield holder._replace(document={**(holder.document or {}), "associations": [it.document for it in chosen]})
        elif "withassoc" in request.switches and chosen:
            yield from chosen
        elif chosen or (request.admits(holder) and not (is_bare and request.entity == "users")):
            yield holder


def _holders(site: Site, entity: str, tree: list[Association]) -> list[tuple[Entity, list[Association]]]:
    """The users or the accounts, each with its associations."""
    own: dict[str | None, list[Association]] = {}
    for each in tree:
        own.setdefault(each.user if entity == "users" else each.account, []).append(each)
    if entity == "users":
        return [(entities.of_user(site, user), own.get(user.name, [])) for user in site.users]
    return [(entities.of_account(name), own[name]) for name in sorted(filter(None, own))]
