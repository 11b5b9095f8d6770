"""Other schedulers' commands, as thin layers over the client. `jobtrail shims` writes a script for each."""

from importlib import import_module

# Each command is a module of its family, whose `main` takes the arguments and returns the exit code.
_FAMILIES = {
    "slurm": (
        "sbatch", "squeue", "scancel", "sacct", "sinfo", "sprio", "scontrol", "srun", "salloc", "sstat", "seff",
        "sshare", "sacctmgr",
    ),
    "htcondor": (
        "condor_submit", "condor_q", "condor_hold", "condor_release", "condor_rm", "condor_history", "condor_status",
        "condor_userprio", "condor_wait", "condor_ssh_to_job", "condor_tail", "condor_submit_dag", "condor_qedit",
        "condor_version",
    ),
    "moab": (
        "msub", "qsub", "showq", "qstat", "checkjob", "canceljob", "qdel", "qhold", "qrls", "showres", "mrsvctl",
        "mschedctl", "pbsdsh", "pbsnodes", "qselect", "qalter", "mjobctl",
    ),
}  # fmt: skip
COMMANDS = {command: family for family, commands in _FAMILIES.items() for command in commands}


def run(command: str, arguments: list[str]) -> int:
    code: int = import_module(f"{__name__}.{COMMANDS[command]}.{command}").main(arguments)
    return code
