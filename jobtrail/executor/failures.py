"""The error for a job that gave neither a result nor an exception."""

import os
from pathlib import Path

from jobtrail.events.errors import Error
from jobtrail.events.ids import JobId
from jobtrail.events.queries import Explanation, JobRun
from jobtrail.events.spec import JobSpec, JobState

_TAIL_BYTES = 4096
_TAIL_LINES = 20


class JobFailed(Error):
    """A call's job died, was removed, or was held by the system."""

    job_id: str
    state: JobState
    ending: str | None
    """How its last attempt ended, like `signalled` or `time_limit`."""


def job_failed(job: JobId, run: JobRun, spec: JobSpec, why: Explanation) -> JobFailed:
    """`why` is about this job, or another of its run."""
    lines = [f"the call gave no result: {why.summary}" + ("" if why.id == str(job) else f" (and so its job, {job})")]
    if run.state == "held":
        lines.append("The executor removes a job that the system holds, so submit the call again.")
    filled = spec.filled(job, {}, run.node)
    for name in dict.fromkeys((filled.output, filled.error or filled.output)):
        if run.attempts and (tail := _tail(path := Path(filled.cwd, name))):
            lines += [f"The end of {path}:", *(f"    {line}" for line in tail)]
    error = JobFailed("\n".join(lines))
    error.job_id, error.state, error.ending = str(job), run.state, run.ending
    return error


def _tail(path: Path) -> list[str]:
    try:
        if not path.is_file():  # to open a pipe would block
            return []
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            return file.read(_TAIL_BYTES).decode(errors="replace").splitlines()[-_TAIL_LINES:]
    except OSError:
        return []
