"""A job's attributes, as Torque and as PBS Pro name them."""

from itertools import groupby

from jobtrail.client.rows import JobRow, time_of
from jobtrail.compat.moab import times
from jobtrail.compat.moab.jobs import Entry, Jobs
from jobtrail.events.spec import DISK, GPUS, MEMORY
from jobtrail.jobfiles.pbs.values import SERVER
from jobtrail.rendering.text import localised

_MAIL_POINTS = {"fail": "a", "begin": "b", "end": "e"}
_SUBSTATES = {"Q": 10, "H": 20, "W": 30, "R": 42, "E": 51, "B": 70}
_FINAL_SUBSTATES = {"removed": 91, "completed": 92, "failed": 93}
_FINAL_WORDS = {"removed": " and terminated", "completed": " and finished", "failed": " and failed"}
_SUBJOB_STATES = {"Queued": "QHW", "Running": "R", "Exiting": "E", "Expired": "C"}


def of_torque(entry: Entry) -> dict[str, object]:
    job, row = entry.jobs, entry.row
    deadline = job.deadline(job.start) if job.start and job.is_active else None
    return {
        **_leading_attributes(job, row, entry.state(is_pro=False)),
        "exec_host": torque_hosts(job),
        **_settings(job, row),
        "Resource_List.gpus": job.asked.get(GPUS),
        "Resource_List.nodect": job.node_count,
        "Resource_List.nodes": "+".join(f"{count}:ppn={cpus}" for count, cpus in _chunks(job)),
        "Resource_List.advres": row.reservation,
        "comment": localised(row.reason) or None,
        "exit_status": job.exit_status,
        "init_work_dir": row.cwd,
        "job_array_id": entry.at if job.is_array else None,
        "start_time": job.start,
        "Walltime.Remaining": deadline and int((deadline - times.now()).total_seconds()),
        "start_count": row.attempts,
        "fault_tolerant": False,
        "comp_time": row.ended,
        "total_runtime": f"{job.elapsed_s:.6f}" if job.has_ended and job.start else None,
    }


def of_pro(entry: Entry) -> dict[str, object]:
    job, row, state = entry.jobs, entry.row, entry.state(is_pro=True)
    is_apart = job.node_count > 1 and job.spec.spread is not None and job.spec.spread.most_nodes is not None
    return {
        **_leading_attributes(job, row, state),
        "resources_used.cpupercent": round(100 * row.cpu_s / max(1, job.elapsed_s)) if job.start else None,
        "resources_used.ncpus": row.cpus if job.start else None,
        "exec_host": pro_hosts(job),
        "exec_vnode": _vnodes(job),
        **_settings(job, row),
        "Resource_List.ngpus": job.asked.get(GPUS),
        "Resource_List.nodect": job.node_count,
        "Resource_List.place": ("scatter" if is_apart else "free") + (":excl" if row.exclusive else ""),
        "Resource_List.select": "+".join(f"{count}:ncpus={cpus}" for count, cpus in _chunks(job)),
        "stime": job.start,
        "obittime": row.ended,
        "jobdir": row.cwd,
        "substate": _SUBSTATES.get(state) or _FINAL_SUBSTATES[row.state],
        "comment": comment(job),
        "run_count": row.attempts,
        "eligible_time": times.hours(job.eligible_s),
        "Exit_status": job.pro_exit_status,
        "estimated.start_time": row.expected_start,
        "project": row.group or "_pbs_project_default",
        **(_of_an_array(entry) if job.is_array else {}),
    }


def comment(job: Jobs) -> str:
    """Why it waits or how it has ended, or else where it runs."""
    if job.row.reason or not job.start:
        return localised(job.row.reason) or "Not Running"
    return f"Job run at {times.date(job.start)} on {_vnodes(job)}{_FINAL_WORDS.get(job.row.state, '')}"


def torque_hosts(job: Jobs) -> str | None:
    return "+".join(f"{node}/0-{cpus - 1}" if cpus > 1 else f"{node}/0" for node, cpus in job.places.items()) or None


def pro_hosts(job: Jobs) -> str | None:
    return "+".join(f"{node}/0*{cpus}" if cpus > 1 else f"{node}/0" for node, cpus in job.places.items()) or None


def _leading_attributes(job: Jobs, row: JobRow, state: str) -> dict[str, object]:
    is_measured = job.has_ended or job.run.use is not None
    return {
        "Job_Name": row.name,
        "Job_Owner": row.owner,
        "resources_used.cput": times.hours(int(row.cpu_s)) if is_measured else None,
        "resources_used.mem": f"{job.run.peak_memory_kib}kb" if is_measured else None,
        "resources_used.walltime": times.hours(job.elapsed_s) if job.start else None,
        "job_state": state,
        "queue": job.queue,
        "server": SERVER,
        "Account_Name": row.group,
        "Checkpoint": "u",
        "ctime": row.submitted,
        "depend": job.depend,
        "Error_Path": row.stderr,
    }


def _settings(job: Jobs, row: JobRow) -> dict[str, object]:
    return {
        "Execution_Time": row.begin,
        "Hold_Types": job.hold_types,
        "interactive": row.interactive or None,
        "Join_Path": "oe" if row.stderr == row.stdout else "n",
        "Keep_Files": "n",
        "Mail_Points": "".join(letter for occasion, letter in _MAIL_POINTS.items() if occasion in row.notify) or "n",
        "Mail_Users": ",".join(row.notify_to) or None,
        "mtime": time_of(job.run.entered_us or job.run.submitted_us),
        "Output_Path": row.stdout,
        "Priority": row.own_priority,
        "qtime": row.submitted,
        "etime": None if job.pbs_state in "HW" else row.submitted,
        "Rerunable": job.spec.requeue,
        "euser": row.owner,
        "Resource_List.file": f"{job.asked[DISK]}mb" if DISK in job.asked else None,
        "Resource_List.mem": f"{job.asked[MEMORY]}mb" if MEMORY in job.asked else None,
        "Resource_List.ncpus": row.cpus,
        "Resource_List.qos": row.qos,
        "Resource_List.walltime": row.time_limit_s and times.hours(row.time_limit_s),
    }


def _of_an_array(entry: Entry) -> dict[str, object]:
    if entry.at is not None:
        return {"array_id": entry.jobs.id(None), "array_index": entry.at}
    counts = (f"{name}:{sum(entry.states[state] for state in states)}" for name, states in _SUBJOB_STATES.items())
    return {"array": True, "array_state_count": " ".join(counts), "max_run_subjobs": entry.jobs.row.throttle}


def _vnodes(job: Jobs) -> str | None:
    return "+".join(f"({node}:ncpus={cpus})" for node, cpus in job.places.items()) or None


def _chunks(job: Jobs) -> list[tuple[int, int]]:
    """So many nodes with so many CPUs each. Until it has its nodes, as evenly as may be."""
    even, rest = divmod(job.row.cpus, job.node_count)
    cpus = job.places.values() or [even + 1] * rest + [even] * (job.node_count - rest)
    return [(len(list(alike)), count) for count, alike in groupby(cpus)]
