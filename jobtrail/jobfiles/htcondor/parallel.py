"""The parallel universe: `machine_count` tasks, each of which has what the file requests."""

from msgspec.structs import replace

from jobtrail.events import limits
from jobtrail.events.dialects import HTCONDOR_PARALLEL, HTCONDOR_TASK, HTCONDOR_TASK_STREAMS
from jobtrail.events.spec import CPUS, JobSpec
from jobtrail.events.spread import Spread
from jobtrail.jobfiles.htcondor.settings import Settings

_ATTRIBUTE = f"my.{HTCONDOR_PARALLEL.lower()}"


def tasks(job: Settings, universe: str) -> int | None:
    """None for a job of another universe."""
    count = job.integer("machine_count", 0, limits.TASKS_PER_JOB)
    if universe != "parallel" and not job.truth(_ATTRIBUTE):
        if count and count > 1:
            raise job.error("machine_count", f"asks for {count:,} nodes, which needs universe = parallel")
        return None
    if not count:
        cause = "universe" if universe == "parallel" else _ATTRIBUTE
        raise job.error(cause, "asks for a parallel job, which needs a machine_count of 1 or more")
    job.word("my.parallelshutdownpolicy", "wait_for_node0", "wait_for_all")
    return count


def widened(spec: JobSpec, count: int) -> JobSpec:
    """The spec of so many tasks, from that of one. Its own input and outputs are those of the first task."""
    streams = {field: name for field in HTCONDOR_TASK_STREAMS if HTCONDOR_TASK in (name := getattr(spec, field) or "")}
    attributes = {name: text for name, text in spec.attributes.items() if name.lower() != HTCONDOR_PARALLEL.lower()}
    return replace(
        spec,
        tasks=count,
        spread=Spread(per_task=tuple(name for name in spec.resources if name != CPUS)) if count > 1 else None,
        resources={name: amount * count for name, amount in ({CPUS: 1} | spec.resources).items()},
        requests={name: f"{count} * ({source})" for name, source in spec.requests.items()},
        retry_memory_mib=spec.retry_memory_mib and spec.retry_memory_mib * count,
        attributes=attributes | {HTCONDOR_PARALLEL: "true"},
        variables=spec.variables | {HTCONDOR_TASK_STREAMS[field]: name for field, name in streams.items()},
        **{field: name.replace(HTCONDOR_TASK, "0") for field, name in streams.items()},
    )
