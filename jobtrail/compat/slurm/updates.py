"""`scontrol update`."""

from collections.abc import Callable
from typing import Any

from msgspec import UNSET

from jobtrail.classad.values import quoted
from jobtrail.events.commands import Drain, Edit, Resume
from jobtrail.events.errors import Invalid
from jobtrail.events.selector import Selector
from jobtrail.events.spec import CPUS, DISK, MEMORY, SpecChange
from jobtrail.events.spread import Resize
from jobtrail.jobfiles.slurm import values
from jobtrail.jobfiles.slurm.layout import node_range
from jobtrail.jobfiles.slurm.resources import counted

# Each of Slurm's keys, with the field of the spec that it sets. A mapping is merged into the job's.
_JOB_KEYS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "Account": ("group", lambda text: text or None),
    "ArrayTaskThrottle": ("throttle", lambda text: values.integer(text) or None),
    "Comment": ("attributes", lambda text: {"Comment": text and quoted(text)}),
    "Dependency": ("after", values.dependencies),
    "Gres": ("resources", lambda text: counted(text) or {"gpus": 0}),
    "JobName": ("name", str),
    "MinMemoryNode": ("resources", lambda text: {MEMORY: values.size_mib(text)}),
    "MinTmpDiskNode": ("resources", lambda text: {DISK: values.size_mib(text)}),
    "Name": ("name", str),
    "Nice": ("priority", lambda text: -values.integer(text)),
    "NumCPUs": ("resources", lambda text: {CPUS: values.positive(text)}),
    "NumNodes": ("spread", lambda text: {"nodes": node_range(text)}),
    "NumTasks": ("spread", lambda text: {"tasks": values.positive(text)}),
    "Partition": ("partition", lambda text: text or None),
    "Priority": ("priority", values.integer),
    "QOS": ("qos", lambda text: text or None),
    "Requeue": ("requeue", lambda text: values.choice(text, "0", "1") == "1"),
    "ReservationName": ("reservation", lambda text: text or None),
    "StartTime": ("begin_us", values.moment_us),
    "TasksPerNode": ("spread", lambda text: {"tasks_per_node": values.positive(text)}),
    "TimeLimit": ("time_limit_s", values.time_limit_s),
}


def settings_of(words: list[str]) -> dict[str, str]:
    """With the keys in lower case. `TimeLimit+=5` is read as `TimeLimit=+5`."""
    settings = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not (key and equals):
            raise Invalid(f"Invalid input: {word[:80]}; write KEY=VALUE")
        settings[key.lower().rstrip("+-")] = key[-1] + value if key[-1] in "+-" else value
    return settings


def job_edit(settings: dict[str, str]) -> Edit:
    """It has yet to get its selector."""
    fields: dict[str, Any] = {}
    for typed, text in settings.items():
        keys = [key for key in _JOB_KEYS if key.lower().startswith(typed)]
        if len(keys) != 1:
            raise Invalid(f"Update of this parameter is not supported: {typed[:80]}; use {', '.join(_JOB_KEYS)}")
        field, parse = _JOB_KEYS[keys[0]]
        try:
            value = parse(text)
        except Invalid as error:
            raise Invalid(f"Invalid {keys[0]} value: {error}") from None
        fields[field] = fields.get(field, {}) | value if isinstance(value, dict) else value
    if not fields:
        raise Invalid("No changes specified")
    if fields.get("resources", {}).get(MEMORY) == 0:  # which is all of a node's
        fields["exclusive"] = True
    if "spread" in fields:
        fields["spread"] = resize = Resize(**fields["spread"])
        if cpus := fields.get("resources", {}).get(CPUS):  # beside a new size, the change has those of each task
            if not resize.tasks or cpus % resize.tasks:
                raise Invalid("beside a change of nodes or tasks, NumCPUs must be a multiple of a NumTasks")
            fields["resources"][CPUS] = cpus // resize.tasks
    throttle = fields.pop("throttle", UNSET)
    return Edit(Selector(), SpecChange(**fields), throttle, reason="scontrol update")


def is_relative(time_limit: str) -> bool:
    return time_limit.startswith(("+", "-")) and time_limit != "-1"


def moved_limit(limit_s: int | None, by: str) -> str:
    """The limit as Slurm spells it, after a change like `+30`."""
    if limit_s is None:
        raise Invalid("the job has no time limit to add to or take from")
    if (moved_s := limit_s + int(f"{by[0]}{values.time_limit_s(by[1:]) or 0}")) <= 0:
        raise Invalid("TimeLimit decrement is larger than the time limit")
    return f"0:{moved_s}"


def node_change(hosts: str, settings: dict[str, str]) -> Drain | Resume:
    if others := settings.keys() - {"state", "reason"}:
        raise Invalid(f"Update of this parameter is not supported: {min(others)[:80]}; use State and Reason")
    state = values.choice(settings.get("state", ""), "drain", "down", "resume", "undrain", "idle")
    reason = settings.get("reason", "")
    if state not in ("drain", "down"):
        return Resume(hosts, reason=reason)
    if not reason:
        raise Invalid("You must specify a reason when DOWNING or DRAINING a node. Request denied")
    return Drain(hosts, force=state == "down", reason=reason)
