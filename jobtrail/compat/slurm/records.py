"""What `scontrol show` prints. Each record is a list of lines."""

from jobtrail.client.reserving import ReservationRow
from jobtrail.compat.slurm import facts, nodes
from jobtrail.compat.slurm.columns import clock, timestamp
from jobtrail.compat.slurm.command import VERSION
from jobtrail.compat.slurm.facts import NULL
from jobtrail.compat.slurm.jobs import MIN_JOB_AGE_S, Job
from jobtrail.compat.slurm.nodes import Queue
from jobtrail.events import limits, sizes
from jobtrail.events.ids import SECOND_US, now_us
from jobtrail.events.policy import Policy
from jobtrail.events.queries import NodeRow
from jobtrail.events.spec import DISK, MEMORY
from jobtrail.hosts import folded
from jobtrail.jobfiles.slurm.environment import CLUSTER

_NODE_STATES = {"draining": "ALLOCATED+DRAIN", "drained": "IDLE+DRAIN"}


def of_job(job: Job) -> list[str]:
    run, spec = job.run, job.spec
    number, comment = run.jobs.submission, job.attribute("Comment")
    identity = f"JobId={job.number}"
    if job.is_array:
        identity += f" ArrayJobId={number} ArrayTaskId={job.indices}"
    lines = [
        f"{identity} JobName={job.run.titles(spec)}",
        f"UserId={_user(run.owner)} GroupId={NULL} MCS_label=N/A",
        f"Priority={job.priority} Nice={max(0, -spec.priority)} Account={spec.group or NULL} QOS={spec.qos or NULL}",
        f"JobState={job.state} Reason={job.reason} Dependency={facts.dependency(job)}",
        f"Requeue={spec.requeue:d} Restarts={facts.restarts(job)} BatchFlag={spec.session is None:d} Reboot=0 "
        f"ExitCode={job.exit_code}",
        f"RunTime={clock(job.elapsed_s)} TimeLimit={_limit(spec.time_limit_s)} TimeMin=N/A",
        f"SubmitTime={timestamp(run.submitted_us)} EligibleTime={timestamp(facts.eligible_us(job))}",
        f"StartTime={timestamp(job.start_us)} EndTime={timestamp(job.end_us)} Deadline=N/A",
        f"Partition={job.partition}",
        f"ReqNodeList={job.attribute('ReqNodeList') or NULL} ExcNodeList={job.attribute('ExcNodeList') or NULL}",
        f"NodeList={facts.node_list(job)}",
        run.node and f"BatchHost={run.node}",
        f"NumNodes={facts.node_range(job)} NumCPUs={facts.cpus(job)} NumTasks={run.tasks(spec)} "
        f"CPUs/Task={facts.cpus_per_task(job)} ReqB:S:C:T=0:0:*:*",
        f"ReqTRES={facts.requested_tres(job)}",
        f"AllocTRES={facts.tres(job) if run.node else NULL}",
        f"Socks/Node=* NtasksPerN:B:S:C={spec.spread.tasks_per_node or 0}:0:*:* CoreSpec=*" if spec.spread else "",
        f"MinCPUsNode={facts.least_cpus(job)} MinMemory{'CPU' if facts.has_memory_per_cpu(job) else 'Node'}="
        f"{facts.least_memory(job)} MinTmpDiskNode={sizes.smallest_share(spec).resources.get(DISK, 0)}",
        f"Features={job.attribute('ReqFeatures') or NULL}",
        spec.reservation and f"Reservation={spec.reservation}",
        spec.container and f"Container={spec.container}",
        f"OverSubscribe={'NO' if spec.exclusive else 'OK'}",
        f"Command={job.filled.argv[0]}",
        f"WorkDir={job.filled.cwd}",
        run.reason and f"SystemComment={run.reason}",
        comment and f"Comment={comment}",
        f"StdErr={job.path('err')}",
        f"StdIn={job.path('in')}",
        f"StdOut={job.path('out')}",
    ]
    return list(filter(None, lines))


def of_node(node: NodeRow, queues: list[Queue]) -> list[str]:
    state, memory = nodes.state(node), node.resources.get(MEMORY, 0)
    return [
        f"NodeName={node.name}",
        f"CPUAlloc={node.cpus_used} CPUEfctv={node.cpus} CPUTot={node.cpus}",
        f"AvailableFeatures={nodes.features(node)}",
        f"ActiveFeatures={nodes.features(node)}",
        f"Gres={nodes.gpus(node)}",
        f"NodeAddr={node.name} NodeHostName={node.name}",
        f"RealMemory={memory} AllocMem={node.used.get(MEMORY, 0)}",
        f"State={_NODE_STATES.get(state, state.upper())} ThreadsPerCore=1 TmpDisk={node.resources.get(DISK, 0)}",
        f"Partitions={','.join(queue.name for queue in queues if node in queue.nodes)}",
        f"CfgTRES=cpu={node.cpus},mem={memory}M,billing={node.cpus}",
        *[f"Reason={nodes.reason(node)}"] * bool(node.reason),
    ]


def of_partition(queue: Queue) -> list[str]:
    policy = queue.policy
    return [
        f"PartitionName={queue.name}",
        f"Default={'YES' if policy.default else 'NO'}",
        f"DefaultTime={_limit(policy.default_time_s, 'NONE')}",
        f"MaxNodes=UNLIMITED MaxTime={_limit(policy.max_time_s)}",
        f"Nodes={nodes.host_list(queue.nodes) or NULL}",
        f"State=UP TotalCPUs={sum(node.cpus for node in queue.nodes)} TotalNodes={len(queue.nodes)}",
    ]


def of_reservation(row: ReservationRow) -> list[str]:
    start_us = round(row.start.timestamp() * SECOND_US)
    end_us = round(row.end.timestamp() * SECOND_US) if row.end else None
    duration = _limit(end_us and (end_us - start_us) // SECOND_US)
    return [
        f"ReservationName={row.id} StartTime={timestamp(start_us)} EndTime={timestamp(end_us)} Duration={duration}",
        f"Nodes={folded(row.hosts) or NULL} NodeCnt={len(row.hosts)}",
        f"Users={','.join(row.users) or NULL} Accounts={','.join(row.groups) or NULL}",
        f"State={'ACTIVE' if start_us <= now_us() else 'INACTIVE'}",
    ]


def of_configuration(policy: Policy) -> list[str]:
    settings = {
        "ClusterName": CLUSTER,
        "DefMemPerNode": policy.default_memory_mib or "UNLIMITED",
        "KillWait": f"{policy.kill_grace_s} sec",
        "MaxArraySize": limits.JOBS_PER_SUBMISSION,
        "MinJobAge": f"{MIN_JOB_AGE_S} sec",
        "PriorityDecayHalfLife": clock(policy.half_life_s),
        "SchedulerType": "sched/backfill" if policy.backfill else "sched/builtin",
        "SLURM_VERSION": VERSION,
        "SlurmdTimeout": f"{policy.lease_s} sec",
    }
    return [f"Configuration data as of {timestamp(now_us())}", *(f"{key:23} = {it}" for key, it in settings.items())]


def _limit(seconds: int | None, absent: str = "UNLIMITED") -> str:
    return clock(seconds) if seconds else absent


def _user(name: str) -> str:
    try:
        import pwd

        return f"{name}({pwd.getpwnam(name).pw_uid})"
    except (ImportError, KeyError):
        return name
