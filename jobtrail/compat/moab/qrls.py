"""`qrls`."""

from jobtrail.compat.moab.changing import change_each, hold_kind
from jobtrail.compat.moab.command import Arguments, pbs_command
from jobtrail.compat.output import complain


@pbs_command("qrls [-h u|o|s] [-t INDICES] JOB... | all")
def main(arguments: list[str]) -> int:
    typed = Arguments(arguments, "h:t:")
    if hold_kind(typed):
        complain("qrls: note: every hold that you may lift is lifted, whatever -h names")
    return change_each("qrls", typed, lambda pool, ids: pool.release(ids, all=not ids))
