"""What `scontrol show` prints. Each record is a list of lines, of which Slurm ends some with a space."""

from collections.abc import Iterator

from jobtrail.client.reserving import ReservationRow
from jobtrail.compat.slurm import facts, nodes, unix
from jobtrail.compat.slurm.attempts import Part
from jobtrail.compat.slurm.command import VERSION
from jobtrail.compat.slurm.facts import NULL
from jobtrail.compat.slurm.jobs import MIN_JOB_AGE_S, Job
from jobtrail.compat.slurm.nodes import Queue
from jobtrail.compat.slurm.times import clock, timestamp
from jobtrail.events import limits, sizes
from jobtrail.events.ids import now_us
from jobtrail.events.policy import Policy
from jobtrail.events.queries import LimitRow, NodeRow
from jobtrail.events.spec import DISK, MEMORY
from jobtrail.hosts import folded
from jobtrail.jobfiles.slurm.environment import CLUSTER


def of_job(job: Job, *, in_detail: bool = False) -> list[str]:
    run, spec, owner, comment = job.run, job.spec, unix.owner(job.run.owner), job.attribute("Comment")
    identity, eligible = f"JobId={job.number}", timestamp(facts.eligible_us(job))
    if job.is_array:
        identity += f" ArrayJobId={run.jobs.submission} ArrayTaskId={job.indices}"
        if run.throttle:
            identity += f" ArrayTaskThrottle={run.throttle}"
    lines = [
        f"{identity} JobName={job.name}",
        f"UserId={run.owner}({owner.uid}) GroupId={owner.group}({owner.gid}) "
        f"MCS_label={job.attribute('MCSLabel') or 'N/A'}",
        f"Priority={job.priority} Nice={facts.nice(job)} Account={spec.group or NULL} QOS={spec.qos or NULL}"
        + _if_set(job, " WCKey"),
        f"JobState={job.state} Reason={job.reason} Dependency={facts.dependency(job)}",
        f"Requeue={spec.requeue:d} Restarts={facts.restarts(job)} BatchFlag={job.is_batch:d} Reboot=0 "
        f"ExitCode={job.exit_code}",
        f"RunTime={clock(job.elapsed_s)} TimeLimit={_limit(spec.time_limit_s)} TimeMin=N/A",
        f"SubmitTime={timestamp(run.submitted_us)} EligibleTime={eligible}",
        f"AccrueTime={eligible}",
        f"StartTime={timestamp(job.start_us)} EndTime={timestamp(job.end_us)} Deadline=N/A",
        f"SuspendTime=None SecsPreSuspend=0 LastSchedEval={timestamp(facts.considered_us(job))} Scheduler=Main",
        f"Partition={job.partition} AllocNode:Sid={NULL}:0",
        f"ReqNodeList={job.attribute('ReqNodeList') or NULL} ExcNodeList={job.attribute('ExcNodeList') or NULL}",
        f"NodeList={facts.node_list(job)}",
        run.node and f"BatchHost={run.node}",
        f"NumNodes={facts.node_range(job)} NumCPUs={facts.cpus(job)} NumTasks={run.tasks(spec)} "
        f"CPUs/Task={facts.cpus_per_task(job)} ReqB:S:C:T=0:0:*:*",
        f"ReqTRES={facts.requested_tres(job)}",
        f"AllocTRES={facts.tres(job) if run.node else NULL}",
        f"Socks/Node=* NtasksPerN:B:S:C={facts.tasks_per_node(job)}:0:*:* CoreSpec=*",
        *(_details(job) if in_detail and run.node else ()),
        f"MinCPUsNode={facts.least_cpus(job)} MinMemory{'CPU' if facts.has_memory_per_cpu(job) else 'Node'}="
        f"{facts.least_memory(job)} MinTmpDiskNode={facts.least_disk_mib(job)}",
        f"Features={facts.features(job) or NULL} DelayBoot=00:00:00",
        _if_set(job, "Prefer"),
        spec.reservation and f"Reservation={spec.reservation}",
        f"OverSubscribe={facts.oversubscribe(job)} Contiguous=0 Licenses={facts.licenses(job) or NULL} Network={NULL}",
        f"Command={facts.command(job) or NULL}",
        f"WorkDir={job.filled.cwd}",
        run.reason and f"SystemComment={run.reason} ",
        comment and f"Comment={comment} ",
        _if_set(job, "Extra"),
        f"StdErr={job.path('err')}",
        f"StdIn={job.path('in')}",
        f"StdOut={job.path('out')}",
        *(text and f"{name.title().replace('-', '')}={text}" for name, text in facts.tres_options(job).items()),
        spec.container and f"Container={spec.container}",
    ]
    return [*filter(None, lines), ""]


def _if_set(job: Job, key: str) -> str:
    value = job.attribute(key.strip())
    return value and f"{key}={value}"


def _details(job: Job) -> Iterator[str]:
    """Which cores it has is known only to its nodes."""
    yield f"JOB_GRES={','.join(facts.gres(sizes.in_all(job.spec).resources)) or NULL}"
    for share in facts.shares(job):
        gres = ",".join(facts.gres(share.resources))
        yield f"  Nodes={share.node} CPU_IDs= Mem={share.resources.get(MEMORY, 0)} GRES={gres}"


def of_step(step: Part) -> list[str]:
    job = step.job
    return [
        f"StepId={step.id} UserId={unix.owner(job.run.owner).uid} StartTime={timestamp(step.start_us)} "
        "TimeLimit=UNLIMITED",
        f"State={step.state} Partition={job.partition} NodeList={step.node_list}",
        f"Nodes={len(step.nodes)} CPUs={step.cpus} Tasks={step.tasks} Name={step.name} Network={NULL}",
        f"TRES={NULL}",
        f"ResvPorts={NULL}",
        "CPUFreqReq=Default",
        f"SrunHost:Pid={NULL}:0",
    ]


def of_node(node: NodeRow, queues: list[Queue]) -> list[str]:
    return [
        f"NodeName={node.name} Arch={nodes.architecture(node)} CoresPerSocket=1 ",
        f"CPUAlloc={node.cpus_used} CPUEfctv={node.cpus} CPUTot={node.cpus} CPULoad=N/A",
        f"AvailableFeatures={nodes.features(node)}",
        f"ActiveFeatures={nodes.features(node)}",
        f"Gres={nodes.gpus(node)}",
        f"NodeAddr={node.name} NodeHostName={node.name} Version={VERSION}",
        f"OS={nodes.system(node)} ",
        f"RealMemory={node.resources.get(MEMORY, 0)} AllocMem={node.used.get(MEMORY, 0)} "
        f"FreeMem={nodes.free_memory_mib(node)} Sockets={node.cpus} Boards=1",
        f"State={'+'.join(nodes.flags(node))} ThreadsPerCore=1 TmpDisk={node.resources.get(DISK, 0)} Weight=1 "
        "Owner=N/A MCS_label=N/A",
        f"Partitions={','.join(queue.name for queue in queues if node in queue.nodes)} ",
        "BootTime=None SlurmdStartTime=None",
        "LastBusyTime=Unknown ResumeAfterTime=None",
        f"CfgTRES={nodes.tres([node])}",
        f"AllocTRES={nodes.tres_used(node)}",
        "CurrentWatts=0 AveWatts=0",
        "",
        *([f"Reason={nodes.reason(node)}"] if node.reason else []),
    ]


def of_partition(queue: Queue) -> list[str]:
    policy = queue.policy
    groups, accounts = (",".join(names) or "ALL" for names in (nodes.unix_groups(queue), policy.groups or ()))
    return [
        f"PartitionName={queue.name}",
        f"AllowGroups={groups} AllowAccounts={accounts} AllowQos=ALL",
        f"AllocNodes=ALL Default={'YES' if policy.default else 'NO'} QoS=N/A",
        f"DefaultTime={_limit(policy.default_time_s, 'NONE')} DisableRootJobs=NO ExclusiveUser=NO ExclusiveTopo=NO "
        "GraceTime=0 Hidden=NO",
        f"MaxNodes=UNLIMITED MaxTime={_limit(policy.max_time_s)} MinNodes=0 LLN=NO MaxCPUsPerNode=UNLIMITED "
        "MaxCPUsPerSocket=UNLIMITED",
        f"Nodes={nodes.host_list(queue.nodes) or NULL}",
        "PriorityJobFactor=1 PriorityTier=1 RootOnly=NO ReqResv=NO OverSubscribe=NO",
        "OverTimeLimit=NONE PreemptMode=OFF",
        f"State=UP TotalCPUs={sum(node.cpus for node in queue.nodes)} TotalNodes={len(queue.nodes)} "
        "SelectTypeParameters=NONE",
        f"JobDefaults={NULL}",
        "DefMemPerNode=UNLIMITED MaxMemPerNode=UNLIMITED",
        f"TRES={nodes.tres(queue.nodes, counted=True) or NULL}",
    ]


def of_reservation(row: ReservationRow, everything: list[NodeRow]) -> list[str]:
    (start, end), cpus = map(timestamp, nodes.period_us(row)), nodes.reserved_cpus(row, everything)
    return [
        f"ReservationName={row.id} StartTime={start} EndTime={end} Duration={_limit(nodes.duration_s(row))}",
        f"Nodes={folded(row.hosts) or NULL} NodeCnt={len(row.hosts)} CoreCnt={cpus} Features={NULL} "
        f"PartitionName={NULL} Flags={','.join(nodes.reservation_flags(row))}",
        f"TRES=cpu={cpus}",
        f"Users={','.join(row.users) or NULL} Groups={NULL} Accounts={','.join(row.groups) or NULL} Licenses={NULL} "
        f"State={nodes.reservation_state(row)} BurstBuffer={NULL}",
        f"MaxStartDelay={NULL}",
    ]


def of_license(row: LimitRow) -> list[str]:
    free = max(0, row.limit - row.used)
    return [f"LicenseName={row.name}", f" Total={row.limit} Used={row.used} Free={free} Reserved=0 Remote=no"]


def of_configuration(policy: Policy) -> list[str]:
    settings = {
        "AccountingStorageType": "accounting_storage/slurmdbd",
        "ClusterName": CLUSTER,
        "DefMemPerNode": policy.default_memory_mib or "UNLIMITED",
        "KillWait": f"{policy.kill_grace_s} sec",
        "MaxArraySize": limits.JOBS_PER_SUBMISSION,
        "MinJobAge": f"{MIN_JOB_AGE_S} sec",
        "PriorityDecayHalfLife": clock(policy.half_life_s),
        "PriorityType": "priority/multifactor",
        "SchedulerType": "sched/backfill" if policy.backfill else "sched/builtin",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU_MEMORY",
        "SLURM_VERSION": VERSION,
        "SlurmdTimeout": f"{policy.lease_s} sec",
    }
    return [f"Configuration data as of {timestamp(now_us())}", *(f"{key:23} = {it}" for key, it in settings.items())]


def _limit(seconds: int | None, absent: str = "UNLIMITED") -> str:
    return clock(seconds) if seconds else absent
