"""`condor_submit`."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from jobtrail.client.files import draft_file
from jobtrail.client.link import Link
from jobtrail.client.submitting import Draft, Submitter
from jobtrail.compat.htcondor import userlog, wording
from jobtrail.compat.htcondor.ad_forms import as_long
from jobtrail.compat.htcondor.connection import with_pool
from jobtrail.compat.htcondor.options import COMMON, Options
from jobtrail.compat.htcondor.printing import whole
from jobtrail.compat.htcondor.restrictions import Restriction
from jobtrail.events.errors import Error, Invalid
from jobtrail.events.spec import JobSpec
from jobtrail.jobfiles import htcondor
from jobtrail.jobfiles.htcondor.cluster import NoJobs
from jobtrail.jobfiles.model import JobFile, read_text
from jobtrail.terminal import output

_OPTIONS = (
    "r|emote SCHEDD", "sp|ool", "t|erse", "v|erbose", "u|nused", "a|ppend LINE", "batch|-name NAME", "f|ile FILE",
    "maxj|obs N", "dry|-run FILE", "du|mp FILE", "di|sable", "i|nteractive", "q|ueue ARGUMENTS...", *COMMON,
    # These ask for what is so anyway.
    "fac|tory", "si|ngle-cluster", "al|low-crlf-script", "pa|ssword TEXT",
)  # fmt: skip
_NOT_SPOOLED = "nothing is spooled: the jobs use their files in place, so condor_transfer_data is not needed"
_WITHOUT_A_POOL = {"dry-run": ("Dry-Run job(s)", "dry-run"), "dump": ("Storing job ClassAd(s)", "submitted")}
_QUEUE = re.compile(r"\s*queue(?![\w.])(?!\s*=)(.*)", re.IGNORECASE | re.DOTALL)
_MOST_DOTS = 10_000


def main(arguments: list[str]) -> int:
    try:
        options = Options(arguments, "condor_submit [OPTIONS] [KEY=VALUE]... [FILE | -]", _OPTIONS)
        dry_option = next((name for name in _WITHOUT_A_POOL if name in options), None)
        if dry_option and not (options.words or "file" in options):  # or it would overwrite the submit file
            raise Invalid(f"-{dry_option} needs a file to write, or -, and then the submit file")
        if dry_option and "interactive" in options:
            raise Invalid(f"-{dry_option} does not go with -interactive")
        if "interactive" in options:
            return _interact(options)
        file = _read(options)
        draft = draft_file(file)
        if (most := options.number("maxjobs")) and draft.size > most:
            raise Invalid(f"the file makes {draft.size:,} jobs, and -maxjobs allows {most:,}")
        for note in file.notes:
            wording.warn(note)
        if dry_option:
            _dry_run(draft, options.values(dry_option)[-1], *_WITHOUT_A_POOL[dry_option])
        else:
            with_pool(lambda link: _submit(link, draft, options))
    except NoJobs as error:
        if "terse" not in options:
            output.say("Submitting job(s)")
        wording.complain(f'WARNING: "{error.source}" has only empty "queue" commands -- no jobs queued')
    except Error as error:
        wording.complain(f"ERROR: {error}")
        return 1
    return 0


def _dry_run(draft: Draft, target: str, doing: str, done: str) -> None:
    from jobtrail.compat.htcondor import dry_run  # late, as start-up time counts

    output.say(doing + "." * min(draft.size, _MOST_DOTS))
    dry_run.write(draft, target)
    output.say(f"{draft.size} job(s) {done} to cluster 1.")


def _interact(options: Options) -> int:
    from jobtrail.compat.htcondor import interactive  # late, as start-up time counts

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
    appended = [line for line in options.values("append") if not _QUEUE.fullmatch(line)]
    appended += [*(f"batch_name = {name}" for name in options.values("batch-name")), *last_lines]
    statements = (found[1] or "1" for line in options.values("append") if (found := _QUEUE.fullmatch(line)))
    queue = " ".join(options.values("queue")) or next(statements, None)
    if path == "-" and "interactive" in options:  # stdin is the shell's
        text, source, queue = "", "interactive.sub", queue or "1"
    else:
        text, source = (read_text("/dev/stdin"), "<stdin>") if path == "-" else (read_text(path), path)
    notes_unused = not sum(each.name == "unused" for each in options.given) % 2  # each one toggles
    file = htcondor.read(text, source, (), before=before, appended=appended, queue=queue, notes_unused=notes_unused)
    return file._replace(notes=[*file.notes, _NOT_SPOOLED]) if "spool" in options or "remote" in options else file


async def _submit(link: Link, draft: Draft, options: Options) -> None:
    specs = [draft.command.spec, *(part.spec for part in draft.command.parts)]
    for spec in () if "disable" in options else specs:
        _check_log(spec)
    submission = await Submitter(link).submit(draft)
    for note in submission.notes:
        wording.warn(note)
    if any(map(userlog.needs_following, specs)):
        await userlog.begin(link, submission.id)
    if "terse" in options:
        output.say(f"{submission.id}.0 - {submission.id}.{submission.count - 1}")
    elif "verbose" in options or "-" in options.words:
        await _show(link, submission.id, lead="" if "-" in options.words else "Submitting job(s)")
    else:
        dots = "." * min(submission.count, _MOST_DOTS)
        output.say(f"Submitting job(s){dots}", f"{submission.count} job(s) submitted to cluster {submission.id}.")


async def _show(link: Link, cluster: int, lead: str) -> None:
    jobs = Restriction([str(cluster)], ())
    runs = [*await jobs.queued(link), *await jobs.ended(link)]
    ads = {ad.index: ad for run in runs for ad in run.ads()}  # a short job may be in both
    output.say(lead)
    for index, ad in sorted(ads.items()):
        output.prose(f"** Proc {cluster}.{index}:\n{as_long(whole(ad))}\n")


def _check_log(spec: JobSpec) -> None:
    log = Path(userlog.log_of(spec) or os.devnull)
    if "{" not in str(log.parent) and (log.is_dir() or not os.access(log if log.exists() else log.parent, os.W_OK)):
        raise Invalid(f"cannot write the log {log}; make its folder, or name another file")
