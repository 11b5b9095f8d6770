def test_both_executors_see_jobs_succeed_fail_and_be_cancelled(site):
    expected = {"ends": [["CANCELED", None], ["COMPLETED", 0], ["FAILED", 3]], "knows its id": True}

    assert site.result_of("psij_on_pbs.py") == {"pbs": expected, "pbs_classic": expected}
    assert {(job.partition, job.group, job.memory_mib, job.time_limit_s) for job in site.ended_jobs()} == {
        ("short", "optics", 256, 300)
    }
