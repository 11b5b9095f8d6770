"""`seff`: how much of what a job asked for it has used."""

from collections.abc import Iterator
from functools import partial

from jobtrail.client.link import Link
from jobtrail.client.row_builders import folded_job_row
from jobtrail.compat.output import complain, say_all
from jobtrail.compat.slurm import facts, jobs
from jobtrail.compat.slurm.command import Arguments
from jobtrail.compat.slurm.jobs import Job
from jobtrail.compat.slurm.times import clock
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import SECOND_US, Span
from jobtrail.events.selector import Selector
from jobtrail.events.spec import MEMORY
from jobtrail.jobfiles.slurm.environment import CLUSTER
from jobtrail.jobfiles.slurm.flags import Flags
from jobtrail.terminal.connection import with_pool

_FLAGS = Flags("d|debug h|help v|version")
_NOT_FOUND = 2
_UNITS = "KMGTPE"


def main(arguments: list[str]) -> int:
    typed = Arguments("seff", _FLAGS, arguments)
    if len(typed.others) != 1:
        raise Invalid("give one job's id, like `seff 12` or `seff 12_3`")
    if not (job := with_pool(partial(_find, typed.others[0]))):
        complain("Job not found.")
        return _NOT_FOUND
    say_all([*_identity(job), *_efficiency(job)])
    return 0


async def _find(typed_id: str, link: Link) -> Job | None:
    """Of an array, the last task, which in Slurm has the array's own id."""
    found = await jobs.find_known(link, Selector(tuple(jobs.our_ids(typed_id))))
    if not found:
        return None
    run, span = found[-1].run, found[-1].spans[-1]
    return Job(run, found[-1].spec, [Span(span.submission, span.last, span.last)])


def _identity(job: Job) -> Iterator[str]:
    yield f"Job ID: {job.number}"
    if job.is_array:
        yield f"Array Job ID: {job.id}"
    yield f"Cluster: {CLUSTER}"
    yield f"User/Group: {job.run.owner}/{job.spec.group or job.run.owner}"
    has_ended = job.state not in ("PENDING", "RUNNING", "COMPLETING")
    yield f"State: {job.state} (exit code {job.run.exit_code or 0})" if has_ended else f"State: {job.state}"
    cpus, nodes = facts.cpus(job), facts.nodes(job)
    yield from ["Cores: 1"] if cpus == 1 else [f"Nodes: {nodes}", f"Cores per node: {cpus // nodes}"]


def _efficiency(job: Job) -> Iterator[str]:
    row, run = folded_job_row(job.run, job.spec), job.run
    if job.state == "PENDING":
        yield "Efficiency not available for jobs in the PENDING state."
        return
    if row.cpu_efficiency is None or not job.is_measured:
        yield "Efficiency not available, as the job's use has not been measured."
        return
    wall_s = round((run.use.run_us if run.use else run.run_us) / SECOND_US)
    yield f"CPU Utilized: {clock(round(row.cpu_s))}"
    yield f"CPU Efficiency: {row.cpu_efficiency:.2%} of {clock(wall_s * facts.cpus(job))} core-walltime"
    yield f"Job Wall-clock time: {clock(wall_s)}"
    yield f"Memory Utilized: {_size(run.peak_memory_kib)}" + (" (on the fullest node)" if run.shares else "")
    if row.memory_mib and row.memory_efficiency is not None:
        requested = _size(max((share.resources[MEMORY] for share in run.shares), default=row.memory_mib) * 1024)
        yield f"Memory Efficiency: {row.memory_efficiency:.2%} of {requested} ({requested}/node)"
    else:
        yield "Memory Efficiency: not available, as the job asked for no amount"
    if run.use:
        yield "WARNING: Efficiency statistics may be misleading for RUNNING jobs."


def _size(kib: int) -> str:
    """Like 1.50 GB, in powers of 1,024."""
    power = (kib.bit_length() - 1) // 10 if kib else 1
    return f"{kib / 1024**power:.2f} {_UNITS[power]}B"
