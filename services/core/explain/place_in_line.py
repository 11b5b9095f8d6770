"""Where a ready job stands among the others: when it is expected to start, and who is served before it."""

from collections.abc import Iterator
from itertools import chain, islice

from jobtrail.events import sentences
from jobtrail.events.ids import JobId, abbreviated
from jobtrail.events.spec import CPUS
from jobtrail.events.wording import format_duration, format_time
from jobtrail.services.core.scheduler.backlog import Cohort
from jobtrail.services.core.scheduler.fair_share import fair_share_rank
from jobtrail.services.core.scheduler.learnt import LearntOrder
from jobtrail.services.core.scheduler.negotiator import Negotiator
from jobtrail.services.core.scheduler.plans import Plan
from jobtrail.services.core.scheduler.quotas import Branch
from jobtrail.services.core.scheduler.submitters import Submitter

_RUNS_COUNTED = 10_000


def expectation(plan: Plan) -> str:
    """What is planned for the job that is first in line."""
    if plan.is_known:
        place = f" on {plan.node}" if plan.node else ""
        return f"it is first in line, and expected to start{place} by {format_time(plan.start_us)}"
    kept = f"{plan.node} is" if plan.node else "enough nodes are"
    return f"it is first in line, and {kept} kept for it; jobs there have no time limit, so no start is known"


def ahead(negotiator: Negotiator, cohort: Cohort, job_id: JobId, now_us: int, allowed: int) -> Iterator[str]:
    """The groups, users and own jobs that come before the job. `allowed` bounds the matchmaker's meter."""
    state, submitter, branch = negotiator.state, cohort.submitter, cohort.submitter.branch
    _, _, spec_at, *_ = cohort.key
    group, (_, user) = cohort.submission.specs[spec_at].group, submitter.key
    if branch.parent:
        yield f"its group {branch.name} uses {_use_of_quotas(branch)}"
    if group and state.policy.groups and branch.name.lower() != group.lower():
        yield f"the policy has no group {group}, so it counts as {branch.name or 'in no group'}"

    def could_start_a_job(other: Submitter) -> bool:
        if negotiator.ceilings.stop(other):
            return False
        return any(negotiator.matchmaker.meter.spent > allowed or shape.is_satisfiable() for shape in other.lines)

    def rank(other: Submitter) -> float:
        return fair_share_rank(other, other.weight(now_us, state.policy.half_life_s))

    tiers = negotiator.backlog.tiers
    higher = (each.key for tier in tiers if tier > cohort.tier for each in tiers[tier])
    if first := sorted({name for _, name in higher}):
        yield f"jobs of a higher QOS are served first, and these users have some waiting: {abbreviated(first)}"
    rivals = list(filter(could_start_a_job, tiers.get(cohort.tier, ())))
    branches = sorted((other.quota_rank(), other.name) for other in {rival.branch for rival in rivals})
    if groups := [name or "(no group)" for quota_rank, name in branches if quota_rank < branch.quota_rank()]:
        yield f"groups that are served first: {abbreviated(groups)}"
    if learnt := negotiator.order.learnt:
        yield from _in_learnt_order(learnt, cohort, now_us)
        return
    own_rank, in_group = rank(submitter), sorted((rank(each), each.key[1]) for each in rivals if each.branch is branch)
    if users := [name for their_rank, name in in_group if their_rank < own_rank]:
        yield f"users that are served first, by fair share: {abbreviated(users)} ({len(users):,} in all)"

    earlier = (other for line in submitter.lines.values() for other in line.irange(None, cohort, (True, False)))
    runs = chain(cohort.indices.scan(0, job_id.index - 1), (run for other in earlier for run in other.indices.runs))
    if count := sum(last - first + 1 for first, last, _ in islice(runs, _RUNS_COUNTED)):
        more = "more than " if next(runs, None) else ""
        yield f"{more}{count:,} of the jobs of {user} {'comes' if count == 1 else 'come'} before it"


def _use_of_quotas(branch: Branch) -> str:
    used, quota = branch.whole.used, branch.whole.quota
    names = dict.fromkeys((CPUS, *branch.named))
    return "; and ".join(
        f"{sentences.amount_of(name, used[name])}, with a quota of {quota[name]:,.6g}" for name in names
    )


def _in_learnt_order(order: LearntOrder, cohort: Cohort, now_us: int) -> Iterator[str]:
    submitter, policy = cohort.submitter, order.state.policy
    _, user = submitter.key
    estimate_s = round(order.estimate_s(user, cohort.shape.needs.cpus, cohort.limit_s))
    basis = f"the latest jobs of {user}" if user in order.state.run_times else f"no job of {user} has ended yet"
    yield f"it is expected to run for {format_duration(estimate_s)} ({basis}), and shorter and smaller jobs go first"
    if order.is_overdue(cohort, now_us):
        yield f"it has waited for over {format_duration(policy.max_passed_over_s)}, so it goes by its age"
    weight, level = submitter.weight(now_us, policy.half_life_s), order.fair_level(submitter.branch)
    if order.is_ahead(cohort, weight, level, now_us):
        yield f"{user} has more than a fair share, now or of late, so users who have less are served first"
