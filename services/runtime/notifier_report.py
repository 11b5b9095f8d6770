"""How `status` learns of the notifier: by its name at the leader's beacon, and by a file of what it cannot send."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from jobtrail.services.runtime.home import write_json

_FILE_NAME = "troubles.json"


def part_name(host: str) -> str:
    return f"notifier on {host}"


def is_among(parts: Iterable[str]) -> bool:
    return any(part.startswith(part_name("")) for part in parts)


def write(folder: Path, troubles: list[str]) -> None:
    write_json(folder / _FILE_NAME, troubles)


def read(folder: Path) -> list[str]:
    try:
        return msgspec.json.decode((folder / _FILE_NAME).read_bytes(), type=list[str])
    except (OSError, msgspec.DecodeError):
        return []
