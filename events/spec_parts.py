"""Records within a spec: the signals that a job gets, what it waits for, and its rules. Import them from `spec`."""

from typing import Literal

from jobtrail.events import limits
from jobtrail.events.errors import Invalid
from jobtrail.events.record import Record


class Signal(Record, frozen=True):
    """A signal, and which of a job's processes get it."""

    number: int
    """As on Linux."""
    to_all: bool = False
    """To every process of the job, and not only to its first."""
    to_steps: bool = False
    """To the tasks that `srun` has started, and not to the job's first process."""
    step: int | None = None
    """With `to_steps`: to the step of this number alone, and to every process of that."""


class TimeWarning(Record, frozen=True):
    """A signal that a job gets some time before its limit."""

    signal: Signal
    before_s: int = 60


class Dependency(Record, frozen=True):
    """Other jobs that a job waits for, and what must have become of them."""

    kind: Literal["ok", "notok", "any", "each", "singleton"]
    """`each` is `ok` index by index. `singleton` waits for the owner's earlier submissions of the same name."""
    jobs: str = ""
    """Like `12`, `12.3` or `12.0-49`."""
    at_start: bool = False
    """With `any`: it is enough that the jobs have started."""
    delay_s: int = 0
    """With `at_start`: and that long ago."""
    is_alternative: bool = False
    """Of the dependencies that have this, one is enough."""
    unnamed: int = 0
    """With `any` and no jobs: it stands for so many dependencies that edits have yet to add, and is never met."""

    def check(self) -> None:
        """Raises Invalid."""
        if self.unnamed and self != Dependency("any", unnamed=self.unnamed):
            raise Invalid("a count of dependencies that are yet to be named has the kind `any`, and nothing else")
        if not 0 <= self.unnamed <= limits.DEPENDENCIES:
            raise Invalid(f"a job has at most {limits.DEPENDENCIES:,} dependencies")
        if (self.at_start and self.kind != "any") or (self.delay_s and not self.at_start):
            raise Invalid("only a dependency on a job's start can have a delay, and its kind is `any`")
        if not 0 <= self.delay_s <= limits.TIME_LIMIT_S:
            raise Invalid("a dependency's delay is at most 10 years")
        if self.delay_s and self.is_alternative:
            raise Invalid("a dependency with a delay cannot be one of several alternatives")


class Rules(Record, frozen=True):
    """ClassAd expressions over a job's attributes."""

    periodic_hold: str | None = None
    periodic_release: str | None = None
    periodic_remove: str | None = None
    on_exit_hold: str | None = None
    on_exit_remove: str | None = None
    """If it is false, the job runs again."""

    @property
    def are_periodic(self) -> bool:
        return bool(self.periodic_hold or self.periodic_release or self.periodic_remove)
