"""`mpirun` of each MPI starts its daemons as steps. No ssh could reach the nodes, and no resolver knows their names."""

import pytest

from tests.mpi.worlds import one_world
from tests.support.steps import Allocation

SHOW = "echo $JOBTRAIL_NODE $(test $TMPDIR = $JOBTRAIL_SCRATCH && test -d $TMPDIR && echo own)"
NODES = ["host3", "n1", "n2", "twin"]


@pytest.fixture(scope="session")
def native_job(shell):
    """With no shim on its PATH."""
    with Allocation(shell, "jobtrail submit --nodes 4 --tasks-per-node 2 --env PATH=/usr/bin:/bin --") as job:
        yield job


@pytest.fixture(scope="session")
def pbs_job(shell):
    with Allocation(shell, "qsub -V -l nodes=n1:ppn=2+n2:ppn=2") as job:
        yield job


@pytest.fixture(scope="session")
def narrow_pbs_job(shell):
    with Allocation(shell, "qsub -V -l nodes=n2:ppn=2") as job:
        yield job


@pytest.fixture(scope="session")
def shimless_job(shell):
    with Allocation(shell, "sbatch -w n1,twin --ntasks-per-node=2 --export=ALL,PATH=/usr/bin:/bin") as job:
        yield job


@pytest.mark.parametrize("kind", ["job", "native_job"])
def test_ranks_fill_the_jobs_nodes_and_have_their_variables(request, build, kind):
    job = request.getfixturevalue(kind)
    # Now and then Open MPI 5.0's mpirun never returns from ranks that end at once without MPI, with any launcher.
    ranks = f"sh -c '{SHOW}; exec {build.program} > /dev/null'"
    assert job(f"{build.mpirun} {ranks}") == [f"{node} own" for node in NODES for _ in range(2)]


@pytest.mark.parametrize("kind", ["shimless_job", "pbs_job"])
def test_ranks_are_one_world(request, build, kind):
    assert request.getfixturevalue(kind)(f"{build.mpirun} {build.program}") == one_world(0, 0, 1, 1)


def test_nodes_on_one_host_are_one_world_by_rsh(native_job, build):
    hosts = "-hosts" if "mpich" in build.name else "--host"
    assert native_job(f"{build.mpirun} {hosts} n1:2,twin:2 {build.program}") == one_world(0, 0, 1, 1)


def test_pbs_nodefile_serves_on_one_node_too(narrow_pbs_job, build):
    assert narrow_pbs_job(f"{build.mpirun} -machinefile $PBS_NODEFILE -np 2 {build.program}") == one_world(0, 0)


def test_a_slurm_job_of_one_node(shell, build):
    with Allocation(shell, "sbatch -w n2 -n2") as job:
        assert job(f"{build.mpirun} {build.program}") == one_world(0, 0)


def test_a_task_may_run_mpirun_itself(job, build):
    assert job(f"srun -N1 -n1 --preserve-env {build.mpirun} -np 2 {build.program}") == one_world(0, 0)


@pytest.mark.parametrize("build", ["mpich-debian", "openmpi-debian"], indirect=True)
@pytest.mark.parametrize(("cpus", "nodes"), [(1, [0, 0]), (33, [0, 1])])
def test_the_first_task_of_the_parallel_universe_may_run_mpirun(shell, build, cpus, nodes):
    (folder := shell.pool.work / f"{build.name}-{cpus}").mkdir()
    (script := folder / "run.sh").write_text(
        f"#!/bin/sh\n[ $_CONDOR_PROCNO != 0 ] || exec {build.mpirun} {build.program} >{folder}/said\n"
    )
    script.chmod(0o755)
    job = f"universe = parallel\nexecutable = {script}\nmachine_count = 2\ngetenv = true\nlog = log\n"
    job += f"request_cpus = {cpus}\nqueue"
    shell(f"cd {folder}; condor_submit && condor_wait -wait 60 log", input=job)
    assert sorted((folder / "said").read_text().splitlines()) == one_world(*nodes)
