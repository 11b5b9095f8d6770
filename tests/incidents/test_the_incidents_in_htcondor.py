"""The incidents that people met in HTCondor, typed in its own commands."""

from collections import Counter

import pytest

from tests.support.harness import lines
from tests.support.htcondor import SLEEPER, Condor
from tests.support.waiting import PATIENCE_S, wait_until

GROUPS = {
    "group_analysis": (2477, 9),
    "group_production": (1650, 10),
    "group_opport": (200, 500),
    "group_legacy": (20, 1000),
    "group_install": (1, 99),
}
# Half of them exit with 0 on TERM. The lock is held for as long as any process of an attempt lives.
CATCHER = """#!/bin/sh
[ $(($1 % 2)) = 0 ] && trap 'exit 0' TERM
exec 9> "lock.$1"
flock --nonblock --conflict-exit-code 77 9
[ $? = 77 ] && echo $1 >> clashes
echo $1 >> began
sleep 300 &
wait $!
"""


@pytest.fixture
def condor(new_pool, capsys, monkeypatch):
    with Condor(new_pool.up("--no-worker"), capsys, monkeypatch) as condor:
        yield condor


def script(condor, text):
    (condor.folder / "job.sh").write_text(text)
    (condor.folder / "job.sh").chmod(0o755)
    return "executable = job.sh\n"


def test_no_job_vanishes_under_hold_and_release_and_a_removal_says_who_and_why(condor):
    condor.pool.start_worker("n1", "--cpus", 4)
    condor.submit(script(condor, CATCHER) + "arguments = $(Process)\nlog = job.log\n", "-queue 50")
    jobs, began = [f"1.{index}" for index in range(50)], condor.folder / "began"
    for rounds in range(1, 4):
        wait_until(lambda rounds=rounds: len(lines(began)) >= 4 * rounds)
        for command, status in (("condor_hold", {"5"}), ("condor_release", {"1", "2"})):
            condor(f"{command} {' '.join(jobs)}")
            listed = dict(map(str.split, condor("condor_q -af:j JobStatus").splitlines()))
            assert list(listed) == jobs
            assert set(listed.values()) <= status
    assert condor("condor_history -af ProcId") == ""
    assert lines(condor.folder / "clashes") == []

    condor("condor_rm 1.7 -reason 'wrong input'")
    condor("condor_wait job.log 1.7")
    assert condor("condor_history -af:j RemoveReason") == f"1.7 wrong input (by user {condor.admin})\n"

    def logged():
        return Counter(line[:3] for line in lines(condor.folder / "job.log"))

    wait_until(lambda: logged()["013"] == 150)
    assert [logged()[code] for code in ("000", "012", "009", "005")] == [50, 150, 1, 0]


def test_an_unquoted_group_counts_and_freed_cpus_go_to_the_starved_group(condor):
    with condor.pool.connect_sync() as client:
        groups = {name: {"quota": quota, "priority_factor": factor} for name, (quota, factor) in GROUPS.items()}
        client.apply_config({"groups": groups})
    condor.pool.start_worker("n1", "--cpus", 4252)
    (condor.folder / "wide.sub").write_text(SLEEPER + "request_cpus = 400\n")

    def running():
        return Counter(condor("condor_q -run -af AcctGroup").split())

    condor("condor_submit accounting_group=group_analysis wide.sub -queue 1")
    condor("condor_submit -a '+AccountingGroup = group_production.ana' wide.sub -queue 30")
    shown = condor.pool.run("show", "2.0").stdout
    assert ("has no quotes" in shown, "not to ana" in shown) == (True, True)
    wait_until(lambda: running() == {"group_analysis": 1, "group_production": 9})
    condor("condor_submit accounting_group=group_analysis wide.sub -queue 30")
    assert condor("condor_q 2.0 -af AccountingGroup") == f"group_production.{condor.admin}\n"
    assert "groups that are served first: group_analysis" in condor("condor_q -better-analyze 2.29")

    code, _, error = condor.run("condor_submit accounting_group=group_prodution wide.sub -queue 1")
    assert (code, "the nearest is group_production" in error) == (1, True)

    assert condor("condor_userprio -quotas -grouporder").splitlines()[1:] == [
        "                        Effective  Config     Use    Subtree   Weighted ",
        "Group Name                Quota     Quota   Surplus   Quota   Requested ",
        "----------------------- --------- --------- ------- --------- ----------",
        "group_install                0.98      1.00 ByQuota      0.98          0",
        "group_legacy                19.56     20.00 ByQuota     19.56          0",
        "group_opport               195.58    200.00 ByQuota    195.58          0",
        "group_analysis            2422.31   2477.00 ByQuota   2422.31      12400",
        "group_production          1613.57   1650.00 ByQuota   1613.57      12000",
        "----------------------- --------- --------- ------- --------- ----------",
        "Number of users: 2                          ByQuota                     ",
    ]
    for freed in range(1, 6):
        condor(f"condor_rm 2.{freed - 1}")
        wait_until(lambda freed=freed: running() == {"group_analysis": 1 + freed, "group_production": 9 - freed})


@pytest.mark.slow
def test_a_black_hole_fails_no_job_and_shows_as_drained(condor):
    for name in ("bad", "good1", "good2"):
        condor.pool.start_worker(name, "--cpus", 2)
    needs_a_package = script(condor, '#!/bin/sh\n[ "$JOBTRAIL_NODE" != bad ] || exit 127\n')
    condor.submit(needs_a_package + "max_retries = 1\nlog = job.log\n", "-queue 40")
    assert condor(f"condor_wait -wait {PATIENCE_S} job.log") == "All jobs done.\n"
    assert condor("condor_history -af ExitCode") == "0\n" * 40
    assert set(condor("condor_history -af LastRemoteHost").split()) <= {"good1", "good2"}
    assert "(return value 127)" in (condor.folder / "job.log").read_text()
    drained = wait_until(lambda: condor("condor_status -const 'State == \"Drained\"' -af Machine DrainReason"))
    assert drained.startswith("bad quarantined")
    assert "exit code 127" in drained
