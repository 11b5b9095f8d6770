"""Gathers the jobs of a file's queue statements into one submission."""

from msgspec.structs import replace

from jobtrail.events import limits
from jobtrail.events.commands import Part, Submit
from jobtrail.events.dialects import is_parallel_universe
from jobtrail.events.errors import Invalid
from jobtrail.jobfiles.htcondor.job import Common, Job, inherited, job_of
from jobtrail.jobfiles.htcondor.macros import Definition, Expansion, Macros, key_of
from jobtrail.jobfiles.htcondor.places import Place
from jobtrail.jobfiles.htcondor.queueing import loop_of
from jobtrail.jobfiles.htcondor.settings import Settings, commands_among
from jobtrail.jobfiles.htcondor.statements import Queue
from jobtrail.jobfiles.model import BadJobFile, JobFile

_MOST_WORKED_OUT = 5 * limits.PARTS


class NoJobs(BadJobFile):
    """A file whose queue statements are all empty."""

    def __init__(self, source: str) -> None:
        super().__init__(source, None, "its queue statements make no jobs")
        self.source = source


class Cluster:
    """The jobs of a file's queue statements so far.

    A job is worked out once for each row of items, and again for each step only if it read the step's number.
    """

    def __init__(self, macros: Macros, *, notes_unused: bool = True) -> None:
        self._macros, self._notes_unused = macros, notes_unused
        self._jobs: list[Job] = []
        self._counts: list[int] = []
        self._size = self._worked_out = 0
        self._seen: dict[str, Definition] = {}

    def add(self, statement: Queue) -> None:
        macros, place = self._macros, statement.place
        with place.blamed("queue"):
            loop = loop_of(statement, Expansion(macros, place))
            if (size := self._size + loop.steps * len(loop.items)) > limits.JOBS_PER_SUBMISSION:
                raise Invalid(f"a submission has at most {limits.JOBS_PER_SUBMISSION:,} jobs, not {size:,}")
            if len(loop.items) > _MOST_WORKED_OUT:
                raise Invalid(f"there are {len(loop.items):,} items; the limit is {_MOST_WORKED_OUT:,}")
        self._seen = macros.table
        macros.table = dict(self._seen)  # the loop's variables last only for its statement
        keys = list(map(key_of, loop.variables))
        macros.used.update(keys)
        macros.listed = keys if loop.origins else []
        commands = commands_among((*macros.table, *keys))
        with place.blamed():
            for row, fields in loop.rows():
                origin = loop.origins.get(row, place)
                for key, name, field in zip(keys, loop.variables, fields, strict=False):
                    macros.table[key] = Definition(name, field, origin)
                self._add_row(commands, place, row, loop.steps)
        macros.table, macros.listed = dict(self._seen), []

    def finished(self, place: Place) -> list[tuple[Job, int]]:
        """Each kind of job in its order, and how many there are of it."""
        if not self._jobs:
            raise NoJobs(place.source)
        self._note_what_had_no_effect()
        return list(zip(self._jobs, self._counts, strict=True))

    def job_file(self, place: Place) -> JobFile:
        counted = self.finished(place)
        first, *others = self._jobs
        env = {
            name: value
            for name, value in first.fixed_variables.items()
            if all(job.fixed_variables.get(name) == value for job in others)
        }
        head, *parts = (
            Part(replace(job.spec, variables=_without(job.spec.variables, env)), count, job.hold)
            for job, count in counted
        )
        for part in (head, *parts):
            with place.blamed():
                part.spec.check()
        getenv, throttle = first.common
        is_one_group = first.group_as_typed and all(job.group_as_typed == first.group_as_typed for job in others)
        return JobFile(
            Submit(
                spec=head.spec,
                count=head.count,
                hold=head.hold,
                parts=tuple(parts),
                throttle=throttle if throttle and throttle < self._size else None,
            ),
            env=env if getenv in ((), ("*",)) else inherited(getenv) | env,
            inherit_env=getenv == ("*",),
            notes=self._macros.notes.texts(),
            shown={"group": first.group_as_typed} if is_one_group else {},
        )

    def _add_row(self, commands: dict[str, str], place: Place, row: int, steps: int) -> None:
        step = 0
        while step < steps:
            self._worked_out += 1
            if self._worked_out > _MOST_WORKED_OUT or len(self._jobs) > limits.PARTS:
                raise Invalid(
                    f"a submission has at most {limits.PARTS:,} jobs that differ in more than $(Process), and "
                    f"{_MOST_WORKED_OUT:,} that compute with it; split it"
                )
            expansion = Expansion(self._macros, place, self._size, row, step)
            settings = Settings(expansion, commands)
            job = job_of(settings)
            count = 1 if expansion.varies else steps - step
            self._append(job, count)
            step += count

    def _append(self, job: Job, count: int) -> None:
        self._size += count
        if self._size > 1 and any(is_parallel_universe(each.spec) for each in (job, *self._jobs[:1])):
            raise Invalid("a parallel job must be its file's only one, as all its tasks are alike; raise machine_count")
        if self._jobs and self._jobs[-1] == job:
            self._counts[-1] += count
            return
        self._jobs.append(job)
        self._counts.append(count)
        for command, own, first in zip(Common._fields, job.common, self._jobs[0].common, strict=True):
            if own != first:
                raise Invalid(f"{command} must be the same for all the jobs of a file")

    def _note_what_had_no_effect(self) -> None:
        macros = self._macros
        for key, definition in macros.table.items():
            name = definition.name[:80]
            if definition is not self._seen.get(key):
                macros.notes.add(definition.place, f"{name} has no effect, as no queue statement follows it")
            elif key not in macros.used and self._notes_unused:
                macros.notes.add(definition.place, f"{name} has no effect: no job uses it as a command or a macro")


def _without(variables: dict[str, str], names: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if name not in names}
