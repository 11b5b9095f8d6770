"""`qrls`."""

from functools import partial

from jobtrail.compat.moab.changing import EVERY_HOLD, change_each, hold_kinds, release
from jobtrail.compat.moab.command import Arguments, pbs_command


@pbs_command("qrls [-h u|o|s|n] [-t INDICES] JOB... | all")
def main(arguments: list[str]) -> int:
    typed = Arguments(arguments, "h:t:")
    kinds = hold_kinds(typed.every("-h")[-1]) if "-h" in typed else EVERY_HOLD
    return change_each("qrls", typed.others, typed.get("-t"), partial(release, kinds))
