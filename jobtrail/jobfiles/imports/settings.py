"""Slurm's `Key=Value` settings. Each is either carried over or reported."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from jobtrail.jobfiles.imports.report import Report

S = TypeVar("S", bound=Struct)
Fields = dict[str, Any]


class Setting(NamedTuple):
    key: str
    text: str
    line: int
    owner: str = ""
    """What goes before its key in a remark, like `PartitionName=short`."""

    @property
    def title(self) -> str:
        """Without the value, which may be a password."""
        return f"{self.owner} {self.key}".lstrip()


class Settings:
    """Those of one thing, such as a partition. Keys ignore case, and of a repeated one the last counts."""

    def __init__(self, given: Iterable[Setting], report: Report) -> None:
        self._left = {setting.key.lower(): setting for setting in given}
        self._report = report

    def take(self, key: str) -> Setting | None:
        return self._left.pop(key.lower(), None)

    def carried(self, record: S, readers: dict[str, Callable[[str], Fields]], check: Callable[[S], None]) -> S:
        """The record with the fields that each key's reader gives, but for those that fail it or the check."""
        for key, read in readers.items():
            if setting := self.take(key):
                with self._report.leaving_out(setting.line, setting.title):
                    check(changed := replace(record, **read(setting.text)))
                    record = changed
        return record

    def leave_out_the_rest(self, causes: dict[str, str]) -> None:
        known = {key.lower(): cause for key, cause in causes.items()}
        for key, setting in self._left.items():
            self._report.left_out(setting.line, setting.title, known.get(key, ""))


def listed(text: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))
