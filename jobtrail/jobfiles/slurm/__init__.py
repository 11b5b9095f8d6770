"""Batch scripts with #SBATCH lines."""

from collections.abc import Sequence

from jobtrail.jobfiles.model import JobFile
from jobtrail.jobfiles.slurm.directives import directives
from jobtrail.jobfiles.slurm.flags import names
from jobtrail.jobfiles.slurm.job import job_file
from jobtrail.jobfiles.slurm.options import OF_MAIL, OF_THE_COMMAND, Option, Options


def read(text: str, source: str, arguments: Sequence[str]) -> JobFile:
    options = read_options(text, source)
    for name in names(OF_THE_COMMAND):
        if name in options:
            options.note(name, "has no effect: it is for the sbatch command")
    return job_file(text, source, arguments, options)


def has_options(text: str, source: str) -> bool:
    options, _ = directives(text, source)
    return bool(options)


def read_options(text: str, source: str, *overrides: Sequence[Option]) -> Options:
    in_script, notes = directives(text, source)
    options = Options(source, in_script, *overrides, honoured=names(OF_MAIL))
    options.notes += notes
    if "wrap" in {option.name for option in in_script}:
        raise options.fault("wrap", "--wrap stands in for a script, so it cannot be in one")
    return options
