import os
from pathlib import Path

import pytest

from jobtrail.events.errors import Invalid, Refused
from jobtrail.events.nodes import Gpu
from jobtrail.services.worker.folder import claimed
from jobtrail.services.worker.system import describe_node

CARDS = """\
0, GPU-aa11, NVIDIA A100-SXM4-80GB
1, GPU-bb22, Tesla V100-PCIE-16GB
2, GPU-cc33, NVIDIA GeForce RTX 4090"""


def describe(**given):
    unknown = dict.fromkeys(["cpus", "memory_mib", "disk_mib", "gpus"])
    return describe_node(**(unknown | {"resources": {}, "attributes": {}} | given))


@pytest.fixture(autouse=True)
def nvidia_smi(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def install(script):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    return install


def test_what_is_not_given_is_detected():
    node = describe(memory_mib=512, resources={"licence": 2}, attributes={"arch": '"mine"'})
    assert node.resources.pop("disk_mib") > 0
    assert node.resources == {"cpus": len(os.sched_getaffinity(0)), "memory_mib": 512, "licence": 2}
    assert node.gpus == ()
    assert (node.attributes["OpSys"], node.attributes["arch"]) == ('"LINUX"', '"mine"')
    assert "Arch" not in node.attributes


def test_the_disk_is_what_is_free_in_the_scratch_folder(tmp_path):
    assert describe(scratch=Path("/proc")).resources["disk_mib"] == 1  # a file system with no room at all
    assert describe(scratch=tmp_path).resources["disk_mib"] > 1
    with pytest.raises(Invalid, match=r"cannot use .*/absent .*No such file"):
        describe(scratch=tmp_path / "absent")


@pytest.mark.parametrize(
    ("visible", "gpus"),
    [
        (None, [("0", "a100"), ("1", "v100"), ("2", "rtx4090")]),
        ("2,0,2", [("2", "rtx4090"), ("0", "a100")]),
        ("GPU-bb", [("GPU-bb", "v100")]),
        ("1,-1,0", [("1", "v100")]),
        ("", []),
    ],
)
def test_only_the_gpus_that_the_worker_may_see_are_offered(nvidia_smi, monkeypatch, visible, gpus):
    nvidia_smi(f"echo '{CARDS}'")
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert describe().gpus == tuple(Gpu(*gpu) for gpu in gpus)


def test_a_broken_driver_means_no_gpus_and_a_warning(nvidia_smi, caplog):
    nvidia_smi("exit 9")
    assert describe().gpus == ()
    assert "--gpus" in caplog.text


def test_given_gpus_take_the_visible_devices(monkeypatch):
    assert describe(gpus=[("A100", 1), (None, 1)]).gpus == (Gpu("0", "a100"), Gpu("1"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    assert describe(gpus=[(None, 2)]).gpus == (Gpu("5"), Gpu("7"))
    with pytest.raises(Invalid, match="allows 2 of the 3"):
        describe(gpus=[(None, 3)])


@pytest.mark.parametrize(
    "given", [{"cpus": 0}, {"resources": {"gpus": 1}}, {"resources": {"A b": 1}}, {"gpus": [(None, 10**12)]}]
)
def test_an_impossible_node_is_refused(given):
    with pytest.raises(Invalid):
        describe(**given)


def test_a_state_folder_is_private_counts_its_starts_and_takes_one_worker(tmp_path):
    tmp_path.chmod(0o755)
    with claimed(tmp_path) as first, pytest.raises(Refused, match="already running"), claimed(tmp_path):
        pass
    with claimed(tmp_path) as second:
        assert (second.incarnation.store, second.incarnation.start) == (first.incarnation.store, 2)
    assert tmp_path.stat().st_mode & 0o777 == 0o700
