"""Whose configuration a file is."""

import re
from collections.abc import Sequence

from jobtrail.events.errors import Invalid
from jobtrail.events.policy import Policy
from jobtrail.jobfiles.imports import associations, htcondor, moab, sacctmgr, slurm
from jobtrail.jobfiles.imports.report import Check, Report
from jobtrail.jobfiles.model import BadJobFile, read_text

_MOAB, _HTCONDOR = "Moab's SRCFG lines", "HTCondor's GROUP_* settings"
_SLURM, _DUMP = "the settings of a slurm.conf", "the lines of a `sacctmgr dump`"
_OF_SLURM = "ClusterName|ControlMachine|NodeName|PartitionName|PriorityDecayHalfLife|SchedulerType|Slurm(ctl)?d\\w+"
_MARKS = {
    _MOAB: re.compile(r"^[ \t]*SRCFG[ \t]*\[", re.MULTILINE | re.IGNORECASE),
    _HTCONDOR: re.compile(r"^[ \t]*(\w+\.)?GROUP_[\w.$()-]+[ \t]*@?=", re.MULTILINE | re.IGNORECASE),
    _SLURM: re.compile(rf"^[^\S\n]*({_OF_SLURM})[^\S\n]*=", re.MULTILINE | re.IGNORECASE),
    _DUMP: associations.LINE,
}


def import_policy(paths: Sequence[str], check: Check) -> tuple[Policy, dict[str, list[str]]]:
    """The policy, which passes the check, and for each file a line for each thing that was changed or left out."""
    files = {_kind(path, text := read_text(path)): (path, text) for path in paths}
    if len(paths) > 1 and (len(paths), set(files)) != (2, {_SLURM, _DUMP}):
        raise Invalid("only a slurm.conf and a `sacctmgr dump` go together; import any other file alone")
    policy, remarks = Policy(), {}
    for kind in (kind for kind in (_MOAB, _HTCONDOR, _DUMP, _SLURM) if kind in files):  # partitions name accounts
        (path, text), report = files[kind], Report()
        if kind == _SLURM:
            policy = slurm.read(text, path, report, check, policy)
        elif kind == _MOAB:
            policy = moab.read(text, report, check)
        else:
            policy = (sacctmgr if kind == _DUMP else htcondor).read(text, path, report, check)
        remarks[path] = report.lines()
    check(policy)
    return policy, remarks


def _kind(path: str, text: str) -> str:
    if "\0" in text:
        raise BadJobFile(path, None, "it is not text in UTF-8; save it as UTF-8")
    kinds = [kind for kind, mark in _MARKS.items() if mark.search(text)]
    if len(kinds) > 1:
        raise BadJobFile(path, None, f"it has both {kinds[0]} and {kinds[1]}; give each a file of its own")
    if not kinds:
        raise BadJobFile(path, None, f"it has neither {', nor '.join(_MARKS)}")
    return kinds[0]
