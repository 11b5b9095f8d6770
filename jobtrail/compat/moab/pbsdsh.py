"""`pbsdsh`, with Torque's options and PBS Pro's. It starts a step, for which it needs no login."""

import getopt
import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import cycle, islice
from typing import NamedTuple

from jobtrail import layout
from jobtrail.compat.moab.command import BadUsage, pbs_command
from jobtrail.compat.output import complain
from jobtrail.events import limits
from jobtrail.events.errors import Error
from jobtrail.layout import Place
from jobtrail.steps import running, surroundings
from jobtrail.streams.messages import Exit, Hello, Launch, TaskTerms

_USAGE = "pbsdsh [-c COPIES | -n SLOT | -h NODE | -u] [-e VARIABLES] [-E] [-o] [-s] [-v] [--] PROGRAM [ARGUMENT...]"
_LETTERS = "c:e:Eh:n:osuv"
_NOT_STARTED = 254  # what pbs_mom gives a task that it cannot execute


class _Copy(NamedTuple):
    """One copy of the program."""

    slot: int
    """Its line of PBS_NODEFILE, from 0."""
    node: str
    number: int
    """Its PBS_TASKNUM. The job's script is task 1."""


def main(arguments: list[str]) -> int:
    """Gives the highest exit code."""
    # A `--help` among the program's own arguments is not ours.
    return pbs_command(_USAGE)(lambda _: _run(arguments))(arguments[:1])


def _run(arguments: list[str]) -> int:
    try:
        given, argv = getopt.getopt(arguments, _LETTERS)
    except getopt.GetoptError as error:
        raise BadUsage(error.msg[:200].replace("not recognized", "is not supported")) from None
    options = dict(given)
    if not argv:
        raise BadUsage("no program is given")
    if "JOBTRAIL_JOB_ID" not in os.environ:
        raise Error("not executing under PBS: it works only inside a job")
    places = layout.places(os.environ)
    slots, numbers = _slots(places), {place.node: number for number, place in enumerate(places)}
    copies = [_Copy(slot, slots[slot], number) for number, slot in enumerate(_chosen(options, slots), 2)]
    variables = _variables(options["-e"]) if "-e" in options else {}
    code = 0
    for batch in [[copy] for copy in copies] if "-s" in options else [copies]:
        if "-v" in options:
            complain(*(f"pbsdsh: spawned task {copy.slot} on {copy.node}" for copy in batch))
        tasks = [running.Task(copy.node, (os.devnull, 1, 2)) for copy in batch]
        report = partial(_report, batch, "-v" in options)
        endings = running.run(running.Step(tasks, partial(_launch, argv, variables, batch, numbers), report))
        code = max(code, *(_code(ending) for ending in endings))
        if any(ending.code < 0 for ending in endings):  # as when the job is being stopped
            break
    return code


def _slots(places: Sequence[Place]) -> list[str]:
    """The lines of PBS_NODEFILE, which only the head has. A lone task has one for each of its CPUs."""
    if len(places) == 1 and places[0].tasks == 1:
        return [places[0].node] * _number("PBS_NP", os.environ.get("PBS_NP", "1"), 1)
    return [place.node for place in places for _ in range(place.tasks)]


def _chosen(options: Mapping[str, str], slots: list[str]) -> list[int]:
    """Counts beyond the last slot begin again at the first."""
    if len(ways := [option for option in ("-c", "-n", "-h", "-u") if option in options]) > 1:
        raise BadUsage(f"option {ways[0]} does not go with {ways[1]}")
    firsts: dict[str, int] = {}
    for slot, node in enumerate(slots):
        firsts.setdefault(node, slot)
    if "-c" in options:
        return list(islice(cycle(range(len(slots))), _number("-c", options["-c"], 1)))
    if "-n" in options:
        return [_number("-n", options["-n"], 0) % len(slots)]
    if "-h" in options:
        if options["-h"] not in firsts:
            raise Error(f"{options['-h'][:80]!r} is not a node of this job, which has {','.join(firsts)[:200]}")
        return [firsts[options["-h"]]]
    return list(firsts.values() if "-u" in options else range(len(slots)))


def _number(name: str, text: str, least: int) -> int:
    if not (re.fullmatch("[0-9]{1,9}", text) and least <= int(text) <= limits.TASKS_PER_JOB):
        raise BadUsage(f"{name} takes a number from {least} to {limits.TASKS_PER_JOB:,}, not {text[:80]!r}")
    return int(text)


def _variables(listed: str) -> dict[str, str]:
    """Those that `-e` gives a value. The tasks have all the others anyway."""
    from jobtrail.jobfiles.pbs.values import variables  # late, as start-up time counts

    return {name: value for name, value in variables(listed).items() if value is not None}


def _launch(
    argv: list[str], variables: dict[str, str], copies: list[_Copy], numbers: Mapping[str, int], node: str, hello: Hello
) -> Launch:
    environment = surroundings.moved_to(hello, os.environ) | variables | {"PBS_NODENUM": str(numbers[node])}
    tasks = tuple(
        TaskTerms(rank, {"PBS_VNODENUM": str(copy.slot), "PBS_TASKNUM": str(copy.number)})
        for rank, copy in enumerate(copies)
        if copy.node == node
    )
    return surroundings.launch_of(hello, argv, environment)._replace(tasks=tasks)


def _code(ending: Exit) -> int:
    return _NOT_STARTED if ending.errno else ending.shell_code


def _report(copies: list[_Copy], is_verbose: bool, rank: int, ending: Exit) -> None:
    slot, node, _ = copies[rank]
    if ending.errno:
        complain(f"pbsdsh: task {slot} on {node}: {ending.error}")
    if ending.code or is_verbose:
        complain(f"pbsdsh: task {slot} exit status {_code(ending)}")
