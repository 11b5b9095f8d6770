"""What Nextflow's Slurm executor runs, and how it reads the answers. It joins stderr to stdout."""

import getpass
import re

from tests.support.waiting import wait_until

STATES = {"PD": "pending", "R": "running", "CG": "running", "CD": "done", "CA": "error", "F": "error"}
STATUS = f"squeue --noheader -o '%i %t' -t all -p main -u {getpass.getuser()}"


def submit(site, name, command, *directives, piped=False):
    """The pool has no partitions or groups, and `--hint` has no effect, so each job has notes."""
    (folder := site.work / name).mkdir()
    usual = f"-J nf-{name}_(1)", f"-o {folder}/.command.log", "--no-requeue", "--signal B:USR2@30"
    asked = "-c 2", "-t 01:00:00", "--mem 100M", "-p main", "-A lab", "--hint=nomultithread"
    header = "".join(f"#SBATCH {line}\n" for line in (*usual, *asked, *directives))
    (folder / ".command.run").write_text(f"#!/bin/bash\n{header}{command}\n")
    said = site.run(f"env -C {name} sbatch {f'< {name}/' if piped else ''}.command.run 2>&1").stdout
    return re.fullmatch(r"Submitted batch job (\d+)\n", said)[1]


def statuses(site):
    rows = [re.split(r"\s+", line) for line in site.run(f"{STATUS} 2>&1").stdout.splitlines()]
    return {job: STATES[state] for job, state in rows}


def test_tasks_are_submitted_followed_and_killed(site):
    done, failed = submit(site, "done", "echo out; echo err >&2"), submit(site, "failed", "exit 1", piped=True)
    array = submit(site, "array", "[ $SLURM_ARRAY_TASK_ID = 0 ] || sleep 300", "--array 0-1")
    held = submit(site, "held", "true", "--hold")

    expected = {done: "done", failed: "error", f"{array}_0": "done", f"{array}_1": "running", held: "pending"}
    wait_until(lambda: statuses(site) == expected)
    assert (site.work / "done/.command.log").read_text() == "out\nerr\n"
    assert site.run(f"scancel {array}_1 {held} {done} 2>&1").stdout == ""
    wait_until(lambda: statuses(site) == expected | {f"{array}_1": "error", held: "error"})
    assert "--hint has no effect" in site.pool.run("show", done).stdout
