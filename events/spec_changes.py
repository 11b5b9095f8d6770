"""What a change, as `edit` and `resubmit` send it, makes of a spec."""

from collections.abc import Collection
from typing import Any

import msgspec
from msgspec import UNSET
from msgspec.structs import astuple, replace

from jobtrail.events import limits
from jobtrail.events.errors import Invalid
from jobtrail.events.spec import CPUS, JobSpec, Resources, Rules, SpecChange, is_gpu
from jobtrail.events.spread import Resize


def changed(spec: JobSpec, change: SpecChange) -> JobSpec:
    """The spec with the change. Raises Invalid if that is larger than any spec, or this job cannot have its command."""
    if (size := len(msgspec.json.encode(change))) > limits.SPEC_BYTES:
        raise Invalid(f"the change takes {size:,} bytes; the limit is {limits.SPEC_BYTES:,}")
    fields = change.fields
    if process := {name: fields[name] for name in fields.keys() & {"argv", "cwd", "input"}}:
        _check_new_process(spec, replace(spec, **process))
    if change.resources is not UNSET:
        fields |= _fields_for_resources(spec, change.resources)
    if change.rules is not UNSET:
        fields["rules"] = _merged_rules(spec.rules or Rules(), change.rules)
    if change.attributes is not UNSET:
        fields["attributes"] = _merged_attributes(spec.attributes, change.attributes)
    if change.notes is not UNSET:
        fields["notes"] = spec.with_notes(change.notes).notes
    if change.spread is not UNSET:
        del fields["spread"]
        return resized(replace(spec, **fields), change.spread, given=change.resources or ())
    return replace(spec, **fields)


def resized(spec: JobSpec, resize: Resize, given: Collection[str]) -> JobSpec:
    """The spec with other nodes or tasks. Raises Invalid.

    Each task keeps what it had, but for the resources that were `given` with the change: of those, the CPUs are for
    each task, and the rest for each node.
    """
    spread, tasks = resize.applied_to(spec.spread, spec.tasks)
    per_task = tuple(name for name in (spec.spread.per_task if spec.spread else ()) if name not in given)
    resources = {CPUS: 1} | spec.resources
    for name in resources.keys() & {CPUS, *per_task}:
        resources[name] = -(-resources[name] * tasks // (1 if name in given else spec.tasks))
    spread = spread and replace(spread, per_task=per_task)
    return replace(spec, resources=resources, tasks=tasks, spread=spread)


def _check_new_process(old: JobSpec, new: JobSpec) -> None:
    """Raises Invalid if the new command, folder or input is at odds with what the submit has settled."""
    if old.session and new.argv != old.argv:
        raise Invalid("an interactive job keeps the command that its client waits for")
    if old.script and new.argv[:1] != old.argv[:1]:
        raise Invalid(f"the job runs its stored copy of {old.argv[0][:200]}, so only the arguments can change")
    if old.runs_anywhere and new.argv and (new.cwd, new.moved_inputs) != (old.cwd, old.moved_inputs):
        raise Invalid("the job's files were staged when it was submitted, so it keeps those and its folder")


def _fields_for_resources(spec: JobSpec, given: Resources) -> dict[str, Any]:
    """The fields that change when a job is given these amounts, with their new values."""
    replaces_gpus = any(map(is_gpu, given))
    kept = {name: amount for name, amount in spec.resources.items() if not (replaces_gpus and is_gpu(name))}
    fields: dict[str, Any] = {
        "resources": {name: amount for name, amount in (kept | given).items() if amount or name == CPUS},
        "requests": {
            name: source
            for name, source in spec.requests.items()
            if name not in given and not (replaces_gpus and is_gpu(name))
        },
    }
    if spec.spread:  # an amount that is given anew is for each node
        per_task = tuple(name for name in spec.spread.per_task if name in kept and name not in given)
        fields["spread"] = replace(spec.spread, per_task=per_task)
    return fields


def _merged_rules(old: Rules, given: Rules) -> Rules:
    """Each rule that is given replaces the old one, and an empty one drops it."""
    pairs = zip(astuple(old), astuple(given), strict=True)
    return Rules(*(before if source is None else source or None for before, source in pairs))


def _merged_attributes(old: dict[str, str], given: dict[str, str]) -> dict[str, str]:
    """Likewise for attributes, whose names have no case."""
    replaced = {name.lower() for name in given}
    others = {name: source for name, source in old.items() if name.lower() not in replaced}
    return {name: source for name, source in (others | given).items() if source}
