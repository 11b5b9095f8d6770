"""What a job needs of a node, and for how long."""

import math
import re

from jobtrail.classad.expression import Expression
from jobtrail.events import limits
from jobtrail.events.errors import Invalid
from jobtrail.events.spec import CPUS, DISK, GPU_MODEL_PREFIX, GPUS, MEMORY, Resources, check_resources
from jobtrail.jobfiles.htcondor import values
from jobtrail.jobfiles.htcondor.expressions import renamed
from jobtrail.jobfiles.htcondor.settings import Settings
from jobtrail.units import parse_size_mib

FLAVOURS_S = {
    "espresso": 1200, "microcentury": 3600, "longlunch": 7200, "workday": 28_800, "tomorrow": 86_400,
    "testmatch": 259_200, "nextweek": 604_800,
}  # fmt: skip
_RUN_TIMES = ("my.maxruntime", "my.requestruntime", "my.requestwalltime", "request_runtime", "request_walltime")
_OUR_NAMES = {"request_memory": MEMORY, "request_disk": DISK}
_DEVICE = r"(?:target\.)?(?:cuda|gpus_)?devicename"
_PRODUCT = r'"([a-z0-9 _-]+)"'
_NAMES_A_MODEL = re.compile(rf'{_DEVICE} (?:==|is) {_PRODUCT}|regexp\({_PRODUCT},{_DEVICE}(?:,"i")?\)')
_ASKS_FOR_A_RUNTIME = re.compile(r"(?:target\.)?has_?(?:singularity|apptainer|docker|container)(?: (?:==|is) true)?")
_MODEL = re.compile(r"(?:(?:nvidia|tesla|geforce|quadro)[ _-]+)*((?:[a-z]+[ _-]+)*[a-z]*[0-9][a-z0-9]*)")
_GPU_PROPERTIES = ("Capability", "GlobalMemoryMb", "DeviceName", "DriverVersion", "MaxSupportedVersion", "ECCEnabled")
_ON_THE_NODE = {name.lower(): f"TARGET.GPUs_{name}" for name in _GPU_PROPERTIES}
_GPU_BOUNDS = {
    "gpus_minimum_capability": "Capability >=",
    "gpus_maximum_capability": "Capability <=",
    "gpus_minimum_memory": "GlobalMemoryMb >=",
}


def needs(job: Settings, *, has_image: bool) -> tuple[Resources, str | None]:
    """The resources and the requirements.

    A clause that names a GPU's model is a resource here. One like `HasSingularity` is left out of a job that has an
    image, which goes only to nodes that can run it anyway.
    """
    resources = _requests(job) | (job.read("concurrency_limits", lambda text: _limits(job, text)) or {})
    clauses = []
    for command in ("require_gpus", "requirements"):
        if whole := job.read(command, lambda text: values.parsed(job.expression(text))):
            rest = [clause for clause in whole.clauses() if not _takes_model(clause, resources)]
            rest = [clause for clause in rest if not (has_image and _ASKS_FOR_A_RUNTIME.fullmatch(_plainly(clause)))]
            if command == "require_gpus":
                clauses += _of_the_gpus(job, command, [renamed(clause, _ON_THE_NODE) for clause in rest], resources)
            else:
                clauses += [whole.source] if len(rest) == len(whole.clauses()) else [clause.source for clause in rest]
    for command, test in _GPU_BOUNDS.items():
        if bound := _gpu_bound(job, command):
            clauses += _of_the_gpus(job, command, [f"TARGET.GPUs_{test} {bound}"], resources)
    if len(clauses) == 1:
        return resources, clauses[0]
    return resources, " && ".join(f"({clause})" for clause in clauses) or None


def requested(job: Settings) -> dict[str, str]:
    """From each command that requests a resource to our name for that."""
    commands = (command for command in job.commands if command.startswith("request_") and command not in _RUN_TIMES)
    return {command: _OUR_NAMES.get(command, command.removeprefix("request_")) for command in commands}


def retry_memory_mib(job: Settings) -> int | None:
    for command in ("retry_request_memory_max", "retry_request_memory"):
        if most := job.read(command, lambda text: max(map(parse_size_mib, job.expansion.known(text).split(",")))):
            job.note(command, "gives the most that the job may have; its memory doubles with each retry")
            return most
    return None


def time_limit_s(job: Settings) -> int | None:
    """The least of the time limits given. A time in seconds, under any site's name, replaces `+JobFlavour`."""
    at_site = min(filter(None, (job.integer(name, 1, limits.TIME_LIMIT_S) for name in _RUN_TIMES)), default=None)
    at_site = at_site or FLAVOURS_S.get(job.word("my.jobflavour", *FLAVOURS_S) or "")
    allowed = (job.integer(f"allowed_{what}_duration", 0, limits.TIME_LIMIT_S) for what in ("execute", "job"))
    return min(filter(None, (at_site, *allowed)), default=None)


def gpu_model(product: str) -> str | None:
    """A product's model as a worker names it: `NVIDIA A100-SXM4-80GB` is `a100`."""
    model = _MODEL.match(product.lower())
    return re.sub("[ _-]", "", model[1]) if model else None


def _requests(job: Settings) -> Resources:
    resources = {}
    for command, name in requested(job).items():
        if amount := job.integer(command, 0, limits.RESOURCE_AMOUNT):
            resources[name] = math.ceil(amount / 1024) if command == "request_disk" else amount
    return resources


def _limits(job: Settings, text: str) -> Resources:
    resources: Resources = {}
    for entry in values.listed(values.unquoted(job.expansion.known(text)).lower()):
        name, _, amount = entry.partition(":")
        if name in (CPUS, MEMORY, DISK, GPUS):
            raise Invalid(f"{name} is a resource of the nodes, and cannot be a limit of the pool")
        resources[name] = resources.get(name, 0) + math.ceil(values.number(amount or "1"))
    check_resources(resources)
    job.note("concurrency_limits", "must name limits of the pool's policy, or the jobs will wait until it has them")
    return resources


def _takes_model(clause: Expression, resources: Resources) -> bool:
    """Whether the clause names a GPU's model. If so, the GPUs in `resources` become GPUs of that model."""
    named = GPUS in resources and _NAMES_A_MODEL.fullmatch(_plainly(clause))
    if not (named and (model := gpu_model(named[1] or named[2]))):
        return False
    resources[GPU_MODEL_PREFIX + model] = resources.pop(GPUS)
    return True


def _plainly(clause: Expression) -> str:
    return str(clause.tree.ungrouped()).lower()


def _gpu_bound(job: Settings, command: str) -> float | None:
    convert = parse_size_mib if command.endswith("memory") else values.number
    return job.read(command, lambda text: convert(job.expansion.known(text)))


def _of_the_gpus(job: Settings, command: str, clauses: list[str], resources: Resources) -> list[str]:
    if not any(name.startswith(GPUS) for name in resources):
        job.note(command, "has no effect without request_gpus")
        return []
    if clauses:
        wanted = " && ".join(clauses)[:200]
        job.note(command, f"is met only by a node whose GPUs all agree on the attributes in `{wanted}`")
    return clauses
