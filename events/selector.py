"""The one grammar for naming jobs."""

import re
import shlex
from collections.abc import Callable

from msgspec.structs import replace

from jobtrail.events import limits
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.ids import JobId, Span
from jobtrail.events.record import Record
from jobtrail.events.spec import JobState

LAST = "last"

_IDS = re.compile(r"(last|[0-9]{1,15})(?:[._]([0-9]{1,10})(?:-([0-9]{1,10}))?)?")


class Selector(Record, frozen=True):
    """The jobs that are among `ids`, if there are any, and pass every filter.

    A command with no `ids` reaches only the caller's own jobs, unless `users` or `all_users` is given.
    """

    ids: tuple[str, ...] = ()
    """Each is `12`, `12.3`, `12_3` or `12.0-49`. `last` stands for the number of the caller's latest submission,
    and a job of an array can be named by its task's id."""
    all: bool = False
    states: tuple[JobState, ...] = ()
    nodes: tuple[str, ...] = ()
    users: tuple[str, ...] = ()
    all_users: bool = False
    where: str | None = None
    """A ClassAd expression over the job's attributes."""

    def __bool__(self) -> bool:
        return self != _NOTHING

    def __str__(self) -> str:
        """As it is typed on the command line."""
        words = [*self.ids, *["--all"] * self.all, *["--all-users"] * self.all_users]
        for flag, values in (("--state", self.states), ("--node", self.nodes), ("--user", self.users)):
            for value in values:
                words += [flag, value]
        return shlex.join(words if self.where is None else [*words, "--where", self.where])

    @property
    def mentions_last(self) -> bool:
        return LAST in " ".join(self.ids)

    @property
    def task_ids(self) -> list[int]:
        """Those of its ids that may stand for one job of an array."""
        return [int(text) for text in self.ids if len(text) == 10 and text.isdecimal() and int(text) in limits.TASK_IDS]

    def pinned(self, last_submission: int | None, job_of_task: Callable[[int], JobId | None]) -> "Selector":
        """A copy with `last` and tasks' ids replaced, so that it means the same jobs on every page and poll."""
        self.check()
        if jobs := {str(number): job for number in self.task_ids if (job := job_of_task(number))}:
            by_job_ids = replace(self, ids=tuple(str(jobs.get(text, text)) for text in self.ids))
            return by_job_ids.pinned(last_submission, job_of_task)
        if not self.mentions_last:
            return self
        if last_submission is None:
            raise Refused("not_found", "`last` names your latest submission, and you have not submitted anything")
        return replace(self, ids=tuple(text.replace(LAST, str(last_submission)) for text in self.ids))

    def spans(self) -> list[Span]:
        """What the ids of a pinned selector cover. A whole submission covers every possible index."""
        return [span_of(text) for text in self.ids]

    def check(self) -> None:
        if len(self.ids) + len(self.states) + len(self.nodes) + len(self.users) > limits.IDS_PER_SELECTOR:
            raise Invalid(f"a selector takes at most {limits.IDS_PER_SELECTOR:,} ids and filters; use ranges")
        for text in self.ids:
            span_of(text)


_NOTHING = Selector()


def unknown_jobs(span: Span) -> Refused:
    what = f"submission {span.submission}" if span.is_whole else f"job {span}"
    return Refused("not_found", f"there is no {what}; `jobtrail queue` lists the jobs", ("unknown_job",))


def unknown_name(kind: str, name: str) -> Refused:
    return Refused(
        "not_found", f"there is no {kind} {name[:200]!r}; `jobtrail {kind} list` shows them", (f"unknown_{kind}",)
    )


def span_of(text: str) -> Span:
    if not (match := _IDS.fullmatch(text)):
        raise Invalid(f"{text[:80]!r} does not name jobs; write 12, 12.3, 12.0-49 or last")
    submission = 0 if match[1] == LAST else int(match[1])
    if match[2] is None:
        return Span.whole(submission)
    first, last = int(match[2]), int(match[3] or match[2])
    if last < first:
        raise Invalid(f"the range {text} ends before it starts")
    return Span(submission, first, last)
