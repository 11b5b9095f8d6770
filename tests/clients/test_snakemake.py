# The plugin adds 10 s to its interval after each poll that finds nothing done, so each workflow has one round of jobs.
SNAKEMAKE = (
    "snakemake --executor slurm --jobs 2 --default-resources mem_mb=1024 runtime=5"
    " --seconds-between-status-checks 1 --slurm-init-seconds-before-status-checks 1"
)


def test_rules_run_as_an_array_and_their_outputs_are_gathered(site):
    site.run(f"{SNAKEMAKE} --slurm-status-command sacct --slurm-array-jobs squares")

    assert (site.work / "total.txt").read_text() == "338350\n"
    jobs = [(job.id, job.state, job.cpus, job.time_limit_s) for job in site.ended_jobs()]
    assert jobs == [(f"1.{index}", "completed", 2, 300) for index in (1, 2)]


def test_a_rule_that_fails_fails_the_workflow(site):
    done = site.run(f"{SNAKEMAKE} broken.txt --slurm-status-command squeue", check=False)

    assert done.returncode == 1, done.stderr
    assert "SLURM status is: 'FAILED'" in done.stderr
    assert "\nthe input is damaged\n" in (site.work / ".snakemake/slurm_logs/rule_broken/1.log").read_text()
    assert [job.state for job in site.ended_jobs()] == ["failed"]
