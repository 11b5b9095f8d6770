"""What a job takes from its nodes, and which nodes will do: Torque's `nodes`, PBS Pro's `select`, and Moab's own."""

import re
from collections import Counter
from functools import partial

from msgspec.structs import replace

from jobtrail.classad.values import quoted
from jobtrail.events.errors import Invalid
from jobtrail.events.spec import CPUS, DISK, GPU_MODEL_PREFIX, GPUS, MEMORY, Resources, check_resources, is_gpu
from jobtrail.events.spread import Spread
from jobtrail.jobfiles.pbs.options import Options
from jobtrail.jobfiles.pbs.parts import Parts, Request, packed, spread_out
from jobtrail.jobfiles.pbs.values import size_mib
from jobtrail.jobfiles.slurm.resources import features
from jobtrail.jobfiles.slurm.values import choice, hostnames, not_a, positive

_SHAPES = ("nodes", "select", "-L")
_BINDINGS = ("usecores", "usethreads", "allowthreads", "usefastcores", "place", "cpt", "cgroup_per_task", "swap")
_GPU_MODES = ("shared", "exclusive_process", "exclusive_thread", "default", "reseterr")
_OF_THE_WHOLE_JOB = ("walltime", "cput", "pmem", "pvmem", "file", "place", "container_image")
_PLACES = ("free", "pack", "scatter", "vscatter", "shared", "excl", "exclhost", "group=host")
_ACCESS = ("shared", "singlejob", "singletask", "singleuser", "uniqueuser")


def request(options: Options) -> Request:
    shape, *others = [name for name in _SHAPES if name in options] or ["nodes"]
    if others:
        raise options.fault(others[0], f"does not go with {shape}; give one of them")
    place = options.parsed("place", _place) or []
    if "group" in place:
        options.note("place", "groups only by host, so the job's nodes may differ in any other resource")
    wanted = options.parsed("select", partial(_select, place=place)) or options.parsed("nodes", _nodes) or Request()
    if parts := list(options.each("-L", _tasks)):
        wanted = spread_out(parts, apart=False)
    for note in wanted.notes:
        options.note(shape, note)

    amounts, of_parts = wanted.amounts, set(wanted.resources)
    _add_tasks(wanted, options, is_packed="pack" in place)
    amounts[CPUS] = max(amounts[CPUS], wanted.tasks, options.parsed("ncpus", positive) or 1)
    if "ncpus" in options and "nodes" not in options:  # which is PBS Pro's way
        wanted.threads = wanted.threads or amounts[CPUS]
    amounts[MEMORY] = _memory_mib(options, amounts)
    disk_of_a_node = max(_size(options, name) for name in ("file", "jobfs"))
    amounts[DISK] = max(amounts[DISK], disk_of_a_node, _size(options, "ddisk") * amounts[CPUS])
    if not any(map(is_gpu, +amounts)):
        amounts[GPUS] = options.parsed("gpus", _count) or options.parsed("ngpus", _count) or 0
    for name in ("gres", "software"):
        amounts |= Counter(options.parsed(name, _generic))
    if wanted.spread:
        divided = ({MEMORY, DISK} | of_parts) - ({CPUS, DISK} if disk_of_a_node else {CPUS})
        wanted.spread = replace(wanted.spread, per_task=tuple(sorted(divided & set(wanted.resources))))

    access = options.parsed("naccesspolicy", lambda text: choice(text, *_ACCESS)) or "shared"
    if access.endswith("user"):
        options.note("naccesspolicy", f"of {access} takes a whole node")
    wanted.exclusive |= "-n" in options or access != "shared" or "excl" in place or "exclhost" in place
    wanted.clauses += (options.parsed(name, _is_among) or "" for name in ("host", "hostlist"))
    wanted.clauses.append(options.parsed("excludenodes", lambda text: f"!{_is_among(text)}") or "")
    wanted.clauses.append(options.parsed("feature", _features) or "")
    wanted.clauses += (options.parsed(name, _is_platform) or "" for name in ("arch", "opsys"))
    if node_set := options.parsed("nodeset", _node_set):
        kind, names = node_set
        wanted.clauses.append(features("|".join(names)))
        if kind != "anyof" and wanted.spread and len(names) != 1:
            options.note("nodeset", "is met by each node on its own, so the nodes may be of different sets")
        elif kind == "firstof" and len(names) > 1:
            options.note("nodeset", "takes any of its sets, in no order")
    return wanted


def _place(text: str) -> list[str]:
    """Its words. To group by host is to `pack`, and any other group is just `group`."""

    def read(word: str) -> str:
        if re.fullmatch(r"group=\w+", word):
            return "pack" if word == "group=host" else "group"
        return choice(word, *_PLACES)

    return [read(word) for word in text.lower().split(":")]


def _node_set(text: str) -> tuple[str, list[str]]:
    """The kind and the features of Moab's `ONEOF:FEATURE:fast,big`."""
    kind, attribute, *names = re.split("[:,|]", text) if ":" in text else (text, "")
    if not (attribute and all(names)):
        raise not_a("like ONEOF:FEATURE:fast,big", text)
    if names and attribute.lower() != "feature":
        raise Invalid(f"sets by {attribute[:80]} are not supported; name them by FEATURE")
    return choice(kind, "anyof", "oneof", "firstof"), names


def _add_tasks(wanted: Request, options: Options, *, is_packed: bool) -> None:
    """Moab's `procs` are the job's, and its `ppn` and `tpn` a node's."""
    each, procs = max(options.parsed(name, positive) or 1 for name in ("ppn", "tpn")), options.parsed("procs", positive)
    if spread := wanted.spread:
        parts = wanted.tasks // (spread.tasks_per_node or spread.chunk)
        each = max(each, -(-max(wanted.tasks, procs or 0) // parts))
        wanted.tasks = parts * each
        wanted.spread = replace(spread, tasks_per_node=each) if spread.tasks_per_node else replace(spread, chunk=each)
        return
    wanted.tasks = max(wanted.tasks, each, procs or 0)
    if wanted.tasks > each and not (is_packed or options.has_any(*_SHAPES)):
        wanted.spread = Spread(chunk=1 if wanted.tasks % each else each)


def _nodes(text: str) -> Request:
    """Reads `-l nodes`, like `2:ppn=8:gpus=1:bigmem`. In place of the count there may be a host or a feature."""
    listed = re.sub("#(excl|shared)$", "", text)
    specs = [spec.split(":") for spec in listed.split("+")]
    if [""] in specs and len(specs) > 1:
        raise not_a("like 2:ppn=8 or n1+n2", text)
    parts = [(positive(spec[0]) if spec[0].isdecimal() else 1, _node(*spec)) for spec in specs]
    wanted = spread_out(parts, apart=True)
    wanted.exclusive = text.endswith("#excl")
    return wanted


def _node(first: str, *others: str) -> Request:
    properties = list(others)
    wanted = Request()
    if "=" in first:
        properties.append(first)
    elif not first.isdecimal():
        wanted.on_host(f"({_is_among(first)} || {features(first)})")
    for word in properties:
        name, equals, value = word.partition("=")
        if name.lower() == "ppn":
            wanted.tasks = positive(value)
        elif equals:
            _add(wanted, name.lower(), value)
        elif name.lower() in _GPU_MODES:
            wanted.notes.append(f"sets the GPUs' mode to {name}, which has no effect")
        else:
            wanted.clauses.append(features(name))
    return wanted


def _select(text: str, *, place: list[str]) -> Request:
    """Reads `-l select`, like `2:ncpus=4:mem=16gb`."""
    parts: Parts = []
    for spec in text.split("+"):
        words = spec.split(":")
        parts.append((positive(words.pop(0)) if "=" not in words[0] else 1, _chunk(words)))
    return packed(parts) if "pack" in place else spread_out(parts, apart="scatter" in place or "vscatter" in place)


def _chunk(words: list[str]) -> Request:
    if bare := [word for word in words if "=" not in word]:
        raise not_a("NAME=VALUE", bare[0])
    given = {name.lower(): value for name, _, value in (word.partition("=") for word in words)}
    chunk, cpus = Request(), positive(given.pop("ncpus", "1"))
    chunk.amounts[CPUS] = cpus
    chunk.tasks = min(_count(given.pop("mpiprocs", "1")), cpus)
    chunk.threads = positive(given.pop("ompthreads", str(cpus)))
    model = given.pop("gpu_type", None) or given.pop("gpu_model", None)
    for name, value in given.items():
        _add(chunk, name, value)
    if model:
        chunk.amounts[GPU_MODEL_PREFIX + model.lower()] = chunk.amounts.pop(GPUS, 1)
    check_resources(chunk.resources)
    return chunk


def _tasks(text: str) -> tuple[int, Request]:
    """Reads Torque's `-L`, like `tasks=2:lprocs=4:memory=8gb`. Each of its tasks is a chunk."""
    count, *words = text.split(":")
    if not count.lower().startswith("tasks="):
        raise not_a("like tasks=2:lprocs=4", text)
    chunk = Request(Counter({CPUS: 1}), tasks=1)
    for typed, _, value in (word.partition("=") for word in words):
        match name := typed.lower():
            case "lprocs":
                chunk.amounts[CPUS] = chunk.tasks = positive(value)
            case "memory" | "disk" | "gpus":
                _add(chunk, {"memory": "mem", "disk": "scratch"}.get(name, name), value)
            case "feature":
                chunk.clauses.append(features(value))
            case _ if name in (*_BINDINGS, *_GPU_MODES):
                chunk.notes.append(f"has {name}, which has no effect")
            case _:
                raise Invalid(f"{typed[:80]!r} is not supported; use lprocs, memory, disk, gpus or feature")
    return positive(count.partition("=")[2]), chunk


def _add(wanted: Request, name: str, value: str) -> None:
    """Adds one resource to the request.

    A name that PBS does not define is a site's own: a feature, a counted resource or an attribute.
    """
    if not re.fullmatch("[a-z][a-z0-9_]{0,63}", name):
        raise not_a("a resource's name", name)
    if name in _OF_THE_WHOLE_JOB:
        raise Invalid(f"{name} is for the whole job; put a comma before it, not a colon")
    if name in ("gpus", "ngpus"):
        wanted.amounts[GPUS] = _count(value)
    elif name in ("mem", "vmem"):
        if name == "mem" or not wanted.amounts[MEMORY]:
            wanted.amounts[MEMORY] = size_mib(value)
        if value.isdecimal():
            wanted.notes.append(f"has a {name} of {value} with no unit, so it is in bytes")
    elif name.startswith("scratch"):
        wanted.amounts[DISK] += size_mib(value)
    elif name in ("host", "vnode"):
        wanted.on_host(_is_among(value))
    elif name == "arch":
        wanted.clauses.append(_is_platform(value))
    elif value.lower() in ("true", "false"):
        wanted.clauses.append(_has(name) if value.lower() == "true" else f"!{_has(name)}")
    elif value.isdecimal():
        wanted.amounts[name] = _count(value)
        wanted.notes.append(f"has {name}, which is read as a counted resource of the node")
    else:
        wanted.clauses.append(f"TARGET.{name} == {quoted(value)}")
        wanted.notes.append(f"has {name}, which is read as an attribute that the node must have")


def _memory_mib(options: Options, amounts: Counter[str]) -> int:
    real = max(amounts[MEMORY], _size(options, "mem"), _size(options, "pmem") * amounts[CPUS])
    virtual = max(_size(options, "vmem"), _size(options, "pvmem") * amounts[CPUS])
    for name in ("vmem", "pvmem"):
        options.note(name, "has no effect beside mem or pmem" if real else "is read as the job's real memory")
    return real or virtual


def _size(options: Options, name: str) -> int:
    if (options.text(name) or "").strip("0").isdecimal():
        options.note(name, "has no unit, so it is in bytes")
    return options.parsed(name, size_mib) or 0


def _count(text: str) -> int:
    return 0 if text == "0" else positive(text)


def _generic(text: str) -> Resources:
    """Reads a list of counted resources, like `matlab:2%ansys+3,fast`."""
    amounts = {}
    for entry in re.split(r"[%,]|\+(?![0-9])", text.lower()):
        name, *count = re.split("[:+]", entry, maxsplit=1)
        amounts[GPUS if name == "gpu" else name] = positive(count[0]) if count else 1
    check_resources(amounts)
    return amounts


def _features(text: str) -> str:
    """A clause for all the features that colons join. Moab writes `!slow` for one that the node must lack."""
    return " && ".join(f"!{_has(word[1:])}" if word.startswith("!") else features(word) for word in text.split(":"))


def _has(feature: str) -> str:
    """A clause for one feature. It is false, and not undefined, of a node that has none, so it can be negated."""
    return f"({features(feature) or 'false'} =?= true)"


def _is_platform(name: str) -> str:
    """To PBS Pro an `arch` is like `linux`, and to Torque like `x86_64`."""
    return f"(TARGET.Arch == {quoted(name)} || TARGET.OpSys == {quoted(name)})"


def _is_among(hosts: str) -> str:
    if not (names := hostnames(re.sub("[+:]", ",", hosts))):
        raise not_a("a host's name", hosts)
    return f"stringListMember(TARGET.Machine, {quoted(','.join(names))})"
