"""How figures that need a GPU, a silent node or a large pool are shown."""

from types import SimpleNamespace

import pytest
from prometheus_client import CollectorRegistry

from jobtrail.compat.slurm import accounting, attempts, sacct, sstat
from jobtrail.compat.slurm.jobs import Job
from jobtrail.events.ids import Span
from jobtrail.events.queries import JobRun
from jobtrail.events.spec import JobSpec
from jobtrail.events.workers import Use
from jobtrail.web import metrics

USE = Use(cpu_us=61_500_000, memory_kib=1, peak_memory_kib=2, run_us=10**8, gpu_percent=150, gpu_memory_mib=3)


def running(index=0, use=None):
    """With the figures of an earlier attempt."""
    facts = {"state": "running", "owner": "ana", "node": "n1", "attempts": 2, "cpu_us": 5, "peak_memory_kib": 5}
    return JobRun(jobs=Span(1, index, index), spec=0, priority=0, submitted_us=1, use=use, **facts)


def cells(command, run, *names):
    job = Job(run, JobSpec(("true",), "/"), [run.jobs])
    return [accounting.column(command.FIELDS, name).field.value(attempts.latest(job, {})) for name in names]


def test_a_running_job_that_is_not_measured_has_blanks():
    assert cells(sacct, running(), "TotalCPU", "MaxRSS") == ["", ""]
    assert cells(sstat, running(), "JobID", "AveCPU", "MaxRSS", "MaxRSSNode") == ["1.batch", "", "", ""]


def test_sstat_gives_gpus_under_slurms_names():
    assert cells(sstat, running(use=USE), "TRESUsageInTot") == ["cpu=00:01:01,gres/gpumem=3M,gres/gpuutil=150,mem=1K"]


def test_metrics_are_in_base_units_and_only_of_what_is_measured():
    registry = CollectorRegistry()
    registry.register(metrics.JobUse([running(0), running(1, USE)]))
    samples = [sample for family in registry.collect() for sample in family.samples]
    assert {sample.name.removeprefix("jobtrail_"): sample.value for sample in samples} == {
        "jobs_measured": 1,
        "job_nodes": 1,
        "job_cpu_seconds_total": 61.5,
        "job_memory_bytes": 1024,
        "job_peak_memory_bytes": 2048,
        "job_gpus_busy": pytest.approx(1.5),
        "job_gpu_memory_bytes": 3 << 20,
    }
    assert [sample.labels for sample in samples[1:]] == [{"job_id": "1.1", "user": "ana", "node": "n1"}] * 6


async def test_a_scrape_stops_asking_after_a_thousand_running_jobs():
    asked = []

    async def pages(*_):
        for first in range(0, 6000, 600):
            asked.append(first)
            yield SimpleNamespace(runs=[running(index, USE) for index in range(first, first + 600)])

    runs = await metrics._first_running(SimpleNamespace(link=SimpleNamespace(pages=pages)))
    assert (len(runs), asked) == (1000, [0, 600])
