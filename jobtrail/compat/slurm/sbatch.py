"""`sbatch`."""

import os
import shutil
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from jobtrail.client.files import draft_file
from jobtrail.client.link import Link
from jobtrail.client.pool import Pool
from jobtrail.client.submitting import Draft, Submitter
from jobtrail.compat.output import advise, complain
from jobtrail.compat.slurm import failures, inputs, jobs
from jobtrail.compat.slurm.command import Arguments
from jobtrail.events.errors import Error, Invalid, Refused
from jobtrail.events.selector import Selector
from jobtrail.jobfiles.model import JobFile, read_text
from jobtrail.jobfiles.slurm import read_options
from jobtrail.jobfiles.slurm.environment import forget_outer_job
from jobtrail.jobfiles.slurm.job import job_file
from jobtrail.jobfiles.slurm.options import HETEROGENEOUS, SBATCH, Option, Options
from jobtrail.terminal.connection import with_pool
from jobtrail.terminal.output import say


def main(arguments: list[str]) -> int:
    typed = Arguments("sbatch", SBATCH, arguments, anywhere=False)
    text, source, name = _script(typed)
    overrides = inputs.options(SBATCH, inputs.SBATCH), [Option(*each) for each in typed.given]
    options = read_options("" if "wrap" in typed else text, source, *overrides)
    file = _with_pool_variables(job_file(text, source, typed.others[1:], options, name))
    forget_outer_job()
    return with_pool(partial(_submit, draft_file(file), options))


def _script(typed: Arguments) -> tuple[str, str, str]:
    """Its text, its source, and the job's name unless it is given one."""
    if (wrapped := typed.get("wrap")) is not None:
        if typed.others:
            raise Invalid("Script arguments not permitted with --wrap option")
        return f"#!/bin/sh\n# This script was created by sbatch --wrap.\n\n{wrapped}\n", "wrap", "wrap"
    if typed.others[:1] == [":"]:
        raise Invalid(HETEROGENEOUS)
    if not typed.others:
        return read_text("/dev/stdin"), "stdin", "sbatch"
    source = typed.others[0] if Path(typed.others[0]).exists() else shutil.which(typed.others[0])
    if source is None:
        name, value = typed.given[-1] if typed.given else ("", "?")
        hint = f"; write --{name}=VALUE, with no space" if not value and SBATCH.takes_value(name) else ""
        raise Error(f"Unable to open file {typed.others[0]}{hint}")
    return read_text(source), source, ""


def _with_pool_variables(file: JobFile) -> JobFile:
    """Even with `--export=NONE`, a job finds srun and the pool."""
    if file.inherit_env:
        return file
    kept = {name: os.environ[name] for name in ("JOBTRAIL_HOME", "JOBTRAIL_PROFILE") if name in os.environ}
    if srun := shutil.which("srun"):
        kept["PATH"] = f"{Path(srun).absolute().parent}:/usr/local/bin:/usr/bin:/bin"
    return file._replace(env=kept | file.env)


async def _submit(draft: Draft, options: Options, link: Link) -> int:
    command = replace(draft.command, must_fit=True)
    try:
        if "test-only" in options:
            submission, notes = None, (await link.send(replace(command, dry_run=True))).notes
        else:
            submission = await Submitter(link).submit(draft._replace(command=command))
            notes = submission.notes
    except Refused as refusal:
        failures.report("sbatch", "Batch job submission failed", refusal)
        return failures.exit_code(refusal)
    advise(*(f"sbatch: note: {note}" for note in (*options.notes, *notes)))
    if not submission:
        complain("sbatch: the job would be accepted; nothing was submitted")
        return 0
    if "parsable" in options:
        say(str(submission.id))
    elif "quiet" not in options:
        say(f"Submitted batch job {submission.id}")
    return await _exit_code(link, submission.id) if "wait" in options else 0


async def _exit_code(link: Link, submission: int) -> int:
    if (await Pool(link).wait(submission)).ok:
        return 0
    incomplete = [job for job in await jobs.find(link, Selector((str(submission),))) if job.run.state != "completed"]
    advise(*(f"sbatch: job {job.id} is {job.run.reason}" for job in incomplete[:1] if job.run.state == "held"))
    return max(((job.run.signal is None and job.run.exit_code) or 1 for job in incomplete), default=0)
