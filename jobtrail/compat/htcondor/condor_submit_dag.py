"""`condor_submit_dag`."""

import re
from pathlib import Path

from msgspec.structs import replace

from jobtrail.classad.expression import literal
from jobtrail.client.files import draft_file
from jobtrail.client.link import Link
from jobtrail.client.submitting import Draft, Submitter
from jobtrail.compat.htcondor import userlog, wording
from jobtrail.compat.htcondor.connection import with_pool
from jobtrail.compat.htcondor.jobs import DAG_BATCH_NAME
from jobtrail.compat.htcondor.options import Options
from jobtrail.events.errors import Error, Invalid
from jobtrail.events.spec import JobSpec
from jobtrail.jobfiles import dagman
from jobtrail.jobfiles.htcondor import values
from jobtrail.jobfiles.model import JobFile
from jobtrail.terminal import output

_HONOURED = (
    "f|orce", "no_s|ubmit", "maxj|obs N", "batch|-name NAME", "batch_name NAME", "p|riority N", "use|dagdir",
    "insert_env VARIABLES", "au|torescue 0|1", "su|ppress_notification",
)  # fmt: skip
_NEEDLESS = (
    "verb|ose", "im|port_env", "inc|lude_env NAMES", "maxi|dle N", "maxh|old N", "de|bug LEVEL", "r|emote SCHEDD",
    "up|date_submit", "allowver|sionmismatch", "no_r|ecurse", "do_r|ecurse", "dontal|waysrunpost",
    "dont_s|uppress_notification", "out|file_dir FOLDER", "subm|itmethod N",
)  # fmt: skip
"""They ask for what is so anyway, or concern only the manager's own job."""
_NOTED = {
    "maxpr|e N": "scripts run as jobs, which -maxjobs bounds",
    "maxpo|st N": "scripts run as jobs, which -maxjobs bounds",
    "not|ification WHEN": "there is no manager job to send it; see `jobtrail submit --notify`",
}
_RULE = "-" * 71


def main(arguments: list[str]) -> int:
    try:
        # Unlike the other commands, this one takes its options in any letter case.
        lowered = [word.lower() if word.startswith("-") else word for word in arguments]
        options = Options(lowered, "condor_submit_dag [OPTIONS] FILE", (*_HONOURED, *_NEEDLESS, *_NOTED))
        if len(options.words) != 1:
            raise Invalid("give one DAG file; to run several as one, name each in a SPLICE line of another")
        [path] = options.words
        file = _read(path, options)
        draft = draft_file(file, {"throttle": options.number("maxjobs") or None})
        for note in (*file.notes, *_notes(options)):
            wording.warn(note)
        log = f"{path}.dagman.log"
        if "no_submit" in options:
            how = "-no_submit given, not submitting DAG to HTCondor. You can do this with:"
            output.say(*_files(log), how, f'"condor_submit_dag {path}"', _RULE)
        else:
            force = "force" in options or options.number("autorescue") == 0
            cluster = with_pool(lambda link: _submit(link, draft, Path(log).absolute(), force=force))
            output.say("Submitting job(s).", f"1 job(s) submitted to cluster {cluster}.", *_files(log), _RULE)
    except Error as error:
        wording.complain(f"ERROR: {error}")
        return 1
    return 0


def _read(path: str, options: Options) -> JobFile:
    if not re.fullmatch("[+-]?[0-9]{1,9}", priority := options.last("priority") or "0"):
        raise Invalid(f"-priority needs a whole number, not {priority[:80]!r}")
    file = dagman.read(path, folder=Path(path).parent if "usedagdir" in options else None, priority=int(priority))
    name = options.last("batch-name", "batch_name")

    def completed(spec: JobSpec) -> JobSpec:
        if name:
            spec = replace(spec, attributes=spec.attributes | {DAG_BATCH_NAME: literal(name)})
        return replace(spec, notify=()) if "suppress_notification" in options else spec

    parts = tuple(replace(part, spec=completed(part.spec)) for part in file.command.parts)
    inserted = values.environment(";".join(options.values("insert_env")))
    command = replace(file.command, spec=completed(file.command.spec), parts=parts)
    is_wanted = file.inherit_env or file.env
    return file._replace(command=command, env=file.env | inserted if is_wanted else {})


def _notes(options: Options) -> list[str]:
    whys = {option.split()[0].replace("|", ""): why for option, why in _NOTED.items()}
    asked = (name for name in whys if (options.last(name) or "0").lower() not in ("0", "never"))
    return [f"-{name} has no effect: {whys[name]}" for name in asked]


async def _submit(link: Link, draft: Draft, log: Path, *, force: bool) -> int:
    submission = await Submitter(link).submit(draft, force=force)
    for note in submission.notes:
        wording.warn(note)
    await userlog.begin(link, submission.id, dag_log=str(log))
    return submission.id


def _files(log: str) -> list[str]:
    """Of the five that HTCondor lists, only this one is written."""
    return ["", _RULE, f"Log of the life of condor_dagman itself            : {log}", ""]
