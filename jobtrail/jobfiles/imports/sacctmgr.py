"""A dump of Slurm's accounts, as groups, users' limits and QOSs."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from msgspec.structs import asdict, replace

from jobtrail.events.errors import Invalid
from jobtrail.events.policy import Group, Policy, Qos, UserPolicy, lineage
from jobtrail.jobfiles.imports import associations
from jobtrail.jobfiles.imports.associations import Entry
from jobtrail.jobfiles.imports.report import Check, Report
from jobtrail.jobfiles.imports.settings import Fields, Setting, Settings, listed
from jobtrail.jobfiles.slurm import values

Readers = dict[str, Callable[[str], Fields]]

_AS_THE_PARENT = "2147483647"  # how a dump writes Fairshare=parent
_CLEARED = "-1"
_FOR_EACH_USER: Readers = {
    "MaxJobs": lambda text: {"max_running": _count(text)},
    "MaxSubmitJobs": lambda text: {"max_queued": _count(text)},
}
_OF_A_USER = {"cpu": "max_cpus", "gres/gpu": "max_gpus", "mem": "max_memory_mib"}
_OF_A_GROUP = {"cpu": "quota", "gres/gpu": "gpu_quota", "mem": "memory_quota_mib"}
_WHY_NOT = {
    "AdminLevel": "use `jobtrail user add --admin`",
    "DefaultAccount": "a job is in a group only if it names one",
    "Partition": "the line holds for every partition",
    "Preempt": "give it `preempts`, and the others `preemptible`",
    "QOS": "the file does not define the QOSs, so they are only labels until the policy does",
}


def read(text: str, source: str, report: Report, check: Check) -> Policy:
    return _Import(*associations.read(text, source, report), report, check).policy()


def _count(text: str) -> int | None:
    return None if text == _CLEARED else values.integer(text)


def _factor(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?", text):
        raise values.not_a("a number", text)
    return float(text)


def _shares(entry: Entry) -> int:
    """1 is Slurm's default."""
    return int(setting.text) if (setting := entry.own("Fairshare")) and _is_share(setting.text) else 1


def _is_share(text: str) -> bool:
    return text != _AS_THE_PARENT and re.fullmatch("[0-9]{1,10}", text) is not None


class _Import:
    def __init__(self, root: Entry, qos_entries: list[Entry], report: Report, check: Check) -> None:
        self._root, self._qos_entries, self._report, self._check = root, qos_entries, report, check
        self._places: defaultdict[str, list[Entry]] = defaultdict(list)
        """Each user's lines."""
        self._most_shares = {each.name: max(map(_shares, each.users), default=0) for each in root.walk()}
        """Of any user in each account."""
        for account in root.walk():
            for user in account.users:
                self._places[user.name].append(user)

    def policy(self) -> Policy:
        settings = Settings(self._root.settings, self._report)
        defaults = settings.carried(UserPolicy(), _FOR_EACH_USER, lambda it: self._check(Policy(user_defaults=it)))
        longest: Readers = {"MaxWallDurationPerJob": lambda text: {"max_time_s": values.time_limit_s(text)}}
        policy = settings.carried(Policy(user_defaults=defaults), longest, self._check)
        if self._qos_entries:
            settings.take("DefaultQOS")
        self._finish(settings)
        groups: dict[str, Group] = {}
        self._add_groups(self._root, "", groups)
        if nested := next((name for name in groups if "." in name), None):
            self._report.note(None, f"an account below another goes by its whole name, as in `sbatch -A {nested}`")
        return replace(policy, groups=groups, users=dict(self._users(defaults)), qos=dict(self._qos(policy)))

    def _finish(self, settings: Settings) -> None:
        """Reports the rest, but for what other entries have read."""
        if (shares := settings.take("Fairshare")) and not _is_share(shares.text):
            self._report.left_out(shares.line, shares.title, "it is no number of shares, so it counts as 1")
        for key in (*_FOR_EACH_USER, *(["QOS"] if self._qos_entries else [])):
            settings.take(key)
        settings.leave_out_the_rest(_WHY_NOT)

    def _amounts(self, setting: Setting | None, fields: dict[str, str]) -> Fields:
        """Of a list like `cpu=100,mem=200G`, those that have a field."""
        if setting is None:
            return {}
        found = {}
        for item in listed(setting.text.lower()):
            name, _, amount = item.partition("=")
            with self._report.leaving_out(setting.line, f"{setting.title} {name}"):
                if name not in fields:
                    raise Invalid(f"only {', '.join(fields)} can be limited here")
                if amount != _CLEARED:
                    found[fields[name]] = values.size_mib(amount) if name == "mem" else values.integer(amount)
        return found

    def _add_groups(self, parent: Entry, prefix: str, groups: dict[str, Group]) -> None:
        total = sum(map(_shares, parent.accounts))
        for account in parent.accounts:
            name = prefix + account.name
            with self._report.leaving_out(account.line, f"Account {account.name}, with all below it,"):
                if "." in account.name:
                    raise Invalid("a dot in a group's name would make it the child of another")
                above = {each: groups[each] for each in lineage(name)[1:]}
                groups[name] = self._group(account, name, above, _shares(account) / (total or 1))
                self._add_groups(account, f"{name}.", groups)

    def _group(self, account: Entry, name: str, above: dict[str, Group], share: float) -> Group:
        def check(group: Group) -> None:
            self._check(Policy(groups=above | {name: group}))

        check(group := Group(members=tuple(dict.fromkeys(user.name for user in account.users))))
        settings = Settings(account.settings, self._report)
        if share:
            with self._report.leaving_out(account.line, f"Account {account.name} Fairshare"):
                check(changed := replace(group, share=float(f"{share:.6g}")))
                group = changed
        readers: Readers = {
            "GrpTRES": lambda _: self._cap(account.own("GrpTRES")),
            "GrpTRESMins": lambda _: self._budget(account.own("GrpTRESMins")),
        }
        group = settings.carried(group, readers, check)
        self._finish(settings)
        return group

    def _cap(self, setting: Setting | None) -> Fields:
        if not (setting and (amounts := self._amounts(setting, _OF_A_GROUP))):
            return {}
        if not amounts.get("quota"):
            raise Invalid("a group is capped by its quotas, and this sets none for CPUs")
        text = "becomes a quota with no surplus, in place of the Fairshare"
        gpus = "" if "gpu_quota" in amounts else "; to use GPUs the group needs a gpu_quota"
        self._report.note(setting.line, f"{setting.title} {text}{gpus}")
        return amounts | {"share": None, "accept_surplus": False}

    def _budget(self, setting: Setting | None) -> Fields:
        amounts = self._amounts(setting, {"cpu": "cpu", "billing": "billing"})
        if not (setting and amounts):
            return {}
        self._report.note(setting.line, f"{setting.title} becomes a budget for each month; check its budget_period")
        return {"budget_hours": round(amounts["billing" if "billing" in amounts else "cpu"] / 60, 3)}

    def _users(self, defaults: UserPolicy) -> Iterator[tuple[str, UserPolicy]]:
        for name, places in self._places.items():
            terms = self._merged([self._user(place) for place in places], places[0])
            own = {key: value for key, value in asdict(terms).items() if value != getattr(defaults, key)}
            if (terms := UserPolicy(**own)) != UserPolicy():
                yield name, terms

    def _user(self, place: Entry) -> UserPolicy:
        inherited = filter(None, map(place.inherited, _FOR_EACH_USER))
        settings = Settings([*inherited, *place.settings], self._report)
        readers: Readers = _FOR_EACH_USER | {
            "GrpJobs": _FOR_EACH_USER["MaxJobs"],
            "GrpSubmitJobs": _FOR_EACH_USER["MaxSubmitJobs"],
            "GrpTRES": lambda _: self._amounts(place.own("GrpTRES"), _OF_A_USER),
        }
        terms = settings.carried(UserPolicy(), readers, lambda it: self._check(Policy(users={place.name: it})))
        self._finish(settings)
        # Users who always have jobs waiting settle at charges in proportion to 1 / sqrt(factor).
        most = self._most_shares[(place.parent or self._root).name]
        factor = min((most / (_shares(place) or 1e-6)) ** 2, 1e12) if most else 1
        return replace(terms, priority_factor=None if factor == 1 else round(factor, 3))

    def _merged(self, alternatives: list[UserPolicy], first: Entry) -> UserPolicy:
        """A user has one set of terms, so of those in several accounts each term is the most generous."""
        if len(set(alternatives)) > 1:
            text = "has other limits or shares in each account, and gets the most generous of each for all their jobs"
            self._report.note(first.line, f"User {first.name} {text}")
        columns = {key: [getattr(each, key) for each in alternatives] for key in UserPolicy.__struct_fields__}
        generous = {key: min if key == "priority_factor" else max for key in columns}
        return UserPolicy(**{key: None if None in it else generous[key](it) for key, it in columns.items()})

    def _qos(self, policy: Policy) -> Iterator[tuple[str, Qos]]:
        allowed = {user: set().union(*(place.qos_names() for place in places)) for user, places in self._places.items()}
        usual = setting.text.lower() if (setting := self._root.own("DefaultQOS")) else "normal"
        for entry in self._qos_entries:
            with self._report.leaving_out(entry.line, f"QOS {entry.name}"):
                members = tuple(user for user, names in allowed.items() if entry.name in names)
                is_for_all = len(members) == len(allowed)
                qos = Qos(default=entry.name == usual and is_for_all, members=None if is_for_all else members)
                yield entry.name, self._with_terms(qos, entry, policy)

    def _with_terms(self, qos: Qos, entry: Entry, policy: Policy) -> Qos:
        def check(qos: Qos) -> None:
            self._check(replace(policy, qos={entry.name: qos}))

        check(qos)
        readers: Readers = {
            "Priority": lambda text: {"priority": values.integer(text)},
            "UsageFactor": lambda text: {"charge_factor": _factor(text)},
            "MaxWallDurationPerJob": lambda text: {"max_time_s": values.time_limit_s(text)},
            "MaxJobsPerUser": _FOR_EACH_USER["MaxJobs"],
            "MaxTRESPerUser": lambda _: self._amounts(entry.own("MaxTRESPerUser"), _OF_A_USER),
        }
        settings = Settings(entry.settings, self._report)
        if (qos := settings.carried(qos, readers, check)).priority:
            self._report.note(
                entry.line, f"QOS {entry.name} Priority now puts its jobs before all those of a lower one"
            )
        settings.leave_out_the_rest(_WHY_NOT)
        return qos
