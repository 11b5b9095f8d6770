"""From a job file to a submission."""

from msgspec.structs import replace

from jobtrail.client import process_state
from jobtrail.client.environment import job_environment, own_temporary_folder
from jobtrail.client.job_options import spec_fields
from jobtrail.client.keywords import SubmitOptions, check_keywords
from jobtrail.client.link import not_utf8
from jobtrail.client.submitting import Draft, check_container
from jobtrail.events.arrays import jobs_of
from jobtrail.events.errors import Invalid
from jobtrail.events.spec import JobSpec, SpecChange
from jobtrail.jobfiles.model import JobFile


def draft_file(file: JobFile, options: SubmitOptions | None = None) -> Draft:
    """The options override what the file says. Raises Invalid."""
    options = options or {}
    check_keywords(options, SubmitOptions)
    check_container(options)
    for name in ("count", "array", "each", "cwd"):
        if options.get(name) is not None:
            raise Invalid(f"--{name} does not go with a job file; say it in the file")
    change, command = SpecChange(**spec_fields(options)), file.command
    hold, umask = options.get("hold", False), process_state.umask()
    soft_limits = process_state.soft_limits(options.get("propagate") or file.propagate)
    variables = {**file.env, **(options.get("env") or {})}

    def completed(spec: JobSpec) -> JobSpec:
        not_overridden = {name: text for name, text in spec.variables.items() if name not in (options.get("env") or {})}
        return replace(
            change.applied_to(spec),
            variables=own_temporary_folder(variables) | not_overridden,
            umask=umask if spec.umask is None else spec.umask,
            soft_limits=soft_limits,
        )

    command = replace(
        command,
        spec=completed(command.spec),
        parts=tuple(replace(part, spec=completed(part.spec), hold=part.hold or hold) for part in command.parts),
        hold=command.hold or hold,
        throttle=options.get("throttle") or command.throttle,
        key=options.get("key"),
        reason=options.get("reason", ""),
    )
    try:
        for spec in (command.spec, *(part.spec for part in command.parts)):
            spec.check()
        environment = job_environment(variables, inherit=file.inherit_env and not options.get("clean_env"))
        return Draft(command, environment, *jobs_of(command, 0))
    except UnicodeEncodeError as error:
        raise not_utf8(error) from None
