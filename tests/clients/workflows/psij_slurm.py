"""Runs a job of two tasks that succeeds, one that fails, and one that is cancelled."""

import json
from pathlib import Path

from psij import Job, JobExecutor, JobSpec, JobState, ResourceSpecV1
from psij.executors.batch.slurm import SlurmExecutorConfig

config = SlurmExecutorConfig(
    work_directory=Path("psij").absolute(), queue_polling_interval=1, initial_queue_polling_delay=0
)
executor = JobExecutor.get_instance("slurm", config=config)
ranks = Path("ranks").absolute()
tasks = ResourceSpecV1(node_count=1, processes_per_node=2, cpu_cores_per_process=1)
jobs = {
    "ranks": Job(JobSpec("printenv", ["SLURM_PROCID"], stdout_path=ranks, resources=tasks, launcher="srun")),
    "broken": Job(JobSpec("sh", ["-c", "exit 3"])),
    "endless": Job(JobSpec("sleep", ["300"])),
}
for job in jobs.values():
    executor.submit(job)
jobs["endless"].wait(target_states=JobState.ACTIVE)
is_listed = jobs["endless"].native_id in executor.list()
jobs["endless"].cancel()
ends = {name: job.wait() for name, job in jobs.items()}
states = {name: str(status.state) for name, status in ends.items()}
print(json.dumps([states, ends["broken"].exit_code, is_listed, sorted(ranks.read_text().split())]))
