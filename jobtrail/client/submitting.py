"""A submission is drafted and checked without a pool, and then sent."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from jobtrail.client import process_state
from jobtrail.client.environment import Environment, job_environment, own_temporary_folder
from jobtrail.client.job_options import spec_fields
from jobtrail.client.keywords import SubmitOptions, check_keywords
from jobtrail.client.link import Link, not_utf8
from jobtrail.client.row_builders import rule_sources
from jobtrail.client.rows import Submission
from jobtrail.client.values import FilePath
from jobtrail.events.arrays import jobs_of
from jobtrail.events.commands import Outcome, Submit
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.ids import Span
from jobtrail.events.spec import CPUS, JobSpec, Rules, Sweep, resized

Argv = Sequence[FilePath | int | float]


class Draft(NamedTuple):
    command: Submit
    """Without its environment."""
    environment: Environment
    spans: list[Span]
    throttle: int | None

    @property
    def size(self) -> int:
        return sum(span.size for span in self.spans)

    def jobs(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Each job's index and parameters."""
        sweep = self.command.sweep
        for span in self.spans:
            for index in range(span.first, span.last + 1):
                yield index, dict(zip(sweep.columns, sweep.rows[index], strict=True)) if sweep else {}


def draft(argv: Argv, options: SubmitOptions) -> Draft:
    """Raises Invalid."""
    check_keywords(options, SubmitOptions)
    words = words_of(argv)
    count, array, each = options.get("count"), options.get("array"), options.get("each")
    fields = spec_fields(options)
    check_container(options)
    if "resources" in fields:  # to ask for no GPUs is not to ask for GPUs
        fields["resources"] = {name: amount for name, amount in fields["resources"].items() if amount or name == CPUS}
    if rules := rule_sources(fields.pop("rules", None)):
        fields["rules"] = Rules(**rules)
    resize = fields.pop("spread", None)
    spec = JobSpec(
        argv=words,
        cwd=_folder(options.get("cwd")),
        templated=not (count is None and array is None and each is None),
        variables=own_temporary_folder(options.get("env") or {}),
        umask=process_state.umask(),
        soft_limits=process_state.soft_limits(options.get("propagate")),
        **fields,
    )
    if resize:
        spec = resized(spec, resize, given=spec.resources)
    sweep = None
    if each is not None:
        from jobtrail.jobfiles.sweep import read_sweep, sweep_of  # late, as start-up time counts

        templates = (*spec.argv, spec.output, spec.error or "")
        sweep = read_sweep(each, templates) if isinstance(each, str | os.PathLike) else sweep_of(each, templates)
        if "output" not in fields:
            spec = _with_usual_output(spec, sweep)
    command = Submit(
        spec=spec,
        count=count,
        array=array,
        sweep=sweep,
        throttle=options.get("throttle"),
        hold=options.get("hold", False),
        key=options.get("key"),
        reason=options.get("reason", ""),
    )
    try:
        spec.check()
        environment = job_environment(options.get("env") or {}, inherit=not options.get("clean_env"))
        return Draft(command, environment, *jobs_of(command, 0))
    except UnicodeEncodeError as error:
        raise not_utf8(error) from None


def check_container(options: SubmitOptions) -> None:
    """Empty text takes a setting away in an edit. In a submit it is an unset variable, and would run on the host."""
    if options.get("container") == "":
        raise Invalid("--container names no image; leave it out to run on the node itself")


def words_of(argv: Argv) -> tuple[str, ...]:
    if isinstance(argv, str | bytes | os.PathLike):
        raise Invalid("give the command as a list, like ['sleep', '60'], or ['sh', '-c', 'a | b'] to use a shell")
    return tuple(str(word) if isinstance(word, int | float) else os.fsdecode(word) for word in argv)


class Submitter:
    """Sends an environment in full the first time, and from then on by the name that the pool gave it."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._stored: WeakKeyDictionary[Environment, str] = WeakKeyDictionary()

    async def submit(self, draft: Draft, *, spool: bool = False) -> Submission:
        if spool:  # an environment that is only named may have expired by the time that it is needed
            outcome = await self._link.spooling().send(replace(draft.command, env=draft.environment.variables or None))
            return Submission(0, 0, draft.environment.notes + outcome.notes)
        outcome = await self._send(draft.command, draft.environment)
        return Submission(outcome.submissions[0], outcome.changed, draft.environment.notes + outcome.notes)

    async def _send(self, command: Submit, environment: Environment) -> Outcome:
        if name := self._stored.get(environment):
            try:
                return await self._link.send(replace(command, spec=replace(command.spec, environment=name)))
            except Refused as refusal:
                if refusal.code != "missing_blob":
                    raise
        outcome = await self._link.send(replace(command, env=environment.variables or None))
        if outcome.environment:
            self._stored[environment] = outcome.environment
        return outcome


def _folder(cwd: FilePath | None) -> str:
    try:
        return os.getcwd() if cwd is None else str(Path(cwd).absolute())  # noqa: PTH109 (a Path costs ten times more)
    except FileNotFoundError:
        raise Invalid("the current folder no longer exists; change to another, or give an absolute --cwd") from None


def _with_usual_output(spec: JobSpec, sweep: Sweep) -> JobSpec:
    """A column named `id` hides the job's own id, which the default output name is made of."""
    if "id" not in sweep.columns:
        return spec
    if "index" in sweep.columns or "submission" in sweep.columns:
        raise Invalid("the sweep's columns hide {id} and {index} or {submission}; name the output files with --output")
    return replace(spec, output=spec.output.replace("{id}", "{submission}.{index}"))
