"""The variables of an HTCondor job, and the files with its ad and its slot's."""

import sys
import time
from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from jobtrail.ads import JobAd
from jobtrail.classad.expression import Meter, literal
from jobtrail.events import sizes
from jobtrail.events.dialects import HTCONDOR_THREAD_VARIABLES, is_from_first_release, is_parallel_universe
from jobtrail.events.ids import SECOND_US, Span
from jobtrail.events.nodes import NodeSpec
from jobtrail.events.queries import JobRun
from jobtrail.events.spec import CPUS, DISK, GPUS, MEMORY, JobSpec, Resources
from jobtrail.events.workers import Assignment

_JOB_AD, _MACHINE_AD = ".job.ad", ".machine.ad"
_SLOT = "slot1"
_PARALLEL_UNIVERSE = "jobtrail.steps.parallel_universe"
_OF_THE_JOB = (
    "MyType", "ClusterId", "ProcId", "Owner", "User", "JobUniverse", "JobStatus", "JobPrio", "JobBatchName", "Cmd",
    "Args", "Iwd", "Out", "Err", "RequestCpus", "RequestMemory", "RequestDisk", "RequestGPUs", "TimeLimit", "AcctGroup",
    "AccountingGroup", "QDate", "JobCurrentStartDate", "NumJobStarts", "RemoteHost", "JobMaxRetries", "ContainerImage",
)  # fmt: skip


def threads(assignment: Assignment) -> dict[str, str]:
    spec = assignment.spec
    own = sizes.on_a_node(spec, 1) if is_parallel_universe(spec) else assignment.allocation
    return dict.fromkeys(HTCONDOR_THREAD_VARIABLES, str(own.resources.get(CPUS, 1)))


def as_started(spec: JobSpec) -> JobSpec:
    """In the parallel universe the job's first process is ours, and each task moves its own files."""
    if not is_parallel_universe(spec):
        return spec
    terms = msgspec.json.encode(JobSpec(spec.argv, spec.cwd, transfer=spec.transfer, appends=spec.appends)).decode()
    policy = next((text for name, text in spec.attributes.items() if name.lower() == "parallelshutdownpolicy"), "")
    waits = ["--wait-for-all"] if "wait_for_all" in policy.lower() else []
    return replace(spec, argv=(sys.executable, "-I", "-m", _PARALLEL_UNIVERSE, terms, *waits), transfer=None)


def variables(assignment: Assignment, folder: str, scratch: str) -> dict[str, object]:
    spec = assignment.spec
    starts_in = scratch if spec.transfer else spec.cwd
    return {
        "BATCH_SYSTEM": "HTCondor",
        "_CONDOR_JOB_IWD": starts_in,
        "_CONDOR_SCRATCH_DIR": starts_in if is_from_first_release(spec) else scratch,  # it may leave its results there
        "_CONDOR_JOB_AD": f"{folder}/{_JOB_AD}",
        "_CONDOR_MACHINE_AD": f"{folder}/{_MACHINE_AD}",
        "_CONDOR_SLOT": _SLOT,
        "_CONDOR_AssignedGPUs": ",".join(assignment.allocation.gpus) or None,
        "TMP TEMP": scratch,
        **({"_CONDOR_NPROCS": spec.tasks, "JOBTRAIL_PYTHON": sys.executable} if is_parallel_universe(spec) else {}),
    }


def files(assignment: Assignment, node: NodeSpec) -> dict[str, bytes]:
    return {_JOB_AD: _as_file(_job_ad(assignment)), _MACHINE_AD: _as_file(_machine_ad(assignment, node))}


def _job_ad(assignment: Assignment) -> dict[str, str | None]:
    attempt, spec, owner, given = assignment.attempt, assignment.spec, assignment.owner, assignment.allocation
    job = JobRun(
        Span.of(attempt),
        "running",
        owner,
        spec=0,
        priority=spec.priority,
        submitted_us=assignment.submitted_us,
        attempts=attempt.number - 1,  # HTCondor writes the file before it counts the start
        node=f"{_SLOT}@{given.node}",
        started_us=int(time.time() * SECOND_US),
    )
    ad = JobAd(attempt.job, owner, assignment.submitted_us, replace(spec, templated=False), job)
    own = {name: _with_ids(source, ad) for name, source in spec.attributes.items()}
    taken = set(map(str.lower, own))
    values = {name: ad.get(name.lower()) for name in _OF_THE_JOB if name.lower() not in taken}
    provisioned = {f"{name.title()}Provisioned": amount for name, amount in _amounts(given.resources).items()}
    known = {name: literal(value) for name, value in (values | provisioned).items() if isinstance(value, str | int)}
    known["GlobalJobId"] = literal(f"jobtrail#{attempt.job}#{assignment.submitted_us // SECOND_US}")
    return {**known, "Requirements": spec.requirements, "Rank": spec.rank, **own}


def _with_ids(source: str, ad: JobAd) -> str:
    """HTCondor has the value of `$(Cluster)` and `$(Process)` in an attribute, where we have an expression."""
    if "ClusterId" not in source and "ProcId" not in source:
        return source
    expression = ad.parse(source)
    if expression.references - {"clusterid", "procid"}:
        return source
    return literal(expression.evaluate(ad, None, Meter(int(time.time()))))


def _machine_ad(assignment: Assignment, node: NodeSpec) -> dict[str, str | None]:
    given = assignment.allocation
    slot: dict[str, str | int] = {
        "MyType": "Machine",
        "Name": f"{_SLOT}@{given.node}",
        "Machine": given.node,
        **_amounts(given.resources),
        **{f"TotalSlot{name}": amount for name, amount in _amounts(given.resources).items()},
        **{f"Total{name}": amount for name, amount in _amounts(node.capacity).items()},
        **({"AssignedGPUs": ",".join(given.gpus)} if given.gpus else {}),
    }
    return {**node.attributes, **{name: literal(value) for name, value in slot.items()}}


def _amounts(resources: Resources) -> dict[str, int]:
    cpus, memory, disk, gpus = (resources.get(name, 0) for name in (CPUS, MEMORY, DISK, GPUS))
    return {"Cpus": cpus, "Memory": memory, "Disk": disk * 1024, "GPUs": gpus}


def _as_file(ad: Mapping[str, str | None]) -> bytes:
    lines = (f"{name} = {source}".replace("\n", " ") for name, source in ad.items() if source)
    return "".join(f"{line}\n" for line in sorted(lines, key=str.lower)).encode()
