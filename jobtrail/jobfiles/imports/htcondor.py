"""HTCondor's accounting groups. Where a setting is absent, the group gets HTCondor's default and not ours."""

from msgspec.structs import replace

from jobtrail.events.errors import Invalid
from jobtrail.events.policy import Group, Policy, lineage
from jobtrail.jobfiles.htcondor import values
from jobtrail.jobfiles.imports.knobs import Knobs
from jobtrail.jobfiles.imports.report import Check, Report

_USUAL_FACTOR = 1000.0
_PER_GROUP = ("GROUP_QUOTA_", "GROUP_ACCEPT_SURPLUS_", "GROUP_AUTOREGROUP_", "GROUP_PRIO_FACTOR_")
_POOL_SIZE = ("NEGOTIATOR_SLOT_POOLSIZE_CONSTRAINT", "GROUP_DYNAMIC_MACH_CONSTRAINT")
_OVERSUBSCRIPTION = "NEGOTIATOR_ALLOW_QUOTA_OVERSUBSCRIPTION"


def read(text: str, source: str, report: Report, check: Check) -> Policy:
    knobs = Knobs(text, source, report)
    policy = Policy(groups=_Groups(knobs, report).accepted(check))
    if half_life_s := knobs.get("PRIORITY_HALFLIFE", values.number):
        with report.leaving_out(knobs.line("PRIORITY_HALFLIFE"), "PRIORITY_HALFLIFE"):
            check(Policy(half_life_s=round(half_life_s)))
            policy = replace(policy, half_life_s=round(half_life_s))
    for name in _POOL_SIZE:
        if not policy.quota_nodes and (constraint := knobs.get(name, str)):
            with report.leaving_out(knobs.line(name), name):
                check(replace(policy, quota_nodes=constraint))
                policy = replace(policy, quota_nodes=constraint)
                report.note(
                    knobs.line(name), f"{name} becomes quota_nodes; give the nodes the attributes that it reads"
                )
    if knobs.get(_OVERSUBSCRIPTION, values.truth):
        report.left_out(knobs.line(_OVERSUBSCRIPTION), _OVERSUBSCRIPTION, "quotas that exceed the pool are scaled down")

    for name, _, place in knobs.unread():
        is_per_group = name.upper().startswith(_PER_GROUP) and "_ROUND" not in name.upper()
        report.left_out(place.line, name, "its group is not in GROUP_NAMES" if is_per_group else "")
    for warning in knobs.warnings():
        report.note(None, warning)
    return policy


def _names(text: str) -> list[str]:
    if "#" in text or '"' in text:
        raise Invalid("names take no quotes, and a comment needs a line of its own")
    return values.listed(text)


class _Groups:
    """The groups in GROUP_NAMES, with their settings."""

    def __init__(self, knobs: Knobs, report: Report) -> None:
        self._knobs, self._report = knobs, report
        self._line = knobs.line("GROUP_NAMES")
        self._surplus = knobs.get("GROUP_ACCEPT_SURPLUS", values.truth)
        self._regroups = knobs.get("GROUP_AUTOREGROUP", values.truth)
        listed = knobs.get("GROUP_NAMES", _names) or []
        self._names = {name.lower(): name for name in sorted(listed, key=lambda name: name.count("."))}
        """Each group's spelling, by its name in lower case. Parents come first."""
        self._groups = {key: self._as_written(name) for key, name in self._names.items()}
        usual = knobs.get("DEFAULT_PRIO_FACTOR", values.number)
        if usual or any(group.priority_factor for group in self._groups.values()):
            for key, group in self._groups.items():
                self._groups[key] = replace(group, priority_factor=group.priority_factor or usual or _USUAL_FACTOR)
        self._give_parents_quotas()

    def accepted(self, check: Check) -> dict[str, Group]:
        groups: dict[str, Group] = {}
        spelt: dict[str, str] = {}
        for key, name in self._names.items():
            parent, dot, leaf = name.rpartition(".")
            with self._report.leaving_out(self._line, f"the group {name}"):
                if dot and parent.lower() not in spelt:
                    raise Invalid(f"its parent {parent[:200]} is missing")
                name = spelt.get(parent.lower(), "") + dot + leaf
                above = {each: groups[each] for each in lineage(name)[1:]}
                group = self._workable(name, self._groups[key], next(iter(above.values()), None))
                check(Policy(groups=above | {name: group}))
                groups[name], spelt[key] = group, name
        return groups

    def _as_written(self, name: str) -> Group:
        knobs, report = self._knobs, self._report
        static, dynamic = f"GROUP_QUOTA_{name}", f"GROUP_QUOTA_DYNAMIC_{name}"
        quota, share = knobs.get(static, values.number), knobs.get(dynamic, values.number)
        if quota is not None and share is not None:
            report.left_out(knobs.line(dynamic), dynamic, "a static quota goes first")
        if quota and quota != round(quota):
            report.note(knobs.line(static), f"{static} = {quota:g} is rounded to whole CPUs")
        surplus = knobs.get(f"GROUP_ACCEPT_SURPLUS_{name}", values.truth)
        setting = f"GROUP_AUTOREGROUP_{name}"
        regroups = knobs.get(setting, values.truth)
        if regroups is None:
            regroups, setting = self._regroups, "GROUP_AUTOREGROUP"
        if regroups:
            report.note(
                knobs.line(setting),
                f"{setting} becomes accept_surplus: spare CPUs go by quota and not by user priority, "
                "and a parent that accepts none still caps its children",
            )
        return Group(
            quota=(round(quota) or 1) if quota else None,
            share=float(share) if share and quota is None else None,
            accept_surplus=bool(regroups or (self._surplus if surplus is None else surplus)),
            priority_factor=knobs.get(f"GROUP_PRIO_FACTOR_{name}", lambda text: float(values.number(text))),
        )

    def _give_parents_quotas(self) -> None:
        """Gives a parent with no quota the sum of its children's, as HTCondor by default lets them have theirs."""
        below: dict[str, int] = {}
        for key, group in reversed(self._groups.items()):
            if below.get(key) and not (group.quota or group.share):
                group = self._groups[key] = replace(group, quota=below[key])
                self._report.note(self._line, f"{self._names[key]} has no quota, so it gets the sum of its children's")
            parent = key.rpartition(".")[0]
            below[parent] = below.get(parent, 0) + (group.quota or 0)

    def _workable(self, name: str, group: Group, parent: Group | None) -> Group:
        if group.share and parent and not (parent.quota or parent.share):
            dynamic = f"GROUP_QUOTA_DYNAMIC_{name}"
            self._report.left_out(self._knobs.line(dynamic), dynamic, "its parent has no quota to share")
            group = replace(group, share=None)
        if group.accept_surplus or group.quota or group.share:
            return group
        self._report.note(self._line, f"{name} has no quota and no surplus, so its jobs never ran; it gets no members")
        return replace(group, accept_surplus=True, members=())
