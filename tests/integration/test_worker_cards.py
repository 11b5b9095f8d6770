"""A worker on a machine whose `nvidia-smi` is a stand-in."""

import os
import sys

import pytest

from tests.support.hardware import Card, Machine, Slice
from tests.support.waiting import wait_until

SRUN = f"{sys.executable} -m jobtrail.compat srun"


@pytest.mark.slow
def test_jobs_and_their_steps_get_cards_and_slices_by_uuid_and_their_use_is_seen(idle_pool, tmp_path, monkeypatch):
    path = os.environ["PATH"]
    with monkeypatch.context() as patch:
        Machine(tmp_path, patch).nvidia(
            Card("GPU-a", "NVIDIA A100-SXM4-40GB", minor=0, slices=[Slice("MIG-1", "1g.5gb", 7)]),
            Card("GPU-b", "NVIDIA H100 PCIe", minor=1, capability="8.0", busy="80", used_mib=700),
        )
    idle_pool.start_worker("gpu1", "--cpus", 2, env={"PATH": f"{tmp_path}/bin:{path}"})
    step = f"SLURM_JOB_ID=1 {SRUN} --export=NONE /usr/bin/printenv CUDA_VISIBLE_DEVICES JOBTRAIL_MEMORY_MIB"
    with idle_pool.connect_sync() as client:
        options = {"cwd": idle_pool.work, "requirements": "GPUs_Capability >= 8", "output": "{id}"}
        whole = client.submit(["sleep", "600"], gpus="h100:1", **options)
        sliced = client.submit(["sh", "-c", step], gpus="a100_1g.5gb:1", memory="500M", **options)
        client.wait(sliced.id)
        assert (idle_pool.work / f"{sliced.id}.0").read_text() == "MIG-1\n500\n"

        def measured():
            use = client.show(whole.id)[0].use
            return use and use.gpu_percent is not None and (use.gpu_percent, use.gpu_memory_mib)

        assert wait_until(measured) == (80, 700)
