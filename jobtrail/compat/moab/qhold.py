"""`qhold`."""

from functools import partial

from jobtrail.compat.moab.changing import change_each, hold, hold_kinds
from jobtrail.compat.moab.command import Arguments, pbs_command


@pbs_command("qhold [-h u|o|s|n] [-t INDICES] JOB... | all")
def main(arguments: list[str]) -> int:
    typed = Arguments(arguments, "h:t:")
    kinds = hold_kinds(typed.every("-h")[-1] if "-h" in typed else "u")
    return change_each("qhold", typed.others, typed.get("-t"), partial(hold, kinds))
