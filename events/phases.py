"""The phases of an attempt. It holds its resources through all of them, so each has a deadline.

The node keeps the deadlines, except that of `run`: an admin can change a time limit, and so the controller keeps it.
"""

from typing import Literal, NamedTuple

from jobtrail.events.policy import Policy
from jobtrail.events.spec import JobSpec

Phase = Literal["prolog", "stage_in", "run", "stage_out", "epilog"]
Blame = Literal["job", "node"]

LEAST_PROLOG_S = 10  # a job with a shorter time limit must still be able to start on a busy node


class PhaseTerms(NamedTuple):
    """What holds in one phase."""

    activity: str
    timeout: Literal["launch_timeout_s", "transfer_timeout_s"] | None
    """The key of the policy that bounds it. None where the job's time limit does."""
    blame: Blame
    """Whose fault a failure in it is. The node's costs the job nothing, and the job's is not mended by another node."""


PHASES: dict[Phase, PhaseTerms] = {
    "prolog": PhaseTerms("entering its folder and opening its files", "launch_timeout_s", "node"),
    "stage_in": PhaseTerms("copying its inputs", "transfer_timeout_s", "node"),
    "run": PhaseTerms("running", None, "job"),
    "stage_out": PhaseTerms("bringing its outputs back", "transfer_timeout_s", "job"),
    "epilog": PhaseTerms("removing its scratch folder", "launch_timeout_s", "node"),
}
_ORDER = list(PHASES)


def is_later(phase: Phase, than: Phase) -> bool:
    return _ORDER.index(phase) > _ORDER.index(than)


def timeouts_s(policy: Policy, spec: JobSpec) -> dict[Phase, int]:
    """How long each phase that the node bounds may take."""
    timeouts = {phase: getattr(policy, terms.timeout) for phase, terms in PHASES.items() if terms.timeout}
    if spec.time_limit_s is not None:
        timeouts["prolog"] = min(timeouts["prolog"], max(spec.time_limit_s, LEAST_PROLOG_S))
    return timeouts
