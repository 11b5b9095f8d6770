"""What `sacctmgr show` lists. Each entity is a row of its table, and a document for its JSON."""

from collections.abc import Iterator
from typing import NamedTuple

from jobtrail.client.link import Link
from jobtrail.compat.slurm import associations, facts, nodes
from jobtrail.compat.slurm.associations import ROOT, Association, Site
from jobtrail.compat.slurm.documents import INFINITE, TRES_IDS, Document, each, number, tres
from jobtrail.compat.slurm.sacctmgr_fields import Row
from jobtrail.compat.slurm.times import clock, minutes, timestamp
from jobtrail.events.ids import SECOND_US, now_us
from jobtrail.events.policy import Qos, UserPolicy, lineage
from jobtrail.events.queries import HistoryPage, HistoryQuery, UserRow
from jobtrail.hosts import folded
from jobtrail.jobfiles.slurm.environment import CLUSTER

_RPC_VERSION = 10752  # of the Slurm that we follow


class Entity(NamedTuple):
    row: Row
    document: Document | None = None
    period_us: tuple[int, int | None] | None = None
    """Of what has one."""


def _row(**values: object) -> dict[str, object]:
    """An `_` in a keyword is a space. What is None is left blank."""
    return {name.replace("_", " "): value for name, value in values.items() if value is not None}


def _limit(value: int | None) -> Document:
    return number(value, INFINITE)


def _wall(seconds: int | None) -> str | None:
    return clock(seconds) if seconds else None


def _caps(terms: UserPolicy | Qos) -> dict[str, int | None]:
    return {"cpu": terms.max_cpus, "gres/gpu": terms.max_gpus, "mem": terms.max_memory_mib}


def of_association(site: Site, association: Association) -> Entity:
    """A user's limits are on all their jobs together, so they are Slurm's `Grp` limits."""
    group, user, parent = site.group(association), association.user, association.parent
    own = site.policy.for_user(user) if user else UserPolicy()
    is_capped = not (user or group.accept_surplus)
    quotas = {"cpu": site.shares(association), "gres/gpu": group.gpu_quota, "mem": group.memory_quota_mib}
    caps = quotas if is_capped else _caps(own)
    budget = {"billing": None if user or group.budget_hours is None else round(group.budget_hours * 60)}
    qos, default = _qos_of(site, association), next((name for name, it in site.policy.qos.items() if it.default), "")
    path = "".join(f"/{name}" for name in reversed(lineage(association.group))) if association.group else ""
    path += f"/0-{user}/" if user else "/"
    parent_name = parent.account if parent and not user else ""
    row = _row(
        Cluster=CLUSTER,
        Account=association.account,
        User=user,
        ID=association.id,
        ParentID=parent.id if parent else 0,
        ParentName=parent_name,
        Lineage=path,
        Share=site.shares(association),
        GrpTRES=facts.tres_text(caps),
        GrpCPUs=caps["cpu"],
        GrpMem=caps["mem"],
        GrpTRESMins=facts.tres_text(budget),
        MaxJobs=own.max_running,
        MaxSubmit=own.max_queued,
        MaxWall=_wall(site.policy.max_time_s),
        QOS=",".join(qos),
        Def_QOS=default,
    )
    document: Document = {
        "id": association.id,
        "cluster": CLUSTER,
        "account": association.account,
        "user": user or "",
        "parent_account": parent_name,
        "lineage": path,
        "shares_raw": site.shares(association),
        "qos": qos,
        "default": {"qos": default},
        "is_default": bool(user) and association.group is None,
        "max": {
            "jobs": {
                "per": each(INFINITE, "count accruing submitted")
                | {"wall_clock": _limit(minutes(site.policy.max_time_s))},
                "active": _limit(own.max_running),
                "accruing": INFINITE,
                "total": _limit(own.max_queued),
            },
            "tres": {
                "total": tres(caps),
                "group": {"minutes": tres(budget), "active": ()},
                "minutes": {"total": (), "per": {"job": ()}},
                "per": each((), "job node"),
            },
            "per": {"account": {"wall_clock": INFINITE}},
        },
        "min": {"priority_threshold": INFINITE},
        "priority": INFINITE,
        **each((), "accounting flags"),
        **each("", "comment partition"),
    }
    return Entity(row, document)


def _qos_of(site: Site, association: Association) -> list[str]:
    """Those that its jobs may ask for."""
    users = [user for user in site.users if user.name == association.user]
    return [
        name
        for name, qos in sorted(site.policy.qos.items())
        if (qos.members is None and qos.groups is None)
        or any(associations.is_among(user, qos.members or ()) for user in users)
        or (association.group and any(group in (qos.groups or ()) for group in lineage(association.group)))
    ]


def of_account(account: str) -> Entity:
    organization = account.partition(".")[0]
    document = {"name": account, "description": account, "organization": organization}
    row = _row(Account=account, Name=account, Descr=account, Org=organization)
    return Entity(row, each((), "associations coordinators flags") | document)


def of_user(site: Site, user: UserRow) -> Entity:
    level, default = "Administrator" if user.admin else "None", "" if site.policy.require_group else ROOT
    document: Document = {
        "name": user.name,
        "administrator_level": [level],
        "default": {"account": default, "wckey": ""},
        "flags": ["NONE"],
        "old_name": "",
        **each((), "associations coordinators wckeys"),
    }
    return Entity(_row(User=user.name, Name=user.name, Def_Acct=default, Admin=level), document)


def of_qos(site: Site, name: str) -> Entity:
    policy, qos = site.policy, site.policy.qos[name]
    exempt_s = policy.preemption.min_run_s if qos.min_run_s is None else qos.min_run_s
    grace_s = policy.preemption.grace_s if qos.preemptible else 0
    row = _row(
        Name=name,
        Descr=name,
        ID=associations.id_of(name),
        Priority=qos.priority,
        GraceTime=clock(grace_s),
        Preempt=",".join(policy.preempted_by(name)),
        PreemptExemptTime=_wall(exempt_s),
        PreemptMode="requeue" if qos.preemptible else "cluster",
        UsageFactor=f"{qos.charge_factor:f}",
        MaxWall=_wall(qos.max_time_s),
        MaxTRESPU=facts.tres_text(_caps(qos)),
        MaxCPUsPU=qos.max_cpus,
        MaxJobsPU=qos.max_running,
    )
    for_nobody = {"per": each(INFINITE, "account user")}
    most = {
        "active_jobs": each(INFINITE, "accruing count"),
        "jobs": {
            "count": INFINITE,
            "active_jobs": {"per": {"account": INFINITE, "user": _limit(qos.max_running)}},
            **for_nobody,
        },
        "tres": {
            "total": (),
            "minutes": {"total": (), "per": each((), "qos job account user")},
            "per": each((), "account job node") | {"user": tres(_caps(qos))},
        },
        "wall_clock": {"per": {"qos": INFINITE, "job": _limit(minutes(qos.max_time_s))}},
        "accruing": for_nobody,
    }
    least = {"priority_threshold": INFINITE, "tres": {"per": {"job": ()}}}
    document: Document = {
        **each(name, "name description"),
        "id": associations.id_of(name),
        "priority": number(qos.priority),
        "usage_factor": number(qos.charge_factor),
        "usage_threshold": INFINITE,
        "limits": {"grace_time": grace_s, "max": most, "factor": INFINITE, "min": least},
        "preempt": {
            "list": policy.preempted_by(name),
            "mode": ["REQUEUE" if qos.preemptible else "DISABLED"],
            "exempt_time": _limit(exempt_s or None),
        },
        "flags": (),
    }
    return Entity(row, document)


async def clusters(site: Site, link: Link) -> list[Entity]:
    everything, _ = await nodes.survey(link)
    root, hosts = Association(None), nodes.host_list(everything)
    own = _row(Name=CLUSTER, ControlHost=CLUSTER, ControlPort=0, RPC=_RPC_VERSION, NodeCount=len(everything))
    own |= _row(NodeName=hosts, Cluster_Nodes=hosts, TRES=nodes.tres(everything, counted=True))
    document: Document = {
        "name": CLUSTER,
        "nodes": hosts,
        "controller": {"host": CLUSTER, "port": 0},
        "rpc_version": _RPC_VERSION,
        "associations": {"root": {"account": ROOT, "cluster": CLUSTER, "partition": "", "user": "", "id": root.id}},
        "tres": tres({"cpu": sum(node.cpus for node in everything), "node": len(everything)}),
        "select_plugin": "",
        "flags": (),
    }
    return [Entity({**of_association(site, root).row, **own}, document)]


def kinds_of_tres() -> Iterator[Entity]:
    for document in tres(dict.fromkeys(TRES_IDS, 0)):
        yield Entity(_row(Type=document["type"], Name=document["name"], ID=document["id"]), document)


def resources(site: Site) -> Iterator[Entity]:
    for limit in site.standings.limits:
        counts = _row(Count=limit.limit, Allocated=limit.limit, LastConsumed=limit.used)
        yield Entity(_row(Name=limit.name, Descr=limit.name, Cluster=CLUSTER, Type="License") | counts)


def _during(start_us: int, end_us: int | None, **values: object) -> Entity:
    times = _row(TimeStart=timestamp(start_us), TimeEnd=timestamp(end_us), Time=timestamp(start_us))
    duration = clock(max(0, (end_us or now_us()) - start_us) // SECOND_US)
    return Entity(_row(Cluster=CLUSTER, Duration=duration, **values) | times, period_us=(start_us, end_us))


async def events(link: Link) -> list[Entity]:
    return [
        _during(it.start_us, it.end_us, Event="Node", NodeName=it.node, State=it.state, Reason=it.reason, User=it.actor)
        for it in await nodes.outages(link)
    ]


async def reservations(link: Link) -> list[Entity]:
    everything, _ = await nodes.survey(link)
    return [
        _during(
            *nodes.period_us(row),
            Name=row.id,
            ID=associations.id_of(row.id),
            NodeName=folded(row.hosts),
            TRES=f"cpu={nodes.reserved_cpus(row, everything)}",
            Flags=",".join(nodes.reservation_flags(row)),
        )
        for row in await nodes.reservations(link)
    ]


async def transactions(link: Link) -> list[Entity]:
    """Each change of the policy."""
    return [
        _during(
            entry.time_us,
            entry.time_us,
            Action="Modify Clusters",
            Actor=entry.actor,
            Where=CLUSTER,
            Info=", ".join(entry.details.get("fields", ())),
        )
        async for page in link.pages(HistoryQuery(types=("policy_applied",)), HistoryPage)
        for entry in page.entries
    ]
