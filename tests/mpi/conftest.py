import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.faults.disks import enter_mount_namespace
from tests.mpi import network
from tests.mpi.launcher import Step

_HERE = Path(__file__).parent
_COMPILERS = {
    "mpich-debian": "mpicc.mpich",
    "mpich-wheel": _HERE / "mpich/.venv/bin/mpicc",
    "openmpi-debian": "mpicc.openmpi",
    "openmpi-wheel": _HERE / "openmpi/.venv/bin/mpicc",
}


class Build(NamedTuple):
    name: str
    program: Path


@pytest.fixture(scope="session")
def hosts():
    enter_mount_namespace()  # a killed rank leaves its files in /dev/shm
    with network.hosts(3) as namespaces:
        yield namespaces


@pytest.fixture(scope="session", params=_COMPILERS)
def build(request, tmp_path_factory):
    """programs/world.c, compiled with each MPI."""
    program = tmp_path_factory.mktemp(request.param) / "world"
    subprocess.run([_COMPILERS[request.param], _HERE / "programs/world.c", "-o", program], check=True)
    return Build(request.param, program)


@pytest.fixture
def step(hosts, tmp_path):
    """Makes a step. Each of its nodes has a network of its own, unless they are on `one_host`."""

    def make(nodes_of_ranks, one_host=False, **options):
        namespaces = [hosts[0 if one_host else node] for node in range(max(nodes_of_ranks) + 1)]
        return Step(Path(tempfile.mkdtemp(dir=tmp_path)), namespaces, nodes_of_ranks, **options)

    return make
