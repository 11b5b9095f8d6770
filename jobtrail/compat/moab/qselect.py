"""`qselect`."""

import operator
import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

from jobtrail.client.link import Link
from jobtrail.compat.moab import attributes, flavour, jobs, times
from jobtrail.compat.moab.command import Arguments, BadUsage, pbs_command
from jobtrail.compat.moab.jobs import Entry, Jobs
from jobtrail.compat.output import say_all
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import SECOND_US
from jobtrail.events.selector import Selector
from jobtrail.events.spec import JOB_STATES
from jobtrail.jobfiles.pbs import values
from jobtrail.jobfiles.slurm.values import choice, integer, not_a
from jobtrail.terminal.connection import with_pool

Test = Callable[[Entry], bool]
Read = Callable[[str], Any]

_USAGE = """qselect [-a [OP]TIME] [-A ACCOUNT] [-c [OP]INTERVAL] [-e] [-h HOLDS] [-H] [-J] [-l NAME OP VALUE,...]
       [-N NAME] [-p [OP]PRIORITY] [-P PROJECT] [-q QUEUE] [-r y|n] [-s STATES] [-t KIND[OP]TIME] [-T] [-u USERS] [-x]
OP: .eq. .ne. .ge. .gt. .le. .lt."""
_COMPARISON = re.compile(r"(.*?)\.(eq|ne|ge|gt|le|lt)\.(.*)", re.DOTALL)
_TIMES = {
    "a": "Execution_Time", "c": "ctime", "e": "etime", "g": "eligible_time", "m": "mtime", "q": "qtime", "s": "stime",
    "t": "estimated.start_time",
}  # fmt: skip
_AMOUNTS: dict[str, Read] = {
    **dict.fromkeys(("walltime", "cput"), values.duration_s),
    **dict.fromkeys(("mem", "vmem", "file"), values.size_mib),
    **dict.fromkeys(("ncpus", "nodect", "gpus", "ngpus"), integer),
}


@pbs_command(_USAGE)
def main(arguments: list[str]) -> int:
    typed = Arguments(arguments, "a:A:c:eh:HJl:N:p:P:q:r:s:t:Tu:x")
    typed.expect_no_operands()
    tests = [_test(option, text) for option, text in typed.given if option in _TESTS]
    found = with_pool(partial(_look, typed))
    entries = jobs.entries(found, arrays="-T" not in typed, subjobs="-T" in typed)
    say_all(entry.id for entry in entries if all(test(entry) for test in tests))
    return 0


async def _look(typed: Arguments, link: Link) -> list[Jobs]:
    if typed.has_any("-x", "-H"):
        return await jobs.find(link, Selector(states=JOB_STATES))
    found = await jobs.find(link, Selector())
    if "C" in (typed.get("-s") or ""):
        return jobs.in_order(found + await jobs.find(link, jobs.ended_within(jobs.KEPT)))
    return found


def _test(option: str, text: str) -> Test:
    try:
        return _TESTS[option](text)
    except Invalid as error:
        raise BadUsage(f"illegal {option} value: {error}") from None


def _comparison(name: str, text: str, read: Read) -> Test:
    """Of an attribute with a value like `5` or `.gt.5`. One that is not set passes none."""
    match = _COMPARISON.fullmatch(text)
    relation, value = (match[2], match[3]) if match and not match[1] else ("eq", text)
    compare, wanted = getattr(operator, relation), read(value)

    def test(entry: Entry) -> bool:
        if (actual := (attributes.of_torque(entry) | attributes.of_pro(entry)).get(name)) is None:
            return False
        return bool(compare(times.epoch(actual) if isinstance(actual, datetime) else read(str(actual)), wanted))

    return test


def _moment(text: str) -> int:
    """`[[CC]YY]MMDDhhmm[.SS]`, in seconds since the epoch."""
    if not re.fullmatch(r"([0-9]{2}){4,6}(\.[0-9]{2})?", text):
        raise not_a("a time like [[CC]YY]MMDDhhmm[.SS]", text)
    now = datetime.now(UTC).astimezone().replace(tzinfo=None)
    has_year = len(text.partition(".")[0]) > 8
    return values.begin_us(text if has_year else f"{now:%Y}{text}", now) // SECOND_US


def _time(text: str) -> Test:
    kind = choice(text[:1], *_TIMES)
    return _comparison(_TIMES[kind], text[1:], values.duration_s if kind == "g" else _moment)


def _resources(text: str) -> Test:
    tests = []
    for clause in text.split(","):
        if not (match := _COMPARISON.fullmatch(clause)):
            raise not_a("a comparison like walltime.gt.1:00:00", clause)
        tests.append(_comparison(f"Resource_List.{match[1]}", clause[match.end(1) :], _AMOUNTS.get(match[1], str)))
    return lambda entry: all(test(entry) for test in tests)


def _states(text: str) -> Test:
    """An array that has begun is in Torque's state of its busiest job, and in PBS Pro's B."""
    if not re.fullmatch("[BCEFHMQRSTUWX]+", text):
        raise not_a("a list of states like QH", text)
    meanings = {"pro": [True], "torque": [False], None: [False, True]}[flavour.chosen()]
    return lambda entry: any(entry.state(is_pro=is_pro) in text for is_pro in meanings)


def _holds(text: str) -> Test:
    if not re.fullmatch("n+|[uosp]+", text):
        raise not_a("n, or some of u, o, s and p", text)
    return lambda entry: {*entry.jobs.hold_types} == {*text}


def _owners(text: str) -> Test:
    users = {user.strip().partition("@")[0] for user in text.split(",")}
    return lambda entry: entry.jobs.row.owner in users


def _rerunnable(text: str) -> Test:
    wanted = choice(text, "y", "n") == "y"
    return lambda entry: entry.jobs.spec.requeue == wanted


_TESTS: dict[str, Callable[[str], Test]] = {
    "-a": lambda text: _comparison("Execution_Time", text, _moment),
    "-A": lambda text: lambda entry: entry.jobs.row.group == text,
    "-c": lambda text: _comparison("Checkpoint", text, lambda interval: interval != "u"),  # which is the least
    "-h": _holds,
    "-H": lambda _: lambda entry: entry.jobs.has_ended,
    "-J": lambda _: lambda entry: entry.jobs.is_array,
    "-l": _resources,
    "-N": lambda text: lambda entry: entry.jobs.row.name == text,
    "-p": lambda text: _comparison("Priority", text, integer),
    "-P": lambda text: _comparison("project", text, str),
    "-q": lambda text: lambda entry: text.partition("@")[0] in ("", entry.jobs.queue),
    "-r": _rerunnable,
    "-s": _states,
    "-t": _time,
    "-u": _owners,
}
