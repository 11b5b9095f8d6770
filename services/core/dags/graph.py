"""The graph of a DAG: its steps, their jobs, and the barriers between them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import get_args

from msgspec import Struct

from jobtrail.events.dags import Role, StepRow, StepTerms
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import abbreviated
from jobtrail.events.steps import WORK_PER_RUN, Steps

_ROLES: tuple[Role, ...] = get_args(Role)


class Step(Struct, eq=False, gc=False):
    """One named step of a DAG, with the indices of its jobs."""

    row: StepRow
    terms: StepTerms
    indices: dict[Role, range]
    """Of its jobs in each role that it has."""

    @property
    def name(self) -> str:
        return self.row.name

    @property
    def stages(self) -> list[tuple[Role, range]]:
        """The step's jobs by role, in the order in which they run."""
        return [(role, self.indices[role]) for role in _ROLES if role in self.indices]


class Graph:
    def __init__(self) -> None:
        self.steps: dict[str, Step] = {}
        self.final: Step | None = None
        self.before: defaultdict[int, list[Step]] = defaultdict(list)
        self.after: defaultdict[int, list[Step]] = defaultdict(list)
        """For each barrier, the steps that come before it, and those that come after it."""

    def add_all(self, jobs: Iterable[tuple[int, Sequence[str], StepTerms]]) -> Steps[None]:
        """Takes each job's index, row and terms, in any order of steps. Raises Invalid."""
        for index, texts, terms in jobs:
            row = StepRow.of(texts)
            step = self.steps.get(row.name) or self._new_step(row, terms)
            indices = step.indices.get(terms.role, range(index, index))
            if row != step.row or indices.stop != index or (indices and terms.role != "job"):
                raise Invalid(f"the step {row.name} is named twice, or its jobs are not consecutive")
            step.indices[terms.role] = range(indices.start, index + 1)
            if terms.role == "job":
                step.terms = terms
                if terms.is_final:
                    self._set_final(step)
            yield WORK_PER_RUN + len(row.after) + len(row.before)

    def check_order(self) -> Steps[None]:
        """Raises Invalid if some steps wait for each other."""
        unpassed = Counter({barrier: len(steps) for barrier, steps in self.before.items()})
        closed: dict[Step, int] = {}
        for step in self.steps.values():
            closed[step] = self.barriers_ahead(step)
            yield 2 + len(step.row.after)
        free = [step for step, count in closed.items() if not count]
        while free:
            del closed[step := free.pop()]
            for barrier in step.row.before:
                unpassed[barrier] -= 1
                for child in () if unpassed[barrier] else self.after.get(barrier, ()):
                    closed[child] -= 1
                    if not closed[child]:
                        free.append(child)
                    yield 2
            yield 2 + len(step.row.before)
        if closed:
            raise Invalid(f"a cycle keeps these steps from ever running: {abbreviated(step.name for step in closed)}")

    def barriers_ahead(self, step: Step) -> int:
        """How many it must wait for. One that no step comes before is open from the start."""
        return sum(barrier in self.before for barrier in step.row.after)

    def _new_step(self, row: StepRow, terms: StepTerms) -> Step:
        step = self.steps[row.name] = Step(row, terms, {})
        for barrier in row.before:
            self.before[barrier].append(step)
        for barrier in row.after:
            self.after[barrier].append(step)
        return step

    def _set_final(self, step: Step) -> None:
        if self.final not in (None, step) or step.row.after or step.row.before:
            raise Invalid(f"a DAG has one final step, with no parent and no child, so {step.name} cannot be it")
        self.final = step
