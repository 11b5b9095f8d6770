"""The release's Python client and its examples, on today's pool."""

import json
import re
from unittest.mock import ANY

from tests.released.release import PROGRAMS, SOURCE, run_program

# The state, the exit code, the attempts, and the last reason that the history gives.
ENDINGS = {
    "completed": ("completed", 0, 1, ""),
    "failed": ("failed", 3, 1, "exit code 3"),
    "signalled": ("failed", 137, 1, r"killed by signal 9 \(SIGKILL\)"),
    "out of retries": ("failed", 1, 2, "exit code 1, after 2 attempts"),
    "time limit": ("failed", 143, 1, "time limit of 1s reached"),
    "warned": ("failed", 138, 1, r"killed by signal 10 \(SIGUSR1\)"),
    "out of memory": ("held", ANY, 1, r"it used \d+ MiB of memory, with a request of 50 MiB.*"),
    "not launched": ("held", None, 1, ".*cannot run '/no/such/program': no such file or directory"),
    "dependency failed": ("held", None, 0, r"it waits for \d+\.0, which failed; .+"),
    "held by its rule": ("held", 4, 1, "exit code 4"),
    "removed by its rule": ("removed", None, 0, "`true` is true"),
    "removed": ("removed", 143, 1, "not needed"),
    "held": ("completed", 0, 2, "stopped for a hold by .+: a moment"),
    "requeued": ("completed", 0, 2, "requeued by .+"),
    "lost": ("completed", 0, 2, "lost on n1: the job's shepherd died"),
}


def test_jobs_end_in_every_way(mixed_pool):
    told = json.loads(run_program(mixed_pool, PROGRAMS / "endings.py"))
    assert told.keys() == ENDINGS.keys()
    for name, (state, exit_code, attempts, reason) in ENDINGS.items():
        row, history, why = told[name].values()
        assert (row["state"], row["exit_code"], row["attempts"]) == (state, exit_code, attempts), name
        assert why["state"] == state, name
        reasons = ["", *(event["reason"] for event in history if event["reason"])]
        assert re.fullmatch(reason, reasons[-1]), name


def test_every_method_works(mixed_pool):
    assert run_program(mixed_pool, PROGRAMS / "every_method.py") == "done\n"


def test_the_example_with_a_bare_nats_client_submits(mixed_pool):
    number = run_program(mixed_pool, SOURCE / "examples" / "bare_nats.py", mixed_pool.profile_path, "/bin/true")
    with mixed_pool.connect_sync() as client:
        assert client.wait(int(number), timeout=60).ok


def test_the_example_that_reads_the_events_counts_removals(idle_pool):
    with idle_pool.connect_sync() as client:
        client.remove(client.submit(["true"], count=3))
        [admin] = client.users()
    # These write events and fields that the release does not know.
    idle_pool.run("submit", "--spool", "--", "true")
    idle_pool.run("hold", 99, check=False)
    assert run_program(idle_pool, SOURCE / "examples" / "removals.py", "removals.sqlite") == f"{admin.name} 3\n"
