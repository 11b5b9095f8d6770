"""`jobtrail submit`."""

import codecs
import os
import shlex
import sys
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Unpack

import click

from jobtrail.cli import options
from jobtrail.client.files import draft_file
from jobtrail.client.keywords import SubmitOptions
from jobtrail.client.link import Link, encoded
from jobtrail.client.submitting import Draft, Submitter, draft
from jobtrail.events.commands import Submit
from jobtrail.events.dialects import needs_launchers
from jobtrail.events.errors import Invalid
from jobtrail.events.paths import is_on_windows
from jobtrail.events.placeholders import PLACEHOLDER
from jobtrail.jobfiles.model import JobFile
from jobtrail.terminal import output
from jobtrail.terminal.connection import with_pool
from jobtrail.terminal.exit_codes import FAILED, passed_on

AfterSubmit = Callable[[Link, Submit, int], Awaitable[None]]
"""What the program does once a new submission has its number. It gives this as the context's object."""

_DASHES = "jobtrail.submit.dashes"
_START_BYTES = 4096


class _Submit(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        typed = list(args)
        rest = super().parse_args(ctx, args)
        # click drops the `--` that tells a command from a file.
        ctx.meta[_DASHES] = typed[: len(typed) - len(ctx.params.get("argv") or ())][-1:] == ["--"]
        return rest


@click.command(cls=_Submit, context_settings={"allow_interspersed_args": False})
@click.argument("argv", nargs=-1, metavar="-- COMMAND [ARGUMENT]... | FILE", type=click.Path(readable=False))
@click.option("--count", type=int, metavar="N", help="Make N jobs, with {index} from 0.")
@click.option("--array", metavar="RANGES", help="Make a job for each {index}, like 1-40, 0-15:4 or 1-40%2.")
@click.option("--each", type=click.Path(), metavar="CSV", help="Make a job for each row, with {column} filled in.")
@click.option("--throttle", type=int, metavar="N", help="Run at most N of them at once.")
@options.spec
@options.surroundings
@click.option("--hold", is_flag=True, help="Start out held.")
@click.option("--key", metavar="KEY", help="The same key never submits twice.")
@click.option("--force", is_flag=True, help="For a DAG: also run the steps that had succeeded before it failed.")
@options.reason
@options.spool
@click.option("--wait", is_flag=True, help="Wait for the jobs, and exit with their highest exit code.")
@click.option("--dry-run", is_flag=True, help="Only list the jobs. Needs no pool.")
@options.as_json
@click.pass_context
def submit(
    ctx: click.Context, /, argv: tuple[str, ...], wait: bool, dry_run: bool, as_json: bool, **how: Unpack[SubmitOptions]
) -> None:
    """Queue a command, a script, a DAG, or a job file of Slurm, HTCondor, PBS or Moab.

    Prints the submission's number. Each job asks for one CPU, runs in this folder with your environment, umask
    and soft limits, and writes to jobtrail-{id}.out, unless the options say otherwise. Options go before the command.

    \b
    jobtrail submit --memory 2G -- python train.py
    jobtrail submit --array 1-40%4 -- ./step {index}
    jobtrail submit --each samples.csv -- ./align {sample}
    """
    if not argv:
        raise Invalid("say what to run, as in `jobtrail submit -- echo hello`")
    if (spool := how.get("spool", False)) and wait:
        raise Invalid("--wait does not go with --spool, as spooled jobs have no number yet")
    is_file = not ctx.meta[_DASHES] and os.path.isfile(argv[0])  # noqa: PTH113 (Path raises on a name that is too long)
    file = _job_file(Path(argv[0]), argv[1:]) if is_file else None
    if is_file and not file:
        argv = (_script(Path(argv[0])), *argv[1:])
    drafted = draft_file(file, how) if file else draft(argv, how)
    for text in file.notes if file else _notes_on_program(drafted):
        output.note(text)
    if dry_run:
        encoded(drafted.command)
        from jobtrail.cli.preview import preview
        from jobtrail.client import inputs

        inputs.check(drafted.command, drafted.spans)
        preview(drafted, how, file, as_json)
        return

    after_submit: AfterSubmit = ctx.obj

    async def send(link: Link) -> int:
        submission = await Submitter(link).submit(drafted, spool=spool, force=how.get("force", False))
        if as_json:
            output.json_lines([submission])
        elif not spool:
            output.say(str(submission.id))
        for text in submission.notes:
            output.note(text)
        if submission.count:
            await after_submit(link, drafted.command, submission.id)
        if not wait:
            return 0
        from jobtrail.cli.wait import watch

        tally = await watch(link, submission.id, {})
        return passed_on(tally.highest_exit_code or 0) or (0 if tally.ok and not tally.unfetched else FAILED)

    sys.exit(with_pool(send))


def _job_file(path: Path, arguments: tuple[str, ...]) -> JobFile | None:
    from jobtrail.jobfiles.formats import read_job_file, unread_directives  # late, as start-up time counts
    from jobtrail.jobfiles.slurm.environment import forget_outer_job

    if not (file := read_job_file(path, arguments)):
        for text in unread_directives(path):
            output.note(text)
    elif file.command.spec.dialect == "slurm":
        forget_outer_job()
    return file


def _script(file: Path) -> str:
    name = shlex.quote(str(file))
    try:
        with file.open("rb") as opened:
            start = opened.read(_START_BYTES).removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        if os.access(file, os.X_OK):  # a program need not be readable
            return str(file.absolute())
        raise Invalid(f"cannot read {name}: {error.strerror}") from None
    if len(start) < _START_BYTES and not start.strip():
        raise Invalid(f"{name} is empty, so there is nothing to run")
    if os.access(file, os.X_OK):
        return str(file.absolute())
    if start.startswith(b"\x7fELF"):
        raise Invalid(f"{name} is not executable; run `chmod +x {name}`")
    if start.lstrip().startswith(b"#!"):
        raise Invalid(f"{name} is not executable; run `chmod +x {name}`, or name its interpreter: `-- sh {name}`")
    if b"\0" in start:
        raise Invalid(f"{name} is no script, program or job file; name the command that reads it: `-- COMMAND {name}`")
    raise Invalid(
        f"{name} is no job file, and no script, as it has no #! line; "
        f"name the command that runs or reads it, as in `-- sh {name}`"
    )


def _notes_on_program(drafted: Draft) -> Iterator[str]:
    """What would keep the job from starting here. A node may have what this machine lacks, so nothing is refused."""
    spec = drafted.command.spec
    program = spec.argv[0]
    if spec.templated and PLACEHOLDER.search(spec.cwd):
        return
    if is_on_windows(spec.cwd) or sys.platform == "win32" or "opsys" in (spec.requirements or "").lower():
        return  # it may be for Windows, which finds programs by other rules
    if not os.access(spec.cwd, os.F_OK):
        yield f"the folder {spec.cwd} does not exist on this machine; the job will be held unless its node has it"
    elif program in ("srun", "pbsdsh") and needs_launchers(spec):
        return  # they are on its PATH
    elif not (spec.templated and PLACEHOLDER.search(program)):
        folders = [""] if "/" in program else os.get_exec_path(drafted.environment.variables)
        if not any(os.access(Path(spec.cwd, folder, program), os.X_OK) for folder in folders):
            hint = ""
            if "/" not in program and os.access(Path(spec.cwd, program), os.X_OK):
                hint = f". For the file in its folder, write ./{program}"
            elif " " in program:
                hint = ". For a line of shell, write -- sh -c '...'"
            yield f"{program!r} is not found or not executable here; the job will be held unless its node has it{hint}"
