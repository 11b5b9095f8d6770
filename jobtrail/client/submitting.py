"""A submission is drafted and checked without a pool, and then sent."""

import os
import sys
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Literal, NamedTuple, cast
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from jobtrail.client import dags, process_state, sweeps
from jobtrail.client.environment import Environment, job_environment, own_temporary_folder
from jobtrail.client.job_options import spec_fields
from jobtrail.client.keywords import SubmitOptions, check_keywords
from jobtrail.client.link import Link, not_utf8
from jobtrail.client.row_builders import rule_sources
from jobtrail.client.rows import Submission
from jobtrail.client.stage_options import staged
from jobtrail.client.values import Argv, FilePath, blaming, folder_of, whole, words_of
from jobtrail.events import limits
from jobtrail.events.arrays import jobs_of
from jobtrail.events.commands import Outcome, Submit
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.ids import Span
from jobtrail.events.paths import is_on_windows
from jobtrail.events.spec import CPUS, JobSpec, Rules, Sweep
from jobtrail.events.spec_changes import resized
from jobtrail.staging.filesystem import own_filesystem

if TYPE_CHECKING:
    from jobtrail.jobfiles.model import Dependent


class Draft(NamedTuple):
    """A submission that has been checked, and not yet sent."""

    command: Submit
    """Without its environment."""
    environment: Environment
    spans: list[Span]
    throttle: int | None
    notes: tuple[str, ...] = ()
    dependents: tuple["Dependent", ...] = ()

    @property
    def size(self) -> int:
        return sum(span.size for span in self.spans)


def draft(argv: Argv, options: SubmitOptions) -> Draft:
    """The submission of a command with these options. Raises Invalid."""
    check_keywords(options, SubmitOptions)
    check_container(options)
    words, env = words_of(argv), _given_variables(options)
    count, throttle = whole_option(options, "count"), whole_option(options, "throttle")
    array, each = _array(options.get("array")), options.get("each")
    is_templated = not (count is None and array is None and each is None)
    templates = sweeps.templates_among(options) if each is not None else {}
    spec = _spec(words, cast(SubmitOptions, options | dict.fromkeys(templates)) if templates else options, is_templated)
    sweep = None if each is None else _sweep(each, spec)
    varying = sweeps.varying(env, sweep.columns if sweep else ()) if is_templated else {}

    def completed(spec: JobSpec) -> JobSpec:
        if varying:
            spec = replace(spec, variables=spec.variables | varying)
        if sweep and options.get("output") is None:
            spec = _with_usual_output(spec, sweep)
        spec.check()
        return spec

    try:
        hold, key, reason = options.get("hold", False), options.get("key"), options.get("reason", "")
        command = Submit(completed(spec), count, array, sweep, throttle, hold, key, reason=reason)
        if sweep and templates:
            parts = sweeps.parts_by_row(
                sweep, templates, lambda filled: completed(_spec(words, cast(SubmitOptions, options | filled), True))
            )
            command = sweeps.with_rows(replace(command, spec=parts[0].spec), list(zip(parts, sweep.rows, strict=True)))
            command = replace(command, parts=tuple(replace(part, hold=hold) for part in command.parts))
        fixed = {name: value for name, value in env.items() if name not in varying}
        return Draft(command, job_environment(fixed, inherit=not options.get("clean_env")), *jobs_of(command, 0))
    except UnicodeEncodeError as error:
        raise not_utf8(error) from None


def _spec(words: tuple[str, ...], options: SubmitOptions, is_templated: bool) -> JobSpec:
    fields = spec_fields(options)
    if "resources" in fields:  # to ask for no GPUs is not to ask for GPUs
        fields["resources"] = {name: amount for name, amount in fields["resources"].items() if amount or name == CPUS}
    if rules := rule_sources(fields.pop("rules", None)):
        fields["rules"] = Rules(**rules)
    resize = fields.pop("spread", None)
    cwd = folder_of(options.get("cwd"))
    if sys.platform != "win32" or is_on_windows(cwd):  # a folder on Linux is on no disk of a Windows machine
        fields.setdefault("filesystem", own_filesystem())
    spec = JobSpec(
        argv=words,
        cwd=cwd,
        templated=is_templated,
        variables=own_temporary_folder(options.get("env") or {}),
        umask=process_state.umask(),
        soft_limits=process_state.soft_limits(options.get("propagate")),
        **fields,
    )
    spec = staged(spec, options.get("stage_in"), options.get("stage_out"))
    return resized(spec, resize, given=spec.resources) if resize else spec


def _sweep(each: FilePath | Iterable[Mapping[str, object]], spec: JobSpec) -> Sweep:
    from jobtrail.jobfiles.sweep import read_sweep, sweep_of  # late, as start-up time counts

    templates = (*spec.argv, spec.output, spec.error or "")
    if isinstance(each, str | os.PathLike):
        return read_sweep(each, templates)
    with blaming("--each", each):
        return sweep_of(each, templates)


def _array(given: str | Iterable[int] | None) -> str | None:
    if given is None or isinstance(given, str):
        return given
    with blaming("--array", given):
        if isinstance(given, range):  # which may be long
            given = given if given.step > 0 else given[::-1]
            lowest, text = (given[0], f"{given[0]}-{given[-1]}:{given.step}") if given else (None, "")
        else:
            indices = [whole(index) for index in islice(given, limits.JOBS_PER_SUBMISSION + 1)]
            lowest, text = min(indices, default=None), sweeps.array_of(indices)
        if lowest is None or lowest < 0:
            raise ValueError("it needs at least one index, and none below 0")
    return text


def _given_variables(options: SubmitOptions) -> Mapping[str, object]:
    if not (env := options.get("env")):
        return {}
    if not (isinstance(env, Mapping) and all(isinstance(name, str) for name in env)):
        raise Invalid("--env is a mapping from names to values")
    return env


def whole_option(options: SubmitOptions, keyword: Literal["count", "throttle"]) -> int | None:
    if (given := options.get(keyword)) is None:
        return None
    with blaming(f"--{keyword}", given):
        return whole(given)


def check_container(options: SubmitOptions) -> None:
    """Refuses an empty image: it comes of an unset variable, and the job would run outside any container."""
    if options.get("container") == "":
        raise Invalid("--container names no image; leave it out to run on the node itself")


class Submitter:
    """Sends an environment in full the first time, and from then on by the name that the pool gave it."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._stored: WeakKeyDictionary[Environment, str] = WeakKeyDictionary()

    async def submit(self, draft: Draft, *, spool: bool = False, force: bool = False) -> Submission:
        """Queues the draft. Of a DAG that did not succeed last time, only the steps that had not, unless forced."""
        if not draft.dependents:
            return await self._submit(draft, spool, force)
        from jobtrail.client import dependents  # late, as start-up time counts

        if spool:
            raise Invalid("a `before` dependency does not go with --spool, as spooled jobs have no number yet")
        if not draft.command.key:  # a repeat must get its number, though those jobs have run since
            await dependents.check(self._link, draft.dependents)
        if (submission := await self._submit(draft, spool, force)).count:
            await dependents.put_before(self._link, draft.dependents, submission.id)
        return submission

    async def _submit(self, draft: Draft, spool: bool, force: bool) -> Submission:
        command, notes = draft.command, draft.notes + draft.environment.notes
        if command.dag and not force:
            command, said = await dags.without_done_steps(self._link, command)
            notes += said
        link = self._link.spooling() if spool else self._link
        if not (command.spec.transfer or any(part.spec.transfer for part in command.parts)):
            return await self._queue(link, command, draft.environment, notes)
        from jobtrail.client import inputs  # late, as start-up time counts

        async with inputs.stored(link, command, draft.spans) as (command, said):
            return await self._queue(link, command, draft.environment, notes + said)

    async def _queue(self, link: Link, command: Submit, environment: Environment, notes: tuple[str, ...]) -> Submission:
        if link.spools:  # an environment that is only named may have expired by the time that it is needed
            outcome = await link.send(replace(command, env=environment.variables or None))
            return Submission(0, 0, notes + outcome.notes)
        outcome = await self._send(command, environment)
        return Submission(outcome.submissions[0], outcome.changed, notes + outcome.notes)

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


def _with_usual_output(spec: JobSpec, sweep: Sweep) -> JobSpec:
    """The spec with a default output name that still has the job's id, which a column named `id` would hide."""
    if "id" not in sweep.columns:
        return spec
    if "index" in sweep.columns or "submission" in sweep.columns:
        raise Invalid("the sweep's columns hide {id} and {index} or {submission}; name the output files with --output")
    return replace(spec, output=spec.output.replace("{id}", "{submission}.{index}"))
