"""The job's first process. Its argument is the spec of the tasks, as JSON."""

import os
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NoReturn

import msgspec

from jobtrail import layout
from jobtrail.events.dialects import HTCONDOR_TASK, HTCONDOR_TASK_STREAMS
from jobtrail.events.spec import JobSpec
from jobtrail.steps import running
from jobtrail.streams.agent import exit_as
from jobtrail.streams.messages import Exit, Hello, Launch, Stream, TaskTerms

_ROCR, _BY_PLACE = "ROCR_VISIBLE_DEVICES", ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")


def main(terms: str, *, waits_for_all: bool) -> None:
    spec = msgspec.json.decode(terms, type=JobSpec)
    nodes = [place.node for place in layout.places(os.environ) for _ in range(place.tasks)]
    ranks: dict[str, list[int]] = {}
    for rank, node in enumerate(nodes):
        ranks.setdefault(node, []).append(rank)
    # Now, as the others would wait in vain for a task that lacks one.
    inputs = spec.transfer.inputs if spec.transfer else ()
    for path in {name.replace(HTCONDOR_TASK, str(rank)) for name in inputs for rank in range(len(nodes))}:
        if not Path(path).exists():
            _fail(f"cannot transfer the input {path!r}: it is missing", Exit(1))
    endings: dict[int, Exit] = {}

    def on_exit(rank: int, ending: Exit) -> None:
        endings[rank] = ending
        if ending.errno:
            _fail(f"task {rank} on {nodes[rank]}: {ending.error}", ending)
        if rank == 0 and not waits_for_all:
            exit_as(ending)  # and the nodes stop the other tasks, as they do all that a job leaves

    tasks = [running.Task(node, _streams(rank)) for rank, node in enumerate(nodes)]
    exits = running.run(running.Step(tasks, partial(_launch, spec, terms, ranks), on_exit))
    exit_as(endings.get(0, exits[0]))


def _fail(cause: str, ending: Exit) -> NoReturn:
    os.write(2, os.fsencode(f"jobtrail: {cause}\n"))
    os._exit(ending.shell_code)


def _streams(rank: int) -> tuple[Stream, Stream, Stream]:
    """A file with no `$(Node)` in its name is one for all the tasks, and we have it open."""
    names = (os.environ.get(variable, "") if rank else "" for variable in HTCONDOR_TASK_STREAMS.values())
    source, output, error = (name.replace(HTCONDOR_TASK, str(rank)) for name in names)
    is_joined = os.path.sameopenfile(1, 2)
    return source or str(Path("/proc/self/fd/0").readlink()), output or 1, error or (is_joined and output) or 2


def _launch(spec: JobSpec, terms: str, ranks: Mapping[str, list[int]], node: str, hello: Hello) -> Launch:
    there, own = hello.environment, ranks[node]
    tasks = (
        TaskTerms(rank, {"_CONDOR_PROCNO": str(rank), **dict(_gpus(there, place, len(own)))})
        for place, rank in enumerate(own)
    )
    argv = there["JOBTRAIL_PYTHON"], "-I", "-m", f"{__package__}.task", terms
    return Launch(tuple(tasks), argv, cwd=spec.cwd, appends=spec.appends)


def _gpus(environment: Mapping[str, str], place: int, tasks: int) -> Iterator[tuple[str, str]]:
    """The variables that show one of a node's tasks its part of the GPUs."""
    for name in ("_CONDOR_AssignedGPUs", _ROCR, *_BY_PLACE):
        if listed := environment.get(name):
            each = len(cards := listed.split(",")) // tasks
            first = 0 if name in _BY_PLACE and environment.get(_ROCR) else place * each  # they then pick among ROCR's
            yield name, ",".join(cards[first : first + each])


main(sys.argv[1], waits_for_all="--wait-for-all" in sys.argv[2:])
