"""Which of its output files an attempt adds to, and which it begins anew.

Slurm and HTCondor begin them anew at each start. Otherwise a file is begun by the first attempt that runs with it, and
later ones add to it, so that a retry does not wipe out why it was needed. Text from before the job is never kept,
unless the job asks for that. A job that saves checkpoints goes on where it was, in its files too.
"""

from jobtrail.events.spec import JobSpec
from jobtrail.projections.lifecycle import Job

_ANEW_AT_EACH_START = ("slurm", "htcondor")


def appended_to(spec: JobSpec, job: Job) -> tuple[str, ...]:
    """The files that keep what they hold. The spec has its placeholders filled."""
    if spec.appends or (spec.checkpoint_exit_code and job.attempts > 1):
        return _files(spec)
    if job.wrote == () or spec.dialect in _ANEW_AT_EACH_START:
        return ()
    return tuple(path for path in _files(spec) if job.wrote is None or path in job.wrote)


def to_remember(spec: JobSpec) -> tuple[str, ...]:
    """The files of an attempt that ran, as far as `appended_to` will need them."""
    return () if spec.appends or spec.dialect in _ANEW_AT_EACH_START else _files(spec)


def _files(spec: JobSpec) -> tuple[str, ...]:
    return (spec.output,) if spec.error is None else (spec.output, spec.error)
