import json

import pytest


@pytest.mark.parametrize("batch_system", ["torque", "slurm"])
def test_a_job_that_dies_is_tried_again_and_gives_its_result(site, batch_system):
    done = site.run(f'env HOME="$PWD" python toil_square.py {batch_system}')  # Toil keeps files in its home

    assert json.loads(done.stdout) == {"square": 144, "job": "2.0"}
    assert [(job.exit_code, job.cpus, job.memory_mib) for job in site.ended_jobs()] == [(3, 2, 512), (0, 2, 512)]
