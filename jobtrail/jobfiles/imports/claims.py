"""A reservation's hosts, task size and access list, as Moab spells them in SRCFG and in mrsvctl."""

import re

from jobtrail.events.errors import Invalid
from jobtrail.jobfiles.pbs.values import size_mib
from jobtrail.jobfiles.slurm.values import hostnames, not_a, positive

ALL = "ALL"

_PATTERN = re.compile(r"(?:\[[^][]*\]|\([^()]*\)|[^,|\s])+")
_DIGIT_CLASS = re.compile(r"\[((?:[0-9](?:-[0-9])?)+)\]")
_PER_TASK = {"PROCS": "cpus_per_task", "MEM": "memory_per_task_mib", "GPUS": "gpus_per_task"}


def host_patterns(text: str) -> list[str]:
    return _PATTERN.findall(text)


def hosts_named(pattern: str) -> list[str]:
    """The hosts of a name, a range like `r:n[01-16]`, or a regular expression as plain as `^n1[0-68]$`.

    They match exactly.
    """
    text = pattern.removeprefix("^").removesuffix("$").replace("\\.", ".")
    try:
        return hostnames(text[2:] if text[:2].lower() == "r:" else _DIGIT_CLASS.sub(_as_ranges, text))
    except Invalid:
        raise Invalid(f"the hosts of {pattern[:80]!r} cannot be listed; name them, or use ranges") from None


def folded(hosts: list[str]) -> str:
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet  # late, as start-up time counts

    return str(NodeSet.fromlist(hosts, resolver=RESOLVER_NOGROUP))


def _as_ranges(match: re.Match[str]) -> str:
    """A class of digits as a list of ranges.

    As a class, `[10-20]` would be the digits 0 to 2. Nobody means that, so a rising range stays one.
    """
    first, dash, last = match[1].partition("-")
    if dash and last.isdecimal() and len(first) <= len(last) and int(first) <= int(last):
        return match[0]
    return f"[{','.join(re.findall('[0-9](?:-[0-9])?', match[1]))}]"


def task_size(text: str) -> tuple[dict[str, int], list[str]]:
    """The fields of a Claim in `PROCS:2;MEM:512`, and the resources that a reservation cannot have."""
    fields, others = {}, []
    for entry in filter(None, re.split("[;,+]", text.upper())):
        name, _, amount = entry.strip().replace("=", ":").partition(":")
        if name not in _PER_TASK:
            others.append(name)
        elif amount not in (ALL, "-1"):
            is_sized = name == "MEM" and not amount.isdecimal()
            fields[_PER_TASK[name]] = size_mib(amount) if is_sized else positive(amount)
    return fields, others


def admitted(text: str) -> list[str]:
    """The names in an access list, without their marks of affinity."""
    names = [word.rstrip("+-=") for word in re.split(r"[,:\s]+", text) if word]
    for name in names:
        if name.upper() in (ALL, "[ALL]") or not re.fullmatch(r"\w[\w.@-]*", name):
            raise not_a("a plain name, and a reservation can only list those whom it admits", name)
    return names
