"""With each of PSI/J's executors for PBS: a job that succeeds, one that fails, and one that is cancelled."""

import json
from datetime import timedelta
from pathlib import Path

from psij import Job, JobAttributes, JobExecutor, JobSpec, JobState, ResourceSpecV1
from psij.executors.batch.pbs_base import PBSExecutorConfig

PATIENCE = timedelta(seconds=60)


def submit(executor, script):
    spec = JobSpec(
        name="step",
        executable="/bin/sh",
        arguments=["-c", script],
        directory=Path.cwd(),
        resources=ResourceSpecV1(process_count=1, memory=256 * 2**20),
        attributes=JobAttributes(queue_name="short", account="optics", duration=timedelta(minutes=5)),
    )
    executor.submit(job := Job(spec))
    return job


def outcomes(name):
    config = PBSExecutorConfig(
        work_directory=Path.cwd() / "psij", queue_polling_interval=0.1, initial_queue_polling_delay=0
    )
    executor = JobExecutor.get_instance(name, config=config)
    sleeper, *others = (submit(executor, script) for script in ("sleep 300", f"echo $PBS_JOBID > {name}", "exit 3"))
    sleeper.wait(PATIENCE, [JobState.ACTIVE])
    sleeper.cancel()
    statuses = [job.wait(PATIENCE) for job in (sleeper, *others)]
    return {
        "ends": [[str(status.state), status.exit_code] for status in statuses],
        "knows its id": Path(name).read_text().strip() == others[0].native_id,
    }


print(json.dumps({name: outcomes(name) for name in ("pbs", "pbs_classic")}))
