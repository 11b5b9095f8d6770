import os

import pytest

from jobtrail.events.errors import Invalid
from jobtrail.events.nodes import Gpu
from tests.support.hardware import LISTING, Card, Machine, Slice

A100 = Card("GPU-aa11", "NVIDIA A100-SXM4-40GB", minor=2)
V100 = Card("GPU-bb22", "Tesla V100-PCIE-16GB", minor=0, capability="7.0", total_mib=16384)
RTX = Card("GPU-cc33", "NVIDIA GeForce RTX 4090", minor=1, capability="8.9")
SLICES = [
    Slice("MIG-01", "3g.20gb", 2, total_mib=19968),
    Slice("MIG-02", "1g.5gb", 9),
    Slice("MIG-03", "1g.5gb+me", 10),
]
SLICED = Card("GPU-dd44", A100.product, minor=3, slices=SLICES)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return Machine(tmp_path, monkeypatch)


def ids(machine, **given):
    return [gpu.id for gpu in machine.describe(**given).gpus]


def gpu_attributes(machine, **given):
    attributes = machine.describe(**given).attributes
    return {name.removeprefix("GPUs_"): source for name, source in attributes.items() if name.startswith("GPUs_")}


def test_cards_are_offered_by_uuid(machine):
    machine.nvidia(A100, V100, RTX)
    assert machine.describe().gpus == (Gpu("GPU-aa11", "a100"), Gpu("GPU-bb22", "v100"), Gpu("GPU-cc33", "rtx4090"))


@pytest.mark.parametrize("script", ["", f'[ "$*" = "{LISTING}" ] || exit 2'])
def test_a_driver_that_only_lists_its_cards_is_enough(machine, script):
    machine.nvidia_smi(f"{script}\necho '0, GPU-aa11, Tesla T4'")
    assert machine.describe().gpus == (Gpu("GPU-aa11", "t4"),)
    assert gpu_attributes(machine) == {"DeviceName": '"Tesla T4"'}


def test_a_broken_driver_means_no_gpus_and_a_warning(machine, caplog):
    machine.nvidia_smi("exit 9")
    assert ids(machine) == []
    assert "--gpus" in caplog.text


def test_a_card_in_mig_mode_offers_its_slices_and_never_itself(machine):
    machine.nvidia(Card("GPU-ee55", A100.product, minor=0, slices=[]), SLICED, A100)
    assert machine.describe().gpus == (
        Gpu("MIG-01", "a100_3g.20gb"),
        Gpu("MIG-02", "a100_1g.5gb"),
        Gpu("MIG-03", "a100_1g.5gb_me"),
        Gpu("GPU-aa11", "a100"),
    )


@pytest.mark.parametrize(
    ("visible", "offered"),
    [
        ("1,0,1", ["GPU-bb22", "GPU-aa11"]),
        ("GPU-bb,1", ["GPU-bb22"]),
        ("1,-1,0", ["GPU-bb22"]),
        ("MIG-02", ["MIG-02"]),
        ("2", ["MIG-01", "MIG-02", "MIG-03"]),
        ("GPU-dd44,MIG-01", ["MIG-01", "MIG-02", "MIG-03"]),
        ("NoDevFiles", []),
        ("", []),
    ],
)
def test_only_the_gpus_that_the_worker_may_see_are_offered(machine, visible, offered):
    machine.nvidia(A100, V100, SLICED)
    machine.export(CUDA_VISIBLE_DEVICES=visible)
    assert ids(machine) == offered


def test_amd_cards_are_offered_by_uuid_where_they_have_their_own(machine):
    for node, unique_id, target in [(2, 0xAB, 90010), (10, 0, 110000), (11, 7, 90402), (12, 7, 90402), (3, 9, 90010)]:
        machine.amd(node, unique_id, target)
    (machine.root / "dev/dri/renderD131").unlink()  # as in a container that was not given it
    assert machine.describe().gpus == (
        Gpu("GPU-00000000000000ab", "gfx90a"),
        Gpu("1", "gfx1100"),
        Gpu("2", "gfx942"),
        Gpu("3", "gfx942"),
    )


@pytest.mark.parametrize(
    ("variables", "offered"),
    [
        ({"ROCR": "2,0"}, "ca"),
        ({"ROCR": "GPU-000000000000000B"}, "b"),
        ({"HIP": "1", "CUDA": "2"}, "b"),
        ({"CUDA": "2"}, "c"),
        ({"ROCR": "1,2", "HIP": "1"}, "c"),
        ({"ROCR": "2", "HIP": "2"}, ""),
        pytest.param({"ROCR": "1,2", "CUDA": "1,2"}, "bc", id="as Slurm sets them"),
        ({"ROCR": ""}, ""),
    ],
)
def test_amd_s_variables_narrow_the_offer_one_after_the_other(machine, variables, offered):
    for node, unique_id in enumerate((0xA, 0xB, 0xC), 1):
        machine.amd(node, unique_id)
    machine.export(**{f"{name}_VISIBLE_DEVICES": value for name, value in variables.items()})
    assert "".join(uuid[-1] for uuid in ids(machine)) == offered


def test_a_machine_with_both_offers_nvidia_s_unless_told_otherwise(machine):
    machine.nvidia(A100)
    machine.amd(1, 0xA)
    assert ids(machine) == ["GPU-aa11"]
    machine.export(CUDA_VISIBLE_DEVICES="", ROCR_VISIBLE_DEVICES="0")
    assert ids(machine) == ["GPU-000000000000000a"]


@pytest.mark.parametrize(
    ("variables", "offered"),
    [
        ({"SLURM_JOB_ID": 7}, []),
        ({"JOBTRAIL_CPUS": 1}, []),
        ({"SLURM_JOB_ID": 7, "SLURM_JOB_GPUS": "0,2", "SLURM_STEP_GPUS": "2"}, ["GPU-cc33"]),
        ({"SLURM_JOB_ID": 7, "SLURM_JOB_GPUS": "5", "CUDA_VISIBLE_DEVICES": "0"}, ["GPU-aa11"]),
        ({"SLURM_JOB_ID": 7, "SLURM_JOB_GPUS": "5,6,7"}, ["GPU-aa11", "GPU-bb22", "GPU-cc33"]),
        ({"PBS_JOBID": 7, "PBS_GPUFILE": "gpus"}, ["GPU-bb22"]),
        ({"_CONDOR_MACHINE_AD": "ad"}, ["GPU-cc33", "GPU-aa11"]),
    ],
)
def test_a_worker_in_a_job_offers_the_job_s_gpus(machine, monkeypatch, variables, offered):
    machine.nvidia(A100, V100, RTX)
    machine.write("gpus", f"elsewhere-gpu0\n{os.uname().nodename}-gpu1")
    machine.write("ad", 'AssignedGPUs = "GPU-cc, CUDA0"\nGPUs = 2')
    monkeypatch.chdir(machine.root)
    machine.export(**variables)
    assert ids(machine) == offered


def test_given_gpus_are_indices_where_there_are_no_cards(machine):
    assert machine.describe(gpus=[("A100", 1), (None, 1)]).gpus == (Gpu("0", "a100"), Gpu("1"))
    machine.export(CUDA_VISIBLE_DEVICES="5,7")
    assert ids(machine, gpus=[(None, 2)]) == ["5", "7"]
    with pytest.raises(Invalid, match="CUDA_VISIBLE_DEVICES allows 2 of the 3"):
        machine.describe(gpus=[(None, 3)])


def test_given_gpus_take_the_cards_of_their_model_first(machine):
    machine.nvidia(A100, V100, SLICED)
    assert machine.describe(gpus=[("big", 1), ("a100_1g.5gb", 1), ("a100", 1), (None, 1)]).gpus == (
        Gpu("GPU-bb22", "big"),
        Gpu("MIG-02", "a100_1g.5gb"),
        Gpu("GPU-aa11", "a100"),
        Gpu("MIG-01"),
    )


def test_given_gpus_win_over_a_job_and_over_what_was_found(machine, caplog):
    machine.nvidia(A100, V100)
    machine.export(SLURM_JOB_ID=7)
    assert ids(machine, gpus=[(None, 3)]) == ["GPU-aa11", "GPU-bb22", "2"]
    assert "only 2 were found" in caplog.text
    assert "offering no GPUs" not in caplog.text
    machine.export(CUDA_VISIBLE_DEVICES="1")
    assert ids(machine, gpus=[(None, 1)]) == ["GPU-bb22"]


def test_the_node_has_the_attributes_on_which_its_gpus_agree(machine):
    machine.nvidia(A100, V100, SLICED)
    common = {"DriverVersion": "12.2", "MaxSupportedVersion": "12020", "ECCEnabled": "true"}
    assert gpu_attributes(machine) == common
    assert gpu_attributes(machine, gpus=[(None, 0)]) == {}
    assert gpu_attributes(machine, gpus=[("v100", 1)], attributes={"gpus_capability": "1"}) == common | {
        "DeviceName": '"Tesla V100-PCIE-16GB"',
        "GlobalMemoryMb": "16384",
    }
    assert gpu_attributes(machine, gpus=[("a100_3g.20gb", 1)]) == common | {
        "DeviceName": '"NVIDIA A100-SXM4-40GB MIG 3g.20gb"',
        "GlobalMemoryMb": "19968",
        "Capability": "8.0",
    }


def test_amd_cards_have_a_name_and_memory(machine):
    machine.amd(1, 0xA, product_name="AMD Instinct MI300X OAM", mem_info_vram_total=196592 * 2**20)
    assert gpu_attributes(machine) == {"DeviceName": '"AMD Instinct MI300X OAM"', "GlobalMemoryMb": "196592"}
