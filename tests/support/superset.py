"""Compares what a release gave with what is given today, which may have more fields."""

# These map data to data, so a new key is no new field.
MAPPINGS = {"states", "failures", "resources", "used", "places", "parameters", "variables", "remaps"}


def losses(old, new, path=""):
    """A line for each value in `old` that `new` lacks or has otherwise."""
    if isinstance(old, dict) and isinstance(new, dict) and path.rpartition(".")[2] not in MAPPINGS:
        for name, value in old.items():
            yield from losses(value, new[name], f"{path}.{name}") if name in new else [f"{path}.{name} is gone"]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from losses(*pair, f"{path}[{index}]")
    elif old != new:
        yield f"{path} was {old!r:.500} and is {new!r:.500}"
