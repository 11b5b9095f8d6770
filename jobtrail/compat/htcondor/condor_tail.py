"""`condor_tail`. It reads a running job's files on its node."""

import asyncio

from jobtrail.client import sessions
from jobtrail.client.link import Link
from jobtrail.compat.htcondor import entering
from jobtrail.compat.htcondor.connection import with_pool
from jobtrail.compat.htcondor.options import COMMON, Options
from jobtrail.events.errors import Error, Invalid
from jobtrail.streams.caller import writer_to
from jobtrail.streams.messages import Launch

_OPTIONS = ("m|axbytes N", "a|uto-retry", "f|ollow", "no|-stdout", "s|tderr", *COMMON)
_USUAL_BYTES = 1024


def main(arguments: list[str]) -> int:
    options = Options(arguments, "condor_tail [OPTIONS] CLUSTER[.PROC] [FILE]...", _OPTIONS)
    if not options.words:
        raise Invalid("give a job")
    job, files = entering.job_in(options.words[0]), options.words[1:]
    most = _USUAL_BYTES if (given := options.number("maxbytes")) is None else given
    follows, is_error = "follow" in options, "stderr" in options
    has_stream = is_error or "no-stdout" not in options
    if not (has_stream or files):
        raise Invalid("-no-stdout leaves nothing to show; add -stderr or a file")

    def console() -> sessions.Console:
        return sessions.Console(bytes, writer_to(1), writer_to(2))

    async def stream(link: Link) -> None:
        launch = Launch(follows=follows, last_bytes=most)
        ending = await sessions.enter(link, job, console(), reads="error" if is_error else "output", launch=launch)
        if ending.exit_code:
            raise Error(f"cannot read the {'error' if is_error else 'output'} of job {ending.job}: {ending.reason}")

    async def others(link: Link) -> None:
        following = ["-f"] if follows else []
        argv = "tail", "-q", "-c", str(most), *following, "--", *files
        ending = await sessions.enter(link, job, console(), argv)
        if 0 < ending.exit_code < 128:  # one that follows is killed when the job ends
            raise Error(f"cannot read the files of job {ending.job}")

    async def tail(link: Link) -> None:
        await entering.running(link, job, waits="auto-retry" in options)
        readers = [stream] if has_stream else []
        if files:
            readers.append(others)
        if follows:
            await asyncio.gather(*(read(link) for read in readers))
        else:
            for read in readers:
                await read(link)

    with_pool(tail)
    return 0
