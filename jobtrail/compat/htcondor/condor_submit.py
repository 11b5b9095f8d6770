"""`condor_submit`."""

import os
from collections.abc import Sequence
from pathlib import Path

from jobtrail.client.files import draft_file
from jobtrail.client.link import Link
from jobtrail.client.submitting import Draft, Submitter
from jobtrail.compat.htcondor import userlog, wording
from jobtrail.compat.htcondor.options import NAME, Options
from jobtrail.compat.htcondor.session import with_pool
from jobtrail.events.errors import Error, Invalid
from jobtrail.events.spec import JobSpec
from jobtrail.jobfiles import htcondor
from jobtrail.jobfiles.model import JobFile, read_text
from jobtrail.terminal import output

_OPTIONS = (
    NAME, "r|emote SCHEDD", "sp|ool", "t|erse", "a|ppend LINE", "batch|-name NAME", "f|ile FILE", "maxj|obs N",
    "dry|-run FILE", "i|nteractive", "q|ueue ARGUMENTS*",
)  # fmt: skip
_MOST_DOTS = 10_000


def main(arguments: list[str]) -> int:
    try:
        options = Options(arguments, "condor_submit [OPTIONS] [KEY=VALUE]... [FILE | -]", _OPTIONS)
        if "dry-run" in options and not (options.words or "file" in options):  # or it would overwrite the submit file
            raise Invalid("-dry-run needs a file to write, or -, and then the submit file")
        if "interactive" in options:
            return _interact(options)
        file = _read(options)
        draft = draft_file(file)
        if (most := options.number("maxjobs")) and draft.size > most:
            raise Invalid(f"the file makes {draft.size:,} jobs, and -maxjobs allows {most:,}")
        for note in file.notes:
            wording.warn(note)
        if "spool" in options or "remote" in options:
            wording.warn("nothing is spooled: the jobs use their files in place, so condor_transfer_data is not needed")
        if (target := options.last("dry-run")) is not None:
            from jobtrail.compat.htcondor import dry_run  # late, as start-up time counts

            output.say(f"Dry-Run job(s){'.' * min(draft.size, _MOST_DOTS)}")
            dry_run.write(draft, target)
            output.say(f"{draft.size} job(s) dry-run to cluster 1.")
        else:
            with_pool(lambda link: _submit(link, draft, is_terse="terse" in options))
    except Error as error:
        wording.complain(f"ERROR: {error}")
        return 1
    return 0


def _interact(options: Options) -> int:
    from jobtrail.compat.htcondor import interactive  # late, as start-up time counts

    if "dry-run" in options:
        raise Invalid("-dry-run does not go with -interactive")
    file = _read(options, interactive.APPENDED)
    for note in file.notes:
        wording.warn(note)
    _check_log(file.command.spec)
    return interactive.run(file)


def _read(options: Options, last_lines: Sequence[str] = ()) -> JobFile:
    before = [word for word in options.words if "=" in word]
    path, *others = [*options.values("file"), *(word for word in options.words if "=" not in word)] or ["-"]
    if others:
        raise Invalid(f"give one submit file, not {path} and {others[0]}")
    if path != "-" and not Path(path).exists():
        raise Invalid(f"Failed to open command file ({path}) (No such file or directory)")
    appended = [*options.values("append"), *(f"batch_name = {name}" for name in options.values("batch-name"))]
    queue = " ".join(options.values("queue")) or None
    if path == "-" and "interactive" in options:  # stdin is the shell's
        text, source, queue = "", "interactive.sub", queue or "1"
    else:
        text, source = (read_text("/dev/stdin"), "<stdin>") if path == "-" else (read_text(path), path)
    return htcondor.read(text, source, (), before=before, appended=[*appended, *last_lines], queue=queue)


async def _submit(link: Link, draft: Draft, *, is_terse: bool) -> None:
    specs = [draft.command.spec, *(part.spec for part in draft.command.parts)]
    for spec in specs:
        _check_log(spec)
    submission = await Submitter(link).submit(draft)
    for note in submission.notes:
        wording.warn(note)
    if any(map(userlog.needs_following, specs)):
        await userlog.begin(link, submission.id)
    if is_terse:
        output.say(f"{submission.id}.0 - {submission.id}.{submission.count - 1}")
    else:
        dots = "." * min(submission.count, _MOST_DOTS)
        output.say(f"Submitting job(s){dots}", f"{submission.count} job(s) submitted to cluster {submission.id}.")


def _check_log(spec: JobSpec) -> None:
    log = Path(userlog.log_of(spec) or os.devnull)
    if "{" not in str(log.parent) and (log.is_dir() or not os.access(log if log.exists() else log.parent, os.W_OK)):
        raise Invalid(f"cannot write the log {log}; make its folder, or name another file")
