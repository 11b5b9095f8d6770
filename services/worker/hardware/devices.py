"""A GPU as its driver describes it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from jobtrail.services.worker.hardware.kernel_files import read

DeviceNumber = tuple[int, int]
"""The major and the minor number of a character device."""
Property = str | int | float | bool | None


@dataclass(frozen=True)
class Device:
    """What one job can be given: a whole card, or a slice of one."""

    vendor: Literal["nvidia", "amd"]
    index: int
    """Its card's place in the vendor's list. The slices of a card share it."""
    uuid: str | None
    model: str | None
    card_uuid: str | None = None
    """For a MIG slice, that of the card."""
    numbers: frozenset[DeviceNumber] = frozenset()
    """The character devices that a job needs to use it. Empty if they are not known."""
    properties: Mapping[str, Property] = field(default_factory=dict)
    """Under HTCondor's names. None is for one that is not known."""

    @property
    def id(self) -> str:
        return self.uuid or str(self.index)


class Reading(NamedTuple):
    """A device's use at one moment. None is for what its driver does not tell."""

    busy_percent: int | None = None
    memory_mib: int | None = None


def drm_numbers(device: Path) -> set[DeviceNumber]:
    """The display and render nodes of the card that has this folder in sysfs."""
    listed = (re.fullmatch(r"(\d+):(\d+)", read(file)) for file in device.glob("drm/*/dev"))
    return {(int(number[1]), int(number[2])) for number in listed if number}
