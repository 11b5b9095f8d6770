"""No way of asking gets a job past the policy's defaults and limits."""

import pytest

from jobtrail.events import limits
from jobtrail.events.commands import Edit, Part, Submit
from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.policy import Partition
from jobtrail.events.spec import Dependency, SpecChange
from jobtrail.jobfiles import slurm
from tests.support.rig import job_id, jobs, spec

HOUR_S = 3600


def spec_of(rig, job):
    submission, job = rig.state.queue.job(job_id(job))
    return submission.specs[job.spec_at]


def test_the_default_memory_comes_back_when_an_edit_drops_the_request(rig):
    rig.apply(default_memory_mib=512)
    rig.submit(spec(resources={"memory_mib": 2048}))
    rig.do(Edit(jobs(1), SpecChange(resources={"memory_mib": 0})))
    assert spec_of(rig, 1).resources == {"cpus": 1, "memory_mib": 512}


def test_an_exclusive_job_has_its_nodes_memory_only_while_it_is_exclusive(rig):
    rig.apply(default_memory_mib=512)
    rig.submit(spec(exclusive=True), count=2, hold=True)
    rig.do(Edit(jobs("1.1"), SpecChange(exclusive=False)))
    assert [spec_of(rig, job).resources.get("memory_mib") for job in ("1.0", "1.1")] == [None, 512]


@pytest.mark.parametrize("option", ["--mem=0", "--mem-per-cpu=0"])
def test_a_slurm_script_that_asks_for_all_memory_is_not_held_to_the_default(rig, option):
    rig.apply(default_memory_mib=512)
    rig.do(slurm.read(f"#!/bin/sh\n#SBATCH {option}\ntrue", "job.sh", []).command)
    assert (spec_of(rig, 1).exclusive, spec_of(rig, 1).resources) == (True, {"cpus": 1})


@pytest.mark.parametrize(
    ("policy", "partition", "limit_s"),
    [
        ({"max_time_s": 2 * HOUR_S}, None, 2 * HOUR_S),
        ({"max_time_s": 2 * HOUR_S, "default_time_s": HOUR_S}, None, HOUR_S),
        ({"max_time_s": 2 * HOUR_S, "partitions": {"open": Partition("true")}}, "open", 2 * HOUR_S),
        ({"max_time_s": 2 * HOUR_S, "partitions": {"short": Partition("true", max_time_s=60)}}, None, 2 * HOUR_S),
        ({"max_time_s": 2 * HOUR_S, "partitions": {"short": Partition("true", max_time_s=60)}}, "short", 60),
    ],
)
def test_every_job_gets_a_time_limit_that_no_edit_drops_or_exceeds(rig, policy, partition, limit_s):
    rig.apply(**policy)
    rig.submit(spec(partition=partition))
    rig.submit(spec(partition=partition, time_limit_s=1))
    rig.do(Edit(jobs(2), SpecChange(time_limit_s=None)))
    assert [spec_of(rig, job).time_limit_s for job in (1, 2)] == [limit_s, limit_s]

    too_long = spec(partition=partition, time_limit_s=3 * HOUR_S)
    for command in (
        Submit(too_long),
        Submit(spec(), parts=(*[Part(spec())] * 50, Part(too_long))),
        Edit(jobs(1), SpecChange(time_limit_s=3 * HOUR_S)),
    ):
        with pytest.raises(Refused, match="at most, not 3h"):
            rig.do(command)


def test_a_count_of_zero_is_refused_with_parts_too(rig):
    for command in (Submit(spec(), count=0, parts=(Part(spec()),)), Submit(spec(), parts=(Part(spec(), 0),))):
        with pytest.raises(Invalid, match="at least one job"):
            rig.do(command)


def test_the_last_part_is_checked_like_the_first(rig):
    parent, harmless = rig.submit(count=10, hold=True), (Part(spec()),) * 50
    by_index = Part(spec(requirements="ProcId % 2 == 0"), limits.JOBS_TOLD_APART + 1)
    with pytest.raises(Invalid, match="differs from job to job"):
        rig.do(Submit(spec(), parts=(*harmless, by_index)))
    with pytest.raises(Refused, match=rf"{parent}\.51"):
        rig.do(Submit(spec(), parts=(*harmless, Part(spec(after=(Dependency("each", str(parent)),))))))


def test_edits_together_tell_no_more_jobs_apart_than_a_submit_may(rig):
    by_index = SpecChange(requirements="ProcId >= 0")
    rig.submit(count=2 * limits.JOBS_TOLD_APART, hold=True)
    rig.submit(count=limits.JOBS_TOLD_APART, hold=True)
    assert rig.do(Edit(jobs("1.0-999", 2), by_index)).changed == 2000
    assert rig.do(Edit(jobs(all=True), SpecChange(priority=1))).changed == 3000
    with pytest.raises(Invalid, match="differs from job to job"):
        rig.do(Edit(jobs("1.1000"), by_index))
