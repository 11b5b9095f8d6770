"""The programs, host files and variables with which a job's `mpirun` starts its daemons as steps, and not by ssh."""

import re
import shlex
import socket
import sys

from jobtrail.events.dialects import needs_launchers
from jobtrail.events.workers import Assignment
from jobtrail.mpi.variables import LAUNCHERS, RSH, of_launchers
from jobtrail.services.worker.dialects import pbs, shares

_MODULES = {RSH: "jobtrail.steps.rsh", "srun": "jobtrail.compat srun", "pbsdsh": "jobtrail.compat pbsdsh"}
_OF_ANOTHER_JOB = re.compile(f":[^:]*/jobtrail-[0-9a-f]{{8}}-[^/:]*/{LAUNCHERS}(?=:|$)")
_PBS = ("pbs", "moab")


def files(assignment: Assignment) -> dict[str, bytes]:
    """For the job's private folder."""
    if not _has_launchers(assignment):
        return {}
    python = shlex.quote(sys.executable)
    texts = {name: f'#!/bin/sh\nexec {python} -I -m {module} "$@"\n' for name, module in _MODULES.items()}
    if _has_host_files(assignment):
        slots = _slots(assignment)
        texts["hosts.mpich"] = "".join(f"{node}:{count}\n" for node, count in slots.items())
        texts["hosts.openmpi"] = "".join(f"{node} slots={count}\n" for node, count in slots.items())
    return {f"{LAUNCHERS}/{name}": text.encode(errors="surrogateescape") for name, text in texts.items()}


def defaults(assignment: Assignment, folder: str) -> dict[str, str]:
    """The variables that the submitter's own override."""
    if not _has_launchers(assignment):
        return {}
    by_rsh = assignment.spec.dialect != "slurm"
    return of_launchers(f"{folder}/{LAUNCHERS}", by_rsh=by_rsh, has_host_files=_has_host_files(assignment))


def on_path(path: str, assignment: Assignment, folder: str) -> str:
    """They go last, so that `srun` and `pbsdsh` are found even without the shims."""
    path = _OF_ANOTHER_JOB.sub("", path)
    return f"{path}:{folder}/{LAUNCHERS}" if _has_launchers(assignment) else path


def _slots(assignment: Assignment) -> dict[str, int]:
    """A job of one node needs no daemon, which its container may be unable to start."""
    spec, known = assignment.spec, shares.known(assignment)
    counts = (pbs.slots(share, spec) if spec.dialect in _PBS else share.tasks or spec.tasks for share in known)
    return dict(zip(assignment.nodes or ["localhost"], counts, strict=True))


def _has_launchers(assignment: Assignment) -> bool:
    """Also on one node, where a launcher takes a name in PBS_NODEFILE that is not its host's for another machine."""
    spec = assignment.spec
    is_renamed = spec.dialect in _PBS and assignment.allocation.node != socket.gethostname()
    return bool(assignment.nodes) or is_renamed or needs_launchers(spec)


def _has_host_files(assignment: Assignment) -> bool:
    return assignment.is_head and assignment.spec.dialect != "slurm"
