"""A slurm.conf: its partitions, its licences, and the settings of the whole cluster that a policy has too."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from jobtrail import hosts
from jobtrail.events.errors import Invalid
from jobtrail.events.policy import Group, Partition, Policy, Weights
from jobtrail.events.spec import CPUS, GPU_MODEL_PREFIX, GPUS, PROCESS_LIMITS
from jobtrail.jobfiles.imports.report import Check, Report
from jobtrail.jobfiles.imports.settings import Fields, Setting, Settings, listed
from jobtrail.jobfiles.imports.slurm_lines import RECORDS, Lines
from jobtrail.jobfiles.slurm import resources, values

_HOST_ITEM = re.compile(r"(?:\[[^][]*\]|[^\s,])+")
_WEIGHT = re.compile(r"(?:(cpu|mem)|(?:gres|license)/([\w.:-]+))=([0-9]{1,12}\.?[0-9]*|\.[0-9]+)([kmgtp]?)")
_WHY_NOT = {
    "AllowQos": "so every QOS may use it",
    "DenyAccounts": "so they may use it; list the others in `groups`",
    "DenyQos": "so every QOS may use it",
    "DefMemPerCPU": "a default is for the whole job; set default_memory",
    "DefMemPerNode": "default_memory is the whole pool's",
    "PreemptMode": "a QOS `preempts` others",
    "PreemptType": "a QOS `preempts` others",
    "PriorityTier": "give a QOS a `priority`",
    **dict.fromkeys(("Prolog", "Epilog", "HealthCheckProgram"), "give it to the workers as a hook"),
    **dict.fromkeys(("MailDomain", "MailProg"), "see [notifications]"),
}


def read(text: str, source: str, report: Report, check: Check, accounts: Policy) -> Policy:
    """`accounts` is what a dump of the cluster's accounts has given, if one is imported too."""
    records: dict[str, list[list[Setting]]] = {key: [] for key in RECORDS}
    general: list[Setting] = []
    for line in Lines(text, source, report):
        if (key := line[0].key.lower()) in records:
            records[key].append(line)
        else:
            general += line
    settings = Settings(general, report)
    policy = settings.carried(accounts, _OF_THE_CLUSTER, check)
    if licences := settings.take("Licenses"):
        policy = _with_licences(policy, licences, report, check)
    settings.leave_out_the_rest(_WHY_NOT)
    for first, *_ in (*records["downnodes"], *records["frontendname"]):
        report.left_out(first.line, f"{first.title}={first.text}")
    nodes = _Nodes(_with_defaults(records["nodename"]), records["nodeset"], report)
    partitions = _Partitions(policy, nodes, report, check)
    for first, others in _with_defaults(records["partitionname"]):
        with report.leaving_out(first.line, f"{first.title}={first.text}"):
            partitions.add(first.text, Settings(others, report))
    return partitions.policy


def _with_licences(policy: Policy, setting: Setting, report: Report, check: Check) -> Policy:
    """Each is read alone, so that one which a policy cannot name takes no other with it."""
    limits = dict(policy.limits)
    for item in listed(setting.text):
        with report.leaving_out(setting.line, f"{setting.title}={item[:80]}"):
            check(Policy(limits=(found := resources.counted(item))))
            limits |= found
    with report.leaving_out(setting.line, setting.title):
        check(licensed := replace(policy, limits=limits))
        return licensed
    return policy


def _with_defaults(lines: list[list[Setting]]) -> list[tuple[Setting, list[Setting]]]:
    """Each line's first setting and its others, after those of the DEFAULT lines above it."""
    defaults: list[Setting] = []
    found = []
    for first, *others in lines:
        if first.text.upper() == "DEFAULT":
            defaults += others
        else:
            found.append((first, [*defaults, *others]))
    return found


def _half_life(text: str) -> Fields:
    if not (half_life_s := values.time_limit_s(text)):
        raise Invalid("past use is always forgotten")
    return {"half_life_s": half_life_s}


def _limits(text: str) -> set[str]:
    names = set(values.propagated(text).split(","))
    return set(PROCESS_LIMITS) if "all" in names else names - {"none"}


def _yes(text: str) -> bool:
    return values.choice(text, "yes", "no", "true", "false", "1", "0") in ("yes", "true", "1")


_OF_THE_CLUSTER: dict[str, Callable[[str], Fields]] = {
    "DefMemPerNode": lambda text: {"default_memory_mib": None if _is_endless(text) else values.size_mib(text) or None},
    "KillWait": lambda text: {"kill_grace_s": values.integer(text)},
    "PriorityDecayHalfLife": _half_life,
    "PrologEpilogTimeout": lambda text: {"launch_timeout_s": values.integer(text)},
    "PropagateResourceLimits": lambda text: {"propagate_except": tuple(sorted({*PROCESS_LIMITS} - _limits(text)))},
    "PropagateResourceLimitsExcept": lambda text: {"propagate_except": tuple(sorted(_limits(text)))},
    "SchedulerType": lambda text: {
        "backfill": values.choice(text, "sched/backfill", "sched/builtin") != "sched/builtin"
    },
    "SlurmdTimeout": lambda text: {"lease_s": values.integer(text)},
}


def _is_endless(text: str) -> bool:
    return text.lower() in ("unlimited", "infinite")


def _resource(gres: str) -> str:
    return GPUS if gres == "gpu" else re.sub("^gpu:", GPU_MODEL_PREFIX, gres)


def _weights(text: str) -> Weights:
    weights = {CPUS: 0.0}  # as in Slurm, what is not named is free
    for item in listed(text.lower()):
        if not (match := _WEIGHT.fullmatch(item)):
            raise values.not_a("a weight of CPU, Mem, GRES/NAME or License/NAME", item)
        kind, name, number, unit = match.groups()
        if kind == "mem":  # ours is for a GiB
            weights["memory"] = float(number) * 1024.0 ** (2 - "kmgtp".index(unit or "m"))
        else:
            name = CPUS if kind else _resource(name)
            weights[name] = float(number) / 1024 ** " kmgtp".index(unit or " ")
    return weights


class _Nodes:
    """The hosts that the file defines, and its sets of them."""

    def __init__(self, nodes: list[tuple[Setting, list[Setting]]], sets: list[list[Setting]], report: Report) -> None:
        self._features: dict[str, list[str]] = {}
        self._sets = {first.text: others for first, *others in sets}
        for first, others in nodes:
            features = [each.text for each in others if each.key.lower() in ("feature", "features")]
            with report.leaving_out(first.line, f"{first.title}={first.text}"):
                self._features |= dict.fromkeys(values.hostnames(first.text), listed("".join(features[-1:])))
                raise Invalid("a node says what it has when its worker joins")

    def named(self, text: str) -> str:
        """The host list for a partition's Nodes."""
        names = [name for item in _HOST_ITEM.findall(text) for name in self._of_item(item)]
        if not names:
            raise Invalid("it has no nodes, or the file does not define them")
        return hosts.folded(names)

    def _of_item(self, item: str) -> list[str]:
        if item not in self._sets:
            return self._listed(item)
        given = {each.key.lower(): each.text for each in self._sets[item]}
        with_feature = [name for name, features in self._features.items() if given.get("feature") in features]
        return self._listed(given.get("nodes", "")) + with_feature

    def _listed(self, text: str) -> list[str]:
        return list(self._features) if text.upper() == "ALL" else values.hostnames(text)


class _Partitions:
    def __init__(self, policy: Policy, nodes: _Nodes, report: Report, check: Check) -> None:
        self.policy, self._nodes, self._report, self._check = policy, nodes, report, check
        self._has_dump = bool(policy.groups)

    def add(self, name: str, settings: Settings) -> None:
        def check(partition: Partition) -> None:
            self._check(replace(self.policy, partitions={name: partition}))

        nodes = settings.take("Nodes")
        partition = Partition(self._nodes.named(nodes.text if nodes else ""))
        check(partition := replace(partition, **self._access(settings)))
        readers: dict[str, Callable[[str], Fields]] = {
            "Default": lambda text: {"default": _yes(text)},
            "MaxTime": lambda text: {"max_time_s": values.time_limit_s(text)},
            "DefaultTime": lambda text: {
                "default_time_s": None if text.upper() == "NONE" else values.time_limit_s(text)
            },
            "TRESBillingWeights": lambda text: {"weights": _weights(text)},
            "State": _state,
        }
        partition = settings.carried(partition, readers, check)
        settings.leave_out_the_rest(_WHY_NOT)
        earlier = self.policy.partitions
        if partition.default:  # as in Slurm, the last one counts
            earlier = {each: replace(other, default=False) for each, other in earlier.items()}
        self.policy = replace(self.policy, partitions=earlier | {name: partition})

    def _access(self, settings: Settings) -> Fields:
        given = (settings.take(key) for key in ("AllowAccounts", "AllowGroups"))
        accounts, unix_groups = (each if each and each.text.upper() not in ("", "ALL") else None for each in given)
        if (root_only := settings.take("RootOnly")) and _yes(root_only.text):
            return {"members": ("root",)}
        if accounts and unix_groups:
            cause = "a partition would admit those of either list, so it keeps only AllowAccounts"
            self._report.left_out(unix_groups.line, unix_groups.title, cause)
        if accounts:
            names = listed(accounts.text.lower())
            return {} if "root" in names else {"groups": tuple(self._group(name, accounts) for name in names)}
        return {"members": tuple(f"@{name}" for name in listed(unix_groups.text))} if unix_groups else {}

    def _group(self, account: str, setting: Setting) -> str:
        groups = self.policy.groups
        if found := next((name for name in groups if name.rpartition(".")[2] == account), None):
            return found
        self._check(Policy(groups={account: Group()}))
        self.policy = replace(self.policy, groups=groups | {account: Group(members=())})
        advice = "give it members" if self._has_dump else "give it members, or import a `sacctmgr dump` with this file"
        self._report.note(setting.line, f"{setting.title} names {account}, which becomes an empty group; {advice}")
        return account


def _state(text: str) -> Fields:
    if text.upper() != "UP":
        raise Invalid("a partition is always up, so it will run jobs unless you drain its nodes")
    return {}
