"""From a job file to a submission."""

import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from stat import S_ISREG

from msgspec.structs import replace

from jobtrail.client import dags, process_state
from jobtrail.client.environment import job_environment, own_temporary_folder
from jobtrail.client.job_options import spec_fields
from jobtrail.client.keywords import SubmitOptions, check_keywords
from jobtrail.client.link import not_utf8
from jobtrail.client.stage_options import staged
from jobtrail.client.submitting import Draft, check_container, whole_option
from jobtrail.client.values import FilePath
from jobtrail.events import limits, spec_changes
from jobtrail.events.arrays import jobs_of
from jobtrail.events.errors import Invalid
from jobtrail.events.spec import JobSpec, SpecChange
from jobtrail.jobfiles.model import JobFile
from jobtrail.staging.filesystem import own_filesystem

_PROGRAM_MARK = b"\x7fELF"
_MOST_PARTS_WITH_NOTES = 100  # as each has a copy


def draft_file(file: JobFile, options: SubmitOptions | None = None) -> Draft:
    """The submission of a job file, in which the options override what it says. Raises Invalid."""
    options = options or {}
    check_keywords(options, SubmitOptions)
    check_container(options)
    for name in ("count", "array", "each", "cwd"):
        if options.get(name) is not None:
            raise Invalid(f"--{name} does not go with a job file; say it in the file")
    fields, command = spec_fields(options), file.command
    before_dag = fields.pop("after", ()) if command.dag else ()
    change, filesystem = SpecChange(**fields), fields.get("filesystem", own_filesystem())
    hold, umask = options.get("hold", False), process_state.umask()
    soft_limits = process_state.soft_limits(options.get("propagate") or file.propagate)
    variables = {**file.env, **(options.get("env") or {})}

    is_small = len(command.parts) < _MOST_PARTS_WITH_NOTES
    notes = [note.encode(errors="backslashreplace").decode() for note in file.notes] if is_small else []

    def completed(spec: JobSpec) -> JobSpec:
        not_overridden = {name: text for name, text in spec.variables.items() if name not in (options.get("env") or {})}
        spec = staged(spec, options.get("stage_in"), options.get("stage_out"))
        return replace(
            spec_changes.changed(spec.with_notes(notes) if notes else spec, change),
            filesystem=filesystem,
            variables=own_temporary_folder(variables) | not_overridden,
            umask=umask if spec.umask is None else spec.umask,
            soft_limits=soft_limits,
        )

    command = replace(
        command,
        spec=completed(command.spec),
        parts=tuple(replace(part, spec=completed(part.spec), hold=part.hold or hold) for part in command.parts),
        hold=command.hold or hold,
        throttle=whole_option(options, "throttle") or command.throttle,
        key=options.get("key"),
        reason=options.get("reason", ""),
    )
    if before_dag:
        command = dags.waiting_for(command, before_dag, change)
    try:
        for spec in (command.spec, *(part.spec for part in command.parts)):
            spec.check()
        environment = job_environment(variables, inherit=file.inherit_env and not options.get("clean_env"))
        return Draft(command, environment, *jobs_of(command, 0), dependents=file.dependents)
    except UnicodeEncodeError as error:
        raise not_utf8(error) from None


def draft_path(path: FilePath, options: SubmitOptions) -> Draft:
    """The submission of a job file or a DAG. Raises Invalid."""
    from jobtrail.jobfiles.formats import read_job_file  # late, as start-up time counts

    if not (os.path.isfile(path) and (file := read_job_file(Path(os.fsdecode(path)), ()))):  # noqa: PTH113
        raise Invalid(
            f"{os.fsdecode(path)[:200]!r} is no job file; give the command as a list, like ['sleep', '60'], "
            "or ['sh', '-c', 'a | b'] to use a shell"
        )
    return draft_file(file, options)._replace(notes=tuple(file.notes))


def unread_directives(drafted: Draft) -> tuple[str, ...]:
    """A note if a command's program is a job file, as its directives then count for nothing."""
    spec = drafted.command.spec
    try:
        status = os.stat(path := os.path.join(spec.cwd, spec.argv[0]))  # noqa: PTH116, PTH118 (a Path costs far more)
    except OSError:
        return ()
    if not (S_ISREG(status.st_mode) and _has_directives(path, status.st_mtime_ns)):
        return ()
    return (f"{spec.argv[0]} runs as a command, so its directives are not read; submit its path alone, not in a list",)


@lru_cache(maxsize=64)
def _has_directives(path: str, _modified_ns: int) -> bool:
    with suppress(OSError), open(path, "rb") as file:  # noqa: PTH123
        if file.read(len(_PROGRAM_MARK)) == _PROGRAM_MARK:
            return False
    from jobtrail.jobfiles.formats import read_job_file  # late, as a loop's first submit would wait for it

    try:
        return read_job_file(Path(path), ()) is not None
    except Invalid:  # a faulty one, unless it is a program too large to be read
        return Path(path).stat().st_size <= limits.SCRIPT_BYTES
