def test_an_array_gives_its_results_and_a_job_is_found_and_killed(site):
    printed = site.run("env USER=$(id -un) Rscript batchtools.R").stdout

    assert printed.splitlines()[-1].split() == ["TRUE", "1", "4", "TRUE", "TRUE"]
    assert [(job.state, job.memory_mib) for job in site.ended_jobs()] == [("completed", 512)] * 2 + [("removed", 512)]
