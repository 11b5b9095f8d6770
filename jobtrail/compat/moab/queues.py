"""The queues and the server, as `qstat -Q`, `-q` and `-B` show them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from jobtrail.classad.values import quoted
from jobtrail.client.link import Link
from jobtrail.compat.moab import flavour, jobs, times
from jobtrail.compat.moab.jobs import Jobs
from jobtrail.compat.moab.pbs_listings import UNKNOWN, dashes
from jobtrail.compat.moab.records import Record
from jobtrail.events.dialects import PBS_USUAL_QUEUE
from jobtrail.events.policy import Partition, Policy
from jobtrail.events.queries import SummaryPage, SummaryQuery
from jobtrail.events.selector import Selector
from jobtrail.events.spec import FINAL_STATES
from jobtrail.jobfiles.pbs.values import SERVER

_QUEUES = "{:<18} {:>4} {:>6} {:>5} {:>5} {:>5} {:>5} {:>5} {:>5} {:>5} {:>5} {} {:>5}"
_LIMITS = "{:<16} {:^6} {:^8} {:^8} {:^4} {:>3} {:>3} {:>2} {:>5}"
_SERVER = "{:<16} {:>5} {:>5} {:>5} {:>5} {:>5} {:>5} {:>5} {:>5} {}"
_COLUMNS = {"Q": "Que", "R": "Run", "H": "Hld", "W": "Wat", "T": "Trn", "E": "Ext"}
_STATE_NAMES = {"T": "Transit", "Q": "Queued", "H": "Held", "W": "Waiting", "R": "Running", "E": "Exiting"}


class Queue(NamedTuple):
    name: str
    terms: Partition
    states: Counter[str]
    max_time_s: int | None


def of_the_pool(policy: Policy, found: Sequence[Jobs], *others: str) -> list[Queue]:
    """Those of the policy, those that the jobs are in, and the others."""
    usual = Partition("", default_time_s=policy.default_time_s)
    names = sorted({*(policy.partitions or [PBS_USUAL_QUEUE]), *(each.queue for each in found), *others})
    terms = {name: policy.partitions.get(name, usual) for name in names}
    return [
        Queue(
            name,
            terms[name],
            jobs.count_states(each for each in found if each.queue == name),
            terms[name].max_time_s or policy.max_time_s,
        )
        for name in names
    ]


async def was_used(link: Link, name: str) -> bool:
    """Whether a job that has ended was in it. A client goes on asking for its queue after the last has."""
    selector = Selector(states=tuple(sorted(FINAL_STATES)), where=f"Partition =?= {quoted(name)}")
    async for page in link.pages(SummaryQuery(selector), SummaryPage):
        if page.rows:
            return True
    return False


def table(queues: Iterable[Queue]) -> Iterator[str]:
    yield _QUEUES.format("Queue", "Max", "Tot", "Ena", "Str", *_COLUMNS.values(), "T", "Cpt")
    yield _QUEUES.format("-" * 16, "---", "----", *["--"] * 2, *["---"] * 6, "-", "---")
    for name, _, states, _ in queues:
        yield _QUEUES.format(name, 0, states.total(), "yes", "yes", *(states[each] for each in _COLUMNS), "E", 0)


def limits(queues: Sequence[Queue]) -> Iterator[str]:
    yield from ("", f"server: {SERVER}", "")
    yield _LIMITS.format("Queue", "Memory", "CPU Time", "Walltime", "Node", "Run", "Que", "Lm", "State")
    yield dashes(16, 6, 8, 8, 4, 3, 3, 2, 5)
    running = [sum(queue.states[each] for each in "RE") for queue in queues]
    waiting = [sum(queue.states[each] for each in "QHW") for queue in queues]
    for queue, *counts in zip(queues, running, waiting, strict=True):
        limit = _walltime(queue.max_time_s) or UNKNOWN
        yield _LIMITS.format(queue.name, UNKNOWN, UNKNOWN, limit, UNKNOWN, *counts, UNKNOWN, "E R")
    yield f"{dashes(5, 5):>57}"
    yield f"{sum(running):>51} {sum(waiting):>5}"


def record(queue: Queue, *, is_pro: bool) -> Record:
    members, groups = queue.terms.members, queue.terms.groups
    return queue.name, {
        "queue_type": "Execution",
        **_counts(queue.states, is_pro=is_pro),
        "acl_user_enable": True if members else None,
        "acl_users": members and ",".join(members),
        "acl_group_enable": True if groups else None,
        "acl_groups": groups and ",".join(groups),
        "resources_max.walltime": _walltime(queue.max_time_s),
        "resources_default.walltime": _walltime(queue.terms.default_time_s),
        "enabled": True,
        "started": True,
    }


def server_table(states: Counter[str]) -> Iterator[str]:
    yield _SERVER.format("Server", "Max", "Tot", *_COLUMNS.values(), "Status")
    yield dashes(16, *[5] * 8, 11)
    yield _SERVER.format(SERVER, 0, states.total(), *(states[each] for each in _COLUMNS), "Active")


def server_record(policy: Policy, found: Sequence[Jobs], *, is_pro: bool) -> Record:
    default = next((name for name, each in policy.partitions.items() if each.default), PBS_USUAL_QUEUE)
    active = [each for each in found if each.is_active]
    return SERVER, {
        "server_state": "Active",
        "server_host": SERVER,
        "scheduling": True,
        **_counts(jobs.count_states(found), is_pro=is_pro),
        "default_queue": default,
        "query_other_jobs": True,
        "resources_max.walltime": _walltime(policy.max_time_s),
        "resources_default.walltime": _walltime(policy.default_time_s),
        "resources_default.mem": policy.default_memory_mib and f"{policy.default_memory_mib}mb",
        "resources_default.ncpus": 1,
        "resources_assigned.ncpus": sum(each.row.cpus * len(each.indices) for each in active),
        "resources_assigned.nodect": sum(each.node_count * len(each.indices) for each in active),
        "pbs_version": flavour.PRO_VERSION if is_pro else flavour.TORQUE_VERSION,
        **({"job_history_enable": True} if is_pro else {"keep_completed": int(jobs.KEPT.total_seconds())}),
    }


def _counts(states: Counter[str], *, is_pro: bool) -> dict[str, object]:
    counts = [f"{name}:{states[state]}" for state, name in _STATE_NAMES.items()]
    return {"total_jobs": states.total(), "state_count": " ".join([*counts, "Begun:0" if is_pro else "Complete:0"])}


def _walltime(seconds: int | None) -> str | None:
    return times.hours(seconds) if seconds else None
