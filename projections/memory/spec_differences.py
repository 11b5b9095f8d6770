"""How one spec differs from another. Those of a loop's submissions mostly differ in their arguments alone."""

from typing import Any

from msgspec.structs import astuple, replace

from jobtrail.events.spec import JobSpec


def is_same_but_for_argv(spec: JobSpec, other: JobSpec) -> bool:
    return replace(other, argv=spec.argv) == spec


def differing_fields(spec: JobSpec, other: JobSpec) -> dict[str, Any]:
    """The spec's fields in which the other is not equal to it."""
    if is_same_but_for_argv(spec, other):
        return {} if spec.argv == other.argv else {"argv": spec.argv}
    compared = zip(JobSpec.__struct_fields__, astuple(spec), astuple(other), strict=True)
    return {name: own for name, own, others in compared if own != others}


def sharing_parts(spec: JobSpec, earlier: JobSpec) -> JobSpec:
    """An equal spec, made of the earlier one's parts where it can be."""
    differing = differing_fields(spec, earlier)
    return replace(earlier, **differing) if differing else earlier
