"""The variables that lead a task to its step's servers. They must not reach a further step or job that it starts."""

from collections.abc import Mapping

PMI_VERSION = "MPIR_CVAR_PMI_VERSION"
"""MPICH 5 refuses to choose if it finds the variables of both protocols."""
SEGMENTS = "OMPI_MCA_btl_vader_backing_directory"
"""Open MPI 4 names shared memory by host and local rank, which two nodes on one host would have in common."""
SEGMENTS_PREFIX = "/dev/shm/jobtrail-"

_OF_A_STEP = (
    "PMI_FD", "PMI_RANK", "PMI_SIZE", "PMIX_NAMESPACE", "PMIX_RANK", "PMIX_HOSTNAME", "PMIX_SECURITY_MODE",
    "PMIX_GDS_MODULE", "PMIX_SERVER_",
)  # fmt: skip


def without_servers(environment: Mapping[str, str]) -> dict[str, str]:
    if "JOBTRAIL_STEP" not in environment:
        return dict(environment)
    return {
        name: value
        for name, value in environment.items()
        if not (name.startswith(_OF_A_STEP) or (name == SEGMENTS and value.startswith(SEGMENTS_PREFIX)))
    }
