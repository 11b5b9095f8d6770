import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.faults.disks import enter_mount_namespace
from tests.mpi import network
from tests.support.pool import LocalPool
from tests.support.shims import Shell
from tests.support.steps import Allocation

_HERE = Path(__file__).parent
_TOOLS = {
    "mpich-debian": "/usr/bin/{}.mpich",
    "mpich-wheel": f"{_HERE}/mpich/.venv/bin/{{}}",
    "openmpi-debian": "/usr/bin/{}.openmpi",
    "openmpi-wheel": f"{_HERE}/openmpi/.venv/bin/{{}}",
}
_HOSTS = {"n1": 0, "n2": 1, "host3": 2, "twin": 0}
"""Each node's host. Only one has its host's name, and two share a host."""
_AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
# The nodes' CPUs outnumber the machine's.
_CROWDED = {"OMPI_MCA_mpi_yield_when_idle": "1", "OMPI_MCA_hwloc_base_binding_policy": "none"}
_CROWDED |= {"PRTE_MCA_hwloc_default_binding_policy": "none"}


class Build(NamedTuple):
    name: str
    program: Path
    mpirun: str


@pytest.fixture(scope="session", params=_TOOLS)
def build(request, tmp_path_factory):
    """programs/world.c, compiled with each MPI."""
    tool, program = _TOOLS[request.param].format, tmp_path_factory.mktemp(request.param) / "world"
    subprocess.run([tool("mpicc"), _HERE / "programs/world.c", "-o", program], check=True)
    return Build(request.param, program, tool("mpirun"))


@pytest.fixture(scope="session")
def shell(tmp_path_factory):
    """On a pool whose hosts each have a network and a name of their own. The tests run on the first."""
    folder = tmp_path_factory.mktemp("pool")
    enter_mount_namespace()  # a killed rank leaves its files in /dev/shm
    (folder / "hosts").write_text("127.0.0.1 localhost\n" + "".join(f"10.77.0.{at} host{at}\n" for at in (1, 2, 3)))
    subprocess.run(["mount", "--bind", folder / "hosts", "/etc/hosts"], check=True)
    with network.hosts(3) as hosts, network.inside(hosts[0]), LocalPool(folder) as pool:
        pool.env |= _AS_ROOT | _CROWDED
        pool.up("--no-worker", "--listen", "10.77.0.1", "--no-tls")
        for node, host in _HOSTS.items():
            network.rename_host(f"host{host + 1}")
            with network.inside(hosts[host]):
                pool.start("worker", "--name", node, "--cpus", 64)
        yield Shell(pool)


@pytest.fixture(scope="session")
def job(shell):
    """A job of Slurm's, with two tasks on each of all four nodes: host3, n1, n2 and twin."""
    with Allocation(shell, "sbatch -N4 --ntasks-per-node=2") as job:
        yield job
