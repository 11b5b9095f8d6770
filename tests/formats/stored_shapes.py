"""Every record, field and default that the log can hold, a line each. Run as a module, it adds the new ones."""

from pathlib import Path

import msgspec

from jobtrail.events.commit import Commit

FILE = Path(__file__).with_name("format-2.txt")


def lines(root):
    found = set()
    for name, definition in msgspec.json.schema(root)["$defs"].items():
        [record] = [each for each in _records(msgspec.Struct) if _is_stored(each, name)]
        config = record.__struct_config__
        found.add(f"{name} is stored as {config.tag or ('an array' if config.array_like else 'an object')}")
        for place, field in enumerate(msgspec.structs.fields(record)):
            where = f"{name}[{place}]" if "prefixItems" in definition else name
            default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
            value = "is required" if field.required else f"= {_shown(default)}"
            found.add(f"{where}.{field.name} {value}")
    return sorted(found)


def _shown(default):
    return "unset" if default is msgspec.UNSET else msgspec.json.encode(default).decode()


def _records(base):
    return {record for child in base.__subclasses__() for record in (child, *_records(child))}


def _is_stored(record, name):
    return record.__name__ == name and record.__module__.startswith("jobtrail.events")


if __name__ == "__main__":
    kept = FILE.read_text().splitlines() if FILE.exists() else []
    FILE.write_text("".join(f"{line}\n" for line in sorted({*kept, *lines(Commit)})))
