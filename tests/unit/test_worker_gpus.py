import pytest

from jobtrail.services.worker.gpus import Gpus
from tests.support.hardware import CAPS_MAJOR, Card, Machine, Slice

A100 = "NVIDIA A100-SXM4-40GB"
AMD_A, AMD_B = "GPU-000000000000000a", "GPU-000000000000000b"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return Machine(tmp_path, monkeypatch)


def gpus_of(machine, **given):
    return Gpus(machine.describe(**given).gpus, machine.root)


def visible(gpus, *given):
    variables = gpus.variables(given)
    assert variables["GPU_DEVICE_ORDINAL"] is None
    return tuple(variables[f"{name}_VISIBLE_DEVICES"] for name in ("CUDA", "ROCR", "HIP"))


def test_a_machine_without_gpus_leaves_jobs_alone(machine):
    gpus = gpus_of(machine)
    gpus.measure()
    assert (gpus.variables(()), gpus.hidden_devices(()), gpus.container_flags(())) == ({}, [], [])
    assert gpus.use(()) == (None, None)


def test_a_job_is_told_of_its_own_nvidia_cards_alone(machine):
    machine.nvidia(Card("GPU-a", A100, minor=0), Card("GPU-b", A100, minor=1))
    gpus = gpus_of(machine)
    assert visible(gpus, "GPU-b", "GPU-a") == ("GPU-b,GPU-a", None, None)
    assert visible(gpus) == visible(gpus_of(machine, gpus=[(None, 0)])) == ("", None, None)
    assert (gpus.container_flags(("GPU-a",)), gpus.container_flags(())) == (["--nv"], [])


def test_a_job_counts_its_amd_cards_from_zero(machine):
    machine.amd(1, 0xA)
    machine.amd(2, 0xB)
    gpus = gpus_of(machine)
    assert visible(gpus, AMD_B) == ("0", AMD_B, None)
    assert visible(gpus, AMD_B, AMD_A) == ("0,1", f"{AMD_B},{AMD_A}", None)
    assert visible(gpus) == ("", "", None)
    assert gpus.container_flags((AMD_A,)) == ["--rocm"]
    assert gpus.hidden_devices((AMD_B,)) == [(226, 1), (226, 129)]


def test_a_job_sees_nothing_of_the_other_vendor(machine):
    machine.nvidia(Card("GPU-a", A100, minor=0))
    machine.amd(1, 0xA)
    gpus = gpus_of(machine)
    assert visible(gpus, "GPU-a") == ("GPU-a", "", None)
    assert gpus.hidden_devices(("GPU-a",)) == [(226, 1), (226, 129)]
    machine.export(CUDA_VISIBLE_DEVICES="", ROCR_VISIBLE_DEVICES="0")
    gpus = gpus_of(machine)
    assert visible(gpus, AMD_A) == ("", AMD_A, "0")
    assert gpus.hidden_devices((AMD_A,)) == [(195, 0)]


def test_cards_are_hidden_by_their_minor_numbers_offered_or_not(machine):
    machine.nvidia(Card("GPU-a", A100, minor=2), Card("GPU-b", A100, minor=0), Card("GPU-c", A100, minor=1))
    machine.write("sys/bus/pci/devices/0000:03:00.0/drm/renderD130/dev", "226:130")
    machine.export(CUDA_VISIBLE_DEVICES="0,1")
    gpus = gpus_of(machine)
    assert gpus.hidden_devices(("GPU-a",)) == [(195, 0), (195, 1)]
    assert gpus.hidden_devices(("GPU-b",)) == [(195, 1), (195, 2), (226, 130)]
    assert gpus.hidden_devices(()) == [(195, 0), (195, 1), (195, 2), (226, 130)]


def test_a_slice_keeps_its_card_and_its_own_capabilities(machine):
    slices = [Slice("MIG-1", "1c.3g.20gb", 1, 0), Slice("MIG-2", "2c.3g.20gb", 1, 1), Slice("MIG-3", "3g.20gb", 2)]
    machine.nvidia(Card("GPU-a", A100, minor=1, slices=slices), Card("GPU-b", A100, minor=0))
    gpus = gpus_of(machine)

    def capabilities(*minors):
        return [(CAPS_MAJOR, minor) for minor in minors]

    # gpu1/gi1 is 147, with its compute instances from 148; gpu1/gi2 is 156.
    assert gpus.hidden_devices(("MIG-1",)) == [(195, 0), *capabilities(149, 156, 157)]
    assert gpus.hidden_devices(("MIG-3",)) == [(195, 0), *capabilities(147, 148, 149)]
    assert gpus.hidden_devices(("GPU-b",)) == [(195, 1), *capabilities(147, 148, 149, 156, 157)]


def test_nothing_is_hidden_from_a_job_whose_gpu_is_known_only_by_index(machine):
    machine.amd(1, 0xA)
    machine.amd(2, 0)
    gpus = gpus_of(machine)
    assert (gpus.hidden_devices(("1",)), gpus.hidden_devices((AMD_A,))) == ([], [(226, 2), (226, 130)])


def test_cards_that_nvidia_smi_does_not_tell_of_are_hidden_only_from_jobs_without_gpus(machine):
    machine.nvidia(Card("GPU-a", A100, minor=0))
    machine.nvidia_smi("exit 9")
    gpus = gpus_of(machine, gpus=[(None, 1)])
    assert (gpus.hidden_devices(("0",)), gpus.hidden_devices(())) == ([], [(195, 0)])


def test_use_is_summed_where_the_driver_tells_it_and_never_stale(machine):
    slices = [Slice("MIG-1", "1g.5gb", 7, used="300 MiB"), Slice("MIG-2", "1g.5gb", 8, used="Insufficient Permissions")]
    machine.nvidia(
        Card("GPU-a", A100, minor=0, busy="90", used_mib=1000),
        Card("GPU-b", A100, minor=1, busy="45", used_mib=24),
        Card("GPU-c", A100, minor=2, busy="[N/A]", used_mib=350, slices=slices),
        Card("GPU-d", A100, minor=3),
    )
    gpus = gpus_of(machine)
    assert gpus.use(("GPU-a",)) == (None, None)
    gpus.measure()
    assert gpus.use(("GPU-a", "GPU-b")) == (135, 1024)
    assert gpus.use(("GPU-d",)) == (0, 0)
    assert gpus.use(("MIG-1", "GPU-a")) == (None, 1300)
    assert gpus.use(("MIG-2",)) == (None, None)
    machine.nvidia_smi("exit 15")
    gpus.measure()
    assert gpus.use(("GPU-a",)) == (None, None)


def test_the_use_of_amd_cards_is_measured_unless_they_are_partitioned(machine):
    machine.amd(1, 0xA, gpu_busy_percent=70, mem_info_vram_used=500 * 2**20, current_compute_partition="SPX")
    machine.amd(2, 0xB, gpu_busy_percent=70, mem_info_vram_used=500 * 2**20, current_compute_partition="CPX")
    gpus = gpus_of(machine)
    gpus.measure()
    assert (gpus.use((AMD_A,)), gpus.use((AMD_B,))) == ((70, 500), (None, None))
