"""Jobs and steps in the JSON of `squeue`, `scontrol show` and `sacct`."""

from collections.abc import Iterable

from jobtrail.compat.slurm import associations, facts, unix
from jobtrail.compat.slurm.attempts import Part
from jobtrail.compat.slurm.documents import (
    INFINITE,
    UNSET,
    ZERO,
    Document,
    current,
    each,
    ending,
    moment,
    number,
    seconds,
    tres,
)
from jobtrail.compat.slurm.jobs import Job
from jobtrail.compat.slurm.times import minutes
from jobtrail.events.ids import SECOND_US
from jobtrail.events.spec import CPUS, MEMORY
from jobtrail.jobfiles.slurm.environment import CLUSTER

_NO_TASK = 2**32 - 2
_LONGEST_BITMAP = 4_000_001  # Slurm's largest array
_LABELS = {"comment": "Comment", "extra": "Extra", "mcs_label": "MCSLabel", "prefer": "Prefer", "wckey": "WCKey"}
_MAIL_TYPES = {"begin": "BEGIN", "end": "END", "fail": "FAIL", "requeue": "REQUEUE", "hold": "INVALID_DEPENDENCY"}

# What cannot vary here.
_OF_ANY_JOB: Document = {
    **each(
        "",
        """admin_comment allocating_node batch_features burst_buffer burst_buffer_state cluster_features container_id
        cron federation_origin federation_siblings_active federation_siblings_viable het_job_id_set
        network scheduled_nodes selinux_context state_description tres_bind tres_freq tres_per_socket""",
    ),
    **each(
        ZERO,
        """deadline delay_boot het_job_id het_job_offset max_cpus tasks_per_tres tasks_per_board preempt_time
        preemptable_time pre_sus_time resize_time suspend_time time_minimum""",
    ),
    **each(
        UNSET,
        """cores_per_socket cpu_frequency_minimum cpu_frequency_maximum cpu_frequency_governor sockets_per_node
        threads_per_core""",
    ),
    **each(INFINITE, "tasks_per_core tasks_per_socket"),
    **each(0, "core_spec required_switches sockets_per_board maximum_switch_wait_time"),
    **each(False, "contiguous reboot"),
    **each((), "flags job_size_str priority_by_partition"),
    "cluster": CLUSTER,
    "derived_exit_code": ending(0, 0),
    "power": {"flags": ()},
    "profile": ["NOT_SET"],
    "thread_spec": 32766,
}


def of_queue(found: Iterable[Job]) -> Document:
    return current(jobs=list(map(_of_job, found)), last_backfill=ZERO)


def _of_job(job: Job) -> Document:
    run, spec, owner, options = job.run, job.spec, unix.owner(job.run.owner), facts.tres_options(job)
    return {
        "job_id": job.number,
        "name": job.name,
        "job_state": [job.state],
        "state_reason": job.reason,
        "system_comment": run.reason,
        "hold": bool(run.holds),
        "array_job_id": number(_array_id(job)),
        "array_task_id": number(_task(job)),
        "array_max_tasks": number(run.throttle or 0),
        "array_task_string": job.indices if job.is_array and _task(job) is None else "",
        "user_name": run.owner,
        "user_id": owner.uid,
        "group_name": owner.group,
        "group_id": owner.gid,
        "account": spec.group or "",
        "association_id": associations.id_of(spec.group, run.owner),
        "partition": job.partition,
        "qos": spec.qos or "",
        "resv_name": spec.reservation or "",
        "priority": number(job.priority),
        "nice": facts.nice(job),
        "dependency": facts.dependency(job).removesuffix(facts.NULL),
        **{key: job.attribute(name) for key, name in _LABELS.items()},
        "submit_time": moment(run.submitted_us),
        "eligible_time": moment(facts.eligible_us(job)),
        "accrue_time": moment(facts.eligible_us(job)),
        "last_sched_evaluation": moment(facts.considered_us(job)),
        "start_time": moment(job.start_us),
        "end_time": moment(job.end_us),
        "time_limit": number(minutes(spec.time_limit_s), INFINITE),
        "exit_code": ending(run.exit_code or 0, run.signal or 0),
        "failed_node": facts.node_list(job) if job.state == "NODE_FAIL" else "",
        "requeue": spec.requeue,
        "restart_cnt": facts.restarts(job),
        "batch_flag": job.is_batch,
        "batch_host": run.node or "",
        "nodes": facts.node_list(job),
        "required_nodes": job.attribute("ReqNodeList"),
        "excluded_nodes": job.attribute("ExcNodeList"),
        "features": facts.features(job),
        "licenses": facts.licenses(job),
        "shared": ["none"] if spec.exclusive else [],
        "node_count": number(facts.nodes(job)),
        "max_nodes": number(0 if run.node else facts.most_nodes(job)),
        "cpus": number(facts.cpus(job)),
        "tasks": number(run.tasks(spec)),
        "tasks_per_node": number(facts.tasks_per_node(job)),
        "cpus_per_task": number(facts.cpus_per_task(job)),
        "minimum_cpus_per_node": number(facts.least_cpus(job)),
        "minimum_tmp_disk_per_node": number(facts.least_disk_mib(job)),
        **_memory(job),
        **{name.replace("mem", "memory").replace("-", "_"): text for name, text in options.items()},
        "tres_req_str": facts.requested_tres(job),
        "tres_alloc_str": facts.tres(job) if run.node else "",
        "billable_tres": number(float(facts.cpus(job)) if run.node else None),
        "gres_detail": [text for share in facts.shares(job) if (text := ",".join(facts.gres(share.resources)))],
        "job_resources": _resources(job) if run.node else None,
        "command": facts.command(job),
        "container": spec.container or "",
        "current_working_directory": job.filled.cwd,
        "standard_input": job.path("in"),
        "standard_output": job.path("out"),
        "standard_error": job.path("err"),
        "mail_type": [_MAIL_TYPES[occasion] for occasion in spec.notify if occasion in _MAIL_TYPES],
        "mail_user": ",".join(spec.notify_to) or run.owner,
        **_OF_ANY_JOB,
    }


def _array_id(job: Job) -> int:
    return job.first.submission if job.is_array else 0


def _task(job: Job) -> int | None:
    return job.first.index if job.is_array and job.indices.isdigit() else None


def _memory(job: Job) -> Document:
    amount, is_per_cpu = number(facts.least_memory_mib(job)), facts.has_memory_per_cpu(job)
    return {"memory_per_cpu": amount if is_per_cpu else UNSET, "memory_per_node": UNSET if is_per_cpu else amount}


def _resources(job: Job) -> Document:
    allocation = [
        {
            "index": index,
            "name": share.node,
            "cpus": each(share.resources[CPUS], "count used"),
            "memory": each(share.resources.get(MEMORY, 0), "used allocated"),
            "sockets": (),
        }
        for index, share in enumerate(facts.shares(job))
    ]
    nodes = {"count": len(allocation), "list": facts.node_list(job), "whole": job.spec.exclusive}
    return {
        "select_type": ["CPU"],
        "nodes": nodes | {"select_type": ["ONE_ROW"], "allocation": allocation},
        "cpus": facts.cpus(job),
        "threads_per_core": UNSET,
    }


def of_steps(steps: Iterable[Part]) -> Document:
    """Of those that run."""
    return current(steps=list(map(_of_live_step, steps)))


def _of_live_step(step: Part) -> Document:
    job, task = step.job, _task(step.job)
    return {
        "id": step.raw_id,
        "name": step.name,
        "state": [step.state],
        "user": job.run.owner,
        "array": {"job_id": _array_id(job), "task_id": _NO_TASK if task is None else task},
        "cluster": CLUSTER,
        "partition": job.partition,
        "container": job.spec.container or "",
        "nodes": step.node_list,
        "number_cpus": step.cpus,
        "number_tasks": step.tasks,
        "time": {"running": number(step.elapsed_s), "start": moment(step.start_us), "limit": INFINITE},
        "cpu": {"frequency": each(ZERO, "min max governor")},
        "tres": {"per": each("", "cpu memory step node socket task"), **each("", "allocation binding frequency")},
        "srun": {"host": "", "pid": 0},
        "task": {"distribution": "Unknown"},
        **each("", "container_id network reserved_ports submit_line"),
    }


def of_record(record: Part, *, with_steps: bool) -> Document:
    """As `sacct` has it."""
    job, run, spec = record.job, record.job.run, record.job.spec
    who = {"account": spec.group or "", "cluster": CLUSTER, "user": run.owner}
    return {
        "job_id": job.number,
        "name": job.name,
        "state": {"current": [record.state], "reason": job.reason},
        **who,
        "group": unix.owner(run.owner).group,
        "association": who | {"partition": "", "id": associations.id_of(spec.group, run.owner)},
        "array": {
            "job_id": _array_id(job),
            "limits": {"max": {"running": {"tasks": run.throttle or 0}}},
            "task_id": number(_task(job)),
            "task": _bitmap(job) if job.is_array and _task(job) is None else "",
        },
        "comment": {"administrator": "", "job": job.attribute("Comment"), "system": run.reason},
        "partition": job.partition,
        **each(spec.qos or "", "qos qosreq"),
        "reservation": {
            "id": associations.id_of(spec.reservation) if spec.reservation else 0,
            "name": spec.reservation or "",
        },
        "priority": number(job.priority),
        "hold": bool(run.holds),
        "time": {
            **_times(record),
            "submission": seconds(run.submitted_us),
            "eligible": seconds(facts.eligible_us(job)),
            "planned": number(facts.planned_s(job)),
            "start": seconds(record.start_us),
            "end": seconds(record.end_us),
            "limit": number(minutes(spec.time_limit_s), INFINITE),
        },
        "exit_code": ending(*record.ending),
        "derived_exit_code": ending(*record.derived_ending),
        "failed_node": record.failed_node,
        "restart_cnt": facts.restarts(job),
        "nodes": record.node_list or "None assigned",
        "allocation_nodes": len(record.nodes),
        "constraints": facts.features(job),
        "licenses": facts.licenses(job),
        "required": {"CPUs": spec.demand[CPUS], **_memory(job)},
        "tres": {
            "allocated": tres(facts.amounts(job)) if run.node else (),
            "requested": tres(facts.requested_amounts(job)),
        },
        "container": spec.container or "",
        "working_directory": job.filled.cwd,
        **{f"std{name}{form}": job.path(name) for name in ("in", "out", "err") for form in ("", "_expanded")},
        "steps": [_of_step(step) for step in record.steps if with_steps],
        "flags": (),
        "het": {"job_id": 0, "job_offset": UNSET},
        "mcs": {"label": job.attribute("MCSLabel")},
        "wckey": {"wckey": job.attribute("WCKey"), "flags": ()},
        "extra": job.attribute("Extra"),
        **each("", "block kill_request_user script submit_line used_gres"),
    }


def _bitmap(job: Job) -> str:
    if job.spans[-1].last >= _LONGEST_BITMAP:
        return job.indices
    return f"0x{sum(((1 << span.size) - 1) << span.first for span in job.spans):X}"


def _times(part: Part) -> Document:
    whole, rest = divmod(part.use.cpu_us if part.use else 0, SECOND_US)
    return {
        "elapsed": part.elapsed_s,
        "suspended": 0,
        "system": each(0, "seconds microseconds"),
        **each({"seconds": whole, "microseconds": rest}, "total user"),
    }


def _of_step(step: Part) -> Document:
    peak, total = {}, {}
    if use := step.use:
        peak, total = {"mem": use.peak_memory_kib * 1024}, {"cpu": use.cpu_us // 1000, "mem": use.memory_kib * 1024}
    is_one = step.measured_tasks == 1
    highest = tres(total | peak if is_one else peak, task=0, node=step.node_list)
    average = {name: amount // step.measured_tasks for name, amount in total.items()}
    return {
        "step": {"id": step.raw_id, "name": step.name},
        "state": [step.state],
        "time": _times(step) | {"start": moment(step.start_us), "end": moment(step.end_us)},
        "exit_code": ending(*step.ending),
        "nodes": {"count": len(step.nodes), "range": step.node_list, "list": step.nodes},
        "tasks": {"count": step.tasks},
        "tres": {
            # Slurm's word for what a step has taken in: CPU time in ms, and memory in bytes.
            "requested": {
                "max": highest,
                "min": highest if is_one else (),
                "average": tres(average),
                "total": tres(total),
            },
            "consumed": each((), "max min average total"),
            "allocated": tres({"cpu": step.cpus, "node": len(step.nodes)}),
        },
        "CPU": {"requested_frequency": each(UNSET, "min max"), "governor": "Unknown"},
        "statistics": {"CPU": {"actual_frequency": 0}, "energy": {"consumed": UNSET}},
        "task": {"distribution": "Unknown"},
        **each("", "pid kill_request_user"),
    }
