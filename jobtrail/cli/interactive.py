"""`jobtrail run` and `jobtrail exec`."""

import os
import sys
from typing import Unpack, cast

import click

from jobtrail.cli import options
from jobtrail.client import sessions
from jobtrail.client.keywords import RunOptions, SubmitOptions, selector_of
from jobtrail.client.submitting import draft
from jobtrail.events.errors import Invalid
from jobtrail.rendering.text import localised
from jobtrail.terminal import output
from jobtrail.terminal.console import OwnConsole

_COMMAND_LAST = {"allow_interspersed_args": False}
_FOR_BATCH_JOBS = {
    "output",
    "error",
    "requeue",
    "retries",
    "retry_memory",
    "max_fails",
    "checkpoint_exit_code",
    "on_exit_hold",
    "on_exit_remove",
}

_command = click.argument("argv", nargs=-1, metavar="-- COMMAND [ARGUMENT]...", type=click.Path(readable=False))
_pty = click.option("--pty", is_flag=True, help="Give it a terminal. With no command, start your shell.")


@click.command(context_settings=_COMMAND_LAST)
@_command
@_pty
@options.spec_without(_FOR_BATCH_JOBS)
@options.surroundings
@options.reason
def run(argv: tuple[str, ...], pty: bool, **how: Unpack[RunOptions]) -> None:
    """Run a command as a job, with your input, output and signals.

    It says what the job waits for, and exits with the command's exit code. If it dies, the job is removed.

    \b
    jobtrail run --gpus 1 --time 1h --pty
    gzip -dc reads.gz | jobtrail run --cpus 8 -- ./align > aligned
    """
    drafted = sessions.interactive(draft(_or_shell(argv, pty, "run"), cast(SubmitOptions, how)))
    console = OwnConsole(_note, wants_terminal=pty)
    sys.exit(console.serve(lambda link: sessions.run(link, drafted, console)))


@click.command("exec")
@click.argument("job")
@_command
@_pty
def exec(job: str, argv: tuple[str, ...], pty: bool) -> None:
    """Run a command inside a running job of your own.

    It runs on the job's first node, in the job's folder and environment and within its resources, and ends with it.

    \b
    jobtrail exec 12.3 -- nvidia-smi
    jobtrail exec --pty last
    """
    selector, argv = selector_of([job], {}), _or_shell(argv, pty, "exec 12")
    console = OwnConsole(_note, wants_terminal=pty)
    sys.exit(console.serve(lambda link: sessions.enter(link, selector, console, argv)))


def _or_shell(argv: tuple[str, ...], pty: bool, typed: str) -> tuple[str, ...]:
    if not (argv or pty):
        raise Invalid(f"say what to run, as in `jobtrail {typed} -- hostname`, or give --pty for a shell")
    return argv or (os.environ.get("SHELL") or "/bin/sh",)


def _note(text: str) -> None:
    output.note(localised(text))
