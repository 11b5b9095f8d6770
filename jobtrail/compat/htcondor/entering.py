"""What the commands that go into a job share: the shell, and the wait for a job that has not started."""

import asyncio
import os
import shlex
from collections.abc import Sequence

from jobtrail.client.link import FOLLOW_S, Link
from jobtrail.compat.htcondor.jobs import ID
from jobtrail.compat.output import complain
from jobtrail.events.errors import Error, Invalid, Refused
from jobtrail.events.queries import JobRun, JobsPage, JobsQuery
from jobtrail.events.selector import Selector
from jobtrail.events.spec import FINAL_STATES

_FIRST_THAT_EXISTS = 'for shell in {}; do command -v "$shell" >/dev/null && exec "$shell" "$@"; done; exec /bin/sh "$@"'


def shell(wanted: Sequence[str] = ()) -> tuple[str, ...]:
    """The first that the job's node or container has."""
    shells = wanted or dict.fromkeys(filter(None, (os.environ.get("SHELL"), "/bin/bash")))
    return "/bin/sh", "-c", _FIRST_THAT_EXISTS.format(shlex.join(shells)), "sh"


def job_in(word: str) -> Selector:
    if not ID.fullmatch(word):
        raise Invalid(f"{word[:80]!r} is not a job, like 12 or 12.3")
    return Selector((word if "." in word else f"{word}.0",))


async def running(link: Link, job: Selector, *, waits: bool) -> JobRun:
    """Raises Error, unless the job runs or is idle and is waited for."""
    has_waited = False
    while True:
        try:
            [run] = (await link.ask(JobsQuery(job), JobsPage)).runs
        except Refused as refusal:
            raise Error(f"No such job: {job.ids[0]}") if refusal.code == "not_found" else refusal from None
        if run.state == "running" and run.started_us:
            return run
        if run.state == "held":
            raise Error(f"The job is on hold: {run.reason}")
        if run.state in (*FINAL_STATES, "stopping"):
            raise Error(f"The job is not running: it is {run.state}")
        if run.state == "pending" and not waits:
            raise Error(f"The job is not running yet: {run.reason}; -auto-retry waits for it")
        if run.state == "pending" and not has_waited:
            has_waited = True
            complain("Waiting for job to start...")
        await asyncio.sleep(FOLLOW_S)
