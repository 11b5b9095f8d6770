"""What `sbatch`, `srun` and `salloc` say, and exit with, when they get no job."""

import os
import re

from jobtrail.compat.output import advise, complain
from jobtrail.events.errors import Refused
from jobtrail.jobfiles.slurm.flags import BadUsage

_SLURMS_WORDS = {
    "unknown_partition": "Invalid partition name specified",
    "unknown_qos": "Invalid qos specification",
    "closed_qos": "Invalid qos specification",
    "closed_partition": "User's group not permitted to use this partition",
    "unknown_group": "Invalid account or account/partition combination specified",
    "unknown_reservation": "Requested reservation is invalid",
    "unknown_job": "Job dependency problem",
    "no_suitable_node": "Requested node configuration is not available",
}
_WITH_A_LINE_BEFORE = {"unknown_partition", "no_suitable_node"}
_BAD_USAGE = 255
_AS_BAD_USAGE = {
    f"bad_{name}"
    for name in (
        "begin", "deadline", "exclusive", "kill-on-invalid-dep", "mem", "mem-per-cpu", "mem-per-gpu", "nodes", "signal",
        "time", "tmp",
    )
}  # fmt: skip


def report(command: str, failure: str, refusal: Refused) -> None:
    """Where Slurm has one line, only a terminal gets our own cause before it."""
    if words := next(filter(None, map(_SLURMS_WORDS.get, refusal.causes)), None):
        (complain if _WITH_A_LINE_BEFORE.intersection(refusal.causes) else advise)(f"{command}: error: {refusal}")
    complain(f"{command}: error: {failure}: {words or refusal}")


def exit_code(error: Exception) -> int:
    if isinstance(error, BadUsage) or (isinstance(error, Refused) and _AS_BAD_USAGE.intersection(error.causes)):
        return _BAD_USAGE
    return chosen_code("SLURM_EXIT_ERROR")


def chosen_code(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if re.fullmatch("[1-9][0-9]{0,2}", text) else 1
