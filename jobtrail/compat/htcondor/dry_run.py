"""`condor_submit -dry-run`: the ads of the jobs that a file would make, as cluster 1. It needs no pool."""

import getpass
from collections.abc import Iterator
from pathlib import Path

from jobtrail.ads import JobAd
from jobtrail.classad.expression import Expression, literal
from jobtrail.client.submitting import Draft
from jobtrail.compat.output import say_all
from jobtrail.events.commands import Part
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import JobId, Span, now_us
from jobtrail.events.queries import JobRun

_NAMES = (
    "ClusterId", "ProcId", "Owner", "JobStatus", "JobPrio", "JobBatchName", "Cmd", "Args", "Iwd", "Out", "Err",
    "RequestCpus", "RequestMemory", "RequestDisk", "RequestGPUs", "TimeLimit", "AcctGroup", "Requirements", "Rank",
)  # fmt: skip


def write(draft: Draft, target: str) -> None:
    """`-` is standard output."""
    if target == "-":
        say_all(_lines(draft))
        return
    try:
        with Path(target).open("w", errors="surrogateescape") as file:
            file.writelines(f"{line}\n" for line in _lines(draft))
    except OSError as error:
        raise Invalid(f"cannot write {target}: {error.strerror}") from None


def _lines(draft: Draft) -> Iterator[str]:
    command, owner = draft.command, getpass.getuser()
    parts = (Part(command.spec, draft.size - sum(part.count for part in command.parts), command.hold), *command.parts)
    for index, part in enumerate(each for each in parts for _ in range(each.count)):
        job = JobRun(Span(1, index, index), "held" if part.hold else "pending", owner, 0, part.spec.priority, now_us())
        ad = JobAd(JobId(1, index), owner, now_us(), part.spec, job)
        for name in (*_NAMES, *part.spec.attributes):
            if (value := ad.get(name.lower())) is not None:
                yield f"{name}={value.source if isinstance(value, Expression) else literal(value)}"
        yield ""
