"""The pending jobs: for each user in each group, a line for each shape, in the order in which they should start."""

from bisect import bisect_left, insort
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterator

from msgspec import Struct
from sortedcontainers import SortedList

from jobtrail.ads import JobAd
from jobtrail.events import limits
from jobtrail.events.ids import JobId, Position
from jobtrail.projections import priority
from jobtrail.projections.lifecycle import Job
from jobtrail.projections.memory.jobs import Submission
from jobtrail.projections.memory.state import PoolState
from jobtrail.projections.memory.usage import AccountKey
from jobtrail.ranges import RangeMap
from jobtrail.services.core import access
from jobtrail.services.core.job_ads import job_ad
from jobtrail.services.core.scheduler.families import Family, family_key
from jobtrail.services.core.scheduler.needs import Needs
from jobtrail.services.core.scheduler.occupancy import duration_us
from jobtrail.services.core.scheduler.placement import NodeIndex, Shape
from jobtrail.services.core.scheduler.quotas import Branch, Quotas
from jobtrail.services.core.scheduler.submitters import Ranking, Submitter
from jobtrail.services.core.scheduler.tiers import tiers_of
from jobtrail.services.core.scheduler.wide_placement import shape_of

_IDLE_SHAPES = 256  # kept, so that a stream of like submits does not judge every node anew for each
_ANY_INDEX = -1
_PER_TIER = 10**21  # more than priorities and ages can make two jobs differ by

_Key = tuple[int, int, Position, int, int, tuple[str, ...], int]
"""A cohort's place in its line. Its last part is the job's index, if an expression reads that, or `_ANY_INDEX`."""


class Cohort(Struct, order=True, gc=False):
    """Pending jobs of one submission that no expression tells apart. The key orders cohorts, and is unique."""

    key: _Key
    submission: Submission
    submitter: Submitter
    shape: Shape
    indices: RangeMap[bool]
    limit_s: int | None
    length_us: int
    not_before_us: int
    failed_on: tuple[str, ...]
    tier: int
    priority: int
    """Its jobs' own."""
    in_line_since_us: int
    """When they would have been submitted, had they been in line ever since."""

    @property
    def first_job(self) -> JobId:
        first, _, _ = self.indices.runs[0]
        return JobId(self.submission.id, first)


class Backlog:
    """The ready jobs, grouped into cohorts and lined up by submitter and shape."""

    def __init__(self, state: PoolState, node_index: NodeIndex, quotas: Quotas) -> None:
        self.waiting: dict[AccountKey, Submitter] = {}
        """The submitters that have a line."""
        self.rankings: dict[Branch, Ranking] = {}
        """The same, by their group."""
        self.submitters: dict[AccountKey, Submitter] = {}
        self.shapes: dict[Needs, Shape] = {}
        self.families: dict[Needs, Family] = {}
        self.family_of: dict[Shape, Family] = {}
        self.submitters_of: dict[Shape, dict[Submitter, None]] = {}
        """Those that have a line of the shape."""
        self.active: defaultdict[Branch, dict[Submitter, None]] = defaultdict(dict)
        """For each group, the submitters that hold anything or have a line."""
        self.tiers: dict[int, Counter[Submitter]] = {}
        """For each tier that has a line, how many each submitter has."""
        self._tier_of = tiers_of(state.policy)
        self._idle_shapes: OrderedDict[Needs, Shape] = OrderedDict()
        self._state, self._node_index, self._quotas = state, node_index, quotas
        self._deferred: SortedList[tuple[int, Cohort]] = SortedList()
        self._now_us = 0
        self._cohorts: dict[_Key, Cohort] = {}
        self._per_index_cohorts: Counter[int] = Counter()
        """How many cohorts of one job each submission has, because an expression reads the index."""
        self._throttled: dict[int, dict[_Key, Cohort]] = defaultdict(dict)

    def submitter(self, key: AccountKey) -> Submitter:
        submitter = self.submitter_as_if(key)
        return self.submitters.setdefault(submitter.key, submitter)

    def submitter_as_if(self, key: AccountKey) -> Submitter:
        """As `submitter`, but one that is new is not kept."""
        group, user = key
        branch = self._quotas.branch(group)
        key = branch.name, user
        return self.submitters.get(key) or Submitter(key, branch, self._state.policy.for_user(user))

    def note_usage(self, submitter: Submitter) -> None:
        if submitter.heads:
            self.rankings[submitter.branch].put(submitter)
        elif submitter.cpus:
            self.active[submitter.branch][submitter] = None
        else:
            self.active[submitter.branch].pop(submitter, None)

    def shape(self, job: JobAd) -> Shape:
        needs = self._node_index.matchmaker.needs(job)
        if shape := self.shapes.get(needs) or self._idle_shapes.get(needs):
            return shape
        shape = shape_of(needs, self._node_index)
        self._keep_idle(shape)
        return shape

    def cohort(self, submission: Submission, index: int, job: Job) -> Cohort:
        key = self._key(submission, job)
        if submission.id in self._per_index_cohorts and (own := self._cohorts.get((*key[:-1], index))):
            return own
        return self._cohorts[key]

    def add(self, submission: Submission, first: int, last: int, job: Job) -> list[Shape]:
        """Puts a run of ready jobs into their cohorts. Gives the shapes that have gained jobs."""
        key = self._key(submission, job)
        if not (cohort := self._cohorts.get(key)):
            ad = job_ad(submission, first, job)
            # Admission refuses so many, unless it is a node that reads the index and that has joined since.
            ad.hides_index = self._per_index_cohorts[submission.id] + last - first >= limits.JOBS_TOLD_APART
            shape = self.shape(ad)
            if ad.read_index and not ad.hides_index:
                return [self._add_one(key, submission, index, job) for index in range(first, last + 1)]
            cohort = self._new_cohort(key, submission, job, shape)
        self._count(cohort, first, last, +1)
        return [cohort.shape]

    def discard(self, submission: Submission, first: int, last: int, job: Job) -> None:
        while first <= last:
            cohort = self.cohort(submission, first, job)
            end = last if first == last else next(cohort.indices.scan(first, last))[1]
            self._count(cohort, first, end, -1)
            if not cohort.indices:
                self._drop_cohort(cohort)
            first = end + 1

    def throttle(self, cohort: Cohort) -> None:
        """Takes a cohort out of its line until one of its submission's jobs ends."""
        self._leave_line(cohort)
        self._throttled[cohort.submission.id][cohort.key] = cohort

    def unthrottle(self, submission: int) -> list[Shape]:
        """Puts the submission's throttled cohorts back in line, and gives their shapes."""
        return [self._line_up(cohort) for cohort in self._throttled.pop(submission, {}).values()]

    @property
    def next_wake_us(self) -> int | None:
        return self._deferred[0][0] if self._deferred else None

    def wake(self, now_us: int) -> Iterator[Shape]:
        """Lines up the cohorts whose time has come."""
        self._now_us = now_us
        while self._deferred and self._deferred[0][0] <= now_us:
            _, cohort = self._deferred.pop(0)
            yield self._line_up(cohort)

    def invalidate(self, *, verdicts_too: bool) -> None:
        """Makes every shape search the nodes anew."""
        self._idle_shapes.clear()
        for shape in self.shapes.values():
            shape.invalidate(verdicts_too=verdicts_too)

    def _add_one(self, key: _Key, submission: Submission, index: int, job: Job) -> Shape:
        cohort = self._new_cohort((*key[:-1], index), submission, job, self.shape(job_ad(submission, index, job)))
        self._count(cohort, index, index, +1)
        self._per_index_cohorts[submission.id] += 1
        return cohort.shape

    def _new_cohort(self, key: _Key, submission: Submission, job: Job, shape: Shape) -> Cohort:
        spec = submission.specs[job.spec_at]
        submitter = self.submitter((spec.group or "", submission.owner))
        if not shape.cohorts:
            self._enlist(shape)
        shape.cohorts += 1
        self.family_of[shape].lengths_us[duration_us(spec.time_limit_s)] += 1
        cohort = self._cohorts[key] = Cohort(
            key,
            submission,
            submitter,
            shape,
            RangeMap(),
            spec.time_limit_s,
            duration_us(spec.time_limit_s),
            job.not_before_us,
            job.failed_on,
            self._tier_of.get(shape.needs.qos, 0),
            spec.priority,
            priority.precedence(0, job),
        )
        if job.not_before_us > self._now_us:
            self._deferred.add((job.not_before_us, cohort))
        else:
            self._line_up(cohort)
        return cohort

    def _drop_cohort(self, cohort: Cohort) -> None:
        del self._cohorts[cohort.key]
        if cohort.key[-1] != _ANY_INDEX and (left := self._per_index_cohorts.pop(cohort.submission.id) - 1):
            self._per_index_cohorts[cohort.submission.id] = left
        if cohort.not_before_us and (cohort.not_before_us, cohort) in self._deferred:
            self._deferred.remove((cohort.not_before_us, cohort))
        elif not self._throttled.get(cohort.submission.id, {}).pop(cohort.key, None):
            self._leave_line(cohort)
        cohort.shape.cohorts -= 1
        lengths_us = self.family_of[cohort.shape].lengths_us
        if others := lengths_us.pop(cohort.length_us) - 1:
            lengths_us[cohort.length_us] = others
        if not cohort.shape.cohorts:
            self._delist(cohort.shape)

    def _enlist(self, shape: Shape) -> None:
        """Indexes a shape that gets its first jobs."""
        self.shapes[shape.needs] = self._idle_shapes.pop(shape.needs)
        if (family := self.families.get(key := family_key(shape.needs))) is None:
            family = self.families[key] = Family(shape.needs.least_cpus)
        family.add(shape)
        self.family_of[shape], self.submitters_of[shape] = family, {}

    def _delist(self, shape: Shape) -> None:
        del self.shapes[shape.needs], self.submitters_of[shape]
        (family := self.family_of.pop(shape)).remove(shape)
        if not family:
            del self.families[family_key(shape.needs)]
        self._keep_idle(shape)

    def _keep_idle(self, shape: Shape) -> None:
        """Caches a shape that has no jobs, in place of the one that has been idle longest."""
        self._idle_shapes[shape.needs] = shape
        if len(self._idle_shapes) > _IDLE_SHAPES:
            self._idle_shapes.popitem(last=False)

    def _count(self, cohort: Cohort, first: int, last: int, sign: int) -> None:
        """Adds the jobs to the cohort and to its submitter's totals or, with a negative sign, takes them out."""
        cohort.indices.put(first, last, True if sign > 0 else None)
        jobs = sign * (last - first + 1)
        cohort.submitter.waiting_jobs += jobs
        cohort.submitter.waiting_cpus += jobs * cohort.shape.needs.cpus

    def _line_up(self, cohort: Cohort) -> Shape:
        submitter = cohort.submitter
        if (line := submitter.lines.get(cohort.shape)) is None:
            line = submitter.lines[cohort.shape] = SortedList()
            self.submitters_of[cohort.shape][submitter] = None
            (self.tiers.get(cohort.tier) or self.tiers.setdefault(cohort.tier, Counter()))[submitter] += 1
            if not submitter.heads:
                self._begin_waiting(submitter)
            insort(submitter.heads, cohort)
        elif cohort < (head := line[0]):
            del submitter.heads[bisect_left(submitter.heads, head)]
            insort(submitter.heads, cohort)
        line.add(cohort)
        return cohort.shape

    def _leave_line(self, cohort: Cohort) -> None:
        submitter = cohort.submitter
        line, heads = submitter.lines[cohort.shape], submitter.heads
        line.remove(cohort)
        if (at := bisect_left(heads, cohort)) == len(heads) or heads[at] is not cohort:
            return
        del heads[at]
        if line:
            insort(heads, line[0])
        else:
            del submitter.lines[cohort.shape], self.submitters_of[cohort.shape][submitter]
            self._leave_tier(cohort)
            if not heads:
                del self.waiting[submitter.key]
                self.rankings[submitter.branch].remove(submitter)
                self.note_usage(submitter)

    def _leave_tier(self, cohort: Cohort) -> None:
        lines = self.tiers[cohort.tier]
        if others := lines.pop(cohort.submitter) - 1:
            lines[cohort.submitter] = others
        elif not lines:
            del self.tiers[cohort.tier]

    def _begin_waiting(self, submitter: Submitter) -> None:
        self.waiting[submitter.key] = submitter
        self.active[submitter.branch][submitter] = None
        if submitter.branch not in self.rankings:
            self.rankings[submitter.branch] = Ranking(self._state.policy.half_life_s)
        self.rankings[submitter.branch].put(submitter)

    def _key(self, submission: Submission, job: Job) -> _Key:
        """The key of the cohort of such jobs, where no expression tells them apart by their index."""
        spec = submission.specs[job.spec_at]
        precedence = priority.precedence(spec.priority, job)
        if spec.qos:
            precedence -= self._tier_of.get(access.qos_of(self._state, submission.owner, spec), 0) * _PER_TIER
        return precedence, submission.id, job.spec_at, -job.attempts, job.not_before_us, job.failed_on, _ANY_INDEX
