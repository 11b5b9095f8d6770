"""What a job takes from its node, and which nodes will do."""

import re
from collections import Counter

from jobtrail.classad.values import quoted
from jobtrail.events.errors import Invalid
from jobtrail.events.spec import CPUS, DISK, GPU_MODEL_PREFIX, GPUS, MEMORY, Resources, check_resources, is_gpu
from jobtrail.jobfiles.slurm import values
from jobtrail.jobfiles.slurm.options import Options

_COUNTED = re.compile(r"(?:gres[:/])?([\w.@-]+?)(?::([\w.-]+?))??(?:[:=]([0-9]{1,12})([kmgt]?))?")
_FEATURE_TOKEN = re.compile(r"([\w.:=/+-]+)(?:\*1\b)?|\S")
_JOINTS = {"&": "&&", ",": "&&", "|": "||"}


def request(options: Options) -> tuple[Resources, int]:
    """The job's totals, and its number of tasks."""
    options.parsed("nodes", check_one_node)
    resources = (options.parsed("gres", counted) or {}) | (options.parsed("licenses", counted) or {})
    asked = options.parsed("ntasks", values.positive)
    per_node = options.parsed("ntasks-per-node", values.positive)
    if asked and per_node and asked > per_node:
        raise options.fault("ntasks", f"--ntasks={asked} at {per_node} per node needs several nodes; a job has one")
    tasks = asked or per_node or 1

    per_task = {name: count * tasks for name, count in (options.parsed("gpus-per-task", gpus) or {}).items()}
    if chosen := options.parsed("gpus", gpus) or options.parsed("gpus-per-node", gpus) or per_task:
        resources = {name: count for name, count in resources.items() if not is_gpu(name)} | chosen
    gpu_count = gpus_in(resources)
    for name in ("ntasks-per-gpu", "cpus-per-gpu", "mem-per-gpu"):
        if name in options and not gpu_count:
            raise options.fault(name, f"--{name} needs GPUs; ask for them with --gpus or --gres")
    tasks = asked or gpu_count * (options.parsed("ntasks-per-gpu", values.positive) or 0) or tasks

    cpus = max(
        tasks * (options.parsed("cpus-per-task", values.positive) or 1),
        gpu_count * (options.parsed("cpus-per-gpu", values.positive) or 0),
        options.parsed("mincpus", values.positive) or 0,
    )
    multipliers = {"mem": 1, "mem-per-cpu": cpus, "mem-per-gpu": gpu_count}
    memory = sum((options.parsed(name, values.size_mib) or 0) * count for name, count in multipliers.items())
    resources |= {CPUS: cpus, MEMORY: memory, DISK: options.parsed("tmp", values.size_mib) or 0}
    return {name: amount for name, amount in resources.items() if amount}, tasks


def is_exclusive(options: Options) -> bool:
    if options.parsed("exclusive", lambda text: values.choice(text, "", "user", "mcs", "topo")):
        options.note("exclusive", "takes a whole node, whatever its value")
    of_all_memory = [name for name in ("mem", "mem-per-cpu") if options.parsed(name, values.size_mib) == 0]
    for name in of_all_memory:
        options.note(name, "of 0 is all of a node's memory, so the job takes a whole node")
    return bool(of_all_memory) or "exclusive" in options


def requirements(options: Options) -> str | None:
    clauses = [options.parsed("constraint", features)]
    if wanted := options.parsed("nodelist", values.hostnames):
        if len(set(wanted)) > 1 and "nodes" not in options:
            raise options.fault("nodelist", "--nodelist names several nodes; add --nodes=1 to run on any one of them")
        clauses.append(_is_among(wanted))
    if unwanted := options.parsed("exclude", values.hostnames):
        clauses.append(f"!{_is_among(unwanted)}")
    return " && ".join(filter(None, clauses)) or None


def check_one_node(text: str) -> None:
    """Refuses a count of nodes that is more than one. A range like 1-4 is content with one."""
    if values.positive(re.split("[-,]", text)[0]) > 1:
        raise Invalid(f"several nodes ({text[:80]}) are not supported; a job has one")


def counted(text: str) -> Resources:
    """The resources in a list like `gpu:a100:2,fpga`."""
    amounts: Counter[str] = Counter()
    for item in filter(None, text.lower().split(",")):
        if not (match := _COUNTED.fullmatch(item)):
            raise values.not_a("like gpu, gpu:2 or gpu:a100:2", item)
        name, model, count, unit = match.groups()
        if name == "gpu":
            name = GPU_MODEL_PREFIX + model if model else GPUS
        elif model:
            raise Invalid(f"only GPUs have types, and {name[:80]} is given one")
        amounts[name] += int(count or 1) * 1024 ** " kmgt".index(unit or " ")
    resources = {name: count for name, count in amounts.items() if count and name != "none"}
    check_resources(resources)
    return resources


def gpus(text: str) -> Resources:
    return counted(",".join(f"gpu:{item}" for item in text.split(",")))


def gpus_in(resources: Resources) -> int:
    return sum(count for name, count in resources.items() if is_gpu(name))


def features(text: str) -> str:
    """A constraint as a ClassAd expression. Slurm reads & and | from left to right, with no precedence."""
    outer: list[tuple[str, str]] = []
    left = joint = ""
    for token in _FEATURE_TOKEN.finditer(text):
        wants_feature = bool(joint) or not left
        if token[0] in "([" and wants_feature:
            outer.append((left, joint))
            left = joint = ""
            continue
        if token[0] in _JOINTS and not wants_feature:
            joint = _JOINTS[token[0]]
            continue
        if token[0] in ")]" and outer and not wants_feature:
            right = left
            left, joint = outer.pop()
        elif token[1] and wants_feature:
            right = f"stringListIMember({quoted(token[1])}, TARGET.Features)"
        else:
            break
        left = f"({left} {joint} {right})" if joint else right
        joint = ""
    else:
        if not (outer or joint):
            return left
    raise values.not_a("one node's features, like avx2&(intel|amd)", text)


def _is_among(hosts: list[str]) -> str:
    return f"stringListMember(TARGET.Machine, {quoted(','.join(hosts))})"
