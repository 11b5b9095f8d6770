def test_jobs_are_seen_to_complete_fail_and_be_cancelled(site):
    states, exit_code, is_listed, ranks = site.result_of("psij_slurm.py")

    assert states == {"ranks": "COMPLETED", "broken": "FAILED", "endless": "CANCELED"}
    assert (exit_code, is_listed, ranks) == (3, True, ["0", "1"])
    assert [job.cpus for job in site.ended_jobs()] == [2, 1, 1]
