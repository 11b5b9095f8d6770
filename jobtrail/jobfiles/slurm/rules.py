"""The options by which a job removes itself: `--deadline` and `--kill-on-invalid-dep`."""

import re

from jobtrail.events.ids import SECOND_US, now_us
from jobtrail.events.spec import Rules
from jobtrail.jobfiles.slurm import values
from jobtrail.jobfiles.slurm.options import Options

_DEPENDENCY_IS_BROKEN = 'HoldReasonName =?= "dependency_failed"'
_IS_TOO_LATE = "time() + (JobStatus == 2 ? 0 : (TimeLimit ?: 0)) > {}"


def read(options: Options) -> Rules | None:
    kills = options.parsed("kill-on-invalid-dep", lambda text: values.choice(text, "yes", "no")) == "yes"
    deadline_us = options.parsed("deadline", values.moment_us)
    if deadline_us and now_us() + (options.parsed("time", values.time_limit_s) or 0) * SECOND_US > deadline_us:
        raise options.fault("deadline", "Requested time limit is invalid: the job cannot end before its --deadline")
    source = _removal(kills, deadline_us)
    return Rules(periodic_remove=source) if source else None


def with_deadline(rules: Rules | None, deadline_us: int | None) -> Rules:
    """The change that gives a job with these rules another deadline, or none."""
    source = (rules and rules.periodic_remove) or ""
    former = re.escape(_IS_TOO_LATE.format("")) + "[0-9]+"
    kept = re.sub(rf"( \|\| )?{former}", "", source)
    return Rules(periodic_remove=" || ".join(filter(None, (kept, _removal(False, deadline_us)))))


def _removal(kills: bool, deadline_us: int | None) -> str:
    clauses = [_DEPENDENCY_IS_BROKEN] if kills else []
    if deadline_us:
        clauses.append(_IS_TOO_LATE.format(deadline_us // SECOND_US))
    return " || ".join(clauses)
