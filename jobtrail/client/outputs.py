"""A job's output, as text."""

import asyncio
from pathlib import Path
from typing import Literal

from jobtrail.client.keywords import selector_of
from jobtrail.client.link import Link
from jobtrail.client.rows import JobRow
from jobtrail.events.errors import Error
from jobtrail.events.wording import HIDDEN
from jobtrail.streams.messages import Launch


def has_begun(job: JobRow) -> bool:
    """Whether the job has ever started. Until then, a file of its output's name is some earlier job's."""
    return job.attempts > 1 or (job.attempts == 1 and (job.started is not None or job.state != "running"))


def why_unreadable(job: JobRow) -> str | None:
    """Why there is no file to look for, if so."""
    if job.cwd == HIDDEN:
        return f"job {job.id} is private: only {job.owner} and admins are told where its output is"
    if job.interactive:
        return f"job {job.id} is interactive: its output goes to its client, and is kept nowhere"
    return None


async def text_of(link: Link, job: JobRow, *, stderr: bool) -> str:
    """The job's output: from its file if this machine can see that, and else from its node while it runs."""
    if obstacle := why_unreadable(job):
        raise Error(obstacle)
    if not has_begun(job):
        return ""
    path = Path(job.stderr if stderr else job.stdout)
    try:
        content = await asyncio.to_thread(path.read_bytes)
    except OSError as error:
        if job.state != "running":
            raise Error(f"cannot read {path}, the output of job {job.id}: {error.strerror}") from None
        content = await _from_node(link, job, "error" if stderr else "output")
    return content.decode(errors="replace")


async def _from_node(link: Link, job: JobRow, reads: Literal["output", "error"]) -> bytes:
    from jobtrail.client import sessions  # late, as start-up time counts

    content = bytearray()
    console = sessions.Console(bytes, content.extend, content.extend)
    ending = await sessions.enter(link, selector_of(job.id, {}), console, reads=reads, launch=Launch())
    if ending.reason:
        raise Error(f"cannot read the output of job {job.id} on its node: {ending.reason}")
    return bytes(content)
