"""`sshare`: the standings of `jobtrail priority`, in Slurm's terms."""

import math
from collections import defaultdict
from functools import partial
from typing import NamedTuple

from jobtrail.client.link import Link
from jobtrail.compat.output import say_all
from jobtrail.compat.slurm import accounting, associations, documents, unix
from jobtrail.compat.slurm.associations import Association, Site
from jobtrail.compat.slurm.columns import Field
from jobtrail.compat.slurm.command import split
from jobtrail.compat.slurm.documents import INFINITE, ZERO, Document, number
from jobtrail.compat.slurm.reporting import Report
from jobtrail.events.queries import Balance
from jobtrail.jobfiles.slurm.environment import CLUSTER
from jobtrail.jobfiles.slurm.flags import Flags
from jobtrail.terminal.connection import with_pool

_FLAGS = Flags("""
    A|accounts= a|all M|clusters|cluster= o|format= e|helpformat json? l|long n|noheader p|parsable P|parsable2
    m|partition u|users= U|Users v|verbose yaml? h|help|usage V|version
""")
_FORMAT = "Account,User,{}RawShares,NormShares,RawUsage,EffectvUsage,FairShare"
_LONG_FORMAT = (
    "Account,User,{}RawShares,NormShares,RawUsage,NormUsage,EffectvUsage,FairShare,LevelFS,GrpTRESMins,TRESRunMins"
)
_LEAST_USAGE = 0.5  # which a user has who has run nothing


class _Share(NamedTuple):
    association: Association
    shares: int
    share: float
    """Among its siblings."""
    usage_s: int
    """Charged CPU-seconds, of which each counts half after a half-life."""
    of_all: float
    of_parent: float
    """Both are its part of a usage."""
    fair_share: float | None
    """A user's priority, over the highest of any."""
    budget: Balance | None
    indent: int = 0

    @property
    def level(self) -> float:
        return self.share / self.of_parent if self.of_parent else math.inf


def _below_root(row: _Share, text: object) -> object:
    return text if row.association.parent else ""


_FIELDS: list[Field[_Share]] = [
    Field("-20", "Account", lambda row: " " * row.indent + row.association.account),
    Field("10", "Cluster", lambda row: CLUSTER),
    Field("13", "EffectvUsage", lambda row: f"{row.of_parent:f}"),
    Field("10", "FairShare", lambda row: "" if row.fair_share is None else f"{row.fair_share:f}"),
    Field("30", "GrpTRESMins", lambda row: f"billing={row.budget.budget_hours * 60:.0f}" if row.budget else ""),
    Field(
        "30", "GrpTRESRaw", lambda row: f"billing={row.budget.spent_hours * 60 if row.budget else row.usage_s / 60:.0f}"
    ),
    Field("6", "ID", lambda row: row.association.id),
    Field("10", "LevelFS", lambda row: _below_root(row, f"{row.level:f}")),
    Field("11", "NormShares", lambda row: f"{row.share:f}"),
    Field("11", "NormUsage", lambda row: _below_root(row, f"{row.of_all:f}")),
    Field("12", "Partition", lambda row: ""),
    Field("10", "RawShares", lambda row: _below_root(row, row.shares)),
    Field("11", "RawUsage", lambda row: row.usage_s),
    Field("30", "TRESRunMins", lambda row: f"billing={row.budget.promised_hours * 60:.0f}" if row.budget else ""),
    Field("10", "User", lambda row: row.association.user or ""),
]


def main(arguments: list[str]) -> int:
    typed = Report("sshare", _FLAGS, arguments)
    typed.refuse_others()
    documents.check(typed)
    if "helpformat" in typed:
        accounting.list_fields(_FIELDS, width=17)
        return 0
    usual = (_LONG_FORMAT if "long" in typed else _FORMAT).format("Partition," if "partition" in typed else "")
    columns = [accounting.column(_FIELDS, item) for item in typed.listed("format") or split([usual])]
    rows = with_pool(partial(_rows, typed, is_bare=[column.field.heading for column in columns] == ["Account"]))
    if documents.is_asked(typed):
        documents.dump(typed, {"shares": {"shares": list(map(_document, rows)), "total_shares": 0}})
        return 0
    typed.name_the_cluster()
    say_all(accounting.table(typed, columns, (accounting.cells(columns, row) for row in rows)))
    return 0


async def _rows(typed: Report, link: Link, *, is_bare: bool) -> list[_Share]:
    shares = _shares(await associations.site(link))
    users = {name for each in typed.listed("users") for name in (each, unix.login(each))} or {link.profile.user}
    accounts = typed.listed("accounts")
    chosen = [
        each
        for each in shares
        if (not accounts or each.account in accounts)
        and (("all" in typed or each.user in users) if each.user else "Users" not in typed)
    ]
    if is_bare and "Users" in typed:
        chosen = associations.without_root(chosen)
    indents: dict[Association | None, int] = {}
    for each in chosen:
        indents[each] = indents.get(each.parent, -1) + 1
    return [shares[each]._replace(indent=indents[each]) for each in chosen]


def _shares(site: Site) -> dict[Association, _Share]:
    tree, policy = list(site.tree()), site.policy
    known = {Association(row.group, row.user): row for row in site.standings.users}
    usage_s: dict[Association | None, float] = defaultdict(float)
    for association, row in known.items():
        above: Association | None = association
        while above:
            usage_s[above] += max(0, row.usage - _LEAST_USAGE) * policy.half_life_s / math.log(2)
            above = above.parent

    # Users share their account by their factors, and accounts their parent by their quotas.
    weights = {each: 1 / _factor(site, each) if each.user else site.shares(each) for each in tree}
    sums: dict[tuple[Association | None, bool], float] = defaultdict(float)
    for each, weight in weights.items():
        sums[each.parent, bool(each.user)] += weight
    priorities = {
        each: weights[each] / (known[each].usage if each in known else _LEAST_USAGE) for each in tree if each.user
    }
    highest = max(priorities.values(), default=0)
    budgets = {Association(row.name): row.budget for row in site.standings.groups}
    return {
        each: _Share(
            each,
            site.shares(each),
            share=_part(weights[each], sums[each.parent, bool(each.user)]) if each.parent else 0.0,
            usage_s=round(usage_s[each]),
            of_all=_part(usage_s[each], usage_s[Association(None)]),
            of_parent=_part(usage_s[each], usage_s[each.parent]) if each.parent else 1.0,
            fair_share=_part(priorities[each], highest) if each.user else None,
            budget=budgets.get(each),
        )
        for each in tree
    }


def _factor(site: Site, association: Association) -> float:
    of_group = next((row.priority_factor for row in site.standings.groups if row.name == association.group), 1.0)
    return (site.policy.for_user(association.user or "").priority_factor or 1.0) * of_group


def _part(amount: float, whole: float) -> float:
    return amount / whole if whole else 0.0


def _document(row: _Share) -> Document:
    association, budget = row.association, row.budget
    billed = {
        "run_seconds": number(round(budget.promised_hours * 3600)) if budget else ZERO,
        "group_minutes": number(round(budget.budget_hours * 60)) if budget else INFINITE,
        "usage": float(row.usage_s),
    }
    return {
        "id": association.id,
        "cluster": CLUSTER,
        "name": association.user or association.account,
        "parent": association.parent.account if association.parent else "",
        "partition": "",
        "type": ["USER" if association.user else "ASSOCIATION"],
        "shares": number(row.shares),
        "shares_normalized": number(row.share),
        "usage": row.usage_s,
        "usage_normalized": number(row.of_all),
        "effective_usage": number(row.of_parent),
        "fairshare": {
            "factor": number(row.fair_share or 0.0),
            "level": number(row.level) if row.of_parent else INFINITE,
        },
        "tres": {name: [{"name": "billing", "value": value}] for name, value in billed.items()},
    }
