"""`jobtrail submit --dry-run`."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

from jobtrail import hosts
from jobtrail.client.dependencies import slurm_pair
from jobtrail.client.keywords import SubmitOptions
from jobtrail.client.row_builders import shown_options
from jobtrail.client.submitting import Draft
from jobtrail.events import paths
from jobtrail.events.arrays import parts_of
from jobtrail.events.ids import JobId, Span
from jobtrail.events.spec import JobSpec
from jobtrail.events.steps import finished
from jobtrail.jobfiles.model import JobFile
from jobtrail.rendering.text import plural
from jobtrail.terminal import output

_UNNUMBERED = cast(int, "{submission}")  # only the pool can number a submission; HTCondor's own dry run calls it 1


def preview(drafted: Draft, how: SubmitOptions, file: JobFile | None, as_json: bool) -> None:
    rows = _rows(drafted, how, file)
    if as_json:
        output.json_lines(rows)
    else:
        output.Table("INDEX", "OUTPUT", "COMMAND").add(
            (str(row["index"]), _output(row), shlex.join([row["executable"], *row["argv"]])) for row in rows
        )
    summary = f"a dry run: {plural(drafted.size)} would be submitted{_width(drafted.command.spec)}"
    for text in (*drafted.environment.notes, summary):
        output.note(text)


def _output(row: dict[str, Any]) -> str:
    """Its name as given, unless the job runs elsewhere, which would leave its folder in doubt."""
    return str(row["stdout" if row["cwd"] == str(Path.cwd()) else "stdout_path"])


def _width(spec: JobSpec) -> str:
    if not (spread := spec.spread):
        return ""
    least, most = spread.least_nodes, spread.most_nodes
    nodes = f"{least:,}"
    if most != least:
        nodes += " or more" if most is None else f" to {most:,}"
    among = f", among them {hosts.shown(spread.required_nodes)}" if spread.required_nodes else ""
    if spread.grows:
        return f", with {plural(spread.tasks_per_node or 1, 'task')} on each of {nodes} nodes{among}"
    return f", with {plural(spec.tasks, 'task')} on {nodes} nodes{among}"


def _rows(drafted: Draft, how: SubmitOptions, file: JobFile | None) -> Iterator[dict[str, Any]]:
    command, sweep = drafted.command, drafted.command.sweep
    env = {**(file.env if file else {}), **(how.get("env") or {})}
    inherits = not how.get("clean_env") and (not file or file.inherit_env)
    once = {"array": [index for span in drafted.spans for index in _indices(span)]} if command.array else {}
    runs = [(span, part) for part, spans in finished(parts_of(command, drafted.spans)) for span in spans]
    for span, part in sorted(runs, key=lambda run: run[0]):
        shared = {"jobs": drafted.size, **_of_spec(part.spec), "held": part.hold, "array_throttle": drafted.throttle}
        for index in _indices(span):
            parameters = dict(zip(sweep.columns, sweep.rows[index], strict=True)) if sweep else {}
            spec = part.spec.filled(JobId(1 if part.spec.dialect == "htcondor" else _UNNUMBERED, index), parameters)
            yield {
                "index": index,
                "executable": spec.argv[0],
                "argv": spec.argv[1:],
                "cwd": spec.cwd,
                "stdout": spec.output,
                "stderr": spec.error or spec.output,
                "stdout_path": paths.joined(spec.cwd, spec.output),
                "stderr_path": paths.joined(spec.cwd, spec.error or spec.output),
                "parameters": parameters,
                **shared,
                "name": spec.name or part.spec.title,
                "env": env | spec.variables,
                "inherit_env": inherits,
                **once,
                **(file.shown if file else {}),
            }
            once = {}


def _indices(span: Span) -> range:
    return range(span.first, span.last + 1)


def _of_spec(spec: JobSpec) -> dict[str, Any]:
    """The options as a job's row shows them, but for the few that a dry run names as Slurm and PBS do."""
    shown = shown_options(spec)
    shown["queue"] = shown.pop("partition")
    shown["priority"] = shown.pop("own_priority")
    del shown["after"]
    return {"name": spec.title, **shown, "dependency": list(map(slurm_pair, spec.after)), "tasks": spec.tasks}
