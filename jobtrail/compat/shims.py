"""`jobtrail shims`."""

import shlex
import sys
from pathlib import Path

import click

from jobtrail.compat import COMMANDS
from jobtrail.events.errors import Error
from jobtrail.terminal import output

_MARK = "-m jobtrail.compat"


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def shims(folder: Path) -> None:
    """Write sbatch, condor_submit, qsub and the rest into a folder.

    With that folder first on PATH, scripts and workflow tools that call them use this pool.
    """
    folder.mkdir(parents=True, exist_ok=True)
    for path in (folder / command for command in COMMANDS):
        if path.is_symlink() or (path.exists() and _MARK.encode() not in path.read_bytes()[:4096]):
            raise Error(f"{path} is another program, and nothing was written; choose an empty folder")
    for command in COMMANDS:
        (folder / command).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P {_MARK} {command} "$@"\n')
        (folder / command).chmod(0o755)
    output.say(
        f"Wrote {len(COMMANDS)} commands. To use them:", f'export PATH={shlex.quote(str(folder.absolute()))}:"$PATH"'
    )
