"""Which jobs a Moab command means: its job expressions, and the conditions of its `-w`."""

import operator
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from jobtrail.client.link import Link
from jobtrail.compat.moab import jobs, times
from jobtrail.compat.moab.command import BadChange, BadUsage, moab_refusal
from jobtrail.compat.moab.jobs import Jobs
from jobtrail.compat.moab.patterns import regular
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.ids import Span
from jobtrail.events.selector import Selector
from jobtrail.jobfiles.pbs.values import SERVER, bracketed, is_job_id

ALL = "ALL"

_FACTS: dict[str, Callable[[Jobs], Iterable[str | None]]] = {
    "user": lambda job: [job.row.owner],
    "class": lambda job: [job.queue],
    "qos": lambda job: [job.row.qos],
    "jobname": lambda job: [job.row.name],
    "jobid": lambda job: [str(job.run.jobs.submission)],
    "partition": lambda job: [job.queue, SERVER, ALL],
    "state": lambda job: [job.moab_state.lower(), "hold" if job.pbs_state == "H" else None],
    **dict.fromkeys(("acct", "account", "group"), lambda job: [job.row.group]),
    **dict.fromkeys(("reqreservation", "rsv"), lambda job: [job.row.reservation]),
}
_TIMES: dict[str, Callable[[Jobs], datetime | None]] = {
    "starttime": lambda job: job.start,
    "completiontime": lambda job: job.row.ended,
}
_RELATIONS = {"<=": operator.le, ">=": operator.ge, "=": operator.eq, "==": operator.eq}
_CONDITION = re.compile(r"(\w+)(<=|>=|==?)(.*)", re.DOTALL)
_RANGE = re.compile(r"r:([0-9]{1,15})-([0-9]{1,15})")


class Conditions:
    """Like `user=ana` or `CompletionTime>=1700000000`. A job must meet them all."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.names: set[str] = set()
        self._tests: list[Callable[[Jobs], bool]] = []
        for text in (each for listed in texts for each in re.split(r",(?=\w+[<>=])", listed)):
            if not (match := _CONDITION.fullmatch(text)):
                raise BadUsage(f"-w {text[:80]} is not like user=NAME")
            name, relation, value = match[1].lower(), match[2], match[3]
            if name in _TIMES and re.fullmatch("[0-9]{1,12}", value):
                self._compare(name, _RELATIONS[relation], int(value))
            elif name in _FACTS and relation[0] == "=":
                self.require(name, value)
            else:
                raise BadUsage(f"-w {text[:80]} is not supported; use {', '.join([*_FACTS, *_TIMES])}")

    def __call__(self, job: Jobs) -> bool:
        return all(test(job) for test in self._tests)

    def require(self, name: str, value: str) -> None:
        self.names.add(name)
        self._tests.append(lambda job: (value.lower() if name == "state" else value) in _FACTS[name](job))

    def _compare(self, name: str, relation: Callable[[int, int], bool], seconds: int) -> None:
        self.names.add(name)
        self._tests.append(lambda job: (time := _TIMES[name](job)) is not None and relation(times.epoch(time), seconds))


class Target(NamedTuple):
    """Jobs of one submission."""

    name: str
    jobs: list[Jobs]
    selector: Selector


async def for_each(
    link: Link, words: Sequence[str], conditions: Conditions, among: Selector, act: Callable[[Target], Awaitable[None]]
) -> int:
    """Acts on all that the expressions name, and gives the exit code. Only an id reaches beyond `among`."""
    code = 0
    for expression in (each for word in words for each in word.split(",") if each):
        try:
            targets = await _targets(link, expression, conditions, among)
        except Refused as refusal:
            code, targets = moab_refusal(expression, refusal), []
        for target in targets:
            try:
                await act(target)
            except Refused as refusal:
                code = moab_refusal(target.name, refusal)
    return code


async def _targets(link: Link, expression: str, conditions: Conditions, among: Selector) -> list[Target]:
    if is_job_id(typed := expression.removeprefix("exact:")):
        found = await jobs.named(link, typed)
        if not conditions.names:
            return [Target(typed, found, Selector(jobs.ids_of(typed)))]
    else:
        matches = _test_of_numbers(expression)
        found = [each for each in await jobs.find(link, among) if matches(each.run.jobs.submission)]
        if not found and expression.upper() != ALL:
            raise Refused("not_found", "no job matches")
    groups = [list(group) for _, group in groupby(filter(conditions, found), lambda each: each.run.jobs.submission)]
    return [Target(_name(runs), runs, jobs.selector_of(runs)) for runs in groups]


def _test_of_numbers(expression: str) -> Callable[[int], bool]:
    """For `ALL`, `r:10-19`, or a regular expression for the whole of an id: after `x:`, or with a wildcard."""
    if expression.upper() == ALL:
        return lambda _: True
    if span := _RANGE.fullmatch(expression):
        return range(int(span[1]), int(span[2]) + 1).__contains__
    if not (expression.startswith("x:") or {*expression} & {*"[]*?^$"}):
        raise Invalid("it is neither an id nor a pattern")
    try:
        matches = regular(expression.removeprefix("x:"), whole=True)
    except Invalid as error:
        raise BadChange(error.code, str(error)) from None
    return lambda number: matches(str(number))


def _name(runs: list[Jobs]) -> str:
    first, last = runs[0].run.jobs, runs[-1].run.jobs
    return bracketed(str(Span(first.submission, first.first, last.last))) if runs[0].is_array else str(first.submission)
