"""`jobtrail logs`. An output file is read here if this machine can see it, and else on the job's node while it runs."""

import asyncio
import codecs
import os
import stat
import sys
from pathlib import Path
from typing import Literal

import click

from jobtrail.client import JobRow, Pool, row_builders
from jobtrail.client.keywords import selector_of
from jobtrail.client.link import FOLLOW_S, Link
from jobtrail.client.outputs import has_begun, why_unreadable
from jobtrail.events.errors import Error
from jobtrail.events.queries import JobsPage, JobsQuery
from jobtrail.events.spec import FINAL_STATES
from jobtrail.streams.messages import Launch
from jobtrail.terminal import output
from jobtrail.terminal.connection import with_pool
from jobtrail.terminal.exit_codes import FAILED

_TAIL_BYTES = 256
_READ_BYTES = 256 * 1024


@click.command()
@click.argument("job")
@click.option("-f", "--follow", is_flag=True, help="Go on until the job has ended.")
@click.option("--stderr", is_flag=True, help="The file of --error, for a job that has one.")
def logs(job: str, follow: bool, stderr: bool) -> None:
    """Print a job's output.

    Several jobs are printed one after another. A pipe gets the exact bytes; on a terminal, control characters are
    spelt out.
    """
    selector = selector_of(job, {})

    async def work(link: Link) -> bool:
        all_read = True
        async for page in link.pages(JobsQuery(selector), JobsPage):
            for row in row_builders.job_rows(page):
                if len(page.runs) > 1 or page.runs[0].jobs.size > 1:
                    output.note(f"job {row.id}")
                all_read &= await _print(link, row, follow, stderr)
        return all_read

    sys.exit(0 if with_pool(work) else FAILED)


async def _print(link: Link, job: JobRow, follow: bool, stderr: bool) -> bool:
    if obstacle := why_unreadable(job):
        output.note(obstacle)
        return False
    reader, pool = _Reader(), Pool(link)
    read_on_node = 0  # the attempt
    while True:
        path = Path(job.stderr if stderr else job.stdout)
        over = not follow or job.state in FINAL_STATES or "system" in job.holds
        began = has_begun(job)
        problem = reader.print_new(path, last=over) if began and read_on_node != job.attempts else None
        if problem and job.state == "running" and job.started and not os.access(path, os.R_OK):
            problem, read_on_node = await _print_from_node(link, job, reader, follow, stderr), job.attempts
            over |= bool(problem)
        if problem and over:
            output.note(f"cannot read {path}, the output of job {job.id}: {problem}; see `jobtrail why {job.id}`")
            return False
        if over:
            break
        await asyncio.sleep(FOLLOW_S)
        [job] = await pool.show(job.id)
    if not began:
        output.note(f"job {job.id} has not started, so it has no output; it is {job.state}")
    elif not stderr and job.stderr != job.stdout and output.terminal_width():
        output.note(f"its stderr is apart: `jobtrail logs --stderr {job.id}`")
    return True


async def _print_from_node(link: Link, job: JobRow, reader: "_Reader", follow: bool, stderr: bool) -> str | None:
    """Prints the file as the job's node has it, or returns why it cannot be read."""
    from jobtrail.client import sessions  # late, as start-up time counts

    console, selector = sessions.Console(bytes, reader.print, reader.print), selector_of(job.id, {})
    try:
        reads: Literal["output", "error"] = "error" if stderr else "output"
        ending = await sessions.enter(link, selector, console, reads=reads, launch=Launch(follows=follow))
    except Error as error:
        return f"it is not on this machine, and {error}"
    reader.print(b"", final=True)
    return ending.reason or None


class _Reader:
    """Prints a file as it grows, and from its start again if a new attempt has begun it anew."""

    def __init__(self) -> None:
        self._offset = 0
        self._tail = b""
        """The last bytes before the offset."""
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace") if output.terminal_width() else None

    def print_new(self, path: Path, *, last: bool) -> str | None:
        """Print what the file has gained, or return why it cannot be read."""
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                return "it is not a regular file"
            file = path.open("rb")
        except OSError as error:
            return error.strerror
        with file:
            file.seek(self._offset - len(self._tail))
            if file.read(len(self._tail)) != self._tail:
                self._tail = b""
                file.seek(0)
            while content := file.read(_READ_BYTES):
                self.print(content)
                self._tail = (self._tail + content)[-_TAIL_BYTES:]
            self._offset = file.tell()
        self.print(b"", final=last)
        return None

    def print(self, content: bytes, *, final: bool = False) -> None:
        if self._decoder:
            output.prose(self._decoder.decode(content, final).replace("\r\n", "\n"))
        else:
            output.write_bytes(content)
