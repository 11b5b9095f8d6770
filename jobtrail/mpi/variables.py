"""The variables that lead a task to its step's servers, and an MPI's launcher to its job's nodes."""

from collections.abc import Mapping

PMI_VERSION = "MPIR_CVAR_PMI_VERSION"
"""MPICH 5 refuses to choose if it finds the variables of both protocols."""
SEGMENTS = "OMPI_MCA_btl_vader_backing_directory"
"""Open MPI 4 names shared memory by host and local rank, which two nodes on one host would have in common."""
SEGMENTS_PREFIX = "/dev/shm/jobtrail-"
LAUNCHERS, RSH = "launchers", "jobtrail-rsh"
"""A folder in the job's private one, and the program there that stands in for ssh."""

_OF_A_STEP = (
    "PMI_FD", "PMI_RANK", "PMI_SIZE", "PMIX_NAMESPACE", "PMIX_RANK", "PMIX_HOSTNAME", "PMIX_SECURITY_MODE",
    "PMIX_GDS_MODULE", "PMIX_SERVER_",
)  # fmt: skip


def of_servers(environment: Mapping[str, str]) -> set[str]:
    """The names of those that a task has from its step. A further step or job must not inherit them."""
    if "JOBTRAIL_STEP" not in environment:
        return set()
    names = {name for name in environment if name.startswith(_OF_A_STEP)}
    return names | ({SEGMENTS} if environment.get(SEGMENTS, "").startswith(SEGMENTS_PREFIX) else set())


def as_given(environment: Mapping[str, str]) -> set[str]:
    """The names of those that a job has from `of_launchers`, and has not changed."""
    if not (folder := environment.get("JOBTRAIL_LAUNCHERS")):
        return set()
    given = of_launchers(folder, by_rsh=True, has_host_files=True)
    return {name for name, value in given.items() if environment.get(name) == value}


def of_launchers(folder: str, *, by_rsh: bool, has_host_files: bool) -> dict[str, str]:
    """For MPICH, Open MPI 4 and Open MPI 5, in a job with that folder of launchers. Without rsh, they call `srun`."""
    # MPICH would copy the head's variables, such as its GPUs, over those that each node's daemon has.
    found = {"JOBTRAIL_LAUNCHERS": folder, "HYDRA_ENV": "none"}
    if by_rsh:
        found |= {"HYDRA_LAUNCHER": "rsh", "OMPI_MCA_plm_rsh_no_tree_spawn": "1", "PRTE_MCA_plm_ssh_no_tree_spawn": "1"}
        agents = "HYDRA_LAUNCHER_EXEC", "OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent"
        found |= dict.fromkeys(agents, f"{folder}/{RSH}")
    if has_host_files:
        found["HYDRA_HOST_FILE"] = f"{folder}/hosts.mpich"
        host_files = "OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile"
        found |= dict.fromkeys(host_files, f"{folder}/hosts.openmpi")
    return found
