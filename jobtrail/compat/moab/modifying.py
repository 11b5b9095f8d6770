"""From the assignments of `mjobctl -m` to the settings that qalter would have."""

import re
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import NamedTuple

from jobtrail.compat.moab import times
from jobtrail.compat.moab.command import BadUsage
from jobtrail.compat.moab.jobs import Jobs
from jobtrail.events.errors import Invalid
from jobtrail.jobfiles.pbs import values
from jobtrail.jobfiles.pbs.options import Setting, parse
from jobtrail.jobfiles.slurm.values import integer, positive

_ASSIGNMENT = re.compile(r"([A-Za-z]+)(\+=|-=|=)(.*)", re.DOTALL)
_AS_THEY_ARE = {
    "account": "-A", "group": "-A", "class": "-q", "queue": "-q", "partition": "-q", "jobname": "-N",
    "notificationaddress": "-M", "feature": "feature", "features": "feature", "gres": "gres", "hostlist": "hostlist",
    "qos": "qos", "advres": "advres", "reqreservation": "advres", "proccount": "procs", "tpn": "tpn",
    "arraylimit": "max_run_subjobs", "iwd": "-d", "args": "-F",
}  # fmt: skip
_SIZES = {"jobmem": "mem", "jobswap": "vmem", "jobdisk": "file"}
_WITHOUT_EFFECT = ("awduration", "deadline", "eeduration", "flags", "loglevel", "messages", "trigvar", "var")


class Assignment(NamedTuple):
    name: str
    sign: int
    """1 for `+=`, -1 for `-=`, and 0 to set it."""
    text: str

    @classmethod
    def of(cls, typed: str) -> "Assignment":
        if not (match := _ASSIGNMENT.fullmatch(typed)):
            raise BadUsage(f"-m {typed[:80]} is not like wclimit=2:00:00 or wclimit+=10:00")
        name, sign = match[1].lower(), {"+=": 1, "-=": -1, "=": 0}[match[2]]
        if name not in (*_AS_THEY_ARE, *_SIZES, *_COMPUTED, *_WITHOUT_EFFECT, "rmxstring", "hold"):
            raise BadUsage(f"the attribute {name[:80]} cannot be modified")
        if sign and name not in (*_COMPUTED, *_WITHOUT_EFFECT, "hold"):
            raise BadUsage(f"{name} takes only =")
        return cls(name, sign, match[3])

    @property
    def has_effect(self) -> bool:
        return self.name not in _WITHOUT_EFFECT

    def settings(self, job: Jobs) -> Iterator[Setting]:
        name, text = self.name, self.text
        if name in _AS_THEY_ARE:
            yield Setting(_AS_THEY_ARE[name], "" if name == "partition" and text in ("ALL", values.SERVER) else text)
        elif name in _SIZES:
            yield Setting(_SIZES[name], f"{text}mb" if text.isdecimal() else text)
        elif name in _COMPUTED:
            yield _COMPUTED[name](self, job)
        elif name == "rmxstring":
            yield from parse(["-W", f"x={text.removeprefix('x=')}"])[0]

    def moved(self, before: int, amount: int) -> int:
        return before + self.sign * amount if self.sign else amount


def _walltime(change: Assignment, job: Jobs) -> Setting:
    if not change.sign:
        return Setting("walltime", change.text)
    if job.spec.time_limit_s is None:
        raise Invalid("the job has no wclimit to add to or take from; set one with =")
    if (limit_s := change.moved(job.spec.time_limit_s, values.duration_s(change.text))) <= 0:
        raise Invalid("that is more than the job's wclimit")
    return Setting("walltime", str(limit_s))


def _priority(change: Assignment, job: Jobs) -> Setting:
    return Setting("-p", str(change.moved(job.spec.priority, integer(change.text))))


def _node_count(change: Assignment, job: Jobs) -> Setting:
    count = change.moved(job.node_count, positive(change.text))
    each = -(-job.row.cpus // job.node_count)
    tasks = -(-job.row.tasks // job.node_count)
    if each == tasks:
        return Setting("nodes", f"{count}:ppn={each}")
    return Setting("select", f"{count}:ncpus={each}:mpiprocs={tasks}")


def _start(change: Assignment, job: Jobs) -> Setting:
    start: datetime
    if change.sign:
        try:
            start = (job.row.begin or times.now()) + change.sign * times.offset(change.text)
        except OverflowError:
            raise Invalid("that time is not within the calendar") from None
    else:
        start = times.moment(change.text, times.now())
    return Setting("-a", f"{start.astimezone():%Y%m%d%H%M.%S}")


def _depend(change: Assignment, job: Jobs) -> Setting:
    if change.sign < 0:
        raise Invalid("depend takes = or +=")
    if change.text.lower() in ("", "0", "none"):
        return Setting("depend", "")
    return Setting("depend", f"{job.depend},{change.text}" if change.sign and job.depend else change.text)


_COMPUTED: dict[str, Callable[[Assignment, Jobs], Setting]] = {
    **dict.fromkeys(("wclimit", "reqawduration"), _walltime),
    **dict.fromkeys(("priority", "sysprio", "userprio"), _priority),
    "nodecount": _node_count,
    "minstarttime": _start,
    "depend": _depend,
}
