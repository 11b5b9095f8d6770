"""From a script and its options to a submission."""

import getpass
import posixpath
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from jobtrail.classad.values import quoted
from jobtrail.events.arrays import jobs_of
from jobtrail.events.commands import Submit
from jobtrail.events.errors import Invalid
from jobtrail.events.spec import JobSpec, Rules
from jobtrail.jobfiles.model import BadJobFile, JobFile, as_script, literally
from jobtrail.jobfiles.slurm import containers, environment, filenames, mail, resources, values
from jobtrail.jobfiles.slurm.options import Options

ATTRIBUTES = {"comment": "Comment", "constraint": "ReqFeatures", "nodelist": "ReqNodeList", "exclude": "ExcNodeList"}
"""The options that a job keeps as typed, for listings."""

_BARE_NICE = 100
_DEPENDENCY_IS_BROKEN = 'HoldReasonName =?= "dependency_failed"'


def job_file(text: str, source: str, arguments: Sequence[str], options: Options, usual_name: str = "") -> JobFile:
    if not text.strip():
        raise BadJobFile(source, None, "Batch script is empty!")
    if "\0" in text:
        raise BadJobFile(source, None, "it has NUL characters, so it is no script; save it as UTF-8")
    folder = str(Path.cwd())
    spec = _spec(options, folder, (posixpath.join(folder, source), *arguments), usual_name or Path(source).name)
    script = text.lstrip() if text.lstrip().startswith("#!") else text
    command = Submit(spec, hold="hold" in options, script=as_script(script.removesuffix("\n") + "\n"))
    array = options.parsed("array", lambda indices: jobs_of(replace(command, array=indices), 0)[0])
    try:
        spec.check()
    except Invalid as error:
        raise BadJobFile(source, None, str(error)) from None

    if re.search(r"^#(PBS|MSUB|BSUB)\b", text, re.MULTILINE) and "ignore-pbs" not in options:
        options.notes.append(f"{source}: only #SBATCH lines are read, and not those for PBS, Moab or LSF")
    variables, inherits, _ = environment.exported(options)
    output = _output(options)
    return JobFile(
        replace(command, array=options.text("array")),
        environment.at_submit(options, folder, array or []) | variables,
        inherits,
        options.notes,
        {"stdout": output, "stderr": options.text("error") or output, "env": variables},
        options.parsed("propagate", values.propagated) or "all",
    )


def _spec(options: Options, folder: str, argv: Sequence[str], usual_name: str) -> JobSpec:
    is_array = "array" in options
    plain: Callable[[str], str] = literally if is_array else str
    name = options.text("job-name") or usual_name
    amounts, tasks, spread = resources.request(options)
    cwd = posixpath.normpath(posixpath.join(folder, options.text("chdir") or ""))
    image = containers.image(options, cwd)
    kills = options.parsed("kill-on-invalid-dep", lambda text: values.choice(text, "yes", "no")) == "yes"

    def with_placeholders(pattern: str) -> str:
        return filenames.with_placeholders(pattern, name=name, user=getpass.getuser(), is_array=is_array)

    def file(option: str) -> str | None:
        pattern = options.text(option) or ""
        return "/dev/null" if pattern.lower() == "none" else options.parsed(option, with_placeholders) or None

    if not is_array and re.search("%[0-9]*[AjJN]", options.text("input") or ""):
        raise options.fault("input", "--input can have the job's id or node in its name only in an array")
    return JobSpec(
        argv=tuple(map(plain, argv)),
        cwd=plain(cwd),
        name=name,
        resources=amounts,
        tasks=tasks,
        spread=spread,
        exclusive=resources.is_exclusive(options),
        time_limit_s=options.parsed("time", values.time_limit_s),
        priority=_priority(options),
        output=file("output") or with_placeholders(_output(options)),
        error=file("error"),
        input=file("input"),
        appends=options.parsed("open-mode", lambda text: values.choice(text, "append", "truncate")) == "append",
        templated=is_array,
        group=options.text("account"),
        partition=_partition(options),
        qos=options.text("qos") or None,
        reservation=options.text("reservation"),
        requirements=resources.requirements(options),
        rank=options.parsed("prefer", resources.features) or None,
        attributes={key: quoted(text) for option, key in ATTRIBUTES.items() if (text := options.text(option))},
        begin_us=options.parsed("begin", values.moment_us),
        warning=options.parsed("signal", values.warning),
        after=options.parsed("dependency", values.dependencies) or (),
        rules=Rules(periodic_remove=_DEPENDENCY_IS_BROKEN) if kills else None,
        dialect="slurm",
        variables=environment.that_follow(options, amounts, tasks),
        login="environment" if environment.logs_in(options) else None,
        requeue="no-requeue" not in options,
        container=image,
        container_mounts=containers.mounts(options) if image else (),
        notify=mail.occasions(options),
        notify_to=mail.mailboxes(options),
    )


def _output(options: Options) -> str:
    return options.text("output") or ("slurm-%A_%a.out" if "array" in options else "slurm-%j.out")


def _priority(options: Options) -> int:
    nice = options.parsed("nice", lambda text: values.integer(text) if text else _BARE_NICE)
    return (options.parsed("priority", values.integer) or 0) - (nice or 0)


def _partition(options: Options) -> str | None:
    first, comma, _ = (options.text("partition") or "").partition(",")
    if comma:
        options.note("partition", f"names several partitions; the job goes to the first, {first}")
    return first or None
