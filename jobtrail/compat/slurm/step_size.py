"""The part of its job that a step of `srun` gets: its nodes, and the tasks, CPUs and GPUs on each."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from jobtrail import layout
from jobtrail.compat.output import complain
from jobtrail.compat.slurm import devices
from jobtrail.events import limits
from jobtrail.events.errors import Error, Invalid
from jobtrail.jobfiles.slurm import resources, values
from jobtrail.jobfiles.slurm.layout import node_range
from jobtrail.jobfiles.slurm.options import Options
from jobtrail.layout import Place
from jobtrail.steps import distribution
from jobtrail.steps.distribution import Wish
from jobtrail.steps.ledger import Held, Ledger

_OF_GPUS = ("gpus", "gpus-per-node", "gpus-per-task", "gres")


class Allotment(NamedTuple):
    places: Mapping[str, Place]
    """All of the job's."""
    nodes_of_ranks: list[str]
    held: Mapping[str, Held]
    """For each of the step's nodes, in the job's order."""
    cpus_per_task: int
    gpus_per_task: int
    has_own_gpus: bool
    """If not, its tasks see all that the job shows."""
    shares_job: bool
    """Whether other steps may use the same CPUs."""


def job_id() -> str:
    return os.environ.get("SLURM_JOB_ID") or os.environ["JOBTRAIL_JOB_ID"]


def own_gpus(environment: Mapping[str, str]) -> list[devices.Device]:
    """Those of a node among which a step chooses."""
    return devices.shown_now(environment) if "JOBTRAIL_STEP" in os.environ else devices.of_the_job(environment)


def allot(options: Options, ledger: Ledger) -> Allotment:
    """Waits until the job's other steps leave room. Raises Error if the job itself is too small."""
    here = os.environ.get("JOBTRAIL_NODE", "")
    places = [
        place._replace(gpus=len(own_gpus(os.environ))) if place.node == here else place
        for place in layout.places(os.environ)
    ]
    request = _Request(options, places)
    held = request.of_an_idle_job()
    # A step inside another would wait for ever for what that one holds.
    if not (shares_job := "JOBTRAIL_STEP" in os.environ or "overlap" in options):
        waiting = f"srun: Job {job_id()} step creation temporarily disabled, retrying (Requested nodes are busy)"
        held = ledger.take(places, request.choose, lambda: complain(*([] if "quiet" in options else [waiting])))
    has_own_gpus = bool(request.gpus_per_task or request.gpus_per_node) or options.text("gres") in ("none", "NONE")
    by_name, sizes = {place.node: place for place in places}, (request.cpus_per_task, request.gpus_per_task)
    return Allotment(by_name, request.nodes_of_ranks(), held, *sizes, has_own_gpus, shares_job)


class _Request:
    """What the options ask for. What they leave open is as in the job."""

    def __init__(self, options: Options, places: list[Place]) -> None:
        self._options = options
        self._listed = options.parsed("nodelist", values.hostnames) or []
        self._method, self._block = _distribution(options)
        self._most_on_a_node = options.parsed("ntasks-per-node", values.positive)
        self._usable, self._wish = self._nodes_and_tasks(places)
        self._tasks: dict[str, int] = {}
        """On each node, by the latest choice."""
        self.gpus_per_task, self.gpus_per_node = self._gpus()
        self.cpus_per_task = options.parsed("cpus-per-task", values.positive) or 0
        if not self.cpus_per_task:
            usual = values.positive(os.environ.get("SLURM_CPUS_PER_TASK", "1"))
            self.cpus_per_task = max(1, min(usual, sum(place.cpus for place in self._usable) // self._wish.tasks))
            while self.cpus_per_task > 1 and not self.choose(self._all_free()):
                self.cpus_per_task -= 1

    def of_an_idle_job(self) -> Mapping[str, Held]:
        self._check_memory()
        if held := self.choose(self._all_free()):
            return held
        wish = self._wish
        roomiest = sorted(self._usable, key=lambda place: -place.cpus)[: wish.most_nodes]
        cpus, gpus = sum(place.cpus for place in roomiest), sum(place.gpus for place in roomiest)
        wanted_gpus = self.gpus_per_task * wish.tasks or self.gpus_per_node * wish.least_nodes
        where = f" on {len(roomiest):,} of its nodes" if len(roomiest) < len(self._usable) else ""
        if wanted_gpus > gpus:
            raise _cannot("Invalid generic resource (gres) specification", f"{wanted_gpus:,} GPUs", f"{gpus:,}{where}")
        if (wanted_cpus := wish.tasks * self.cpus_per_task) > cpus:
            raise _cannot("More processors requested than permitted", f"{wanted_cpus:,} CPUs", f"{cpus:,}{where}")
        asked = f"{wish.tasks:,} tasks of {self.cpus_per_task:,} CPUs"
        had = f"{layout.folded_counts(place.cpus for place in self._usable)} CPUs on its nodes"
        raise _cannot("Requested node configuration is not available", asked, had)

    def choose(self, free: Mapping[str, Held]) -> dict[str, Held] | None:
        room = {place.node: self._room(place, free[place.node]) for place in self._usable}
        tasks = distribution.counts(self._wish, room)
        if not tasks or (self._method == "arbitrary" and tasks != self._wish.preferred):
            return None
        self._tasks, is_whole = tasks, "whole" in self._options
        return {
            node: Held(
                free[node].cpus[: None if is_whole else count * self.cpus_per_task],
                free[node].gpus[: count * self.gpus_per_task or self.gpus_per_node],
            )
            for node, count in tasks.items()
        }

    def nodes_of_ranks(self) -> list[str]:
        if self._method == "arbitrary":
            return distribution.in_turns(self._listed, self._wish.tasks)
        return distribution.nodes_of_ranks(self._tasks, self._block)

    def _all_free(self) -> dict[str, Held]:
        return {place.node: Held(range(place.cpus), range(place.gpus)) for place in self._usable}

    def _room(self, place: Place, free: Held) -> int:
        """In tasks."""
        if len(free.gpus) < self.gpus_per_node or ("whole" in self._options and len(free.cpus) < place.cpus):
            return 0
        tasks = len(free.cpus) // self.cpus_per_task
        if "overcommit" in self._options:
            tasks = self._wish.tasks if free.cpus else 0
        if self.gpus_per_task:
            tasks = min(tasks, len(free.gpus) // self.gpus_per_task)
        return min(tasks, self._most_on_a_node or tasks)

    def _nodes_and_tasks(self, places: list[Place]) -> tuple[list[Place], Wish]:
        options, listed = self._options, list(dict.fromkeys(self._listed))
        unwanted, first = options.parsed("exclude", values.hostnames) or (), options.parsed("relative", _index) or 0
        usable = [place for place in places[first:] if place.node not in unwanted]
        if unknown := set(listed).difference(place.node for place in usable):
            had = ",".join(place.node for place in usable)[:200] or "no other"
            raise _cannot("Requested node configuration is not available", f"the node {min(unknown)[:80]}", had)
        nodes = options.parsed("nodes", node_range) or ((len(listed), len(listed)) if listed else None)
        least, most = nodes or (1, len(usable))
        if least > len(usable):
            raise Error(f"Only allocated {len(usable):,} nodes asked for {least:,}")
        if listed and most <= len(listed):
            usable = [place for place in usable if place.node in listed]
        required = tuple(listed) if most >= len(listed) else ()

        as_in_the_job = sorted(usable, key=lambda place: place.node not in listed)[:most]
        if not (tasks := options.parsed("ntasks", values.positive)):
            if self._most_on_a_node:
                tasks = self._most_on_a_node * len(as_in_the_job)
            elif self._method == "arbitrary":
                tasks = len(self._listed)
            elif len(as_in_the_job) == len(places) and "SLURM_NTASKS" in os.environ:
                tasks = values.positive(os.environ["SLURM_NTASKS"])
            else:
                tasks = sum(place.tasks for place in as_in_the_job)
        if tasks > limits.TASKS_PER_JOB:
            raise Invalid(f"a step has at most {limits.TASKS_PER_JOB:,} tasks, not {tasks:,}")
        if tasks < least:
            complain(f"srun: warning: can't run {tasks} processes on {least} nodes, setting nnodes to {tasks}")
            least, required = tasks, required[:tasks]
        preferred = {place.node: place.tasks for place in usable if place in as_in_the_job}
        if self._method == "arbitrary":
            counted = Counter(distribution.in_turns(self._listed, tasks))
            preferred = {place.node: counted[place.node] for place in usable if counted[place.node]}
        packs = (options.text("distribution") or "").lower().endswith(",pack") and self._method != "arbitrary"
        return usable, Wish(tasks, least, most, required, preferred if sum(preferred.values()) == tasks else {}, packs)

    def _gpus(self) -> tuple[int, int]:
        """For each task, or else for each node."""
        options, wish = self._options, self._wish
        if "external-launcher" in options:
            return 0, 0
        if not any(name in options for name in _OF_GPUS):  # the job's own --gpus-per-task holds, if there are enough
            each = resources.gpus_in(resources.gpus(os.environ.get("SLURM_GPUS_PER_TASK") or "0"))
            is_narrowed = devices.shown_now(os.environ) != own_gpus(os.environ)
            has_enough = each * wish.tasks <= sum(place.gpus for place in self._usable) and not is_narrowed
            return each if has_enough else 0, 0
        if each := resources.gpus_in(options.parsed("gpus-per-task", resources.gpus) or {}):
            return each, 0
        if in_all := resources.gpus_in(options.parsed("gpus", resources.gpus) or {}):
            return 0, -(-in_all // min(wish.tasks, wish.most_nodes or 1, len(self._usable)))
        on_each = options.parsed("gpus-per-node", resources.gpus) or options.parsed("gres", resources.counted)
        return 0, resources.gpus_in(on_each or {})

    def _check_memory(self) -> None:
        options, has_mib = self._options, int(os.environ.get("JOBTRAIL_MEMORY_MIB") or 0)
        own_cpus = values.positive(os.environ.get("JOBTRAIL_CPUS", "1"))
        fewest_cpus = min(own_cpus, self.cpus_per_task * (self._wish.tasks // len(self._usable) or 1))
        asked_mib = options.parsed("mem", values.size_mib) or 0
        asked_mib = asked_mib or (options.parsed("mem-per-cpu", values.size_mib) or 0) * fewest_cpus
        if has_mib and asked_mib > has_mib + own_cpus:  # a share of each CPU is rounded
            raise _cannot("Memory specification can not be satisfied", f"{asked_mib:,} MiB a node", f"{has_mib:,}")


def _cannot(cause: str, asked: str, had: str) -> Error:
    return Error(f"Unable to create step for job {job_id()}: {cause} (the step asks for {asked}; the job has {had})")


def _distribution(options: Options) -> tuple[str, int | None]:
    """Its method over nodes, and how many ranks a node gets in its turn."""
    text = (options.text("distribution") or os.environ.get("SLURM_DISTRIBUTION") or "block").lower()
    if text == "plane":
        text += f"={os.environ.get('SLURM_DIST_PLANESIZE', '')}"
    if not (found := re.fullmatch(r"(block|cyclic|arbitrary|\*|plane=([1-9][0-9]{0,6}))([:,].*)?", text)):
        raise Invalid(f"Invalid --distribution specification: {text[:80]!r} is not block, cyclic, arbitrary or plane=N")
    if found[1] == "arbitrary" and "nodelist" not in options:
        raise Invalid("--distribution=arbitrary needs a --nodelist")
    method, plane_size = found[1], found[2]
    if plane_size:
        return method, int(plane_size)
    return method, 1 if method == "cyclic" else None


def _index(text: str) -> int:
    return 0 if text == "0" else values.positive(text)
