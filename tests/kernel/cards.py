"""Two stand-ins for AMD's cards: their folders in sysfs, and device files that have no driver."""

from pathlib import Path

import pytest

from tests.kernel.guest import shell
from tests.support.hardware import Machine

_NODES = (1, 2)
FILES = {f"GPU-{node:016x}": (f"/dev/dri/card{node}", f"/dev/dri/renderD{128 + node}") for node in _NODES}
"""By each card's id."""


def install():
    """Before the worker starts, which then finds them as it would real ones."""
    with pytest.MonkeyPatch.context() as patch:
        machine = Machine(Path("/root/cards"), patch)
    shell("mkdir /dev/dri")
    for node, (card, render) in zip(_NODES, FILES.values(), strict=True):
        machine.amd(node, unique_id=node)
        shell(f"mknod --mode 666 {card} c 226 {node}; mknod --mode 666 {render} c 226 {128 + node}")
    shell(f"mount --bind {machine.root}/sys/class /sys/class")
