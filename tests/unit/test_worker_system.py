import os
from pathlib import Path

import psutil
import pytest

from jobtrail.events.errors import Invalid, Refused
from jobtrail.services.worker.folder import claimed
from tests.support.hardware import Machine

MIB = 2**20
V1_UNLIMITED = 9223372036854771712


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """With more CPUs than the one that runs the tests may have."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)))
    return Machine(tmp_path, monkeypatch)


def size(machine, **given):
    resources = machine.describe(**given).resources
    all_memory = resources["memory_mib"] == psutil.virtual_memory().total // MIB
    return resources["cpus"], "all" if all_memory else resources["memory_mib"]


def in_cgroup_v2(machine, own, top="/", **files):
    machine.write("proc/self/cgroup", f"0::{own}")
    machine.write("proc/self/mountinfo", f"35 24 0:30 {top} /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw")
    for path, text in files.items():
        machine.write(f"sys/fs/cgroup/{path}", text)


def test_what_is_not_given_is_detected(tmp_path, monkeypatch):
    node = Machine(tmp_path, monkeypatch).describe(
        memory_mib=512, resources={"licence": 2}, attributes={"arch": '"mine"'}
    )
    assert node.resources.pop("disk_mib") > 0
    assert node.resources == {"cpus": len(os.sched_getaffinity(0)), "memory_mib": 512, "licence": 2}
    assert node.gpus == ()
    assert (node.attributes["OpSys"], node.attributes["arch"]) == ('"LINUX"', '"mine"')
    assert "Arch" not in node.attributes


def test_the_disk_is_what_is_free_in_the_scratch_folder(machine, tmp_path):
    assert machine.describe(scratch=Path("/proc")).resources["disk_mib"] == 1  # a file system with no room at all
    assert machine.describe(scratch=tmp_path).resources["disk_mib"] > 1
    with pytest.raises(Invalid, match=r"cannot use .*/absent .*No such file"):
        machine.describe(scratch=tmp_path / "absent")


@pytest.mark.parametrize(
    ("own", "top", "files", "offered"),
    [
        ("/a/b", "/", {"a/b/cpu.max": "max 100000", "a/b/memory.max": "max"}, (64, "all")),
        ("/a/b", "/", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "175000 50000"}, (3, "all")),
        ("/a/b", "/", {"a/b/memory.max": 300 * MIB, "a/memory.max": 200 * MIB, "c/memory.max": MIB}, (64, 200)),
        ("/a", "/", {"a/memory.max": 300 * MIB, "a/memory.high": 250 * MIB, "a/cpu.max": "5000 100000"}, (1, 250)),
        ("/a", "/", {"a/cpu.max": "9900000 100000"}, (64, "all")),
        pytest.param("/", "/", {"cpu.max": "200000 100000", "memory.max": 100 * MIB}, (2, 100), id="namespace"),
        pytest.param("/pod/a", "/pod", {"a/cpu.max": "200000 100000", "memory.max": 100 * MIB}, (2, 100), id="subtree"),
        pytest.param("/../b", "/", {"memory.max": MIB}, (64, "all"), id="outside the namespace"),
        pytest.param("/b", "/a", {"memory.max": MIB}, (64, "all"), id="outside the mount"),
        pytest.param("/a b", r"/a\040b", {"memory.max": 100 * MIB}, (64, 100), id="space"),
    ],
)
def test_the_tightest_limits_of_cgroup_v2_bound_the_offer(machine, own, top, files, offered):
    in_cgroup_v2(machine, own, top, **files)
    assert size(machine) == offered


@pytest.mark.parametrize(
    ("top", "files", "offered"),
    [
        (
            "/",
            {"cpu/docker/1/cpu.cfs_quota_us": -1, "memory/docker/1/memory.limit_in_bytes": V1_UNLIMITED},
            (64, "all"),
        ),
        ("/", {"cpu/docker/cpu.cfs_quota_us": 400000, "memory/docker/memory.limit_in_bytes": 200 * MIB}, (4, 200)),
        ("/docker/1", {"cpu/cpu.cfs_quota_us": 250000, "memory/memory.limit_in_bytes": 300 * MIB}, (2, 300)),
        ("/docker/1", {"memory/memory.stat": f"cache 0\nhierarchical_memory_limit {100 * MIB}"}, (64, 100)),
    ],
)
def test_the_tightest_limits_of_cgroup_v1_bound_the_offer(machine, top, files, offered):
    machine.write("proc/self/cgroup", "5:cpuset:/other\n4:memory:/docker/1\n3:cpu,cpuacct:/docker/1\n0::/")
    mounts = [
        f"37 36 0:33 {top} /sys/fs/cgroup/cpu ro master:11 - cgroup cgroup rw,cpu,cpuacct",
        f"40 36 0:36 {top} /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory",
        "46 36 0:42 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw",
    ]
    machine.write("proc/self/mountinfo", "\n".join(mounts))
    for path, text in files.items():
        file = machine.write(f"sys/fs/cgroup/{path}", text)
        if file.name == "cpu.cfs_quota_us":
            file.with_name("cpu.cfs_period_us").write_text("100000\n")
    assert size(machine) == offered


@pytest.mark.parametrize(
    ("variables", "offered"),
    [
        ("SLURM_CPUS_ON_NODE=8 SLURM_CPUS_PER_TASK=2 SLURM_GTIDS=0 SLURM_MEM_PER_NODE=400", (8, 400)),
        ("SLURM_CPUS_ON_NODE=8 SLURM_GTIDS=4,5,6,7 SLURM_MEM_PER_NODE=400", (2, 100)),
        ("SLURM_CPUS_ON_NODE=8 SLURM_MEM_PER_CPU=30", (8, 240)),
        ("SLURM_CPUS_ON_NODE=8 SLURM_GPUS_ON_NODE=2 SLURM_MEM_PER_GPU=70", (8, 140)),
        ("SLURM_JOB_ID=7 SLURM_CPUS_PER_TASK=3 SLURM_MEM_PER_NODE=0", (3, "all")),
        ("SLURM_CPUS_ON_NODE=128", (64, "all")),
        (f"PBS_JOBID=7.head NCPUS=6 PBS_RESC_MEM={300 * MIB}", (6, 300)),
        ("PBS_JOBID=7.head PBS_NUM_PPN=5", (5, "all")),
        ("NCPUS=2 SLURM_MEM_PER_NODE=100", (64, "all")),
        ("JOBTRAIL_CPUS=4 JOBTRAIL_MEMORY_MIB=200 SLURM_CPUS_ON_NODE=16 SLURM_MEM_PER_NODE=400", (4, 200)),
    ],
)
def test_a_worker_in_a_job_offers_what_the_job_was_given(machine, variables, offered):
    machine.export(**dict(pair.split("=") for pair in variables.split()))
    assert size(machine) == offered


def test_a_worker_in_a_job_of_htcondor_offers_its_slot(machine):
    ad = 'TotalCpus = 32.0\nCpus = 3\nMemory = 256\nTotalMemory = 9000\nDisk = 5120\nName = "slot1_2@n1"'
    machine.export(_CONDOR_MACHINE_AD=machine.write(".machine.ad", ad))
    assert machine.describe().resources == {"cpus": 3, "memory_mib": 256, "disk_mib": 5}


def test_what_a_job_says_badly_is_named_and_ignored(machine, caplog):
    machine.export(SLURM_CPUS_ON_NODE="many", _CONDOR_MACHINE_AD=machine.root / "gone")
    assert size(machine) == (64, "all")
    assert all(cause in caplog.text for cause in ("SLURM_CPUS_ON_NODE", "'many'", "_CONDOR_MACHINE_AD", "No such file"))


def test_flags_win_over_cgroups_and_jobs(machine):
    in_cgroup_v2(machine, "/", **{"cpu.max": "200000 100000", "memory.max": 300 * MIB})
    machine.export(SLURM_CPUS_ON_NODE=4, SLURM_MEM_PER_NODE=200)
    assert size(machine) == (2, 200)
    assert size(machine, cpus=100, memory_mib=500) == (100, 500)


@pytest.mark.parametrize(
    "given", [{"cpus": 0}, {"resources": {"gpus": 1}}, {"resources": {"A b": 1}}, {"gpus": [(None, 10**12)]}]
)
def test_an_impossible_node_is_refused(machine, given):
    with pytest.raises(Invalid):
        machine.describe(**given)


def test_a_state_folder_is_private_counts_its_starts_and_takes_one_worker(tmp_path):
    tmp_path.chmod(0o755)
    with claimed(tmp_path) as first, pytest.raises(Refused, match="already running"), claimed(tmp_path):
        pass
    with claimed(tmp_path) as second:
        assert (second.incarnation.store, second.incarnation.start) == (first.incarnation.store, 2)
    assert tmp_path.stat().st_mode & 0o777 == 0o700
