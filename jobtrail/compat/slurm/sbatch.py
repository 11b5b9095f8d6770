"""`sbatch`."""

import os
import re
import shutil
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from jobtrail.client.files import draft_file
from jobtrail.client.link import Link
from jobtrail.client.pool import Pool
from jobtrail.client.submitting import Draft, Submitter
from jobtrail.compat.output import complain
from jobtrail.compat.slurm import jobs
from jobtrail.compat.slurm.command import Arguments
from jobtrail.events.errors import Error, Invalid, Refused
from jobtrail.events.selector import Selector
from jobtrail.jobfiles.model import JobFile, read_text
from jobtrail.jobfiles.slurm import read_options
from jobtrail.jobfiles.slurm.environment import forget_outer_job
from jobtrail.jobfiles.slurm.job import job_file
from jobtrail.jobfiles.slurm.options import SBATCH, Option, Options
from jobtrail.terminal.output import say
from jobtrail.terminal.session import with_pool

_FAILED = "Batch job submission failed"
SLURMS_WORDS = {
    "unknown_partition": "Invalid partition name specified",
    "unknown_qos": "Invalid qos specification",
    "closed_qos": "Invalid qos specification",
    "closed_partition": "User's group not permitted to use this partition",
    "unknown_group": "Invalid account or account/partition combination specified",
    "unknown_reservation": "Requested reservation is invalid",
    "unknown_job": "Job dependency problem",
    "no_suitable_node": "Requested node configuration is not available",
}
_FROM_ENVIRONMENT = {
    **{name.upper().replace("-", "_"): name for name in (
        "account", "constraint", "exclusive", "export", "gpus", "gpus-per-node", "gpus-per-task", "gres", "job-name",
        "mem-per-cpu", "mem-per-gpu", "cpus-per-gpu", "open-mode", "output", "error", "input", "partition", "qos",
        "reservation", "signal", "wait", "wckey", "clusters", "container", "distribution",
    )},
    "ARRAY_INX": "array", "MEM_PER_NODE": "mem", "TIMELIMIT": "time",
}  # fmt: skip
_SWITCHES = {
    f"SBATCH_{name.upper().replace('-', '_')}": name for name in ("requeue", "no-requeue", "get-user-env", "spread-job")
}
_IS_ON = re.compile("(?i)|yes|0*[1-9][0-9]*")  # to Slurm, one that is set and empty is on


def main(arguments: list[str]) -> int:
    typed = Arguments("sbatch", SBATCH, arguments, anywhere=False)
    text, source, name = _script(typed)
    overrides = _from_environment(), [Option(*each) for each in typed.given]
    options = read_options("" if "wrap" in typed else text, source, *overrides)
    file = _with_way_back(job_file(text, source, typed.others[1:], options, name))
    forget_outer_job()
    return with_pool(partial(_submit, draft_file(file), options))


def _script(typed: Arguments) -> tuple[str, str, str]:
    """Its text, its source, and the job's name unless it is given one."""
    if (wrapped := typed.get("wrap")) is not None:
        if typed.others:
            raise Invalid("Script arguments not permitted with --wrap option")
        return f"#!/bin/sh\n{wrapped}\n", "wrap", "wrap"
    if not typed.others:
        return read_text("/dev/stdin"), "stdin", "sbatch"
    source = typed.others[0] if Path(typed.others[0]).exists() else shutil.which(typed.others[0])
    if source is None:
        raise Error(f"Unable to open file {typed.others[0]}")
    return read_text(source), source, ""


def _from_environment() -> list[Option]:
    found = {name: os.environ.get(f"SBATCH_{suffix}") for suffix, name in _FROM_ENVIRONMENT.items()}
    bare = ("exclusive", "wait")
    words = [f"--{name}" if name in bare else f"--{name}={value}" for name, value in found.items() if value]
    words += (f"--{name}" for variable, name in _SWITCHES.items() if _IS_ON.fullmatch(os.environ.get(variable, "no")))
    return [Option(*each) for each in SBATCH.parse(words)[0]]


def _with_way_back(file: JobFile) -> JobFile:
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
        words = next(filter(None, map(SLURMS_WORDS.get, refusal.causes)), None)
        complain(*(f"sbatch: error: {line}" for line in (refusal, f"{_FAILED}: {words}" if words else _FAILED)))
        return 1
    # Notes come first: some tools join the two streams, and take the last word for the id.
    complain(*(f"sbatch: note: {note}" for note in (*options.notes, *notes)))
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
    unlucky = [job for job in await jobs.find(link, Selector((str(submission),))) if job.run.state != "completed"]
    complain(*(f"sbatch: job {job.id} is {job.run.reason}" for job in unlucky[:1] if job.run.state == "held"))
    return max(((job.run.signal is None and job.run.exit_code) or 1 for job in unlucky), default=0)
