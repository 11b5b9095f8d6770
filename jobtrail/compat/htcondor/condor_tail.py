"""`condor_tail`. It reads a running job's file on its node."""

from jobtrail.client import sessions
from jobtrail.client.link import Link
from jobtrail.compat.htcondor import entering
from jobtrail.compat.htcondor.options import NAME, Options
from jobtrail.compat.htcondor.session import with_pool
from jobtrail.events.errors import Error, Invalid
from jobtrail.streams.caller import writer_to
from jobtrail.streams.messages import Launch

_OPTIONS = (NAME, "m|axbytes N", "a|uto-retry", "f|ollow", "no|-stdout", "s|tderr")
_USUAL_BYTES = 1024


def main(arguments: list[str]) -> int:
    options = Options(arguments, "condor_tail [OPTIONS] CLUSTER[.PROC]", _OPTIONS)
    if len(options.words) != 1:
        raise Invalid("give one job; for a file other than its output, use `condor_ssh_to_job JOB tail FILE`")
    if "no-stdout" in options and "stderr" not in options:
        raise Invalid("-no-stdout leaves nothing to show; add -stderr")
    job, most = entering.job_in(options.words[0]), options.number("maxbytes")
    launch = Launch(follows="follow" in options, last_bytes=_USUAL_BYTES if most is None else most)
    console, is_error = sessions.Console(bytes, writer_to(1), writer_to(2)), "stderr" in options

    async def tail(link: Link) -> None:
        await entering.running(link, job, waits="auto-retry" in options)
        ending = await sessions.enter(link, job, console, reads="error" if is_error else "output", launch=launch)
        if ending.exit_code:
            raise Error(f"cannot read the {'error' if is_error else 'output'} of job {ending.job}: {ending.reason}")

    with_pool(tail)
    return 0
