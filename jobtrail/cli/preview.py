"""`jobtrail submit --dry-run`."""

import shlex
from collections.abc import Iterator
from itertools import islice
from typing import Any, cast

from jobtrail.client.dependencies import slurm_pair
from jobtrail.client.keywords import SubmitOptions
from jobtrail.client.rows import rule_sources, time_of
from jobtrail.client.submitting import Draft
from jobtrail.events.commands import Part
from jobtrail.events.ids import JobId
from jobtrail.events.spec import CPUS, DISK, GPUS, MEMORY, JobSpec
from jobtrail.jobfiles.model import JobFile
from jobtrail.rendering.text import plural
from jobtrail.terminal import output
from jobtrail.units import format_warning

_UNNUMBERED = cast(int, "{submission}")  # only the pool can number a submission; HTCondor's own dry run calls it 1


def preview(drafted: Draft, how: SubmitOptions, file: JobFile | None, as_json: bool) -> None:
    rows = _planned(drafted, how, file)
    if as_json:
        output.json_lines(rows)
    else:
        output.Table("INDEX", "OUTPUT", "COMMAND").add(
            (str(row["index"]), row["stdout"], shlex.join([row["executable"], *row["argv"]])) for row in rows
        )
    for text in (*drafted.environment.notes, f"a dry run: {plural(drafted.size)} would be submitted"):
        output.note(text)


def _planned(drafted: Draft, how: SubmitOptions, file: JobFile | None) -> Iterator[dict[str, Any]]:
    command, jobs = drafted.command, drafted.jobs()
    env = {**(file.env if file else {}), **(how.get("env") or {})}
    inherits = not how.get("clean_env") and (not file or file.inherit_env)
    once = {"array": [index for index, _ in drafted.jobs()]} if command.array else {}
    first = Part(command.spec, drafted.size - sum(part.count for part in command.parts), command.hold)
    for part in (first, *command.parts):
        shared = {"jobs": drafted.size, **_of_spec(part.spec), "held": part.hold, "array_throttle": drafted.throttle}
        for index, parameters in islice(jobs, part.count):
            spec = part.spec.filled(JobId(1 if part.spec.dialect == "htcondor" else _UNNUMBERED, index), parameters)
            yield {
                "index": index,
                "executable": spec.argv[0],
                "argv": spec.argv[1:],
                "cwd": spec.cwd,
                "stdout": spec.output,
                "stderr": spec.error or spec.output,
                "parameters": parameters,
                **shared,
                "env": env | spec.variables,
                "inherit_env": inherits,
                **once,
                **(file.shown if file else {}),
            }
            once = {}


def _of_spec(spec: JobSpec) -> dict[str, Any]:
    demand = spec.demand
    return {
        "name": spec.title,
        "cpus": demand[CPUS],
        "memory_mib": demand.get(MEMORY),
        "disk_mib": demand.get(DISK),
        "gpus": demand.get(GPUS, 0),
        "resources": demand,
        "exclusive": spec.exclusive,
        "time_limit_s": spec.time_limit_s,
        "warning": spec.warning and format_warning(spec.warning),
        "begin": time_of(spec.begin_us),
        "reservation": spec.reservation,
        "priority": spec.priority,
        "group": spec.group,
        "queue": spec.partition,
        "requirements": spec.requirements,
        "rank": spec.rank,
        "attributes": spec.attributes,
        "retries": spec.retries,
        "retry_memory_mib": spec.retry_memory_mib,
        "max_fails": spec.max_fails,
        "dependency": list(map(slurm_pair, spec.after)),
        "rules": rule_sources(spec.rules),
        "tasks": spec.tasks,
    }
