"""Resubmitting jobs whose script has since changed in its file."""

import asyncio
from collections import defaultdict
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from jobtrail.client.link import Link
from jobtrail.events.commands import Outcome, Resubmit
from jobtrail.events.errors import Error, Invalid
from jobtrail.events.queries import JobsPage, JobsQuery, Script, ScriptQuery
from jobtrail.events.selector import Selector, span_of
from jobtrail.events.spec import UNSUCCESSFUL_STATES, JobSpec, SpecChange
from jobtrail.jobfiles import pbs, slurm
from jobtrail.jobfiles.model import JobFile, read_text

_SUBMISSIONS_COMPARED = 10
_NOT_COMPARED = frozenset({"begin_us", "variables"})
"""A relative time is never the same twice, and a node sets those variables by what the job has."""
_NOT_SET = frozenset({"rules", "argv", "cwd", "input", "umask"})
"""Fields of a change that the script alone does not settle, as its folder and its arguments were the submit's."""
_SIZE = frozenset({"tasks", "spread"})
_MERGED = {"resources": 0, "attributes": ""}
"""The fields of a change that are merged into the job's, each with the value that drops an entry."""


async def notes_on_changes(link: Link, submissions: tuple[int, ...]) -> tuple[str, ...]:
    """For jobs that were just resubmitted: a note on each file that is no longer the script which they will run."""

    async def note(number: int) -> str | None:
        try:
            page = await link.ask(JobsQuery(Selector((str(number),))), JobsPage)
            if not (spec := page.specs[0]).script:
                return None
            if _as_it_is(spec).command.script == (await link.ask(ScriptQuery(str(number)), Script)).content:
                return None
        except Error:  # the file is gone, or is on another machine
            return None
        return (
            f"{spec.argv[0]} has changed, and {number} runs it as it was; "
            f"for the new text, `jobtrail remove {number}` and then `jobtrail resubmit --reread {number}`"
        )

    return tuple(filter(None, await asyncio.gather(*map(note, submissions[:_SUBMISSIONS_COMPARED]))))


async def resubmit(link: Link, command: Resubmit) -> Outcome:
    """Resubmits the jobs with their scripts as the files are now: one command for each script."""
    selector, specs = await _selected(link, command)
    alike: defaultdict[tuple[str, str | None], list[int]] = defaultdict(list)
    commands, notes = [], []
    for number, spec in specs.items():
        if spec.step:
            notes.append(f"{number} is a DAG, and is left out; to take its files as they are now, submit it again")
        else:
            alike[spec.argv[0] if spec.script else "", spec.script].append(number)
    if notes and not alike:
        raise Invalid(notes[0])
    if not alike:
        return await link.send(command)

    for (path, script), numbers in alike.items():
        ids = [text for text in selector.ids if span_of(text).submission in numbers] or map(str, numbers)
        part = replace(command, selector=replace(selector, ids=tuple(ids)))
        if script is None:
            notes.append(f"{numbers[0]} has no stored script to reread: its command reads its files when it runs")
            commands.append(part)
            continue
        spec, stored = specs[numbers[0]], await link.ask(ScriptQuery(str(numbers[0])), Script)
        old, new = _read(spec, stored.content.decode(errors="surrogateescape")), _as_it_is(spec)
        fields, left = _changed_directives(old, new)
        if left:
            notes.append(f"only a new submit applies what has changed in {path} of: {', '.join(left)}")
        commands.append(replace(part, script=new.command.script, change=_with_given(fields, command.change)))
    return _joined([await link.send(each) for each in commands], notes)


async def _selected(link: Link, command: Resubmit) -> tuple[Selector, dict[int, JobSpec]]:
    """The selector as the controller will read it, and a spec of each submission that has jobs to resubmit."""
    selector = command.selector
    if not (selector.ids or command.cause):
        users = selector.users or (() if selector.all_users else (link.profile.user,))
        selector = replace(selector, users=users, states=selector.states or UNSUCCESSFUL_STATES)
    specs: dict[int, JobSpec] = {}
    query = JobsQuery(replace(selector, states=selector.states or UNSUCCESSFUL_STATES), cause=command.cause)
    async for page in link.pages(query, JobsPage):
        selector = replace(selector, ids=page.selector.ids)
        for run in page.runs:
            if run.resubmitted_as is None:
                specs.setdefault(run.jobs.submission, page.specs[run.spec])
    return selector, specs


def _as_it_is(spec: JobSpec) -> JobFile:
    if not Path(path := spec.argv[0]).is_file():
        raise Invalid(f"cannot reread {path}: there is no such file here, or the script never came from one")
    return _read(spec, read_text(path))


def _read(spec: JobSpec, text: str) -> JobFile:
    return (slurm.read if spec.dialect == "slurm" else pbs.read)(text, spec.argv[0], ())


def _changed_directives(old: JobFile, new: JobFile) -> tuple[dict[str, Any], list[str]]:
    """The fields of a change for what the script now says otherwise, and words for what no change can set.

    The job itself is no guide to that, as options, edits and the policy have gone into it too.
    """
    before, now = asdict(old.command.spec), asdict(new.command.spec)
    fields = {name: value for name, value in now.items() if value != before[name] and name not in _NOT_COMPARED}
    for name in fields.keys() & _MERGED.keys():
        changed = {key: value for key, value in fields[name].items() if value != before[name].get(key)}
        fields[name] = dict.fromkeys(before[name].keys() - fields[name].keys(), _MERGED[name]) | changed

    is_resized = not _SIZE.isdisjoint(fields)
    differs = {
        "its nodes, tasks and resources": is_resized,
        "its array": (old.command.array, old.command.throttle) != (new.command.array, new.command.throttle),
        "the jobs that it is put before": old.dependents != new.dependents,
        "its environment": (old.env, old.inherit_env, old.propagate) != (new.env, new.inherit_env, new.propagate),
    }
    for name in (*_SIZE, "resources") if is_resized else ():  # its amounts go by its size
        fields.pop(name, None)
    unsettable = sorted(fields.keys() - (set(SpecChange.__struct_fields__) - _NOT_SET))
    left = [words for words, has_changed in differs.items() if has_changed] + [f"its {name}" for name in unsettable]
    return {name: value for name, value in fields.items() if name not in unsettable}, left


def _with_given(fields: dict[str, Any], given: SpecChange) -> SpecChange:
    """Options that were given with the resubmit override the script, as they do at a submit."""
    merged = {name: fields.get(name, {}) | value if name in _MERGED else value for name, value in given.fields.items()}
    return SpecChange(**fields | merged)


def _joined(outcomes: list[Outcome], notes: list[str]) -> Outcome:
    return replace(
        outcomes[-1],
        changed=sum(each.changed for each in outcomes),
        jobs=" ".join(each.jobs for each in outcomes if each.jobs),
        skipped=tuple(skip for each in outcomes for skip in each.skipped),
        submissions=tuple(number for each in outcomes for number in each.submissions),
        notes=(*notes, *(note for each in outcomes for note in each.notes)),
    )
