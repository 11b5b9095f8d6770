"""`squeue`."""

import os
import time
from functools import partial

from jobtrail.client.link import Link
from jobtrail.compat.output import complain, say_all
from jobtrail.compat.slurm import facts, filters, jobs
from jobtrail.compat.slurm.columns import Field, Layout, short_clock, sort, timestamp
from jobtrail.compat.slurm.command import Arguments, split
from jobtrail.compat.slurm.facts import NULL
from jobtrail.compat.slurm.jobs import STATE_CODES, Job
from jobtrail.events import sizes
from jobtrail.events.errors import Invalid
from jobtrail.events.spec import DISK
from jobtrail.jobfiles.slurm.environment import CLUSTER
from jobtrail.jobfiles.slurm.flags import Flags
from jobtrail.terminal.output import say
from jobtrail.terminal.session import with_pool

_FLAGS = Flags(
    """
    A|account= a|all r|array M|clusters|cluster= o|format= O|Format= h|noheader j|jobs? l|long me n|name= w|nodelist=
    noconvert only-job-state p|partition= q|qos= R|reservation= S|sort= start t|states= u|user|users= local help|usage
    V|version
    """,
    {"use --format, or `jobtrail queue --json`": "json? yaml?"},
)
_LIVE = {"PENDING", "RUNNING", "COMPLETING"}
_FORMATS = {
    "": "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R",
    "long": "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R",
    "start": "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R",
}


def _limit(job: Job, used_s: int = 0) -> str:
    return short_clock(max(0, job.spec.time_limit_s - used_s)) if job.spec.time_limit_s else "UNLIMITED"


def _nodes_or_reason(job: Job) -> str:
    has_failed = job.run.state == "failed" and job.state != "CANCELLED"
    return f"({job.reason})" if job.state == "PENDING" or has_failed else facts.node_list(job)


def _gres_per_node(job: Job) -> str:
    divided = job.spec.spread.per_task if job.spec.spread else ()
    amounts = {name: amount for name, amount in job.spec.resources.items() if name not in divided}
    return ",".join(f"gres/{each}" for each in facts.gres(amounts)) or "N/A"


_FIELDS: list[Field[Job]] = [
    Field("i jobarrayid", "JOBID", lambda job: job.id),
    Field("A jobid", "JOBID", lambda job: job.number),
    Field("F arrayjobid", "ARRAY_JOB_ID", lambda job: job.first.submission),
    Field("K arraytaskid", "ARRAY_TASK_ID", lambda job: job.indices if job.is_array else "N/A"),
    Field("j name", "NAME", lambda job: job.run.titles(job.spec)),
    Field("u username", "USER", lambda job: job.run.owner),
    Field("a account", "ACCOUNT", lambda job: job.spec.group or NULL),
    Field("P partition", "PARTITION", lambda job: job.partition),
    Field("q qos", "QOS", lambda job: job.spec.qos or NULL),
    Field("t statecompact", "ST", lambda job: STATE_CODES[job.state]),
    Field("T state", "STATE", lambda job: job.state),
    Field("r reason", "REASON", lambda job: job.reason),
    Field("R reasonlist", "NODELIST(REASON)", _nodes_or_reason),
    Field("N nodelist", "NODELIST", facts.node_list),
    Field("B batchhost", "EXEC_HOST", lambda job: job.run.node or "n/a"),
    Field("Y schednodes", "SCHEDNODES", lambda job: NULL),
    Field("n reqnodes", "REQ_NODES", lambda job: job.attribute("ReqNodeList")),
    Field("x", "EXC_NODES", lambda job: job.attribute("ExcNodeList")),
    Field("f feature", "FEATURES", lambda job: job.attribute("ReqFeatures") or NULL),
    Field("k comment", "COMMENT", lambda job: job.attribute("Comment") or NULL),
    Field("D numnodes", "NODES", facts.nodes),
    Field("C numcpus", "CPUS", facts.cpus),
    Field("c mincpus", "MIN_CPUS", facts.least_cpus),
    Field("numtasks", "TASKS", lambda job: job.run.tasks(job.spec)),
    Field("cpus-per-task", "CPUS_PER_TASK", facts.cpus_per_task),
    Field("m minmemory", "MIN_MEMORY", facts.least_memory),
    Field("d mintmpdisk", "MIN_TMP_DISK", lambda job: sizes.smallest_share(job.spec).resources.get(DISK, 0)),
    Field("b gres tres-per-node", "TRES_PER_NODE", _gres_per_node),
    Field("tres-alloc tres", "TRES_ALLOC", facts.tres),
    Field("M timeused", "TIME", lambda job: short_clock(job.elapsed_s)),
    Field("l timelimit", "TIME_LIMIT", _limit),
    Field("L timeleft", "TIME_LEFT", lambda job: _limit(job, job.elapsed_s)),
    Field("V submittime", "SUBMIT_TIME", lambda job: timestamp(job.run.submitted_us)),
    Field("eligibletime", "ELIGIBLE_TIME", lambda job: timestamp(facts.eligible_us(job))),
    Field("S starttime", "START_TIME", lambda job: timestamp(job.start_us, "N/A")),
    Field("e endtime", "END_TIME", lambda job: timestamp(job.end_us, "N/A")),
    Field("Q p prioritylong priority", "PRIORITY", lambda job: job.priority),
    Field("y nice", "NICE", lambda job: max(0, -job.spec.priority)),
    Field("E dependency", "DEPENDENCY", facts.dependency),
    Field("v reservation", "RESERVATION", lambda job: job.spec.reservation or NULL),
    Field("o command", "COMMAND", lambda job: job.filled.argv[0]),
    Field("Z workdir", "WORK_DIR", lambda job: job.filled.cwd),
    Field("stdin", "STDIN", lambda job: job.path("in")),
    Field("stdout", "STDOUT", lambda job: job.path("out")),
    Field("stderr", "STDERR", lambda job: job.path("err")),
    Field("restartcnt", "RESTART_COUNT", facts.restarts),
    Field("cluster", "CLUSTER", lambda job: CLUSTER),
]


def main(arguments: list[str]) -> int:
    typed = Arguments("squeue", _FLAGS, arguments)
    if "jobs" not in typed:
        typed.refuse_others()
    usual = _FORMATS["start" if "start" in typed else "long" if "long" in typed else ""]
    if "long" not in typed:
        usual = os.environ.get("SQUEUE_FORMAT") or usual
    layout = Layout(_FIELDS, typed.get("Format") or typed.get("format") or usual, by_name=bool(typed.get("Format")))
    ids = split([*typed.listed("jobs"), *typed.others])
    if "jobs" in typed and typed.others and not ids:
        raise Invalid("Invalid job id: the list is empty")

    if (found := with_pool(partial(_find, typed, ids))) is None and len(ids) == 1:
        complain("slurm_load_jobs error: Invalid job id specified")
        return 1
    rows = jobs.folded(found or [])
    rows.sort(key=lambda job: (job.partition, list(STATE_CODES).index(job.state), bool(job.run.holds), -job.priority))
    sort(rows, _FIELDS, typed.get("sort") or "")
    if "long" in typed and "noheader" not in typed:
        say(time.strftime("%a %b %d %H:%M:%S %Y"))
    lines = (line for job in rows for line in job.lines(unfolded="array" in typed))
    say_all(layout.lines(lines, header="noheader" not in typed))
    return 0


async def _find(typed: Arguments, ids: list[str], link: Link) -> list[Job] | None:
    states = filters.states_of(typed) or ({"PENDING"} if "start" in typed else _LIVE)
    recent = [] if ids or states <= _LIVE else [filters.recent()]
    found = await jobs.find_known(link, filters.selector_of(typed, link, ids, *recent), live_only=states <= _LIVE)
    reservation = typed.get("reservation")
    return found and [job for job in found if job.state in states and reservation in (None, job.spec.reservation)]
