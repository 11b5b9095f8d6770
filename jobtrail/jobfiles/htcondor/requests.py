"""Requests that are expressions over what changes from one attempt to the next."""

from jobtrail.classad.expression import Expression
from jobtrail.events.spec import DISK, GPUS, Resources, is_gpu
from jobtrail.jobfiles.htcondor import expressions, resources, values
from jobtrail.jobfiles.htcondor.settings import Settings, is_size

_OF_THE_LAST_ATTEMPT = {"memoryprovisioned": "RequestMemory", "diskprovisioned": "RequestDisk"}
_CHANGING = frozenset({
    "memoryusage", "residentsetsize", "diskusage", "remoteusercpu", "numjobstarts", "jobruncount", "numshadowstarts",
    "numjobcompletions", "numretries", "exitcode", "exitstatus", "exitsignal", "exitbysignal", "holdreasoncode",
    "lastholdreasoncode", *_OF_THE_LAST_ATTEMPT,
})  # fmt: skip


def changing(job: Settings, amounts: Resources) -> dict[str, str]:
    """For each such resource, the expression in our names and units. `amounts` are those of the first attempt."""
    names = resources.requested(job)
    found = {command: source for command in names if (source := _if_it_changes(job, command))}
    requests = {}
    for command, source in found.items():
        # The job's ad has the last attempt's amounts, so a request that follows another needs that one's expression.
        others = {other.replace("_", "", 1): f"({found[other]})" for other in found if other != command}
        whole = expressions.renamed(values.parsed(source), others | _OF_THE_LAST_ATTEMPT)
        name = next(filter(is_gpu, amounts), GPUS) if names[command] == GPUS else names[command]
        requests[name] = f"({whole}) / 1024.0" if name == DISK else whole
    return requests


def _if_it_changes(job: Settings, command: str) -> str | None:
    if not (expression := _expression(job, command)):
        return None
    source = expressions.over_what_is_kept(job, command, expression)
    return source if _attributes_read(job, command) & _CHANGING else None


def _attributes_read(job: Settings, command: str) -> set[str]:
    """Those of the pool's that a request reads, itself or through other requests and the job's own attributes."""
    found, reached = set(), [command]
    for each in reached:
        expression = _expression(job, each)
        for name in expression.references if expression else ():
            own = f"request_{name.removeprefix('request')}" if name.startswith("request") else f"my.{name}"
            if own not in job.commands:
                found.add(name)
            elif own not in reached:
                reached.append(own)
    return found


def _expression(job: Settings, command: str) -> Expression | None:
    """None for a plain amount."""
    return job.read(command, lambda text: None if is_size(text) else values.parsed(job.expression(text)))
