"""The options that Slurm's commands take from environment variables.

A word of a table is an option's name, whose variable is the prefix and that name in capitals; or like `TIMELIMIT:time`,
for a variable with another ending. Of two variables for one option, the later counts.
"""

import os
import re
from collections.abc import Iterator

from jobtrail.jobfiles.slurm.flags import Flags
from jobtrail.jobfiles.slurm.options import Option

Tables = tuple[tuple[str, str], ...]
"""Each with its prefix."""

_OF_A_JOB = """
    account acctg-freq clusters constraint core-spec cpus-per-gpu delay-boot exclusive gpu-bind gpu-freq gpus
    gpus-per-node gpus-per-task gres gres-flags hint mem-bind mem-per-cpu mem-per-gpu network no-kill overcommit
    partition power profile qos reservation signal spread-job thread-spec threads-per-core tres-bind tres-per-task
    use-min-nodes wckey DEBUG:verbose MEM_PER_NODE:mem REQ_SWITCH:switches TIMELIMIT:time
"""
_OF_SBATCH = """
    batch container container-id distribution error export get-user-env ignore-pbs input job-name requeue no-requeue
    open-mode output wait wait-all-nodes ARRAY_INX:array
"""
_OF_SALLOC = "bell no-bell container container-id immediate wait-all-nodes BURST_BUFFER:bb KILL_CMD:kill-command"
_OF_A_STEP = """
    epilog exact overcommit overlap prolog task-epilog task-prolog wait whole KILL_BAD_EXIT:kill-on-bad-exit
    LABELIO:label STDERRMODE:error STDINMODE:input STDOUTMODE:output UNBUFFEREDIO:unbuffered REMOTE_CWD:chdir
    WORKING_DIR:chdir
"""
_OF_A_NEW_JOB = """
    container cpus-per-task dependency distribution immediate job-name open-mode NPROCS:ntasks ntasks ntasks-per-core
    ntasks-per-gpu ntasks-per-node ntasks-per-socket NNODES:nodes JOB_NUM_NODES:nodes BURST_BUFFER:bb
    EXPORT_ENV:export HOSTFILE:nodefile MPI_TYPE:mpi
"""
_OF_SRUN = ("SRUN_", "container container-id cpus-per-task error input output EXPORT_ENV:export")
_OF_ANY = ("SLURM_", "clusters hint")

SBATCH: Tables = (_OF_ANY, ("SBATCH_", f"{_OF_A_JOB} {_OF_SBATCH}"))
SALLOC: Tables = (_OF_ANY, ("SALLOC_", f"{_OF_A_JOB} {_OF_SALLOC}"))
SRUN_OUTSIDE: Tables = (("SLURM_", f"{_OF_A_JOB} {_OF_A_NEW_JOB} {_OF_A_STEP}"), _OF_SRUN)
SRUN_INSIDE: Tables = (("SLURM_", f"{_OF_A_STEP} STEP_GRES:gres"), _OF_SRUN)
"""Inside a job the others describe that job, and a step has what they say as its defaults."""
SCANCEL: Tables = (
    ("SCANCEL_", "account batch cron ctld full hurry interactive name partition qos user verbose wckey STATE:states"),
)

_ALSO_SWITCHES = ("exclusive", "get-user-env", "no-kill")
_IS_ON = re.compile("(?i)|yes|0*[1-9][0-9]*|exclusive|user|mcs|topo")  # to Slurm, one that is set and empty is on


def options(flags: Flags, tables: Tables) -> list[Option]:
    return [Option(*each) for each in flags.parse(_words(flags, tables))[0]]


def _words(flags: Flags, tables: Tables) -> Iterator[str]:
    for prefix, table in tables:
        for word in table.split():
            ending, _, name = word.rpartition(":")
            if (value := os.environ.get(prefix + (ending or name.upper().replace("-", "_")))) is None:
                continue
            if name in _ALSO_SWITCHES or not flags.takes_value(name):
                yield from [f"--{name}"] if _IS_ON.fullmatch(value) else []
            elif value:
                yield f"--{name}={value}"
