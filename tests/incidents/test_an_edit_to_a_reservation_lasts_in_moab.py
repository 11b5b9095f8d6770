"""An admin narrows a standing reservation with Moab's own commands, and no pass puts it back."""

import re

import pytest

from tests.support.pool import wait_until
from tests.support.shims import Shell

MOAB_CFG = """\
SRCFG[bench] PERIOD=WEEK DEPTH=3
SRCFG[bench] ACCESS=DEDICATED USERLIST=ana
SRCFG[bench] RESOURCES=PROCS:8 TASKCOUNT=16
SRCFG[bench] FLAGS=IGNIDLEJOBS,IGNSTATE,IGNJOBRSV,IGNRSV
SRCFG[bench] HOSTLIST=n1[1-9],n2[0-6]
"""
INSTANCES = ("bench.1", "bench.2", "bench.3")
HOSTS = [f"n{number}" for number in range(11, 27)]


def reserved(listing):
    """The hosts of each reservation in `showres -n`, which names a node on its first row only."""
    hosts, node = {}, None
    for named, reservation in re.findall(r"(?m)^(\S*) +(?:User|Job) +(\S+)", listing):
        hosts.setdefault(reservation, []).append(node := named or node)
    return hosts


@pytest.mark.slow
def test_the_narrowed_instances_stay_narrow_and_the_other_hosts_are_free(idle_pool):
    pool, shell = idle_pool, Shell(idle_pool)
    for name in ("n11", "n25", "n26"):  # IGNSTATE lets the rule have the other hosts before they join
        pool.start("worker", "--name", name, "--cpus", 8)
    with pool.connect_sync() as client:
        wait_until(lambda: [node.state for node in client.nodes()] == ["up"] * 3)
        shell("for host in n25 n26; do echo sleep 300 | msub -l walltime=300 -l nodes=$host; done")
        wait_until(lambda: [row.state for row in client.queue()] == ["running"] * 2)
        (pool.work / "moab.cfg").write_text(MOAB_CFG)
        (pool.work / "policy.toml").write_text(pool.run("config", "import", "moab.cfg").stdout)
        pool.run("config", "apply", "policy.toml")
        running = {"1": ["n25"], "2": ["n26"]}
        assert reserved(shell("showres -n").stdout) == running | dict.fromkeys(INSTANCES, HOSTS)
        shell("echo true | msub -l walltime=300 -l nodes=n11")
        assert "bench.1" in shell("checkjob -v 3").stdout

        shell("; ".join(f"mrsvctl -m -h n25,n26 --flags=force {instance} || exit" for instance in INSTANCES))
        assert client.wait(3, timeout=30).ok
        pool.kill("controller")
        client.apply_config(pool.work / "policy.toml")
        client.rebuild()
        listing = shell("mschedctl -r && showres -n").stdout
        assert reserved(listing) == running | {instance: ["n25", "n26"] for instance in INSTANCES}
        assert (listing.count("(overridden)"), "2 nodes reserved" in listing) == (6, True)
        assert {*client.reservations("bench.1")[0].override} == {"hosts"}

        client.reset_reservation("bench.3")
        shell("mrsvctl -r bench.2")
        assert {row.id: len(row.hosts) for row in client.reservations()} == {"bench.1": 2, "bench.3": 16}
        shell("mrsvctl -C -g bench && mrsvctl -m hostexp+=n11 bench.1")
        assert [len(row.hosts) for row in client.reservations()] == [3, 16, 16]
