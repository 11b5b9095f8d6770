"""Which records `sacct` shows."""

import math
import re
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from jobtrail.client.link import Link
from jobtrail.compat.slurm import associations, facts, filters, unix
from jobtrail.compat.slurm.attempts import Part
from jobtrail.compat.slurm.command import Arguments
from jobtrail.compat.slurm.jobs import Job
from jobtrail.compat.slurm.times import timestamp
from jobtrail.events.errors import Invalid
from jobtrail.events.ids import SECOND_US, now_us
from jobtrail.jobfiles.slurm import values

_RANGE = re.compile(r"(?i)([0-9]{1,10})(k?)(?:-([0-9]{1,10})(k?))?")

# For each option that takes a list, the words by which it finds a job.
_WORDS: dict[str, Callable[[Job], tuple[object, ...]]] = {
    "associations": lambda job: (associations.id_of(job.spec.group, job.run.owner),),
    "group": lambda job: (unix.owner(job.run.owner).gid, unix.owner(job.run.owner).group),
    "reason": lambda job: (job.reason,),
    "wckeys": lambda job: (job.attribute("WCKey"),),
    "flags": lambda job: (),
}
_COUNTS: dict[str, Callable[[Part], int]] = {"nnodes": lambda part: len(part.nodes), "ncpus": lambda part: part.cpus}


class Choice:
    """The filters, and the window of time. That is in whole seconds, and includes both its ends."""

    def __init__(self, typed: Arguments) -> None:
        self._typed, self.named, self._states = typed, typed.listed("jobs"), filters.states_of(typed)
        self._start_s = _seconds(typed.get("starttime") or (None if self.named else "today")) or 0
        self._end_s = _seconds(typed.get("endtime"))
        if typed.get("starttime") and self._start_s > (end_s := self._end_s or now_us() // SECOND_US):
            start, end = (timestamp(seconds * SECOND_US) for seconds in (self._start_s, end_s))
            raise Invalid(f"Start time ({start}) requested is after end time ({end}).")
        self._tests = list(_tests(typed))

    async def jobs(self, link: Link, *, with_steps: bool = False) -> list[Job]:
        """Those of which some record may be chosen."""
        if "jobs" in self._typed and not self.named:
            return []
        conditions = [filters.not_ended_before(self._start_s)] if self._start_s else []
        conditions += [f"QDate <= {self._end_s}"] if self._end_s else []
        selector = filters.selector_of(self._typed, link, (each.partition(".")[0] for each in self.named), *conditions)
        if not (self.named or selector.users or "allusers" in self._typed):
            selector = replace(selector, users=(link.profile.user,))
        found, unknown = await filters.find(link, selector, with_steps=with_steps)
        if unknown.users:
            raise Invalid(f"Invalid user id: {unknown.users[0][:80]}")
        return found or []

    def admits(self, record: Part) -> bool:
        return (
            self._overlaps(record.job.run.submitted_us, record.end_us, self._end_s)
            and (not self._states or any(self._was(record, state) for state in self._states))
            and all(test(record) for test in self._tests)
        )

    def truncated(self, part: Part) -> Part:
        """With no time outside the window."""
        first_us, last_us = self._start_s * SECOND_US, self._end_s * SECOND_US if self._end_s else now_us()
        start_us = part.start_us and min(max(part.start_us, first_us), last_us)
        end_us = min(max(part.end_us or last_us, first_us), last_us) if part.start_us else part.end_us
        return part._replace(start_us=start_us, end_us=end_us, steps=tuple(map(self.truncated, part.steps)))

    def _was(self, record: Part, state: str) -> bool:
        """Whether it was in a live state during the window, or came to a final one."""
        has_start = bool(self._typed.get("starttime"))
        if state not in ("PENDING", "RUNNING"):
            return record.state == state and self._overlaps(record.end_us or now_us(), None, self._end_s)
        if not (has_start or self.named or self._end_s):
            return record.state == state
        end_s = self._end_s or (self._start_s if has_start else None)  # a start alone asks about that moment
        if state == "RUNNING":
            return record.start_us is not None and self._overlaps(record.start_us, record.end_us, end_s)
        return self._overlaps(record.job.run.submitted_us, record.start_us or record.end_us, end_s)

    def _overlaps(self, from_us: int, until_us: int | None, end_s: int | None) -> bool:
        return from_us // SECOND_US <= (end_s or math.inf) and not (until_us and until_us // SECOND_US < self._start_s)


def _seconds(moment: str | None) -> int | None:
    return values.moment_us(moment, coming=False) // SECOND_US if moment else None


def _tests(typed: Arguments) -> Iterator[Callable[[Part], bool]]:
    for option, words in _WORDS.items():
        if option in typed:
            yield _has_one_of({word.lower() for word in typed.listed(option)}, words)
    for option, count in _COUNTS.items():
        if option in typed:
            yield _is_within(*_range(option, typed.get(option) or ""), count)
    if least := typed.get("timelimit-min"):
        limits = (values.time_limit_s(text) or math.inf for text in (least, typed.get("timelimit-max") or least))
        yield _is_within(next(limits), next(limits), lambda part: part.job.spec.time_limit_s or math.inf)
    if features := set(typed.listed("constraints")):
        yield lambda part: features <= set(re.findall(r"[\w.:-]+", facts.features(part.job)))


def _has_one_of(wanted: set[str], words: Callable[[Job], tuple[object, ...]]) -> Callable[[Part], bool]:
    return lambda part: any(str(word).lower() in wanted for word in words(part.job))


def _is_within(least: float, most: float, amount: Callable[[Part], float]) -> Callable[[Part], bool]:
    return lambda part: least <= amount(part) <= most


def _range(option: str, text: str) -> tuple[int, int]:
    if not (match := _RANGE.fullmatch(text)):
        raise Invalid(f"--{option}: {values.not_a('a number, or a range like 2-8', text)}")
    least = int(match[1]) * (1024 if match[2] else 1)
    return least, int(match[3]) * (1024 if match[4] else 1) if match[3] else least
